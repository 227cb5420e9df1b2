//! The threads that are still blocked as a window ends, which is how a hang shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_trace::Nanos;
use gputrace_trace::units::duration;

use super::table::Table;
use crate::summary::Snapshot;
use crate::summary::snapshot::{Process, StillBlocked, Thread};

/// The threads of a process that are in one call, such as a pool's idle workers.
pub struct Place {
    /// The longest of their blocks.
    pub ns: Nanos,
    pub threads: String,
    pub call: String,
}

/// The longest comes first.
pub fn places(process: &Process) -> Vec<Place> {
    let mut groups: BTreeMap<_, Vec<(Nanos, &Thread)>> = BTreeMap::new();
    for thread in &process.threads {
        let blocked = thread.still_blocked.as_ref();
        if let Some(blocked) = blocked.filter(|blocked| blocked.ns >= StillBlocked::NOTABLE) {
            let group = groups.entry((&blocked.brief, blocked.on_gpu)).or_default();
            group.push((blocked.ns, thread));
        }
    }
    let places = groups.into_iter().filter_map(|((brief, on_gpu), threads)| {
        let &(ns, first) = threads.iter().max_by_key(|(ns, t)| (ns, Reverse(t.tid)))?;
        let others = match threads.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let call = brief.as_deref().unwrap_or("[no stack]");
        Some(Place {
            ns,
            threads: format!("{} ({}){others}", first.name, first.tid),
            call: format!("{}{call}", if on_gpu { "[GPU] " } else { "" }),
        })
    });
    let mut places: Vec<_> = places.collect();
    places.sort_by_key(|place| Reverse(place.ns));
    places
}

pub(super) fn table(snapshot: &Snapshot, rows: usize) -> Table {
    let mut all: Vec<_> = (snapshot.processes.iter())
        .flat_map(|process| (places(process).into_iter()).map(move |place| (process, place)))
        .collect();
    all.sort_by_key(|(_, place)| Reverse(place.ns));
    Table::of("Still blocked at the end", rows, &all)
        .column(">for", |(_, place)| format!("≥ {}", duration(place.ns)))
        .column("thread", |(_, place)| place.threads.clone())
        .column("process", |(process, _)| super::label(process))
        .last_column("function < caller", |(_, place)| place.call.clone())
}
