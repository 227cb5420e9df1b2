//! What this process may do, and giving up what it no longer needs.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use caps::Capability::{self, CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::{Unavailable, perf};
use crate::devices::sysfs;

/// USER_NS_INIT_INO in include/uapi/linux/nsfs.h.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;
/// Nothing else here uses it, and by default it is ignored.
const SIGNAL: Signal = Signal::SIGURG;
/// A thread that is stuck in the kernel for longer takes the signal before it runs our code again.
const PATIENCE: Duration = Duration::from_secs(1);

static KEPT: AtomicU64 = AtomicU64::new(u64::MAX);

pub fn has(capability: Capability) -> bool {
    caps::has_cap(None, caps::CapSet::Effective, capability).unwrap_or(false)
}

/// Whether this process may load tracing programs.
pub fn check_privileges() -> Result<(), Unavailable> {
    if !(has(CAP_SYS_ADMIN) || (has(CAP_BPF) && has(CAP_PERFMON))) {
        return Err(Unavailable::new(
            "tracing needs root, or CAP_BPF and CAP_PERFMON",
            "run it with sudo",
        ));
    }
    Ok(())
}

/// Whether the kernel lets those privileges count.
pub fn check_restrictions() -> Result<(), Unavailable> {
    let namespace = std::fs::metadata("/proc/self/ns/user");
    if namespace.is_ok_and(|namespace| namespace.ino() != INITIAL_USER_NAMESPACE) {
        return Err(Unavailable::new(
            "the root of a user namespace may not trace",
            "run it outside the container",
        ));
    }
    let lockdown = sysfs::text("/sys/kernel/security/lockdown").unwrap_or_default();
    if lockdown.contains("[confidentiality]") {
        return Err(Unavailable::new(
            "kernel lockdown forbids reading kernel memory",
            "boot with lockdown=integrity",
        ));
    }
    if is_perf_restricted() && perf::open_for_this_thread(perf::dummy()).is_err() {
        return Err(Unavailable::new(
            "kernel.perf_event_paranoid keeps perf events for CAP_SYS_ADMIN",
            "run it with sudo, or run `sysctl kernel.perf_event_paranoid=2`",
        ));
    }
    Ok(())
}

/// Debian and Ubuntu add levels above 2, at which CAP_PERFMON is not enough.
pub fn is_perf_restricted() -> bool {
    let level = sysfs::text("/proc/sys/kernel/perf_event_paranoid");
    level.and_then(|level| level.parse::<i32>().ok()) > Some(2)
}

/// Gives up every other capability for good. Each thread has its own and can change no other's, so
/// each is sent a signal.
pub fn keep_only(capabilities: impl IntoIterator<Item = Capability>) -> Result<()> {
    let kept = (capabilities.into_iter()).fold(0, |mask, capability| mask | capability.bitmask());
    KEPT.fetch_and(kept, SeqCst);
    let handler = SigHandler::Handler(restrict_this_thread);
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler makes only system calls.
    unsafe { sigaction(SIGNAL, &action) }.context("cannot give up privileges")?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        let threads = sysfs::numbered("/proc/self/task".as_ref(), "", "").into_iter();
        let has_more = |&tid: &u32| read(tid).iter().any(|set| set & !kept != 0);
        let pending: Vec<_> = threads.map(|(tid, _)| tid).filter(has_more).collect();
        for &tid in &pending {
            // SAFETY: the call takes no pointer, and reaches only a thread of this process.
            unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), tid, SIGNAL as i32) };
        }
        if pending.is_empty() || Instant::now() > deadline {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// `__user_cap_header_struct`, for 64 capabilities. Thread 0 is the caller.
fn header(tid: u32) -> [u32; 2] {
    [0x2008_0522, tid]
}

/// The effective, permitted and inheritable sets. The `caps` crate allocates, as a handler may not.
fn read(tid: u32) -> [u64; 3] {
    let mut halves = [[0u32; 3]; 2];
    // SAFETY: both buffers have the size that this version asks for.
    unsafe { libc::syscall(libc::SYS_capget, &mut header(tid), &mut halves) };
    [0, 1, 2].map(|set| u64::from(halves[1][set]) << 32 | u64::from(halves[0][set]))
}

extern "C" fn restrict_this_thread(_: libc::c_int) {
    let errno = Errno::last_raw();
    let sets = read(0).map(|set| set & KEPT.load(SeqCst));
    let halves = [0, 32].map(|shift| sets.map(|set| (set >> shift) as u32));
    // SAFETY: both buffers have the size that this version asks for.
    unsafe { libc::syscall(libc::SYS_capset, &mut header(0), &halves) };
    Errno::set_raw(errno);
}
