//! The tables of the CPU's own counters: counts by thread, and IBS events by function.

use std::collections::BTreeMap;

use gputrace_trace::units::count;
use gputrace_trace::{Pid, Tid};

use super::table::Table;
use crate::summary::Snapshot;
use crate::summary::snapshot::Instructions;

/// Each counter, and its heading.
const THREAD_COLUMNS: [(&str, &str); 13] = [
    ("cpu.cycles", ">cycles"),
    ("cpu.instructions", ">instructions"),
    ("cpu.ipc", ">IPC"),
    ("cpu.cache_references", ">cache accesses"),
    ("cpu.cache_misses", ">cache misses"),
    ("cpu.cache_miss_rate", ">%"),
    ("cpu.branches", ">branches"),
    ("cpu.branch_misses", ">mispredicted"),
    ("cpu.branch_miss_rate", ">%"),
    ("cpu.page_faults", ">faults"),
    ("cpu.minor_faults", ">minor"),
    ("cpu.major_faults", ">major"),
    ("cpu.context_switches", ">switches"),
];
const WIDTH: usize = THREAD_COLUMNS.len();

pub fn thread_counts(snapshot: &Snapshot, limit: usize) -> Table {
    let mut threads: BTreeMap<(Pid, Tid), [Option<f64>; WIDTH]> = BTreeMap::new();
    for counter in &snapshot.counters {
        let column = THREAD_COLUMNS
            .iter()
            .position(|column| column.0 == counter.name);
        if let (Some(column), Some(thread)) = (column, counter.pid.zip(counter.tid)) {
            threads.entry(thread).or_default()[column] = counter.total;
        }
    }
    let mut threads = Vec::from_iter(threads);
    threads.sort_by_key(|(_, totals)| {
        std::cmp::Reverse(totals.map(|total| total.map(|total| total as u64)))
    });
    let name = |pid, tid| {
        let process = snapshot.processes.iter().find(|own| own.pid == pid)?;
        let thread = process.threads.iter().find(|own| own.tid == tid)?;
        Some(thread.name.clone())
    };
    let mut table = Table::of("CPU counters by thread", limit, threads)
        .column(">tid", |((_, tid), _)| tid.to_string());
    for (column, (_, heading)) in THREAD_COLUMNS.into_iter().enumerate() {
        table = table.column(heading, |(_, totals)| match totals[column] {
            Some(ratio) if ratio.fract() != 0.0 => format!("{ratio:.2}"),
            total => count(total.map(|total| total as u64)),
        });
    }
    table.last_column("thread", |((pid, tid), _)| {
        name(pid, tid).unwrap_or_default()
    })
}

pub fn operations(snapshot: &Snapshot) -> Table {
    let rows = snapshot.instructions.iter().filter(|row| row.unit == "op");
    Table::of("IBS operations", usize::MAX, rows)
        .column(">samples", event("samples"))
        .column(">loads", event("load"))
        .column(">stores", event("store"))
        .column(">L1 miss", event("cache_miss"))
        .column(">L2 miss", event("l2_miss"))
        .column(">DRAM", event("source_dram"))
        .column(">cycles a miss", mean("load_miss_latency", "load_miss"))
        .column(">TLB miss", event("tlb_miss"))
        .column(">mispredicted", event("mispredict"))
        .last_column("function", function)
}

pub fn fetches(snapshot: &Snapshot) -> Table {
    let rows = (snapshot.instructions.iter()).filter(|row| row.unit == "fetch");
    Table::of("IBS instruction fetches", usize::MAX, rows)
        .column(">samples", event("samples"))
        .column(">cycles a fetch", mean("latency", "samples"))
        .column(">op cache miss", event("op_cache_miss"))
        .column(">L1 miss", event("cache_miss"))
        .column(">L2 miss", event("l2_miss"))
        .column(">TLB miss", event("tlb_miss"))
        .last_column("function", function)
}

fn event(name: &str) -> impl Fn(&Instructions) -> String {
    move |row| count(row.events.get(name).copied())
}

fn mean(sum: &str, among: &str) -> impl Fn(&Instructions) -> String {
    move |row| count((row.events.get(sum)).and_then(|sum| sum.checked_div(*row.events.get(among)?)))
}

fn function(row: &Instructions) -> String {
    format!(
        "{} ({}, {} {})",
        row.function, row.module, row.process, row.pid
    )
}
