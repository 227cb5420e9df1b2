//! What each thread does about the GPU: its submissions, its waits and its other blocks.

use gputrace_ebpf::record::{BlockRecord, Fence, FenceRecord, Header, StackRecord, flag, kind};
use gputrace_trace::{Block, Cut, Item, Job, Stack, Submission, Text, ThreadId, Wait};
use rustc_hash::FxHashMap;

use super::jobs::{Jobs, fence_of};

/// A bystander's exit may go unseen. Past this many threads, those that are not waiting are dropped.
const MAX_THREADS: usize = 1 << 16;

pub struct Threads {
    start: u64,
    lost_until: u64,
    marking_drivers: Vec<String>,
    threads: FxHashMap<u32, Pending>,
}

/// The parts of an item whose last record is still to come.
#[derive(Default)]
struct Pending {
    stack: Option<(u64, Stack)>,
    /// The stack of the thread that last woke this one.
    origin: Option<Stack>,
    /// A hand-off whose block has not ended yet.
    handoff: Option<(u64, Stack)>,
    submit_call: Option<u64>,
    user_job: Fence,
    wait: Option<FenceRecord>,
}

impl Pending {
    fn stack_at(&mut self, time: u64) -> Option<Stack> {
        self.stack
            .take()
            .filter(|stack| stack.0 == time)
            .map(|stack| stack.1)
    }

    fn take_origin(&mut self) -> Option<Stack> {
        // A short block may have been thinned, which leaves the hand-off unclaimed.
        self.handoff
            .take()
            .map(|handoff| handoff.1)
            .or(self.origin.take())
    }
}

impl Threads {
    pub fn new(start: u64, marking_drivers: Vec<&'static str>) -> Self {
        Self {
            start,
            lost_until: 0,
            marking_drivers: marking_drivers.into_iter().map(str::to_owned).collect(),
            threads: FxHashMap::default(),
        }
    }

    pub fn expect_marks(&mut self, driver: &str) {
        self.marking_drivers.push(driver.into());
    }

    pub fn open_waits(&self) -> impl Iterator<Item = (ThreadId, u64)> {
        let waits = self.threads.values().filter_map(|pending| pending.wait);
        // The end of an earlier one may be what was lost.
        (waits.filter(|wait| wait.header.time > self.lost_until)).map(|wait| {
            let (pid, tid) = (wait.pid, wait.header.tid);
            (ThreadId { pid, tid }, wait.header.time)
        })
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    pub fn lost(&mut self, until: u64) {
        self.lost_until = until;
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
            _ => thread.wait = Some(*record),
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
        let thread = ThreadId {
            pid: record.pid,
            tid: record.header.tid,
        };
        let (start, end) = (record.since.max(self.start), record.header.time);
        let pending = self.thread(thread.tid);
        let stack = pending.stack_at(end);
        pending.wait = None;
        // Blocks inside the ioctl are part of the work that was handed off.
        if pending.submit_call.is_none() {
            pending.origin = pending
                .handoff
                .take()
                .filter(|handoff| handoff.0 >= start)
                .map(|handoff| handoff.1);
        }
        let (job, waiter) = jobs.claim_waiter(record.fence, end, items);
        // A fence that is no job's, such as a display's, makes a wait only of a call that is one.
        items.push(
            if job.is_some() || record.header.flags & flag::IN_GPU_WAIT != 0 {
                let cut = Cut {
                    start: record.since < self.start,
                    end: false,
                };
                Item::Wait(Box::new(Wait {
                    thread,
                    start,
                    end,
                    job,
                    waiter,
                    cut,
                    stack,
                }))
            } else {
                let waker = Some(record.waker).filter(|&tid| tid != 0);
                Item::Block(Box::new(Block {
                    thread,
                    start,
                    end,
                    waker,
                    stack,
                }))
            },
        );
    }

    pub fn finish(&mut self, time: u64, jobs: &mut Jobs, items: &mut Vec<Item>) {
        let waits = self.threads.drain().filter_map(|(_, pending)| pending.wait);
        // The end of an earlier one may be what was lost.
        for wait in waits.filter(|wait| wait.header.time > self.lost_until) {
            items.push(Item::Wait(Box::new(Wait {
                thread: ThreadId {
                    pid: wait.pid,
                    tid: wait.header.tid,
                },
                start: wait.header.time,
                end: time.max(wait.header.time),
                job: jobs.find(wait.fence).map(|job| job.id),
                waiter: None,
                cut: Cut {
                    start: false,
                    end: true,
                },
                stack: None,
            })));
        }
    }

    fn thread(&mut self, tid: u32) -> &mut Pending {
        if self.threads.len() >= MAX_THREADS {
            self.threads.retain(|_, pending| pending.wait.is_some());
        }
        self.threads.entry(tid).or_default()
    }
}
