//! Processes as procfs shows them: names, CPU time, and who descends from whom.

use gputrace_record::process::own_pid;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gputrace_record::devices::activity::{Activity, CpuClocks};
use gputrace_record::devices::sysfs;
use gputrace_trace::{Nanos, Pid};
use procfs::FromRead;
use procfs::process::Stat;

#[derive(Clone, Debug, Default)]
pub struct Task {
    pub name: String,
    /// Since the previous reading.
    pub cpu_ns: Option<Nanos>,
    parent: Pid,
    /// Tells a process from a later one with its id.
    started: u64,
    ticks: Option<u64>,
    activity: Activity,
}

pub struct Tasks {
    procfs: PathBuf,
    /// Whether only some processes and their descendants count.
    narrowed: bool,
    known: BTreeMap<Pid, Task>,
    clocks: CpuClocks,
}

impl Tasks {
    pub fn new(procfs: &Path, roots: &[Pid]) -> Self {
        let task = |&pid: &Pid| Some((pid, read(&procfs.join(pid.to_string()))?));
        Self {
            procfs: procfs.into(),
            clocks: CpuClocks::of(procfs),
            narrowed: !roots.is_empty(),
            known: roots.iter().filter_map(task).collect(),
        }
    }

    pub fn read(&mut self) -> BTreeMap<Pid, Task> {
        let folders = sysfs::numbered(&self.procfs, "", "").into_iter();
        let mut now: BTreeMap<_, _> = folders
            .map(|(pid, folder)| (Pid(pid), folder))
            .filter_map(|(pid, folder)| {
                let (activity, known) = (self.clocks.read(pid), self.known.get(&pid));
                let idle = known.filter(|known| activity.is_idle_since(known.activity));
                let task = idle.cloned().or_else(|| read(&folder))?;
                Some((pid, Task { activity, ..task }))
            })
            .collect();
        let before = |pid: &Pid, task: &Task| {
            let known = self.known.get(pid);
            known.filter(|known| known.started == task.started)
        };
        for (pid, task) in &mut now {
            let earlier = before(pid, task).map_or(Some(0), |before| before.ticks);
            let ticks = task.ticks.zip(earlier).map(|(a, b)| a.saturating_sub(b));
            let tick_ns = Nanos::SECOND / procfs::ticks_per_second();
            task.cpu_ns = ticks.map(|ticks| tick_ns * ticks);
        }
        if self.narrowed {
            // A member stays one when its parent exits.
            let mut family: BTreeMap<_, _> =
                (now.extract_if(.., |pid, task| before(pid, task).is_some())).collect();
            let mut size = 0;
            while std::mem::replace(&mut size, family.len()) != family.len() {
                let children = now.extract_if(.., |_, task| family.contains_key(&task.parent));
                family.extend(Vec::from_iter(children));
            }
            family.remove(&own_pid());
            now = family;
        }
        self.known = now.clone();
        now
    }
}

/// The process that `id` names. A thread's id stands for its process.
pub fn process_of(procfs: &Path, id: Pid) -> Result<Pid> {
    let folder = procfs.join(id.to_string());
    read(&folder)
        .with_context(|| format!("there is no process {id}; `pgrep NAME` finds a process's id"))?;
    let status = text(&folder.join("status")).unwrap_or_default();
    let group = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
    Ok(group.and_then(|pid| pid.trim().parse().ok()).unwrap_or(id))
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into())
}

/// `None` once it has exited. An unreadable `stat` costs only its figures.
fn read(folder: &Path) -> Option<Task> {
    let stat = text(&folder.join("stat")).and_then(|text| Stat::from_read(text.as_bytes()).ok());
    let Some(stat) = stat else {
        return folder.is_dir().then(Task::default);
    };
    // The main thread may exit before the others.
    (stat.state != 'Z' || stat.num_threads > 1).then(|| Task {
        name: stat.comm,
        cpu_ns: None,
        parent: Pid(stat.ppid as u32),
        started: stat.starttime,
        activity: Activity::default(),
        ticks: Some(stat.utime.saturating_add(stat.stime)),
    })
}
