//! The table of imported kernels.

use gputrace_counters::Value;
use gputrace_trace::units::{duration, percent};

use super::table::Table;
use crate::summary::Snapshot;
use crate::summary::snapshot::Kernel;

pub fn ranking(snapshot: &Snapshot, rows: usize) -> Table {
    let times = snapshot.kernels.iter().filter_map(|kernel| kernel.total_ns);
    let all = times.fold(0, u64::saturating_add).max(1) as f64;
    let row = |kernel: &Kernel| {
        [
            duration(kernel.total_ns),
            percent(kernel.total_ns.map(|ns| 100.0 * ns as f64 / all)),
            kernel.count.to_string(),
            duration(kernel.run.map(|run| run.mean_ns)),
            duration(kernel.run.map(|run| run.p99_ns)),
            kernel.name.clone(),
        ]
    };
    let headings = [">time", ">share", ">runs", ">mean", ">p99", "kernel"];
    Table::new("Kernels and copies, by time", &headings)
        .rows(rows, snapshot.kernels.iter().map(row))
}

pub fn counters(snapshot: &Snapshot, rows: usize) -> Table {
    let rows = snapshot.kernels.iter().take(rows).flat_map(|kernel| {
        kernel.counters.iter().map(|(name, &mean)| {
            let kernel = kernel.name.clone();
            [name.clone(), Value::Float(mean).to_string(), kernel]
        })
    });
    Table::new("Counters of kernels", &["counter", ">mean", "kernel"]).rows(usize::MAX, rows)
}
