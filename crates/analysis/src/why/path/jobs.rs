//! A job that is waited for: its run, its place in the queue, and what it depended on.

use gputrace_trace::{Job, Stack};

use super::Walk;
use crate::why::breakdown::{Blame, Breakdown};
use crate::why::history::Pause;
use crate::why::series::{Interval, common, length, split};
use crate::why::{Cause, calls};

/// A move is reported about when its copy is queued.
const MOVE_SLACK_NS: u64 = 2_000_000;

impl<'a> Walk<'a> {
    /// With frames in flight, a wait may see only the ordinary run of a job that was held up before
    /// the wait began. As much of that run as it was held up is then put down to what held it.
    pub(super) fn wait(self, tid: u32, job: &Job, window: Interval, out: &mut Breakdown) {
        let finished = job.end.clamp(window.start, window.end);
        out.add(
            Blame::unknown("the thread was awake and yet to run"),
            window.end - finished,
            None,
        );
        let (mut seen, mut earlier) = (Breakdown::default(), Breakdown::default());
        self.job(job, window.start..finished, false, &mut seen);
        if let Some((_, submitted)) = job.submitted {
            let unpaid = self.since_last_wait(tid, submitted..window.start);
            self.job(
                job,
                unpaid.start..unpaid.end.min(job.start),
                false,
                &mut earlier,
            );
        }
        let own = self.blame_run(job, false);
        let mut delays: Vec<_> = (earlier.parts.into_iter())
            .filter(|(blame, part)| match blame.cause {
                Cause::Gpu => *blame != own && part.ns > job.run_ns(),
                cause => cause.is_graphics(),
            })
            .collect();
        delays.sort_by_key(|(_, part)| std::cmp::Reverse(part.ns));
        for (blame, delay) in delays {
            if let Some(run) = seen.parts.get_mut(&own) {
                let moved = run.ns.min(delay.ns);
                run.ns -= moved;
                seen.add(blame, moved, delay.stack.as_ref());
            }
        }
        out.merge(seen);
    }

    /// A delay before the thread last waited for the GPU has been paid for by that wait.
    fn since_last_wait(self, tid: u32, window: Interval) -> Interval {
        let pauses = self
            .log(tid)
            .into_iter()
            .flat_map(|log| log.pauses.ending_in(&window));
        let waits = pauses.filter(|(_, (pause, _))| matches!(pause, Pause::Wait { .. }));
        let spins = self
            .spins(tid, &window)
            .into_iter()
            .map(|(spin, _)| spin.end);
        let paid = waits.map(|(wait, _)| wait.end).chain(spins).max();
        paid.unwrap_or(window.start)..window.end
    }

    /// Walks back from the window's end. `needed` says that a job of the program depends on this one.
    pub(super) fn job(self, job: &Job, mut window: Interval, needed: bool, out: &mut Breakdown) {
        let mut job = job;
        while !window.is_empty() {
            let mut take_from = |time: u64| {
                let taken = time.clamp(window.start, window.end)..window.end;
                window.end = taken.start;
                taken
            };
            let Some((thread, submitted)) = job.submitted.filter(|_| self.is_own(job)) else {
                return self.run(job, window, true, out);
            };
            self.run(job, take_from(job.start), needed, out);
            let ready = job.ready.unwrap_or(submitted);
            if let Some(previous) = self.predecessor(job, ready) {
                self.queue(job, take_from(previous.end), out);
                job = previous;
                continue;
            }
            self.queue(job, take_from(ready), out);
            let waiting = take_from(submitted);
            let Some(deeper) = self.deeper() else {
                let reason = "the chain of dependencies is too long to follow";
                return out.add(
                    Blame::unknown(reason),
                    length(&waiting) + length(&window),
                    None,
                );
            };
            match job.depends_on.and_then(|on| self.history.jobs.get(&on.id)) {
                Some(dependency) => deeper.job(dependency, waiting, true, out),
                None => {
                    let story = format!("its {} job waited for ", job.engine.name);
                    let fence = "a fence that is no recorded job's".into();
                    let blame = Blame::new(Cause::GpuDependency, (&story, ""), fence);
                    out.add(blame, length(&waiting), None);
                }
            }
            return deeper.thread(thread.tid, window, out);
        }
    }

    fn is_own(self, job: &Job) -> bool {
        job.pid() == Some(self.pid) && !job.internal
    }

