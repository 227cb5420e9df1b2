//! Compares imported kernels one by one. Collectives can be nearly all of a job's kernel time, and
//! are mostly a wait for other ranks, so they are kept from hiding what computes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_trace::Nanos;

use super::{Change, Kind, NOISE_SHARE};
use crate::compute::names::is_collective;
use crate::compute::ranks::Cost;
use crate::summary::Snapshot;

const ALL: &str = "all compute kernels";

type Pair = [Option<Cost>; 2];

/// The kernels' old time for as much work as the new trace holds, and their new time. A kernel
/// that only one trace has counts too, as a library may have chosen it in another's place.
fn totals<'a>(kernels: impl Iterator<Item = &'a Pair>) -> Option<[f64; 2]> {
    let (mut times, mut counts, mut gone) = ([0.0; 2], [0.0; 2], 0.0);
    for pair in kernels {
        times[1] += pair[1].map_or(Nanos::ZERO, |new| new.ns).as_f64();
        match *pair {
            [Some(old), Some(new)] => {
                times[0] += old.ns.as_f64() * new.count as f64 / old.count as f64;
                counts = [counts[0] + old.count as f64, counts[1] + new.count as f64];
            }
            [old, _] => gone += old.map_or(Nanos::ZERO, |old| old.ns).as_f64(),
        }
    }
    (counts[0] > 0.0).then(|| [times[0] + gone * counts[1] / counts[0], times[1]])
}

/// The sum, then each kernel that fails, and the `rows` others of each kind that changed most.
pub fn changes(sides: [&Snapshot; 2], limit: Option<f64>, rows: usize) -> Vec<Change> {
    let mut kernels: BTreeMap<(Kind, &str), Pair> = BTreeMap::new();
    for (side, snapshot) in sides.into_iter().enumerate() {
        for (kernel, run) in snapshot
            .kernels
            .iter()
            .filter_map(|own| Some((own, own.run?)))
        {
            let kind = match is_collective(&kernel.name) {
                _ if kernel.kind == gputrace_trace::WorkKind::Copy.name() => Kind::Copy,
                true => Kind::Collective,
                false => Kind::Kernel,
            };
            let cost =
                kernels.entry((kind, &kernel.name)).or_default()[side].get_or_insert_default();
            cost.add(run.count, run.mean_ns * run.count);
        }
    }
    let rises = |[old, new]: [f64; 2]| limit.is_some_and(|limit| 100.0 * (new - old) > limit * old);
    let of = |kind| kernels.iter().filter(move |(key, _)| key.0 == kind);
    let compute = totals(of(Kind::Kernel).map(|kernel| kernel.1));
    let mut changes = Vec::from_iter(compute.map(|times| Change {
        gated: true,
        failed: rises(times),
        ..Change::new(
            Kind::Kernel,
            ALL,
            "time_for_the_same_work_ns",
            times.map(|ns| Some(ns.round() as u64)),
        )
    }));
    // A collective waits longer when this rank's kernels get faster, and copies overlap with them.
    let all_rose = totals(kernels.values()).is_some_and(rises);
    for kind in [Kind::Kernel, Kind::Collective, Kind::Copy] {
        let work: f64 = of(kind)
            .filter_map(|(_, pair)| Some(pair[1]?.ns.as_f64()))
            .sum();
        let judge = |(&(_, name), pair): (&(Kind, &str), &Pair)| {
            let means = pair.map(|cost| cost.map(Cost::mean));
            let mut change = Change::new(kind, name, "run_mean_ns", means.map(|ns| Some(ns?.0)));
            let [old, new] = means.map(|ns| ns.unwrap_or(Nanos::ZERO).as_f64());
            let difference = (new - old) * pair[1].or(pair[0]).map_or(0, |cost| cost.count) as f64;
            change.gated = pair.iter().all(Option::is_some);
            change.failed = change.gated
                && rises([old, new])
                && difference >= NOISE_SHARE * work
                && (kind == Kind::Kernel || all_rose);
            (Reverse((change.failed, difference.abs() as u64)), change)
        };
        let mut judged = Vec::from_iter(of(kind).map(judge));
        judged.sort_by_key(|own| own.0);
        let failed = judged.iter().filter(|own| own.1.failed).count();
        changes.extend(judged.into_iter().take(failed.max(rows)).map(|own| own.1));
    }
    changes
}
