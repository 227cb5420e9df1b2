//! What goes with a sentence: a culprit's name, by which frames are grouped, and the chain.

use gputrace_trace::{Stack, ThreadId};

use super::{Room, Teller, explain, interrupts, is_on_gpu, stopper};
use crate::why::explanation::Link;
use crate::why::path::{Hop, Manner, Root};
use crate::why::verdict::Culprit;
use crate::why::{Cause, calls};

impl Teller<'_> {
    /// The same for all frames that went wrong in the same way.
    pub(super) fn culprit(&self, culprit: &Culprit) -> String {
        let part = culprit.part;
        let code = || match &culprit.growth {
            Some(growth) if !growth.path.is_empty() => calls::join(&growth.path),
            _ => calls::describe(part.stack.as_ref()),
        };
        let from = || {
            part.stack
                .as_ref()
                .map_or(String::new(), |_| format!(" from {}", code()))
        };
        let root = match &part.root {
            _ if let Some(reason) = &culprit.reason => return self.name_reason(reason),
            _ if culprit.cause == Cause::Compositor => {
                return self.server(part) + &self.state(culprit);
            }
            Root::OwnJob(engine) => return format!("{} job{}", engine.name, from()),
            Root::Behind(_, by) => return self.submitter(*by),
            Root::Dependency(engine, by) => {
                return format!("a {} job of {}{}", engine.name, self.submitter(*by), from());
            }
            Root::Fence(_) => return "a fence that is no recorded job's".into(),
            Root::MovingMemory => return "moves of GPU memory".into(),
            Root::Displaced(by) => return self.displacer(*by),
            Root::Interrupts => return interrupts(part),
            Root::Quota => return "its cgroup's CPU quota".into(),
            Root::Stopped(stop) => return stopper(*stop).into(),
            Root::Profiled(root) => return super::profiled::story(root, culprit, usize::MAX),
            Root::Unknown(gap) => explain(gap),
            _ => code(),
        };
        match part
            .chain
            .waiters()
            .last()
            .filter(|_| part.thread != self.thread)
        {
            Some((_, _, stack)) => format!(
                "{}, for {}: {root}",
                calls::describe(stack),
                self.task(part.thread)
            ),
            None => root,
        }
    }

    /// From the frame to the root.
    pub(super) fn chain(&self, culprit: &Culprit) -> Vec<Link> {
        let room = Room {
            width: usize::MAX,
            calls: 3,
        };
        let link = |kind, thread: ThreadId, state, stack: Option<&Stack>| Link {
            kind,
            pid: thread.pid,
            tid: thread.tid,
            process: self
                .history
                .tasks
                .name_of(self.history.tasks.key(thread.pid, self.time))
                .map(|name| name.to_string()),
            thread: self
                .history
                .tasks
                .thread_name(thread.tid)
                .map(|name| name.to_string()),
            state,
            function: room.function(stack),
        };
        let hops = culprit.part.chain.hops().filter_map(|hop| match hop {
            Hop::Thread { tid, how, stack } => Some(link(
                "thread",
                self.history.tasks.thread_id(*tid),
                waiting(*how).into(),
                stack.as_ref(),
            )),
            Hop::Job(id) => {
                let job = self.history.jobs.get(id)?;
                let stack = self
                    .history
                    .submissions
                    .get(id)
                    .and_then(|submission| submission.1.as_ref());
                Some(link(
                    "job",
                    job.thread()?,
                    format!("{} job {}, not yet started", job.engine.name, id.0),
                    stack,
                ))
            }
        });
        let mut links = Vec::from_iter(hops);
        links.reverse();
        let part = culprit.part;
        let (kind, state) = match &part.root {
            Root::Deadlock => ("thread", "closes the circle".into()),
            Root::Refresh => ("flip", self.doing(culprit, room)),
            root if is_on_gpu(root) => ("job", self.doing(culprit, room)),
            _ => ("thread", self.doing(culprit, room)),
        };
        let stack = part
            .stack
            .as_ref()
            .filter(|_| !matches!(part.root, Root::Displaced(_) | Root::Deadlock));
        links.push(link(kind, part.thread, state, stack));
        links
    }
}

fn waiting(how: Manner) -> &'static str {
    match how {
        Manner::Lock => "waiting for a lock or a signal",
        Manner::Block => "blocked",
        Manner::Poll => "polling",
        Manner::Spin => "spinning",
        Manner::Gpu => "waiting for the GPU",
        Manner::Server { .. } => "waiting for the display server",
    }
}
