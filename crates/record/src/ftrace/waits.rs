//! Waits for a fence. As in a live recording, a wait is the time off the CPU between its two events.
//! In a capture without switches, it is all the time between them.

use bytemuck::Zeroable;
use gputrace_correlate::Correlators;
use gputrace_ebpf::record::{BlockRecord, Fence, flag, kind};
use gputrace_trace::{ThreadId, Tid, Time};
use rustc_hash::FxHashMap;

use super::line::Header;
use super::scheduler::Scheduler;
use super::tasks::MAX_THREADS;

struct Wait {
    fence: Fence,
    blocked_since: Option<Time>,
}

#[derive(Default)]
pub struct Waits(FxHashMap<Tid, Wait>);

impl Waits {
    /// A driver's events nest inside the fence's own, and the outer wait never blocks by itself.
    pub fn begin(&mut self, tid: Tid, fence: Fence) {
        if self.0.len() >= MAX_THREADS {
            self.0.clear();
        }
        let blocked_since = None;
        self.0.insert(
            tid,
            Wait {
                fence,
                blocked_since,
            },
        );
    }

    pub fn end(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }

    /// A wait's end may be among the events that are lost.
    pub fn lost(&mut self) {
        self.0.clear();
    }

    pub fn block(
        &mut self,
        header: &Header,
        thread: ThreadId,
        jobs: &Scheduler,
        out: &mut Correlators,
    ) {
        if let Some(wait) = self.0.get_mut(&thread.tid) {
            wait.blocked_since = Some(header.time);
            let mut record = header.fence(kind::WAIT_BEGUN, jobs.key(wait.fence));
            (record.pid, record.header.tid) = (thread.pid, thread.tid);
            out.fence(&record);
        }
    }

    pub fn resume(
        &mut self,
        header: &Header,
        thread: ThreadId,
        jobs: &Scheduler,
        out: &mut Correlators,
    ) {
        if let Some(wait) = self.0.get_mut(&thread.tid)
            && let Some(since) = wait.blocked_since.take()
        {
            out.block(&BlockRecord {
                header: header.record(kind::BLOCK, flag::IN_GPU_WAIT, thread.tid),
                since,
                until: header.time,
                fence: jobs.key(wait.fence),
                pid: thread.pid,
                ..BlockRecord::zeroed()
            });
        }
    }
}
