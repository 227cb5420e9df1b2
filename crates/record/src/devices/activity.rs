//! Tells which processes have run. One that has not has the same name, CPU time and descriptors,
//! and its clock takes one system call where its files take several.

use std::path::Path;

use gputrace_trace::Pid;
use nix::time::ClockId;

#[derive(Clone, Copy)]
pub struct CpuClocks {
    /// Another machine's or namespace's procfs has other process ids than our system calls.
    is_ours: bool,
}

/// A reading of a process's CPU clock. Take it before reading its files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity(Option<nix::sys::time::TimeSpec>);

impl CpuClocks {
    pub fn of(procfs: &Path) -> Self {
        let own = std::process::id().to_string();
        Self {
            is_ours: procfs.join("self").read_link().is_ok_and(|id| id == *own),
        }
    }

    pub fn read(self, pid: Pid) -> Activity {
        // As `MAKE_PROCESS_CPUCLOCK(pid, CPUCLOCK_SCHED)`; libc's way takes a second system call.
        let clock = ClockId::from_raw((!(pid.0 as i32) << 3) | 2);
        Activity(self.is_ours.then(|| clock.now().ok()).flatten())
    }
}

impl Activity {
    pub fn is_idle_since(self, earlier: Self) -> bool {
        self.0.is_some() && self.0 == earlier.0
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_idle_until_it_runs() {
        let mut cat = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (clocks, pid) = (CpuClocks::of(Path::new("/proc")), cat.id());
        let mut echo = || {
            cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
            cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            // The kernel answers this only once the process is off its CPU.
            while !std::fs::read_to_string(format!("/proc/{pid}/syscall"))
                .unwrap()
                .starts_with("0 ")
            {}
            clocks.read(Pid(pid))
        };
        let first = echo();
        assert!(clocks.read(Pid(pid)).is_idle_since(first));
        assert!(!echo().is_idle_since(first));
        let foreign = CpuClocks::of(Path::new("/"));
        assert!(!foreign.read(Pid(pid)).is_idle_since(foreign.read(Pid(pid))));
        cat.wait().unwrap();
    }
}
