//! Finds a thread through which a process can be read. Once its main thread has exited, `maps`,
//! `mem`, `cmdline`, `root`, `fd` and more in `/proc/PID` are empty or gone.

use std::fs;
use std::path::{Path, PathBuf};

use gputrace_trace::{Pid, Tid};
use procfs::FromRead;
use procfs::process::Stat;

/// From include/linux/sched.h.
const PF_EXITING: u32 = 0x4;
const PF_SIGNALED: u32 = 0x400;
/// `exit_group` ends the other threads by making this pending in each (`zap_other_threads`).
const SIGKILL: u64 = 1 << (libc::SIGKILL - 1);

/// The main thread, or else the oldest that is not exiting. `None` if the program is ending.
pub fn live_thread(pid: Pid) -> Option<Tid> {
    live_thread_in(Path::new("/proc"), pid)
}

/// The folder in `/proc` that shows a process's memory and files.
pub fn process_folder(pid: Pid) -> PathBuf {
    process_folder_in(Path::new("/proc"), pid)
}

/// `/proc/TID` is not listed but can be opened, and unlike `task/TID` it has `map_files`.
pub fn process_folder_in(procfs: &Path, pid: Pid) -> PathBuf {
    procfs.join(
        live_thread_in(procfs, pid)
            .unwrap_or(pid.main_thread())
            .to_string(),
    )
}

fn live_thread_in(procfs: &Path, pid: Pid) -> Option<Tid> {
    let threads = procfs.join(format!("{pid}/task"));
    // One killed thread means that the program ends, by an exit or an exec. A game may have hundreds.
    let answer = |tid: Tid| {
        let bytes = fs::read(threads.join(format!("{tid}/stat"))).ok()?;
        // The thread's name is in there, and need not be UTF-8.
        let stat = Stat::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()?;
        if stat.flags & PF_SIGNALED != 0 || stat.signal & SIGKILL != 0 {
            return Some(None);
        }
        (stat.flags & PF_EXITING == 0).then_some(Some(tid))
    };
    answer(pid.main_thread()).or_else(|| {
        let entries = fs::read_dir(&threads).ok()?.flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .find_map(answer)
    })?
}
