//! A job that is waited for: its run, its place in the queue, and what it depended on.

use gputrace_trace::{Job, Nanos, Stack, Tid, Time};

use super::{Gap, Hop, Part, Root, Submitter, Walk, Way};
use crate::why::Cause;
use crate::why::history::Awaited;
use crate::why::series::{Interval, split};

/// A move is reported about when its copy is queued.
const MOVE_SLACK: Nanos = Nanos::millis(2);

fn submitter(job: &Job) -> Submitter {
    Submitter {
        pid: job.pid(),
        is_driver: job.internal,
    }
}

fn tid_of(job: &Job) -> Tid {
    job.thread().map_or(Tid::NONE, |thread| thread.tid)
}

impl<'a> Walk<'a> {
    /// With frames in flight, a wait may see only the ordinary run of a job that was held up before
    /// the wait began. As much of that run as it was held up is then put down to what held it.
    pub(super) fn wait_for_job(&mut self, tid: Tid, job: &Job, window: Interval, way: &Way) {
        let finished = job.end.clamp(window.start, window.end);
        self.unknown(
            "the job had finished, and the thread was not yet woken",
            tid,
            &(finished..window.end),
            way,
        );
        let first = self.parts.len();
        self.job(job, window.start..finished, false, way);
        let Some((_, submitted)) = job.submitted else {
            return;
        };
        let seen = self.parts.len();
        let unpaid = self.since_last_wait(tid, submitted..window.start);
        self.job(job, unpaid.start..unpaid.end.min(job.start), false, way);

        let (root, stack) = (self.root_of(job, false), self.submitting_stack(job));
        let is_usual = |part: &Part| part.root == root && part.stack.as_ref() == stack;
        let mut delays = self.parts.split_off(seen);
        delays.retain(|part| match part.cause() {
            Cause::Gpu => !is_usual(part) && part.ns > job.run_ns(),
            cause => cause.is_graphics(),
        });
        delays.sort_by_key(|part| std::cmp::Reverse(part.ns));
        for mut delay in delays {
            let mut left = std::mem::take(&mut delay.ns);
            for run in self.parts[first..seen]
                .iter_mut()
                .filter(|part| is_usual(part))
            {
                let moved = run.ns.min(left);
                (run.ns, left, delay.ns) = (run.ns - moved, left - moved, delay.ns + moved);
            }
            delay.end = finished;
            self.parts.push(delay);
        }
    }

    /// A delay before the thread last waited for the GPU has been paid for by that wait.
    fn since_last_wait(&self, tid: Tid, window: Interval) -> Interval {
        let pauses = (self.history.threads.get(&tid).into_iter())
            .flat_map(|log| log.pauses.ending_in(&window));
        let waits = pauses.filter(|(_, pause)| matches!(pause.on, Awaited::Gpu(_)));
        let spins = self
            .spins(tid, &window, &Way::default())
            .into_iter()
            .map(|(spin, _)| spin.end);
        let paid = waits.map(|(wait, _)| wait.end).chain(spins).max();
        paid.unwrap_or(window.start)..window.end
    }

    /// Walks back from the window's end. `needed` says that another job depends on this one.
    pub(super) fn job(&mut self, job: &Job, mut window: Interval, needed: bool, way: &Way) {
        let mut job = job;
        while !window.is_empty() && !self.is_spent(tid_of(job), &window, way) {
            let Some((thread, submitted)) = job.submitted.filter(|_| !job.internal) else {
                return self.run_of(job, &window, true, way);
            };
            let mut take_from = |time: Time| {
                let taken = time.clamp(window.start, window.end)..window.end;
                window.end = taken.start;
                taken
            };
            self.run_of(job, &take_from(job.start), needed, way);
            let ready = job.ready.unwrap_or(submitted);
            let held_up = way.with(Hop::Job(job.id));
            if let Some(previous) = self.predecessor(job, ready) {
                self.queue(job, take_from(previous.end), &held_up);
                job = previous;
                continue;
            }
            self.queue(job, take_from(ready), &held_up);
            let waiting = take_from(submitted);
            match job.depends_on.and_then(|on| self.history.jobs.get(&on.id)) {
                // A compositor's job depends on the frame's own.
                Some(other) => self.job(other, waiting, needed || self.is_own(job), &held_up),
                None => self.add(
                    Root::Fence(job.engine.clone()),
                    thread.tid,
                    &waiting,
                    None,
                    &held_up,
                ),
            }
            return self.thread(thread.tid, window, &held_up);
        }
    }

