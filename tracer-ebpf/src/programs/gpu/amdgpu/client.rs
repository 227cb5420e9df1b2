//! From an address space's PASID to its process.

use crate::gpu::shared::incident::{Client, task_of};
use crate::kernel::read;
use aya_ebpf::helpers::generated::bpf_loop;
use core::ffi::c_void;
use gputrace_ebpf::config::OUTSIDE_NAMESPACE;
use gputrace_primitives::Pid;

/// A search of a device's open files gives up after this many.
const MAX_FILES: u32 = 4096;

/// The process that last submitted to an amdgpu address space, or else the one that opened it.
/// They differ when a display server opens the GPU for its client.
#[inline(always)]
pub fn of_pasid(drm: u64, pasid: u32) -> Client {
    let Some(file) = file_with_pasid(drm, pasid) else {
        return Client::default();
    };
    let vm: u64 = read(at!(file, amdgpu.file_private));
    let mut info = at!(vm, amdgpu.vm_task_info);
    if config!(amdgpu.task_info_is_apart) != 0 {
        info = read(info);
    }
    let submitter: u32 = read(at!(info, amdgpu.task_info_tgid));
    let opener = task_of(read(at!(file, client.file_pid)));
    match opener {
        Some(task) if submitter == 0 || submitter == task.leader().global_tid() => {
            Client::of_task(task)
        }
        _ if submitter == 0 => Client::default(),
        // The driver keeps only the global id.
        _ => Client {
            pid: Pid(submitter + u32::from(config!(pid_namespace) != 0) * OUTSIDE_NAMESPACE),
            name: at!(info, amdgpu.task_info_name),
        },
    }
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
    let head = at!(drm, amdgpu.drm_files);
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
    let file = search.link - u64::from(config!(amdgpu.file_link));
    let vm: u64 = read(at!(file, amdgpu.file_private));
    if read::<u32>(at!(vm, amdgpu.vm_pasid)) != search.pasid {
        return 0;
    }
    search.found = file;
    1
}