    /// The job before this one in its context, if that was still unfinished at `ready`.
    fn predecessor(self, job: &Job, ready: u64) -> Option<&'a Job> {
        let on_engine = self.history.engines.get(&job.engine)?;
        let earlier = on_engine.ending_in(&(ready..job.start)).rev();
        let mut earlier = earlier.filter_map(|(_, id)| self.history.jobs.get(id));
        earlier.find(|other| {
            other.fence.context == job.fence.context && other.fence.seqno < job.fence.seqno
        })
    }

    fn queue(self, job: &Job, window: Interval, out: &mut Breakdown) {
        let on_engine = self.history.engines.get(&job.engine).into_iter();
        let ahead = on_engine.flat_map(|jobs| jobs.meeting(&window).cloned());
        for (piece, id) in split(window.clone(), ahead) {
            match id.and_then(|id| self.history.jobs.get(&id)) {
                Some(other) if job.depends_on.is_some_and(|on| on.id == other.id) => {
                    self.run(other, piece, true, out);
                }
                Some(other) if self.is_own(other) || self.moves_memory(other) => {
                    self.run(other, piece, false, out);
                }
                Some(other) => {
                    let story = format!("its {} job queued behind ", job.engine.name);
                    let blame = Blame::new(Cause::GpuContention, (&story, ""), self.owner(other));
                    out.add(blame, length(&piece), None);
                }
                None => {
                    let reason = "a job was ready, and its engine shows nothing ahead of it";
                    out.add(Blame::unknown(reason), length(&piece), None);
                }
            }
        }
    }

    fn run(self, job: &Job, window: Interval, needed: bool, out: &mut Breakdown) {
        if window.is_empty() {
            return;
        }
        let blame = self.blame_run(job, needed);
        if blame.cause == Cause::Gpu {
            out.device = Some(job.engine.device.clone());
            self.note_alongside(job, &window, out);
        }
        out.add(blame, length(&window), self.submitter(job));
    }

    fn blame_run(self, job: &Job, needed: bool) -> Blame {
        let engine = &job.engine.name;
        let from = self
            .submitter(job)
            .map(|stack| format!(" from {}", calls::describe(Some(stack))));
        let from = from.unwrap_or_default();
        if job.cut.any() {
            Blame::unknown("a job's start or end was not recorded")
        } else if self.moves_memory(job) {
            Blame::new(
                Cause::GpuMemory,
                ("it waited for ", ""),
                "moves of GPU memory".into(),
            )
        } else if self.is_own(job) && !needed {
            Blame::new(
                Cause::Gpu,
                ("the GPU ran its ", ""),
                format!("{engine} job{from}"),
            )
        } else {
            let culprit = format!("a {engine} job of {}{from}", self.owner(job));
            Blame::new(
                Cause::GpuDependency,
                ("its GPU work waited for ", ""),
                culprit,
            )
        }
    }

    fn submitter(self, job: &Job) -> Option<&'a Stack> {
        self.history.submissions.get(&job.id)?.1.as_ref()
    }

    fn owner(self, job: &Job) -> String {
        match job.pid() {
            Some(pid) if job.internal => {
                format!(
                    "the driver, for {}",
                    self.history.describe_process(pid, job.start)
                )
            }
            Some(pid) => self.history.describe_process(pid, job.start),
            None => "a process that was not seen".into(),
        }
    }

    fn moves_memory(self, job: &Job) -> bool {
        let queued = job.submitted.map_or(job.start, |(_, time)| time);
        let life = queued.saturating_sub(MOVE_SLACK_NS)..job.end.saturating_add(MOVE_SLACK_NS);
        let by_driver = job.internal || job.submitted.is_none();
        by_driver && self.history.moved_bytes.meeting(&life).next().is_some()
    }

    fn note_alongside(self, job: &Job, window: &Interval, out: &mut Breakdown) {
        let engines = self.history.engines.iter();
        let engines = engines.filter(|(engine, _)| engine.device == job.engine.device);
        for (interval, id) in engines.flat_map(|(_, jobs)| jobs.meeting(window)) {
            if let Some(other) = self.history.jobs.get(id)
                && other.pid().is_some_and(|pid| pid != self.pid)
            {
                *out.alongside.entry(self.owner(other)).or_default() +=
                    length(&common(interval, window));
            }
        }
    }
}
