//! Several hosts' figures side by side. Ranks of one job do the same work and wait for each other,
//! so their total times agree; the slow one shows in the mean time of each piece of work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_trace::{Category, Nanos};
use serde::Serialize;

use super::snapshot::{Process, Snapshot, VERSION};
use crate::compute::names::is_collective;
use crate::compute::ranks::{self, Cost, NOTABLE, Rank};

/// The JSON is a public interface: see `docs/fleet.md`.
#[derive(Serialize)]
pub struct Fleet {
    pub version: u32,
    /// The longest host's.
    pub duration_ns: Nanos,
    pub complete: bool,
    pub lost: BTreeMap<String, u64>,
    /// The slow host, or else that of the rank that holds the others up.
    pub slowest: Option<String>,
    /// The kind of work that `slowness` is measured on.
    pub basis: Option<Basis>,
    pub totals: Vec<Totals>,
    /// By the time that its slowest host lost.
    pub work: Vec<Work>,
    /// Of all hosts, compared with each other.
    pub ranks: Vec<Rank>,
    pub hosts: Vec<Snapshot>,
}

/// The first that two hosts share is the best measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Kernel,
    /// The GPU jobs of the processes of one name.
    Job,
    Scope,
    /// The CPU time of the target's processes of one name.
    Cpu,
}

#[derive(Serialize)]
pub struct Totals {
    pub host: String,
    /// Its time for the shared work, over what the median host would have taken.
    pub slowness: Option<f64>,
    pub duration_ns: Nanos,
    /// The target's.
    pub cpu_ns: Option<Nanos>,
    pub gpu_ns: Option<Nanos>,
    pub gpu_jobs: Option<u64>,
    pub gpu_wait_ns: Option<Nanos>,
    /// In RCCL's kernels, which run until the last rank has arrived.
    pub collective_ns: Option<Nanos>,
    /// The mean over its GPUs.
    pub counters: BTreeMap<String, f64>,
}

#[derive(Serialize)]
pub struct Work {
    pub kind: Basis,
    pub name: String,
    pub median_ns: Nanos,
    pub slowest: String,
    pub slowest_ns: Nanos,
    /// What the slowest host would have saved at the median.
    pub excess_ns: Nanos,
}

fn costs(host: &Snapshot) -> impl Iterator<Item = (Basis, &str, u64, Nanos)> {
    let kernels = host
        .kernels
        .iter()
        .filter(|kernel| !is_collective(&kernel.name));
    let kernels = kernels.filter_map(|kernel| {
        Some((
            Basis::Kernel,
            &*kernel.name,
            kernel.run?.count,
            kernel.total_ns?,
        ))
    });
    // Imported jobs count under their kernels.
    let jobs = host.processes.iter().filter(|_| host.kernels.is_empty());
    let jobs = jobs.filter_map(|process| {
        let run = process.run?;
        Some((
            Basis::Job,
            &*process.name,
            run.count,
            run.mean_ns * run.count,
        ))
    });
    let scopes = host
        .spans
        .iter()
        .filter(|span| span.category == Category::Scope.name());
    let scopes = scopes.map(|span| (Basis::Scope, &*span.name, span.count, span.total_ns));
    let cpu =
        targets(host).filter_map(|process| Some((Basis::Cpu, &*process.name, 1, process.cpu_ns?)));
    kernels.chain(jobs).chain(scopes).chain(cpu)
}

fn targets(host: &Snapshot) -> impl Iterator<Item = &Process> {
    host.processes.iter().filter(|process| process.is_target())
}

fn sum(figures: impl Iterator<Item = Option<Nanos>>) -> Option<Nanos> {
    figures.flatten().reduce(std::ops::Add::add)
}

