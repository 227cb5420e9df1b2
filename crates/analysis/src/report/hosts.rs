//! The report on a merged trace.

use std::io::{self, Write};

use gputrace_trace::Nanos;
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

fn totals(fleet: &Fleet, rows: usize) -> Table {
    let share = |host: &Totals, ns: Option<Nanos>| {
        percent(ns.map(|ns| 100.0 * ns.as_f64() / host.duration_ns.max(Nanos(1)).as_f64()))
    };
    let waited =
        |host: &Totals| (host.gpu_wait_ns).filter(|&ns| ns > Nanos::ZERO || host.gpu_ns.is_some());
    let reading = |host: &Totals, name: &str, unit: &str| {
        (host.counters.get(name)).map_or("-".into(), |mean| format!("{mean:.0} {unit}"))
    };
    let title = "Hosts, slowest first (100 % is one CPU, one engine or one thread)";
    Table::of(title, rows, &fleet.totals)
        .column("host", |host| host.host.clone())
        .column(">slowness", |host| super::compute::factor(host.slowness))
        .column(">recorded", |host| duration(host.duration_ns))
        .column(">CPU", |host| share(host, host.cpu_ns))
        .column(">GPU", |host| share(host, host.gpu_ns))
        .column(">jobs", |host| count(host.gpu_jobs))
        .column(">GPU wait", |host| share(host, waited(host)))
        .column(">collectives", |host| share(host, host.collective_ns))
        .column(">clock", |host| reading(host, "gpu.clock", "MHz"))
        .column(">power", |host| reading(host, "gpu.power", "W"))
        .column(">temp", |host| reading(host, "gpu.temperature", "°C"))
        .last_column(">throttled", |host| {
            percent(host.counters.get("gpu.throttled").map(|mean| 100.0 * mean))
        })
}

pub fn write(fleet: &Fleet, rows: usize, look: Look, output: &mut dyn Write) -> io::Result<()> {
    writeln!(
        output,
        "{} on {} hosts",
        duration(fleet.duration_ns),
        fleet.hosts.len()
    )?;
    writeln!(output, "{}", verdict(fleet))?;
    totals(fleet, rows).write(look, output)?;
    super::compute::ranks(&fleet.ranks, rows).write(look, output)?;
    let title = "Work that the hosts share, by the time that the slowest lost";
    Table::of(title, rows, &fleet.work)
        .column(">lost", |work| duration(work.excess_ns))
        .column("slowest", |work| work.slowest.clone())
        .column(">its mean", |work| duration(work.slowest_ns))
        .column(">median", |work| duration(work.median_ns))
        .column("kind", |work| format!("{:?}", work.kind).to_lowercase())
        .last_column("name", |work| work.name.clone())
        .write(look, output)?;
    if !fleet.complete {
        writeln!(
            output,
            "\nWarning: a trace is cut short, so a host may be incomplete or missing."
        )?;
    }
    writeln!(output, "\n--host NAME gives one host's full report.")
}
