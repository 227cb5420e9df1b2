//! Joins a job's records by its fence, and works out when it started and what it waited for.
//!
//! The kernel sees a job handed to a queue, not started. It is taken to start once it is handed
//! over, the jobs ahead of it on that queue have finished, and its dependencies have ended.

mod batch;
mod queues;
mod recent;
mod start;
#[cfg(test)]
mod tests;
mod trouble;

use std::collections::VecDeque;
use std::sync::Arc;

use gputrace_ebpf::record::{EngineName, Fence, FenceRecord, JobRecord, flag};
use gputrace_trace::{Cut, Device, Item, Job, JobId, JobRef, Nanos, Pid, Time, Timing, Waiter};
use rustc_hash::FxHashMap;

use self::queues::Queues;
pub use self::recent::Recent;
use self::trouble::{as_begun, drop_time_if_cancelled};
use crate::QuirkTable;
use crate::counters::Life;
use crate::thread_of;

/// A finished job is held this long, for the threads that it woke to resume and claim their flows.
pub const HOLD: Nanos = Nanos::millis(250);
/// A job that has run this long is written as begun.
const LONG: Nanos = Nanos::millis(400);
/// Until a queue has caught up, a job from before the recording may be ahead on it, unseen. For this
/// long no start is fixed there.
const UNSEEN_AHEAD: Nanos = Nanos::secs(2);
/// A job whose finish may have been lost is given up after this long.
const SUSPECT: Nanos = Nanos::secs(5);
const MAX_OPEN: usize = 1 << 16;
const MAX_DEPENDENCIES: usize = 64;

/// A job's fence as the kernel's records hold it.
pub fn fence_of(job: &Job) -> Fence {
    let gputrace_trace::Fence { context, seqno } = job.fence;
    Fence { context, seqno }
}

/// `drm_sched_fence_init` (Linux 6.1 to 7.3) gives a job's `scheduled` fence the context just below
/// that of its `finished` fence.
fn finished_fence(scheduled: Fence) -> Fence {
    Fence {
        context: scheduled.context.wrapping_add(1),
        ..scheduled
    }
}

struct Open {
    job: Box<Job>,
    queue: EngineName,
    last_seen: Time,
    begun: bool,
}

#[derive(Default)]
pub struct Jobs {
    start: Time,
    /// Records before this time may be missing.
    lost_until: Time,
    /// The latest timeout or reset.
    disturbed_at: Time,
    last_id: JobId,
    queues: Queues,
    open: FxHashMap<Fence, Open>,
    /// Kept apart from the jobs, since a driver may name them before it queues the job.
    dependencies: Recent<Vec<Fence>>,
    /// Finishes with one timestamp, which one interrupt found in no particular order.
    simultaneous: Vec<Open>,
    held: VecDeque<Box<Job>>,
    ended: Recent<(JobRef, Time)>,
    signals: Recent<Time>,
    pub evicted: u64,
}

impl Jobs {
    pub fn new(start: Time, devices: Vec<Arc<Device>>, quirks: QuirkTable) -> Self {
        Self {
            start,
            queues: Queues::new(devices, quirks),
            ..Self::default()
        }
    }

    pub fn is_submitted(&self, fence: Fence) -> bool {
        self.open_job(fence)
            .is_some_and(|job| job.submitted.is_some())
    }

    pub fn queued(&mut self, record: &JobRecord, items: &mut Vec<Item>) -> &mut Job {
        let job = &mut self.entry(record, items).job;
        job.submitted = Some((thread_of(record.pid, record.header), record.header.time));
        job
    }

