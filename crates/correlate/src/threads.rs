//! What each thread does about the GPU: its submissions, its waits and its other blocks.

use gputrace_ebpf::record::{
    BlockRecord, CensusRecord, Fence, FenceRecord, Header, ShortBlocksRecord, StackRecord, flag,
    kind,
};
use gputrace_trace::{Block, Cut, Item, Job, Stack, Submission, Text, ThreadId, Tid, Time};
use rustc_hash::FxHashMap;

use super::blocks::{Blocks, as_wait};
use super::jobs::{Jobs, fence_of};
use super::tasks::Tasks;
use crate::thread_of;

/// A bystander's exit may go unseen. Past this many threads, those that are not blocked are dropped.
const MAX_THREADS: usize = 1 << 16;

#[derive(Default)]
pub struct Threads {
    start: Time,
    lost_until: Time,
    /// The same for blocks, or for waits.
    ends_lost_until: Time,
    marking_drivers: Vec<String>,
    threads: FxHashMap<Tid, Pending>,
}

/// The parts of an item whose last record is still to come.
#[derive(Default)]
struct Pending {
    stack: Option<(Time, Stack)>,
    /// The stack of the thread that last woke this one.
    origin: Option<Stack>,
    /// A hand-off whose block has not ended yet.
    handoff: Option<(Time, Stack)>,
    submit_call: Option<Time>,
    user_job: Fence,
    blocks: Blocks,
}

impl Pending {
    fn stack_at(&mut self, time: Time) -> Option<Stack> {
        self.stack
            .take()
            .filter(|stack| stack.0 == time)
            .map(|stack| stack.1)
    }

    fn take_origin(&mut self) -> Option<Stack> {
        // A short block may have gone into a sum, which leaves the hand-off unclaimed.
        self.handoff
            .take()
            .map(|handoff| handoff.1)
            .or(self.origin.take())
    }
}

impl Threads {
    pub fn new(start: Time, marking_drivers: Vec<&'static str>) -> Self {
        Self {
            start,
            marking_drivers: marking_drivers.into_iter().map(str::to_owned).collect(),
            ..Self::default()
        }
    }

    pub fn expect_marks(&mut self, driver: &str) {
        self.marking_drivers.push(driver.into());
    }

    /// The thread was there before it became a target at `time`.
    pub fn adopt(&mut self, tid: Tid, time: Time) {
        let adopted = &mut self.thread(tid).blocks.adopted;
        if *adopted == Time::ZERO {
            *adopted = time;
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    pub fn lost(&mut self, until: Time) {
        self.lost_until = until;
        self.lost_blocks(until);
    }

    pub fn lost_blocks(&mut self, until: Time) {
        self.ends_lost_until = self.ends_lost_until.max(until);
    }

    pub fn stack(&mut self, record: &StackRecord, stack: Stack) {
        let stack = Some((record.header.time, stack));
        match record.header.kind {
            kind::HANDOFF => self.thread(record.woken).handoff = stack,
            _ => self.thread(record.header.tid).stack = stack,
        }
    }

    /// The stack that was taken with a record.
    pub fn take_stack(&mut self, header: Header) -> Option<Stack> {
        let stack = &mut self.threads.get_mut(&header.tid)?.stack;
        Some(stack.take_if(|stack| stack.0 == header.time)?.1)
    }

    pub fn note(&mut self, record: &FenceRecord) {
        let thread = self.thread(record.header.tid);
        match record.header.kind {
            kind::SUBMIT_CALL => thread.submit_call = Some(record.header.time),
            kind::USER_JOB => thread.user_job = record.fence,
            _ => thread.blocks.wait = Some(*record),
        }
    }

    /// Names a job that has just been queued, and gives it its submission.
    pub fn submit(&mut self, job: &mut Job, process: Option<&Text>, items: &mut Vec<Item>) {
        let Some((thread, end)) = job.submitted else {
            return;
        };
        let lost_until = self.lost_until;
        let marked = end > lost_until && self.marking_drivers.contains(&job.engine.device.driver);
        let pending = self.thread(thread.tid);
        job.internal = marked && pending.user_job != fence_of(job);
        job.name = match process {
            Some(name) if job.internal => format!("{name} (driver)").into(),
            Some(name) => name.clone(),
            None => format!("pid {}", thread.pid).into(),
        };
        let (call, origin) = match job.internal {
            true => (None, None),
            false => (pending.submit_call.take(), pending.take_origin()),
        };
        let start = call.filter(|&call| call > lost_until).unwrap_or(end);
        let stack = pending.stack_at(end);
        items.push(Item::Submission(Box::new(Submission {
            job: job.id,
            thread,
            start,
            end,
            stack,
            origin,
        })));
    }

    pub fn resume(&mut self, record: &BlockRecord, jobs: &mut Jobs, items: &mut Vec<Item>) {
        let thread = thread_of(record.pid, record.header);
        let (recording_start, end) = (self.start, record.until);
        let pending = self.thread(thread.tid);
        let (start, is_cut) = pending.blocks.start(record.since, recording_start);
        let (start, stack) = (start.min(end), pending.stack_at(record.header.time));
        let cut = Cut {
            start: is_cut,
            end: false,
        };
        pending.blocks.resume(start, end, &stack);
        // Blocks on a lock, or inside the ioctl, are part of the work that was handed off.
        if pending.submit_call.is_none() && record.header.flags & flag::ON_LOCK == 0 {
            pending.origin = pending
                .handoff
                .take()
                .filter(|handoff| handoff.0 >= start)
                .map(|handoff| handoff.1);
        }
        let block = Block {
            thread,
            start,
            end,
            waker: Some(record.waker).filter(|&tid| tid != Tid::NONE),
            holder: None,
            cut,
            stack,
        };
        let (job, waiter) = jobs.claim_waiter(record.fence, end, items);
        // A fence that is no job's, such as a display's, makes a wait only of a call that is one.
        let is_wait = job.is_some() || jobs.is_awaited(record.header.flags, record.pid);
        items.push(match is_wait {
            true => as_wait(block, job, waiter),
            false => Item::Block(Box::new(block)),
        });
    }

    pub fn short_blocks(&mut self, record: &ShortBlocksRecord) -> Item {
        let (pid, tid) = (record.pid, record.header.tid);
        let pending = self.thread(tid);
        let stack = pending.stack_at(record.header.time);
        pending.blocks.sum(ThreadId { pid, tid }, record.sum, stack)
    }

    pub fn census(&mut self, record: &CensusRecord, stack: Option<Stack>) {
        self.thread(record.header.tid).blocks.census(record, stack);
    }

    /// Adds the blocks and waits that have not ended by `time`, as cut there.
    pub fn unfinished(&self, time: Time, tasks: &Tasks, jobs: &mut Jobs, items: &mut Vec<Item>) {
        for Pending { blocks, .. } in self.threads.values() {
            blocks.unfinished(time, self.start, self.ends_lost_until, jobs, items);
            // The number comes from the process's memory, and must not leave it unless it is an id.
            if let Some(Item::Block(block)) = items.last_mut() {
                let pid = block.thread.pid;
                block.holder =
                    (block.holder).filter(|&tid| tasks.has_thread(ThreadId { pid, tid }));
            }
        }
    }

    fn thread(&mut self, tid: Tid) -> &mut Pending {
        if self.threads.len() >= MAX_THREADS {
            self.threads.retain(|_, pending| pending.blocks.is_open());
        }
        self.threads.entry(tid).or_default()
    }
}
