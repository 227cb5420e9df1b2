//! What the records of buffers, faults and resets share: the device, and the process at fault.

use bytemuck::Zeroable;
use gputrace_ebpf::record::IncidentRecord;
use gputrace_primitives::Pid;

use crate::{
    kernel::{read, read_text},
    output::Output,
    task::Task,
};

/// `device` is a `struct device`.
#[inline(always)]
pub fn on_device(output: &Output, kind: u8, device: u64) -> IncidentRecord {
    let mut record = IncidentRecord::zeroed();
    record.header = output.header(kind, 0, Task::current().tid());
    read_text(
        read(at!(device, fence.device_name)),
        &mut record.name.device,
    );
    record
}

/// `drm` is a `struct drm_device`.
#[inline(always)]
pub fn on_drm_device(output: &Output, kind: u8, drm: u64) -> IncidentRecord {
    on_device(output, kind, read(at!(drm, client.drm_device)))
}

/// A process that uses a GPU, or zeros.
#[derive(Clone, Copy, Default)]
pub struct Client {
    pub pid: Pid,
    /// The address of its name.
    pub name: u64,
}

impl Client {
    /// Nobody, in a kernel thread.
    #[inline(always)]
    pub fn current() -> Self {
        let task = Task::current();
        if task.is_kernel_thread() {
            Self::default()
        } else {
            Self::of_task(task)
        }
    }

    /// From a `struct pid`.
    #[inline(always)]
    pub fn of_pid(pid: u64) -> Self {
        task_of(pid).map_or_else(Self::default, Self::of_task)
    }

    #[inline(always)]
    pub fn blame(self, record: &mut IncidentRecord) {
        record.pid = self.pid;
        read_text(self.name, &mut record.process_name);
    }

    #[inline(always)]
    pub fn of_task(task: Task) -> Self {
        Self {
            pid: task.pid(),
            name: at!(task.leader().0, task.comm),
        }
    }
}

/// As `pid_task`.
#[inline(always)]
pub fn task_of(pid: u64) -> Option<Task> {
    let link: u64 = read(at!(pid, client.pid_tasks));
    (link != 0).then(|| Task(link - u64::from(config!(client.task_pid_links))))
}