impl Totals {
    fn new(host: &Snapshot) -> Self {
        let mut counters: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for (name, &mean) in host.devices.iter().flat_map(|device| &device.counters) {
            counters.entry(name.clone()).or_default().push(mean);
        }
        let collectives = host
            .kernels
            .iter()
            .filter(|kernel| is_collective(&kernel.name));
        Self {
            host: host.host.clone(),
            slowness: None,
            duration_ns: host.duration_ns,
            cpu_ns: sum(targets(host).map(|process| process.cpu_ns)),
            gpu_ns: sum(host.engines.iter().map(|engine| engine.busy_ns)),
            gpu_jobs: (host.engines.iter().filter_map(|engine| engine.jobs))
                .reduce(u64::saturating_add),
            gpu_wait_ns: sum(host.processes.iter().map(|process| process.gpu_wait_ns)),
            collective_ns: sum(collectives.map(|kernel| kernel.total_ns)),
            counters: (counters.into_iter())
                .map(|(name, means)| (name, means.iter().sum::<f64>() / means.len() as f64))
                .collect(),
        }
    }
}

impl Fleet {
    /// `expected` is the number of hosts that were merged.
    pub fn new(hosts: Vec<Snapshot>, expected: usize) -> Self {
        let mut shared: BTreeMap<_, BTreeMap<usize, Cost>> = BTreeMap::new();
        let mut lost: BTreeMap<_, u64> = BTreeMap::new();
        for (position, host) in hosts.iter().enumerate() {
            for (kind, name, count, ns) in
                costs(host).filter(|cost| cost.2 > 0 && cost.3 > Nanos::ZERO)
            {
                let cost = shared
                    .entry((kind, name))
                    .or_default()
                    .entry(position)
                    .or_default();
                cost.add(count, ns);
            }
            for (class, &count) in &host.lost {
                let all = lost.entry(class.clone()).or_default();
                *all = all.saturating_add(count);
            }
        }
        shared.retain(|_, costs| costs.len() > 1);
        let basis = shared.keys().next().map(|key| key.0);

        // Each host's time for the basis, and the median host's for as much of it.
        let mut times = vec![(0.0, 0.0); hosts.len()];
        let mut work = Vec::new();
        for ((kind, name), costs) in shared {
            let mut ranked: Vec<_> = costs.into_iter().collect();
            ranked.sort_by_key(|(_, cost)| cost.mean());
            let median_ns = ranked[(ranked.len() - 1) / 2].1.mean();
            for (position, cost) in ranked.iter().filter(|_| Some(kind) == basis) {
                times[*position].0 += cost.ns.as_f64();
                times[*position].1 += cost.count as f64 * median_ns.as_f64();
            }
            let (slowest, cost) = ranked[ranked.len() - 1];
            work.push(Work {
                kind,
                name: name.into(),
                median_ns,
                slowest: hosts[slowest].host.clone(),
                slowest_ns: cost.mean(),
                excess_ns: (cost.mean() - median_ns) * cost.count,
            });
        }
        work.sort_by_key(|work| Reverse(work.excess_ns));

        let totals = hosts.iter().zip(times).map(|(host, (own, median))| Totals {
            slowness: (median > 0.0).then(|| own / median),
            ..Totals::new(host)
        });
        let mut totals: Vec<_> = totals.collect();
        totals.sort_by(|a, b| {
            b.slowness
                .unwrap_or(0.0)
                .total_cmp(&a.slowness.unwrap_or(0.0))
        });
        let slowest = totals.first().filter(|host| host.slowness >= Some(NOTABLE));
        let ranks = ranks::compare(hosts.iter().flat_map(|host| host.ranks.clone()).collect());
        let rank = ranks.first().filter(|rank| rank.verdict.is_some());
        Self {
            version: VERSION,
            duration_ns: hosts
                .iter()
                .map(|host| host.duration_ns)
                .max()
                .unwrap_or(Nanos::ZERO),
            complete: hosts.len() == expected && hosts.iter().all(|host| host.complete),
            lost,
            slowest: (slowest
                .map(|host| &host.host)
                .or(rank.map(|rank| &rank.host)))
            .cloned(),
            basis,
            totals,
            work,
            ranks,
            hosts,
        }
    }
}
