//! This CPU's run queue.

use crate::kernel::read;
use crate::task::Task;

/// A program cannot name a per-CPU variable here, but the current task leads to this one.
#[inline(always)]
pub fn this() -> u64 {
    let cfs_rq: u64 = read(at!(Task::current().0, run_queue.task_cfs_rq));
    read(at!(cfs_rq, run_queue.cfs_rq_rq))
}

/// The loader runs this itself; it is attached to nothing. aya's macro would drop the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn count_runnable(_context: *mut core::ffi::c_void) -> u32 {
    read(at!(this(), run_queue.nr_running))
}
