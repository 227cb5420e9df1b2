//! The report on a merged trace.

use std::io::{self, Write};

use gputrace_trace::text::printable;
use gputrace_trace::units::{count, duration, percent};

use super::look::Look;
use super::table::Table;
use crate::compute::ranks::NOTABLE;
use crate::summary::hosts::{Basis, Fleet, Totals};

pub const CSV_COLUMNS: &str =
    "host slowness duration_ns cpu_ns gpu_ns gpu_jobs gpu_wait_ns collective_ns";

fn plural(basis: Basis) -> &'static str {
    match basis {
        Basis::Kernel => "kernels",
        Basis::Job => "GPU jobs",
        Basis::Scope => "scopes",
        Basis::Cpu => "processes' CPU work",
    }
}

fn verdict(fleet: &Fleet) -> String {
    let rank = super::compute::verdict(&fleet.ranks);
    let is_slow = |host: &Totals| host.slowness >= Some(NOTABLE);
    match rank {
        Some(rank) if fleet.totals.iter().any(is_slow) => {
            format!("{}\n{}", printable(&of_hosts(fleet)), printable(&rank))
        }
        Some(rank) => printable(&rank).into(),
        None => printable(&of_hosts(fleet)).into(),
    }
}

fn of_hosts(fleet: &Fleet) -> String {
    match (fleet.basis, &fleet.slowest, fleet.totals.first()) {
        (
            Some(basis),
            Some(host),
            Some(Totals {
                slowness: Some(slowness),
                ..
            }),
        ) => format!(
            "{host} is slowest: it takes {slowness:.2} times as long as the median host for the same {}.",
            plural(basis)
        ),
        (Some(basis), ..) => format!(
            "No host is 5 % slower than the median at the same {}.",
            plural(basis)
        ),
        (None, ..) => "The hosts have no work in common to compare.".into(),
    }
}

fn row(host: &Totals) -> [String; 12] {
    let share =
        |ns: Option<u64>| percent(ns.map(|ns| 100.0 * ns as f64 / host.duration_ns.max(1) as f64));
    let counter = |name: &str| host.counters.get(name).copied();
    let reading = |name, unit| counter(name).map_or("-".into(), |mean| format!("{mean:.0} {unit}"));
    [
        host.host.clone(),
        host.slowness
            .map_or("-".into(), |slowness| format!("{slowness:.2}×")),
        duration(host.duration_ns),
        share(host.cpu_ns),
        share(host.gpu_ns),
        count(host.gpu_jobs),
        share(
            host.gpu_wait_ns
                .filter(|&ns| ns > 0 || host.gpu_ns.is_some()),
        ),
        share(host.collective_ns),
        reading("gpu.clock", "MHz"),
        reading("gpu.power", "W"),
        reading("gpu.temperature", "°C"),
        percent(counter("gpu.throttled").map(|mean| 100.0 * mean)),
    ]
}

pub fn write(fleet: &Fleet, rows: usize, look: Look, output: &mut dyn Write) -> io::Result<()> {
    writeln!(
        output,
        "{} on {} hosts",
        duration(fleet.duration_ns),
        fleet.hosts.len()
    )?;
    writeln!(output, "{}", verdict(fleet))?;
    let headings = [
        "host",
        ">slowness",
        ">recorded",
        ">CPU",
        ">GPU",
        ">jobs",
        ">GPU wait",
        ">collectives",
        ">clock",
        ">power",
        ">temp",
        ">throttled",
    ];
    Table::new(
        "Hosts, slowest first (100 % is one CPU, one engine or one thread)",
        &headings,
    )
    .rows(rows, fleet.totals.iter().map(row))
    .write(look, output)?;
    super::compute::ranks(&fleet.ranks, rows).write(look, output)?;
    let work = fleet.work.iter().map(|work| {
        [
            duration(work.excess_ns),
            work.slowest.clone(),
            duration(work.slowest_ns),
            duration(work.median_ns),
            format!("{:?}", work.kind).to_lowercase(),
            work.name.clone(),
        ]
    });
    let headings = [">lost", "slowest", ">its mean", ">median", "kind", "name"];
    Table::new(
        "Work that the hosts share, by the time that the slowest lost",
        &headings,
    )
    .rows(rows, work)
    .write(look, output)?;
    if !fleet.complete {
        writeln!(
            output,
            "\nWarning: a trace is cut short, so a host may be incomplete or missing."
        )?;
    }
    writeln!(output, "\n--host NAME gives one host's full report.")
}
