//! The part of a report on imported kernels: each GPU's time, its idle gaps, and the ranks.

use gputrace_trace::Nanos;
use gputrace_trace::text::shorten;
use gputrace_trace::units::{count, duration, percent};

use super::table::{Table, shown_if};
use crate::compute::idle::{IdleGap, SHORT};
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

fn with_kernels(snapshot: &Snapshot) -> impl Iterator<Item = &Device> {
    (snapshot.devices.iter()).filter(|device| device.short_gaps.is_some())
}

fn split(snapshot: &Snapshot) -> Table {
    let share = |ns: Option<Nanos>| percent(ns.map(|ns| snapshot.percent(ns)));
    let title = "Each GPU's time (communication and copies count where nothing hides them)";
    let short = format!(">in gaps under {} ms", SHORT.as_ms());
    Table::of(title, usize::MAX, with_kernels(snapshot))
        .column("GPU", |gpu| gpu.bus_id.clone())
        .column(">computing", |gpu| share(gpu.split.compute_ns))
        .column(">communication", |gpu| share(gpu.split.communication_ns))
        .column(">copies", |gpu| share(gpu.split.copy_ns))
        .column(">idle", |gpu| share(gpu.split.idle_ns))
        .column(&short, |gpu| share(gpu.short_gaps.map(|gaps| gaps.ns)))
        .last_column(">such gaps", |gpu| {
            count(gpu.short_gaps.map(|gaps| gaps.count))
        })
}

fn gaps(snapshot: &Snapshot, rows: usize) -> Table {
    let several = with_kernels(snapshot).count() > 1;
    let doing = |gap: &IdleGap| match (&gap.explanation, &gap.next) {
        (Some(explanation), _) => explanation.clone(),
        (None, Some(next)) => format!("unknown; next came {}", shorten(next, 80)),
        (None, None) => "unknown".into(),
    };
    Table::of("Longest idle gaps", rows, &snapshot.idle_gaps)
        .column(">idle", |gap| duration(gap.ns))
        .column(">at", |gap| duration(gap.start_ns))
        .column("GPU", |gap| shown_if(several, &gap.device))
        .column(">thread", |gap| gputrace_trace::units::id(gap.tid))
        .last_column("what the launching thread was doing", doing)
}

/// Empty unless two ranks have a kernel in common.
pub fn ranks(ranks: &[Rank], rows: usize) -> Table {
    let is_compared = ranks
        .iter()
        .any(|rank| rank.slowness.is_some() || rank.verdict.is_some());
    let several_hosts = ranks.iter().any(|rank| rank.host != ranks[0].host);
    let compared = ranks.iter().filter(|_| is_compared);
    Table::of("Ranks, slowest first", rows, compared)
        .column("host", |rank| shown_if(several_hosts, &rank.host))
        .column("GPU", |rank| rank.device.clone())
        .column(">pid", |rank| rank.pid.to_string())
        .column(">slowness", |rank| factor(rank.slowness))
        .column(">computing", |rank| duration(rank.compute_ns))
        .column(">collectives", |rank| duration(rank.collective_ns))
        .last_column("verdict", |rank| match rank.verdict {
            Some(Verdict::Slow) => "slow".into(),
            Some(Verdict::Late) => "late".into(),
            None => String::new(),
        })
}

pub fn factor(slowness: Option<f64>) -> String {
    slowness.map_or("-".into(), |slowness| format!("{slowness:.2}×"))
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
