//! How the scheduler treats one of our threads: its policy, its CPUs and its time slice.

use gputrace_trace::Nanos;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{Pid, getpid, gettid};

/// Over three times the kernel's own. A longer one would make the thread wait longer on a full machine.
const LONG_SLICE: Nanos = Nanos::millis(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Placement {
    pub policy: i32,
    pub cpus: CpuSet,
}

impl Placement {
    /// That of the main thread, which is as the user started us.
    pub fn usual() -> Self {
        Self {
            // SAFETY: the call takes no pointer.
            policy: unsafe { libc::sched_getscheduler(getpid().as_raw()) },
            cpus: sched_getaffinity(getpid()).unwrap_or_default(),
        }
    }

    /// What the kernel refuses stays as it was.
    pub fn give_to(&self, thread: Pid) {
        let parameters = libc::sched_param { sched_priority: 0 };
        // SAFETY: the parameters outlive the call.
        unsafe { libc::sched_setscheduler(thread.as_raw(), self.policy, &parameters) };
        let _ = sched_setaffinity(thread, &self.cpus);
    }
}

/// For a thread that one in the background has started, and that the target may come to wait for.
pub(super) fn leave_background() {
    Placement::usual().give_to(gettid());
}

/// Does `work` on that CPU, or where the thread is if it may not go there.
pub fn on_cpu(cpu: u32, work: impl FnOnce()) {
    let (usual, mut only) = (Placement::usual().cpus, CpuSet::new());
    if usual.is_set(cpu as usize) == Ok(true) && only.set(cpu as usize).is_ok() {
        let _ = sched_setaffinity(gettid(), &only);
    }
    work();
    let _ = sched_setaffinity(gettid(), &usual);
}

/// For a thread whose work is due at fixed times. It also takes the CPU from no other as it wakes.
pub fn wake_gently() {
    let usual = Placement::usual();
    if usual.policy == libc::SCHED_OTHER {
        let policy = libc::SCHED_BATCH;
        Placement { policy, ..usual }.give_to(gettid());
    }
    yield_to_wakeups();
}

/// The calling thread keeps its share of a CPU, but any thread that wakes may take the CPU from it at
/// once: from Linux 6.12 on, the shorter slice goes first (`do_preempt_short`). It is for threads that
/// work briefly, as one that was preempted waits out the whole slice. Children inherit it.
pub fn yield_to_wakeups() {
    // SAFETY: the struct holds only integers, is as large as stated, and outlives both calls.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && [libc::SCHED_OTHER, libc::SCHED_BATCH].contains(&(attributes.sched_policy as i32))
        {
            attributes.sched_runtime = LONG_SLICE.0;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
