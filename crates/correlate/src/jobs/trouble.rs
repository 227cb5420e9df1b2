//! What timeouts and resets mean for jobs, and which job they are about.

use std::sync::Arc;

use gputrace_ebpf::record::{EngineName, Fence, IncidentRecord, JobRecord};
use gputrace_trace::{Cut, Device, Item, Job, Pid, Time};

use super::{Jobs, LONG};
use crate::Quirks;

impl Jobs {
    pub fn device(&mut self, name: &EngineName, items: &mut Vec<Item>) -> Arc<Device> {
        self.queues.device(name, items)
    }

    pub fn quirks(&self, device: &Device) -> &'static Quirks {
        self.queues.quirks.0(&device.driver)
    }

    pub fn open_job(&self, fence: Fence) -> Option<&Job> {
        self.open.get(&fence).map(|open| &*open.job)
    }

    /// The process's job on the device, if it has just one there.
    pub fn only_running(&self, device: &Device, pid: Pid) -> Option<&Job> {
        let heads = self.queues.heads().into_iter();
        let mut own = heads
            .filter_map(|fence| self.open_job(fence))
            .filter(|job| job.pid() == Some(pid) && !job.internal && *job.engine.device == *device);
        own.next().filter(|_| own.next().is_none())
    }

    /// The driver begins to recover the device, and may cancel jobs that are running.
    pub fn disturbed(&mut self, time: Time) {
        self.disturbed_at = time;
    }

    /// Fixes the job's start before recovery hands it over again. It ends with `error` unless the
    /// driver gives it one. Returns whether it was still unfinished.
    pub fn timed_out(
        &mut self,
        record: &IncidentRecord,
        error: i32,
        items: &mut Vec<Item>,
    ) -> bool {
        let (time, fence) = (record.header.time, record.fence);
        self.settle(time, items);
        if self.ended.get(fence).is_some() {
            return false;
        }
        self.disturbed(time);
        let seen = JobRecord {
            header: record.header,
            fence,
            pid: Pid::NONE,
            error: 0,
            name: record.name,
        };
        // It may have hung since before the recording.
        let queue = self.entry(&seen, items).queue;
        self.queues.get(&queue, items).promote(fence);
        if let Some(mut open) = self.open.remove(&fence) {
            if !open.begun {
                (open.job.end, open.job.error) = (time, 0);
                self.place(&mut open, items);
                open.begun = true;
                items.push(as_begun(&open.job));
            }
            open.job.error = error;
            self.open.insert(fence, open);
        }
        true
    }
}

pub(super) fn as_begun(job: &Job) -> Item {
    Item::JobBegun(Box::new(Job {
        end: job.start,
        cut: Cut::default(),
        ..job.clone()
    }))
}

/// A cancelled job passes through its queue, but has run only if recovery found it running.
pub(super) fn drop_time_if_cancelled(job: &mut Job, disturbed_at: Time) {
    let was_running = (job.start..=job.end).contains(&disturbed_at) || job.run_ns() >= LONG;
    if job.error == -gputrace_trace::errno::ECANCELED && !was_running {
        job.start = job.end;
    }
}