    /// Comes again after a preemption or a reset.
    pub fn handed(&mut self, record: &JobRecord, items: &mut Vec<Item>) {
        self.settle(record.header.time, items);
        if self.ended.get(record.fence).is_some() {
            return;
        }
        let queue = self.queues.get(&record.name, items);
        let (engine, quirks) = (queue.engine.clone(), queue.quirks);
        let disturbed_at = self.disturbed_at;
        let open = self.entry(record, items);
        // A load-balanced job learns its engine only now.
        let previous = std::mem::replace(&mut open.queue, record.name);
        let repeated = open.job.handed.is_some();
        let is_preempted = quirks.hands_over_each_timeslice && open.job.handed > Some(disturbed_at);
        if is_preempted && previous == record.name {
            return self.queues.get(&previous, items).resume(record.fence);
        }
        if !open.begun {
            (open.job.engine, open.job.handed) = (engine, Some(record.header.time));
        } else if previous == record.name {
            // It keeps its place, or the job behind it would seem to have run all along.
            return;
        }
        if repeated {
            self.queues.get(&previous, items).withdraw(record.fence);
        }
        self.queues.get(&record.name, items).hand(record.fence);
    }

    pub fn finished(&mut self, record: &JobRecord, items: &mut Vec<Item>) {
        self.settle(record.header.time, items);
        if self.ended.get(record.fence).is_some() {
            return self.set_error(record.fence, record.error);
        }
        let job = &mut self.entry(record, items).job;
        if record.header.flags & flag::UPPER_BOUND != 0 {
            job.timing = Timing::UpperBound;
        }
        if record.header.flags & flag::NO_HARDWARE_FENCE != 0
            && self
                .queues
                .get(&record.name, items)
                .quirks
                .finishes_early_without_fence
            && let Some(open) = self.open.remove(&record.fence)
        {
            return self.close_unseen(open, items);
        }
        self.end(record.fence, record.header.time, record.error);
    }

    /// A job that is cancelled is never reported as finished: its fence just signals an error.
    /// The signal also ends a job whose finish hook the kernel skipped, unless the driver signals lazily.
    pub fn signalled(&mut self, record: &FenceRecord, items: &mut Vec<Item>) {
        self.settle(record.header.time, items);
        self.signals.insert(record.fence, record.header.time);
        self.scheduled(record.fence, record.header.time, items);
        let is_prompt = |job: &Job| !self.quirks(&job.engine.device).signals_lazily;
        if record.error != 0 || self.open_job(record.fence).is_some_and(is_prompt) {
            self.set_error(record.fence, record.error);
            self.end(record.fence, record.header.time, record.error);
        }
    }

    /// The hand-over's event precedes the driver's `run_job`, which may first power the engine up.
    /// The job's `scheduled` fence signals just after it, so that is the better time.
    fn scheduled(&mut self, fence: Fence, time: Time, items: &mut Vec<Item>) {
        if let Some(open) = self.open.get_mut(&finished_fence(fence))
            && open.job.handed.is_some()
            && !open.begun
            && self
                .queues
                .get(&open.queue, items)
                .quirks
                .has_scheduled_fence
        {
            open.job.handed = Some(time);
        }
    }

    pub fn depend(&mut self, job: Fence, awaited: Fence) {
        // A context's own earlier jobs are its queue, not a dependency.
        if awaited.context != job.context {
            let mut list = self.dependencies.remove(job).unwrap_or_default();
            if list.len() < MAX_DEPENDENCIES && !list.contains(&awaited) {
                list.push(awaited);
            }
            self.dependencies.insert(job, list);
        }
    }

    pub fn add_device(&mut self, device: &Arc<Device>, items: &mut Vec<Item>) {
        self.queues.add_device(device, items);
    }

    pub fn lost(&mut self, until: Time, items: &mut Vec<Item>) {
        // The jobs that have finished already were seen whole.
        self.settle(Time::MAX, items);
        self.lost_until = until;
    }

    pub fn find(&self, fence: Fence) -> Option<JobRef> {
        let open = self.open.get(&fence).map(|open| open.job.reference());
        open.or_else(|| self.ended.get(fence).map(|ended| ended.0))
    }

