//! The tracer's own process: who started it, its limits and its messages.

use std::ffi::CString;
use std::io::Write;
use std::sync::OnceLock;

use gputrace_trace::Pid;
use gputrace_trace::text::printable;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{self, Gid, Uid};

static ORIGINAL_FILE_LIMIT: OnceLock<(u64, u64)> = OnceLock::new();

/// The tracer holds a descriptor for every file that a target maps, and several for each CPU.
pub fn raise_file_limit() -> nix::Result<()> {
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?;
    let &(_, hard) = ORIGINAL_FILE_LIMIT.get_or_init(|| limit);
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

/// Fails unless there is room for a recording's threads and an ordinary program's libraries.
pub fn check_spare_descriptors() -> std::io::Result<()> {
    const SPARE: u64 = 64;
    let open = std::fs::read_dir("/proc/self/fd")?.count() as u64;
    match open + SPARE <= getrlimit(Resource::RLIMIT_NOFILE)?.0 {
        true => Ok(()),
        false => Err(nix::errno::Errno::EMFILE.into()),
    }
}

/// The soft and the hard limit, if they have been raised since.
pub fn original_file_limit() -> Option<(u64, u64)> {
    ORIGINAL_FILE_LIMIT.get().copied()
}

/// The user who ran sudo, if we are root through it.
pub fn invoking_user() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    Some((
        Uid::from_raw(id("SUDO_UID")?),
        Gid::from_raw(id("SUDO_GID")?),
    ))
    .filter(|_| unistd::geteuid().is_root())
}

pub fn groups(uid: Uid, gid: Gid) -> Vec<Gid> {
    let name = unistd::User::from_uid(uid)
        .ok()
        .flatten()
        .and_then(|user| CString::new(user.name).ok());
    name.and_then(|name| unistd::getgrouplist(&name, gid).ok())
        .unwrap_or_else(|| vec![gid])
}

/// One line on standard error, which may be closed.
pub fn say(message: impl AsRef<str>) {
    let _ = writeln!(
        std::io::stderr(),
        "gputrace: {}",
        printable(message.as_ref())
    );
}

/// Of the calling thread alone. Without the right to, it stays as it is.
pub(crate) fn set_niceness(niceness: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, niceness) };
}

/// Lowers the calling thread's share of a CPU.
pub(crate) fn nice(by: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::nice(by) };
}

/// Gives the calling thread the main thread's niceness, in place of its creator's.
pub(crate) fn reset_niceness() {
    // SAFETY: the call takes no pointer.
    set_niceness(unsafe { libc::getpriority(libc::PRIO_PROCESS, std::process::id()) });
}

pub fn own_pid() -> Pid {
    Pid(std::process::id())
}
