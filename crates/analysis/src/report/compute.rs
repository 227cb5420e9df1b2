//! The part of a report on imported kernels: each GPU's time, its idle gaps, and the ranks.

use gputrace_trace::text::shorten;
use gputrace_trace::units::{count, duration, percent};

use super::table::Table;
use crate::compute::idle::{IdleGap, SHORT_NS};
use crate::compute::ranks::{Rank, Verdict};
use crate::summary::Snapshot;
use crate::summary::snapshot::Device;

pub fn tables(snapshot: &Snapshot, rows: usize) -> [Table; 3] {
    [
        split(snapshot),
        ranks(&snapshot.ranks, rows),
        gaps(snapshot, rows),
    ]
}

fn split(snapshot: &Snapshot) -> Table {
    let share = |ns: Option<u64>| percent(ns.map(|ns| snapshot.percent(ns)));
    let row = |device: &Device| {
        let split = device.split;
        [
            device.bus_id.clone(),
            share(split.compute_ns),
            share(split.communication_ns),
            share(split.copy_ns),
            share(split.idle_ns),
            share(device.short_gaps.map(|gaps| gaps.ns)),
            count(device.short_gaps.map(|gaps| gaps.count)),
        ]
    };
    let short = format!(">in gaps under {} ms", SHORT_NS / 1_000_000);
    let headings = [
        "GPU",
        ">computing",
        ">communication",
        ">copies",
        ">idle",
        &short,
        ">such gaps",
    ];
    let devices = snapshot
        .devices
        .iter()
        .filter(|device| device.short_gaps.is_some());
    Table::new(
        "Each GPU's time (communication and copies count where nothing hides them)",
        &headings,
    )
    .rows(usize::MAX, devices.map(row))
}

fn gaps(snapshot: &Snapshot, rows: usize) -> Table {
    let mut used = snapshot
        .devices
        .iter()
        .filter(|device| device.short_gaps.is_some());
    let several = used.nth(1).is_some();
    let row = |gap: &IdleGap| {
        [
            duration(gap.ns),
            duration(gap.start_ns),
            if several {
                gap.device.clone()
            } else {
                String::new()
            },
            count(gap.tid.map(u64::from)),
            match (&gap.explanation, &gap.next) {
                (Some(explanation), _) => explanation.clone(),
                (None, Some(next)) => format!("unknown; next came {}", shorten(next, 80)),
                (None, None) => "unknown".into(),
            },
        ]
    };
    let headings = [
        ">idle",
        ">at",
        "GPU",
        ">thread",
        "what the launching thread was doing",
    ];
    Table::new("Longest idle gaps", &headings).rows(rows, snapshot.idle_gaps.iter().map(row))
}

/// Empty unless two ranks have a kernel in common.
pub fn ranks(ranks: &[Rank], rows: usize) -> Table {
    let is_compared = ranks
        .iter()
        .any(|rank| rank.slowness.is_some() || rank.verdict.is_some());
    let several_hosts = ranks.iter().any(|rank| rank.host != ranks[0].host);
    let row = |rank: &Rank| {
        [
            if several_hosts {
                rank.host.clone()
            } else {
                String::new()
            },
            rank.device.clone(),
            rank.pid.to_string(),
            (rank.slowness).map_or("-".into(), |slowness| format!("{slowness:.2}×")),
            duration(rank.compute_ns),
            duration(rank.collective_ns),
            match rank.verdict {
                Some(Verdict::Slow) => "slow",
                Some(Verdict::Late) => "late",
                None => "",
            }
            .into(),
        ]
    };
    let headings = [
        "host",
        "GPU",
        ">pid",
        ">slowness",
        ">computing",
        ">collectives",
        "verdict",
    ];
    Table::new("Ranks, slowest first", &headings)
        .rows(rows, ranks.iter().filter(|_| is_compared).map(row))
}

/// Names the first rank, if it holds the others up.
pub fn verdict(ranks: &[Rank]) -> Option<String> {
    let rank = ranks.first()?;
    let place = match &*rank.host {
        "" => String::new(),
        host => format!(" on {host}"),
    };
    let who = format!("GPU {}{place} (pid {})", rank.device, rank.pid);
    Some(match rank.verdict? {
        Verdict::Slow => format!(
            "{who} is slowest: it takes {:.2} times as long as the median rank for the same kernels.",
            rank.slowness?
        ),
        Verdict::Late => format!(
            "{who} is late: its kernels are no slower, but the other ranks wait for it in collectives. See its idle gaps."
        ),
    })
}

/// How to learn more about gaps, if the trace says nothing of any.
pub fn remark(snapshot: &Snapshot) -> Option<String> {
    let gaps = &snapshot.idle_gaps;
    let is_unknown = !gaps.is_empty()
        && snapshot.scopes.is_empty()
        && gaps.iter().all(|gap| gap.cause.is_none());
    is_unknown.then(|| {
        "The trace has no calls or scopes to explain idle gaps with; run rocprofv3 with \
         --hip-runtime-trace --marker-trace, or use `gputrace record --rocprof`."
            .into()
    })
}
