//! Compares ranks: each process's work on each GPU. Ranks wait for each other in collectives, so
//! their total times agree, and a slow one shows only in the mean time of each kernel.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_trace::{Device, Job, Nanos, Pid, Tasks, Text};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::split::Role;

/// Further pairs of a rank and a kernel are left out of the comparison.
const MAX_COSTS: usize = 1 << 18;
const MAX_RANKS: usize = 1 << 12;
/// A rank or a host that is slower than the median by less than this is not singled out.
pub const NOTABLE: f64 = 1.05;
/// Nor is a rank that loses less than this share of the busiest one's computing.
const LEAST_LOSS: f64 = 0.01;
/// A rank is late if its collectives take less than this share of the median rank's.
const LATE: f64 = 0.5;

/// How often a piece of work was done, and how long that took in all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub count: u64,
    pub ns: Nanos,
}

impl Cost {
    pub fn add(&mut self, count: u64, ns: Nanos) {
        (self.count, self.ns) = (self.count + count, self.ns + ns);
    }

    pub fn mean(self) -> Nanos {
        self.ns / self.count.max(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Its kernels take longer than the others'.
    Slow,
    /// Its kernels do not, but the others wait for it in collectives.
    Late,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rank {
    pub host: String,
    /// A device's `bus_id`.
    pub device: String,
    pub pid: Pid,
    pub process: String,
    /// Its time for the kernels that ranks share, over what the median rank would have taken.
    pub slowness: Option<f64>,
    pub verdict: Option<Verdict>,
    /// The sums of its kernels' run times.
    pub compute_ns: Nanos,
    pub collective_ns: Nanos,
    /// By kernel, for computing and for collectives.
    #[serde(skip)]
    costs: [FxHashMap<Text, Cost>; 2],
}

#[derive(Default)]
pub struct Ranks {
    ranks: BTreeMap<(Arc<Device>, Pid), Rank>,
    costs: usize,
}

impl Ranks {
    /// Takes a job in the window in which it ends.
    pub fn add(&mut self, job: &Job, role: Role) {
        let is_kernel = job.imported.is_some() && role != Role::Copy && !job.cut.any();
        let Some(pid) = job.pid().filter(|_| is_kernel) else {
            return;
        };
        let key = (job.engine.device.clone(), pid);
        if self.ranks.len() >= MAX_RANKS && !self.ranks.contains_key(&key) {
            return;
        }
        let rank = self.ranks.entry(key).or_default();
        let total = match role {
            Role::Compute => &mut rank.compute_ns,
            _ => &mut rank.collective_ns,
        };
        *total += job.run_ns();
        let costs = &mut rank.costs[role as usize];
        if let Some(cost) = costs.get_mut(&job.name) {
            cost.add(1, job.run_ns());
        } else if self.costs < MAX_COSTS {
            self.costs += 1;
            costs
                .entry(job.name.clone())
                .or_default()
                .add(1, job.run_ns());
        }
    }

    pub fn finish(self, host: &str, tasks: &Tasks) -> Vec<Rank> {
        let ranks = self.ranks.into_iter().map(|((device, pid), rank)| Rank {
            host: host.into(),
            device: device.bus_id.clone(),
            pid,
            process: crate::summary::name_or_unknown(tasks.process_name(pid)),
            ..rank
        });
        compare(ranks.collect())
    }
}

/// Each rank's time for the kernels of one role that it shares, and the median rank's for as many.
/// Of two middle ranks, the one that makes an outlier stand out is the median.
fn against_median(ranks: &[Rank], role: Role) -> Vec<(f64, f64)> {
    let mut shared: BTreeMap<&Text, Vec<(usize, Cost)>> = BTreeMap::new();
    for (position, rank) in ranks.iter().enumerate() {
        for (name, &cost) in &rank.costs[role as usize] {
            shared.entry(name).or_default().push((position, cost));
        }
    }
    let mut times = vec![(0.0, 0.0); ranks.len()];
    for mut costs in shared.into_values().filter(|costs| costs.len() > 1) {
        let mean = |cost: Cost| cost.ns.as_f64() / cost.count as f64;
        costs.sort_by(|a, b| mean(a.1).total_cmp(&mean(b.1)));
        let median = mean(costs[(costs.len() - usize::from(role == Role::Compute)) / 2].1);
        for (position, cost) in costs {
            times[position].0 += cost.ns.as_f64();
            times[position].1 += cost.count as f64 * median;
        }
    }
    times
}

/// Judges the ranks against each other. Those with a verdict come first, and then the slowest.
pub fn compare(mut ranks: Vec<Rank>) -> Vec<Rank> {
    let busiest = ranks
        .iter()
        .map(|rank| rank.compute_ns)
        .max()
        .unwrap_or(Nanos::ZERO)
        .as_f64();
    let [compute, collectives] =
        [Role::Compute, Role::Communication].map(|role| against_median(&ranks, role));
    for (rank, (own, median)) in ranks.iter_mut().zip(compute) {
        rank.slowness = (median > 0.0).then(|| own / median);
        let is_slow = rank.slowness >= Some(NOTABLE) && own - median >= LEAST_LOSS * busiest;
        rank.verdict = is_slow.then_some(Verdict::Slow);
    }
    if ranks.iter().all(|rank| rank.verdict.is_none()) {
        for (rank, (own, median)) in ranks.iter_mut().zip(collectives) {
            let is_late = own < LATE * median && median - own >= (NOTABLE - 1.0) * busiest;
            rank.verdict = is_late.then_some(Verdict::Late);
        }
    }
    ranks.sort_by(|a, b| {
        let lateness =
            |rank: &Rank| (rank.verdict == Some(Verdict::Late)).then_some(rank.collective_ns);
        (b.verdict.is_some().cmp(&a.verdict.is_some()))
            .then(lateness(a).cmp(&lateness(b)))
            .then(
                b.slowness
                    .unwrap_or(0.0)
                    .total_cmp(&a.slowness.unwrap_or(0.0)),
            )
    });
    ranks
}
