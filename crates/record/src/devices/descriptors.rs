//! Finds the GPU descriptors of every process.
//!
//! Walking all descriptors of all processes is too slow to do at each sample. A process is walked
//! when it is new, when its count of descriptors changes, and otherwise at growing intervals if it
//! has run.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use gputrace_stacks::process_folder_in;
use gputrace_trace::{Nanos, Pid, Time};

use super::activity::{Activity, CpuClocks};
const FIRST_WAIT: Nanos = Nanos::millis(500);
const LONGEST_WAIT: Nanos = Nanos::secs(16);
/// A process with many descriptors, such as a server, is walked less often.
const WAIT_PER_DESCRIPTOR: Nanos = Nanos::millis(1);

pub struct Descriptor {
    pub fdinfo: PathBuf,
    /// The DRM minor number, where the link tells it.
    pub minor: Option<u32>,
}

#[derive(Default)]
pub struct Process {
    pub descriptors: Vec<Descriptor>,
    pub uses_kfd: bool,
    /// Its descriptors are closed to this user.
    pub hidden: bool,
    /// The size of the `fd` folder, which from Linux 6.2 is the number of descriptors.
    fd_count: u64,
    /// As of the last walk.
    activity: Activity,
    wait: Nanos,
    not_before: Time,
    due: Time,
}

pub struct Processes {
    pub procfs: PathBuf,
    pub by_pid: BTreeMap<Pid, Process>,
    clocks: CpuClocks,
}

impl Processes {
    pub fn new(procfs: &Path) -> Self {
        Self {
            procfs: procfs.to_owned(),
            by_pid: BTreeMap::new(),
            clocks: CpuClocks::of(procfs),
        }
    }

    pub fn refresh(&mut self, now_ns: Time) {
        let mut known = std::mem::take(&mut self.by_pid);
        for (pid, _) in super::sysfs::numbered(&self.procfs, "", "") {
            let pid = Pid(pid);
            let mut process = known.remove(&pid).unwrap_or_default();
            process.refresh(pid, &self.procfs, self.clocks.read(pid), now_ns);
            self.by_pid.insert(pid, process);
        }
    }
}

impl Process {
    fn refresh(&mut self, pid: Pid, procfs: &Path, activity: Activity, now: Time) {
        if now < self.not_before || activity.is_idle_since(self.activity) {
            return;
        }
        let folder = &process_folder_in(procfs, pid);
        let fd_count = std::fs::metadata(folder.join("fd")).map_or(0, |fd| fd.len());
        if now < self.due && fd_count == self.fd_count {
            return;
        }
        let walked = self.walk(folder);
        (self.fd_count, self.activity) = (fd_count, activity);
        self.not_before = now + (walked * WAIT_PER_DESCRIPTOR).min(LONGEST_WAIT);
        self.wait = (self.wait * 2).clamp(FIRST_WAIT, LONGEST_WAIT);
        // Spread by pid, or all processes found at the start would fall due together for ever.
        self.due = now + self.wait - self.wait * u64::from(pid.0 % 16) / 32;
    }

    /// Returns the number of descriptors walked.
    fn walk(&mut self, folder: &Path) -> u64 {
        self.descriptors.clear();
        self.uses_kfd = false;
        let entries = std::fs::read_dir(folder.join("fdinfo"));
        self.hidden = matches!(&entries, Err(e) if e.kind() == ErrorKind::PermissionDenied);
        let mut walked = 0;
        for entry in entries.into_iter().flatten().flatten() {
            walked += 1;
            let link = folder.join("fd").join(entry.file_name());
            let minor = match std::fs::read_link(&link) {
                Ok(target) if target.starts_with("/dev/dri") => minor(&link, &target),
                Ok(target) => {
                    self.uses_kfd |= target == Path::new("/dev/kfd");
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.hidden = true;
                    break;
                }
                // A copy of procfs may lack the links; the fdinfo text then decides.
                Err(_) => None,
            };
            let fdinfo = entry.path();
            self.descriptors.push(Descriptor { fdinfo, minor });
        }
        walked
    }
}

fn minor(link: &Path, target: &Path) -> Option<u32> {
    // A container may show a node under another name, so the device number goes first.
    match std::fs::metadata(link) {
        Ok(node) if node.file_type().is_char_device() => Some(libc::minor(node.rdev())),
        _ => {
            let name = target.file_name()?.to_str()?;
            name.trim_start_matches(char::is_alphabetic).parse().ok()
        }
    }
}