    fn is_own(&self, job: &Job) -> bool {
        job.pid() == Some(self.pid) && !job.internal
    }

    /// The job before this one in its context, if that was still unfinished at `ready`.
    fn predecessor(&self, job: &Job, ready: Time) -> Option<&'a Job> {
        let on_engine = self.history.engines.get(&job.engine)?;
        let earlier = on_engine.ending_in(&(ready..job.start)).rev();
        let mut earlier = earlier.filter_map(|(_, id)| self.history.jobs.get(id));
        earlier.find(|other| {
            other.fence.context == job.fence.context && other.fence.seqno < job.fence.seqno
        })
    }

    fn queue(&mut self, job: &Job, window: Interval, way: &Way) {
        let history = self.history;
        let on_engine = history.engines.get(&job.engine).into_iter();
        let ahead = on_engine.flat_map(|jobs| jobs.meeting(&window).cloned());
        for (piece, id) in split(window.clone(), ahead) {
            match id.and_then(|id| history.jobs.get(&id)) {
                Some(other) if job.depends_on.is_some_and(|on| on.id == other.id) => {
                    self.run_of(other, &piece, self.is_own(job), way);
                }
                Some(other)
                    if self.is_own(other)
                        || other.pid() == job.pid() && !self.is_own(job)
                        || self.moves_memory(other) =>
                {
                    self.run_of(other, &piece, false, way);
                }
                Some(other) => {
                    let root = Root::Behind(job.engine.clone(), submitter(other));
                    self.add(
                        root,
                        tid_of(other),
                        &piece,
                        self.submitting_stack(other),
                        way,
                    );
                }
                None => {
                    let reason = "a job was ready, and its engine shows nothing ahead of it";
                    self.unknown(reason, tid_of(job), &piece, way);
                }
            }
        }
    }

    fn run_of(&mut self, job: &Job, window: &Interval, needed: bool, way: &Way) {
        let composer =
            (job.pid()).filter(|pid| *pid != self.pid && self.history.flippers.contains(pid));
        let way = Way {
            // The program's own jobs are its own, whoever waits for them.
            server: composer.or(way.server).filter(|_| !self.is_own(job)),
            chain: way.chain.clone(),
        };
        self.add(
            self.root_of(job, needed),
            tid_of(job),
            window,
            self.submitting_stack(job),
            &way,
        );
    }

    fn root_of(&self, job: &Job, needed: bool) -> Root {
        if job.cut.start || (job.cut.end && job.run_ns() == Nanos::ZERO) {
            Root::Unknown(Gap::Other("a job's start or end was not recorded"))
        } else if self.moves_memory(job) {
            Root::MovingMemory
        } else if self.is_own(job) && !needed {
            Root::OwnJob(job.engine.clone())
        } else {
            Root::Dependency(job.engine.clone(), submitter(job))
        }
    }

    fn submitting_stack(&self, job: &Job) -> Option<&'a Stack> {
        self.history.submissions.get(&job.id)?.1.as_ref()
    }

    fn moves_memory(&self, job: &Job) -> bool {
        let queued = job.submitted.map_or(job.start, |(_, time)| time);
        let life = queued - MOVE_SLACK..job.end + MOVE_SLACK;
        let by_driver = job.internal || job.submitted.is_none();
        by_driver && self.history.moved_bytes.meeting(&life).next().is_some()
    }
}