    /// Whether a block with these flags is a wait for the GPU. A syncobj that nothing has signalled
    /// may be a thread's to signal, so it counts only while the process has a job unfinished.
    pub fn is_awaited(&self, flags: u8, pid: Pid) -> bool {
        let has_job = || self.open.values().any(|open| open.job.pid() == Some(pid));
        flags & flag::IN_GPU_WAIT != 0 || (flags & flag::IN_SYNCOBJ_WAIT != 0 && has_job())
    }

    /// A job that has not come out yet.
    pub fn in_flight(&mut self, fence: Fence) -> Option<&Job> {
        match self.open.contains_key(&fence) {
            true => Some(&self.open[&fence].job),
            false => self.ended_job(fence).map(|job| &*job),
        }
    }

    /// Every job that has not come out yet, as of the last [`Self::advance`].
    pub fn lives(&self) -> impl Iterator<Item = Life<'_>> {
        let unplaced = self.open.values().chain(&self.simultaneous);
        let credible = unplaced.filter(|open| open.begun || open.last_seen > self.lost_until);
        let unfinished = credible.map(|open| Life {
            job: &open.job,
            // Only a job at the head of its queue has been given a start.
            start: if open.job.start == Time::ZERO {
                Time::MAX
            } else {
                open.job.start
            },
            end: Time::MAX,
        });
        unfinished.chain(self.held.iter().map(|job| Life::ended(job)))
    }

    /// The job behind a wait that ends at `time`, and whether that job's finish ended it.
    pub fn claim_waiter(
        &mut self,
        fence: Fence,
        time: Time,
        items: &mut Vec<Item>,
    ) -> (Option<JobId>, Option<Waiter>) {
        self.settle(time, items);
        let ended = self
            .ended_job(fence)
            .filter(|job| !job.cut.end && job.end < time);
        let waiter = ended.and_then(|job| {
            job.waiters = job.waiters.checked_add(1)?;
            Some(Waiter {
                number: job.waiters,
                job_start: job.start,
            })
        });
        (self.find(fence).map(|job| job.id), waiter)
    }

    pub fn advance(&mut self, time: Time, items: &mut Vec<Item>) {
        self.settle(time, items);
        if self.lost_until != Time::ZERO && time > self.lost_until + SUSPECT {
            let lost_until = self.lost_until;
            self.give_up(|open| open.last_seen <= lost_until && !open.begun, items);
        }
        for fence in self.queues.heads() {
            let Some(mut open) = self.open.remove(&fence) else {
                continue;
            };
            let is_first = self.queues.get(&open.queue, items).is_caught_up
                || time >= self.start + UNSEEN_AHEAD;
            if is_first && !open.begun && open.last_seen > self.lost_until {
                open.job.end = time;
                self.place(&mut open, items);
                open.begun = time - open.job.start >= LONG;
                if open.begun {
                    items.push(as_begun(&open.job));
                }
            }
            self.open.insert(fence, open);
        }
        while let Some(job) = self.held.pop_front_if(|job| job.end + HOLD <= time) {
            items.push(Item::Job(job));
        }
    }

    /// Every job that started before the returned time has come out by `time`, at least as begun.
    pub fn complete_until(&self, time: Time) -> Time {
        let starts = self.held.iter().map(|job| job.start);
        starts.fold(time - (LONG + HOLD), Time::min)
    }

    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        self.settle(Time::MAX, items);
        for fence in self.queues.heads() {
            if let Some(open) = self
                .open
                .get_mut(&fence)
                .filter(|open| open.begun || open.last_seen > self.lost_until)
            {
                open.job.cut.end = true;
                self.end(fence, time, 0);
            }
        }
        self.settle(Time::MAX, items);
        for open in self
            .open
            .values_mut()
            .filter(|open| open.last_seen > self.lost_until)
        {
            open.last_seen = open.last_seen.max(time);
        }
        self.give_up(|_| true, items);
        items.extend(self.held.drain(..).map(Item::Job));
    }

    fn entry(&mut self, record: &JobRecord, items: &mut Vec<Item>) -> &mut Open {
        if self.open.len() >= MAX_OPEN {
            self.evicted += self.open.len() as u64;
            self.give_up(|_| true, items);
        }
        let open = self.open.entry(record.fence).or_insert_with(|| {
            self.last_id.0 += 1;
            let engine = self.queues.get(&record.name, items).engine.clone();
            let Fence { context, seqno } = record.fence;
            let fence = gputrace_trace::Fence { context, seqno };
            Open {
                job: Box::new(Job::new(self.last_id, engine, "job".into(), fence)),
                queue: record.name,
                last_seen: Time::ZERO,
                begun: false,
            }
        });
        open.last_seen = record.header.time;
        open
    }

    fn end(&mut self, fence: Fence, time: Time, error: i32) {
        if let Some(mut open) = self.open.remove(&fence) {
            open.job.end = time;
            if error != 0 {
                open.job.error = error;
            }
            self.ended.insert(fence, (open.job.reference(), time));
            self.simultaneous.push(open);
        }
    }

    fn ended_job(&mut self, fence: Fence) -> Option<&mut Job> {
        self.ended.get(fence)?;
        let simultaneous = self.simultaneous.iter_mut().map(|open| &mut *open.job);
        simultaneous
            .chain(self.held.iter_mut().rev().map(|job| &mut **job))
            .find(|job| fence_of(job) == fence)
    }

    fn set_error(&mut self, fence: Fence, error: i32) {
        let disturbed_at = self.disturbed_at;
        if error != 0
            && let Some(job) = self.ended_job(fence)
        {
            job.error = error;
            drop_time_if_cancelled(job, disturbed_at);
        }
    }

    /// Places the jobs that finished before `time`.
    fn settle(&mut self, time: Time, items: &mut Vec<Item>) {
        if self
            .simultaneous
            .first()
            .is_none_or(|open| open.job.end >= time)
        {
            return;
        }
        let mut finished = std::mem::take(&mut self.simultaneous);
        finished.sort_by_key(|open| (open.job.handed, fence_of(&open.job)));
        for mut open in finished {
            self.give_up_overtaken(&open, items);
            self.place(&mut open, items);
            let queue = self.queues.get(&open.queue, items);
            queue.finished(&open.job);
            self.held.push_back(open.job);
            queue.batch.add(&mut self.held, queue.quirks.interrupt_ns);
        }
    }

    /// Jobs that were ahead of a finished one when records were lost must have finished unseen.
    fn give_up_overtaken(&mut self, finished: &Open, items: &mut Vec<Item>) {
        while let Some(head) = self.queues.get(&finished.queue, items).head()
            && self
                .open
                .get(&head)
                .is_some_and(|open| open.last_seen <= self.lost_until)
            && let Some(open) = self.open.remove(&head)
        {
            self.close_unseen(open, items);
        }
    }

    fn give_up(&mut self, which: impl Fn(&Open) -> bool, items: &mut Vec<Item>) {
        let mut unseen: Vec<Open> = self
            .open
            .extract_if(|_, open| which(open))
            .map(|(_, open)| open)
            .collect();
        unseen.sort_by_key(|open| open.job.id);
        for open in unseen {
            self.close_unseen(open, items);
        }
    }

    /// Ends a job where it was last known to exist, with no claim to time that it may not have had.
    fn close_unseen(
        &mut self,
        Open {
            mut job,
            queue,
            last_seen,
            begun,
        }: Open,
        items: &mut Vec<Item>,
    ) {
        self.queues.get(&queue, items).withdraw(fence_of(&job));
        if begun {
            job.end = job.start + LONG;
        } else {
            (job.start, job.end) = (last_seen + Nanos(1), last_seen + Nanos(1));
        }
        job.cut = Cut {
            start: job.submitted.is_none(),
            end: true,
        };
        self.ended
            .insert(fence_of(&job), (job.reference(), Time::ZERO));
        self.held.push_back(job);
    }
}
