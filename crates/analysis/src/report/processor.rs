//! The tables of the CPU's own counters: counts by thread, and IBS events by function.

use std::collections::BTreeMap;

use gputrace_trace::units::count;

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
    let mut threads: BTreeMap<(u32, u32), [Option<f64>; WIDTH]> = BTreeMap::new();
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
        let process = snapshot
            .processes
            .iter()
            .find(|process| process.pid == pid)?;
        Some(
            process
                .threads
                .iter()
                .find(|thread| thread.tid == tid)?
                .name
                .clone(),
        )
    };
    let rows = threads.into_iter().map(|((pid, tid), totals)| {
        std::array::from_fn::<_, { WIDTH + 2 }, _>(|column| match column {
            0 => tid.to_string(),
            1..=WIDTH => match totals[column - 1] {
                Some(ratio) if ratio.fract() != 0.0 => format!("{ratio:.2}"),
                total => count(total.map(|total| total as u64)),
            },
            _ => name(pid, tid).unwrap_or_default(),
        })
    });
    let headings = [
        &[">tid"][..],
        &THREAD_COLUMNS.map(|column| column.1),
        &["thread"],
    ]
    .concat();
    Table::new("CPU counters by thread", &headings).rows(limit, rows)
}

pub fn operations(snapshot: &Snapshot) -> Table {
    let rows = snapshot
        .instructions
        .iter()
        .filter(|row| row.unit == "op")
        .map(|row| {
            [
                event(row, "samples"),
                event(row, "load"),
                event(row, "store"),
                event(row, "cache_miss"),
                event(row, "l2_miss"),
                event(row, "source_dram"),
                mean(row, "load_miss_latency", "load_miss"),
                event(row, "tlb_miss"),
                event(row, "mispredict"),
                function(row),
            ]
        });
    let headings = [
        ">samples",
        ">loads",
        ">stores",
        ">L1 miss",
        ">L2 miss",
        ">DRAM",
        ">cycles a miss",
        ">TLB miss",
        ">mispredicted",
        "function",
    ];
    Table::new("IBS operations", &headings).rows(usize::MAX, rows)
}

pub fn fetches(snapshot: &Snapshot) -> Table {
    let rows = snapshot
        .instructions
        .iter()
        .filter(|row| row.unit == "fetch")
        .map(|row| {
            [
                event(row, "samples"),
                mean(row, "latency", "samples"),
                event(row, "op_cache_miss"),
                event(row, "cache_miss"),
                event(row, "l2_miss"),
                event(row, "tlb_miss"),
                function(row),
            ]
        });
    let headings = [
        ">samples",
        ">cycles a fetch",
        ">op cache miss",
        ">L1 miss",
        ">L2 miss",
        ">TLB miss",
        "function",
    ];
    Table::new("IBS instruction fetches", &headings).rows(usize::MAX, rows)
}

fn event(row: &Instructions, name: &str) -> String {
    count(row.events.get(name).copied())
}

fn mean(row: &Instructions, sum: &str, among: &str) -> String {
    count(
        row.events
            .get(sum)
            .and_then(|sum| sum.checked_div(*row.events.get(among)?)),
    )
}

fn function(row: &Instructions) -> String {
    format!(
        "{} ({}, {} {})",
        row.function, row.module, row.process, row.pid
    )
}
