//! The table of imported kernels.

use gputrace_counters::Value;
use gputrace_trace::Nanos;
use gputrace_trace::units::{duration, percent};

use super::table::{Table, p99};
use crate::summary::Snapshot;
use crate::summary::snapshot::Kernel;

pub fn ranking(snapshot: &Snapshot, rows: usize) -> Table {
    let times = snapshot.kernels.iter().filter_map(|kernel| kernel.total_ns);
    let all = times.sum::<Nanos>().max(Nanos(1)).as_f64();
    let share = |kernel: &Kernel| percent(kernel.total_ns.map(|ns| 100.0 * ns.as_f64() / all));
    Table::of("Kernels and copies, by time", rows, &snapshot.kernels)
        .column(">time", |kernel| duration(kernel.total_ns))
        .column(">share", share)
        .column(">runs", |kernel| kernel.count.to_string())
        .column(">mean", |kernel| {
            duration(kernel.run.map(|run| run.mean_ns))
        })
        .column(">p99", |kernel| p99(kernel.run))
        .last_column("kernel", |kernel| kernel.name.clone())
}

pub fn counters(snapshot: &Snapshot, rows: usize) -> Table {
    let counters = (snapshot.kernels.iter().take(rows))
        .flat_map(|kernel| kernel.counters.iter().map(move |own| (kernel, own)));
    Table::of("Counters of kernels", usize::MAX, counters)
        .column("counter", |(_, (name, _))| name.clone())
        .column(">mean", |(_, (_, &mean))| Value::Float(mean).to_string())
        .last_column("kernel", |(kernel, _)| kernel.name.clone())
}
