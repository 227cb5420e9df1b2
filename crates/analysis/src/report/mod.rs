//! Views of a [`crate::summary::Snapshot`] and of a profile. They lay figures out, and compute
//! none but shares and differences. `late`, `frame_log` and `html` gather their own from the items.

pub mod blocked;
pub mod compare;
mod compute;
pub mod csv;
mod findings;
pub mod flame;
pub mod frame_log;
pub mod frames;
pub mod hosts;
pub mod html;
mod kernels;
pub mod late;
pub mod look;
pub mod pprof;
mod processor;
pub mod scopes;
pub mod table;
pub mod text;

use gputrace_trace::Pid;
use rustc_hash::FxHashMap;

use crate::summary::{Snapshot, snapshot::Process};

/// The processes by their key, which is how a profile refers to them.
fn processes(snapshot: &Snapshot) -> FxHashMap<Pid, &Process> {
    (snapshot.processes.iter())
        .map(|process| (process.key, process))
        .collect()
}

fn label(process: &Process) -> String {
    format!("{} ({})", process.name, process.pid)
}

/// All that a view has to say of a snapshot's gaps. Each format carries these lines, and one that
/// has no place for them has them printed beside it.
pub fn gaps(snapshot: &Snapshot) -> Vec<String> {
    [warnings(snapshot), snapshot.notes.clone()].concat()
}

/// What makes a snapshot's figures too low.
pub fn warnings(snapshot: &Snapshot) -> Vec<String> {
    let mut warnings = Vec::new();
    if !snapshot.complete {
        warnings
            .push("the trace is cut short, so these figures cover only what is whole in it".into());
    }
    if !snapshot.lost.is_empty() {
        let lost: Vec<_> = (snapshot.lost.iter())
            .map(|(class, count)| format!("{count} {class}"))
            .collect();
        warnings.push(format!(
            "events were lost ({}), so figures may be too low",
            lost.join(", ")
        ));
    }
    warnings
}
