//! What is known of a thread's blocks apart from those that have ended: the one that it is in, and
//! the sum of its short ones.

use gputrace_ebpf::record::{BEFORE_RECORDING, BlockSum, CensusRecord, FenceRecord, LONG_BLOCK};
use gputrace_trace::{
    Block, Cut, Item, JobId, Nanos, ShortBlocks, Stack, ThreadId, Tid, Time, Wait, Waiter,
};

use super::jobs::Jobs;
use crate::thread_of;

#[derive(Default)]
pub struct Blocks {
    /// When the thread became a target, if it was there before that.
    pub adopted: Time,
    /// The start of a wait for the GPU, which is reported at once.
    pub wait: Option<FenceRecord>,
    /// What the last census found, less what has been reported since.
    found: Option<Box<(CensusRecord, Option<Stack>)>>,
    /// The ends of its last block and its last sum. A census may be overtaken by them.
    resumed: Time,
    summed: Time,
    /// That of its last short block, for a sum that comes without one.
    short_stack: Option<Stack>,
}

impl Blocks {
    /// A block's start, and whether it is only the first time at which the thread was watched.
    pub fn start(&self, since: Time, recording_start: Time) -> (Time, bool) {
        match since {
            BEFORE_RECORDING => (self.adopted.max(recording_start), true),
            _ => (since.max(recording_start), since < recording_start),
        }
    }

    pub fn resume(&mut self, start: Time, end: Time, stack: &Option<Stack>) {
        (self.wait, self.resumed) = (None, end);
        if stack.is_some() && end - start < LONG_BLOCK {
            self.short_stack.clone_from(stack);
        }
    }

    pub fn sum(&mut self, thread: ThreadId, sum: BlockSum, stack: Option<Stack>) -> Item {
        self.summed = sum.until;
        self.short_stack = stack.or(self.short_stack.take());
        self.short_blocks(thread, sum)
    }

    pub fn census(&mut self, record: &CensusRecord, stack: Option<Stack>) {
        let earlier = (self.found.take()).filter(|f| f.0.blocked_since == record.blocked_since);
        // Only a census with stacks can read the holder.
        let holder = record.holder.max(
            earlier
                .as_ref()
                .filter(|_| stack.is_none())
                .map_or(Tid::NONE, |earlier| earlier.0.holder),
        );
        let record = CensusRecord { holder, ..*record };
        self.found = Some(Box::new((record, stack.or_else(|| earlier?.1))));
    }

    pub fn is_open(&self) -> bool {
        let is_found = |found: &(CensusRecord, _)| found.0.blocked_since > self.resumed;
        self.wait.is_some() || self.found.as_deref().is_some_and(is_found)
    }

    /// Adds what has not been reported by `time`, as cut there. The end of a block that was last
    /// seen before `lost_until` may be what was lost.
    pub fn unfinished(
        &self,
        time: Time,
        recording_start: Time,
        lost_until: Time,
        jobs: &mut Jobs,
        items: &mut Vec<Item>,
    ) {
        let mut open = None;
        if let Some((record, stack)) = self.found.as_deref() {
            let (thread, sum) = (thread_of(record.pid, record.header), record.short_blocks);
            if sum.ns > Nanos::ZERO && sum.since >= self.summed {
                items.push(self.short_blocks(thread, sum));
            }
            let (since, seen) = (record.blocked_since, record.header.time);
            if since > self.resumed.max(self.summed) && seen > lost_until {
                // A block that was still short may have ended since, in a sum.
                let is_short = seen - since < LONG_BLOCK;
                let end = if is_short { seen.min(time) } else { time };
                open = Some((thread, since, end, stack.clone()));
            }
        }
        let is_open = |since| open.as_ref().is_some_and(|open| open.1 == since);
        let wait = (self.wait).filter(|w| w.header.time > lost_until || is_open(w.header.time));
        let (thread, since, end, stack, flags) = if let Some(FenceRecord { header, pid, .. }) = wait
        {
            let stack = open
                .filter(|open| open.1 == header.time)
                .and_then(|open| open.3);
            let thread = thread_of(pid, header);
            (thread, header.time, time, stack, header.flags)
        } else if let Some((thread, since, end, stack)) = open {
            let flags = self.found.as_ref().map_or(0, |found| found.0.header.flags);
            (thread, since, end, stack, flags)
        } else {
            return;
        };
        let (start, is_cut) = self.start(since, recording_start);
        let holder = self.found.as_ref().map(|found| found.0.holder);
        let block = Block {
            thread,
            start,
            end: end.max(start),
            waker: None,
            holder: holder.filter(|&tid| tid != Tid::NONE),
            cut: Cut {
                start: is_cut,
                end: true,
            },
            stack,
        };
        let job = wait.and_then(|wait| Some(jobs.find(wait.fence)?.id));
        items.push(match job.is_some() || jobs.is_awaited(flags, thread.pid) {
            true => as_wait(block, job, None),
            false => Item::Block(Box::new(block)),
        });
    }

    fn short_blocks(&self, thread: ThreadId, sum: BlockSum) -> Item {
        Item::ShortBlocks(Box::new(ShortBlocks {
            thread,
            start: sum.since,
            end: sum.until,
            blocked_ns: sum.ns,
            stack: self.short_stack.clone(),
        }))
    }
}

/// A block that has turned out to be a wait for the GPU.
pub fn as_wait(block: Block, job: Option<JobId>, waiter: Option<Waiter>) -> Item {
    Item::Wait(Box::new(Wait {
        thread: block.thread,
        start: block.start,
        end: block.end,
        job,
        waiter,
        cut: block.cut,
        stack: block.stack,
    }))
}
