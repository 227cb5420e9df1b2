//! Makes running processes targets. From then on the fork hook follows their children.

use anyhow::Result;
use gputrace_ebpf::config::target;
use gputrace_trace::{Pid, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Prepared;
use crate::pipeline::Producer;
use crate::process::own_pid;
use crate::sources::{Sched, process::snapshot};

pub enum Target {
    /// These, and their descendants.
    Processes(Vec<Pid>),
    /// The next process that this one starts.
    NextChildOf(Pid),
    /// Everything but the tracer. Needs [`crate::sources::Settings::system_wide`].
    All,
}

pub fn is_traced(prepared: &Prepared, pid: Pid) -> bool {
    pid == own_pid() || prepared.programs.targets.state(pid).is_some()
}

/// Describes the target as of `time`, and names the other processes whose switches `sched` records.
pub fn adopt(
    prepared: &Prepared,
    producer: &Producer,
    target: &Target,
    time: Time,
    sched: Sched,
) -> Result<()> {
    if let Target::NextChildOf(launcher) = target {
        prepared.programs.targets.set(*launcher, target::LAUNCHER)?;
    }
    let traced = mark(prepared, target)?;
    let mut others = match sched {
        Sched::All => snapshot::pids().collect(),
        Sched::Target if prepared.programs.config().shows_tracer != 0 => vec![own_pid()],
        Sched::Target | Sched::None => Vec::new(),
    };
    others.retain(|pid| !traced.contains(pid));
    for pid in traced.iter().copied().chain(others) {
        producer.send(
            snapshot::describe(pid, time, traced.contains(&pid).then_some(&prepared.files)),
            None,
        );
    }
    Ok(())
}

/// Makes targets of the processes that are running already, and returns them.
pub fn mark(prepared: &Prepared, target: &Target) -> Result<FxHashSet<Pid>> {
    let tracer = own_pid();
    Ok(match target {
        Target::All => snapshot::pids().filter(|&pid| pid != tracer).collect(),
        Target::Processes(pids) => mark_families(prepared, pids)?,
        Target::NextChildOf(_) => FxHashSet::default(),
    })
}

/// Looks again until it finds no one new, since a process may fork just before it is marked.
fn mark_families(prepared: &Prepared, roots: &[Pid]) -> Result<FxHashSet<Pid>> {
    /// A family that forks without pause is the fork hook's by then.
    const MAX_ROUNDS: usize = 3;
    let (mut marked, mut pending) = (FxHashSet::default(), roots.to_vec());
    let mut children: FxHashMap<Pid, Vec<Pid>> = FxHashMap::default();
    for _ in 0..=MAX_ROUNDS {
        while let Some(pid) = pending.pop() {
            if pid != own_pid() && marked.insert(pid) {
                prepared.programs.targets.set(pid, target::TRACED)?;
                pending.extend(children.remove(&pid).unwrap_or_default());
            }
        }
        children.clear();
        for pid in snapshot::pids().filter(|&pid| !marked.contains(&pid) && pid != own_pid()) {
            match snapshot::parent(pid) {
                Some(parent) if marked.contains(&parent) => pending.push(pid),
                Some(parent) => children.entry(parent).or_default().push(pid),
                None => {}
            }
        }
        if pending.is_empty() {
            break;
        }
    }
    Ok(marked)
}
