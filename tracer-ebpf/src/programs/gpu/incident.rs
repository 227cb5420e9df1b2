//! What the records of buffers, faults and resets share: the device, and the process at fault.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::bpf_loop;
use bytemuck::Zeroable;
use gputrace_ebpf::{config::OUTSIDE_NAMESPACE, record::IncidentRecord};

use crate::{
    kernel::{read, read_text},
    output::Output,
    task::Task,
};

/// A search of a device's open files gives up after this many.
const MAX_FILES: u32 = 4096;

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
    pub pid: u32,
    /// The address of its name.
    name: u64,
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
    pub fn of_xe_vm(vm: u64) -> Self {
        let file: u64 = read(at!(vm, client.xe_vm_file));
        let file: u64 = read(at!(file, client.xe_file_drm));
        Self::of_pid(read(at!(file, client.file_pid)))
    }

    /// The process that last submitted to an amdgpu address space, or else the one that opened it.
    /// They differ when a display server opens the GPU for its client.
    #[inline(always)]
    pub fn of_pasid(drm: u64, pasid: u32) -> Self {
        let Some(file) = file_with_pasid(drm, pasid) else {
            return Self::default();
        };
        let vm: u64 = read(at!(file, client.file_private));
        let mut info = at!(vm, client.vm_task_info);
        if config!(client.task_info_is_apart) != 0 {
            info = read(info);
        }
        let submitter: u32 = read(at!(info, client.task_info_tgid));
        let opener = task_of(read(at!(file, client.file_pid)));
        match opener {
            Some(task) if submitter == 0 || submitter == task.leader().global_tid() => {
                Self::of_task(task)
            }
            _ if submitter == 0 => Self::default(),
            // The driver keeps only the global id.
            _ => Self {
                pid: submitter + u32::from(config!(pid_namespace) != 0) * OUTSIDE_NAMESPACE,
                name: at!(info, client.task_info_name),
            },
        }
    }

    #[inline(always)]
    pub fn blame(self, record: &mut IncidentRecord) {
        record.pid = self.pid;
        read_text(self.name, &mut record.process_name);
    }

    #[inline(always)]
    fn of_task(task: Task) -> Self {
        Self {
            pid: task.pid(),
            name: at!(task.leader().0, task.comm),
        }
    }
}

/// As `pid_task`.
#[inline(always)]
fn task_of(pid: u64) -> Option<Task> {
    let link: u64 = read(at!(pid, client.pid_tasks));
    (link != 0).then(|| Task(link - u64::from(config!(client.task_pid_links))))
}

struct Search {
    head: u64,
    link: u64,
    pasid: u32,
    found: u64,
}

/// The driver's own index differs from kernel to kernel; the list of open files does not.
#[inline(always)]
fn file_with_pasid(drm: u64, pasid: u32) -> Option<u64> {
    if pasid == 0 {
        return None;
    }
    let head = at!(drm, client.drm_files);
    let mut search = Search {
        head,
        link: head,
        pasid,
        found: 0,
    };
    let callback = try_next_file as *mut c_void;
    // SAFETY: the callback's arguments are an index and `search`.
    unsafe { bpf_loop(MAX_FILES, callback, (&raw mut search).cast(), 0) };
    (search.found != 0).then_some(search.found)
}

/// Returns 1 to stop. A file's private data begins with its address space.
extern "C" fn try_next_file(_: u32, search: &mut Search) -> i64 {
    search.link = read(search.link);
    if search.link == search.head || search.link == 0 {
        return 1;
    }
    let file = search.link - u64::from(config!(client.file_link));
    let vm: u64 = read(at!(file, client.file_private));
    if read::<u32>(at!(vm, client.vm_pasid)) != search.pasid {
        return 0;
    }
    search.found = file;
    1
}
