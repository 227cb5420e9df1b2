//! Tallies of imported kernels and copies, by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_trace::{Job, Nanos, Text, Value, WorkKind};
use rustc_hash::FxHashMap;

use super::distribution::Distribution;
use super::snapshot;

/// Further kernels count as one, and a kernel's further counters are left out.
const MAX_KERNELS: usize = 1 << 14;
const MAX_COUNTERS: usize = 256;

#[derive(Default)]
struct Tally {
    count: u64,
    total_ns: Option<Nanos>,
    run: Distribution,
    /// The sum of each one's values, and their number.
    counters: BTreeMap<Text, (f64, u64)>,
}

#[derive(Default)]
pub struct Kernels(FxHashMap<(Text, WorkKind), Tally>);

impl Kernels {
    /// `ns` is the job's part of the window.
    pub fn add(&mut self, job: &Job, ns: Nanos, ends_here: bool) {
        let Some(imported) = &job.imported else {
            return;
        };
        let mut key = (job.name.clone(), imported.kind);
        if self.0.len() >= MAX_KERNELS && !self.0.contains_key(&key) {
            key.0 = super::OTHERS.into();
        }
        let tally = self.0.entry(key).or_default();
        if !job.cut.any() {
            tally.total_ns = Some(tally.total_ns.unwrap_or(Nanos::ZERO) + ns);
            if ends_here {
                tally.run.add(job.run_ns());
            }
        }
        if !ends_here {
            return;
        }
        tally.count += 1;
        for (name, value) in &imported.arguments {
            if let Value::Number(value) = value
                && (tally.counters.len() < MAX_COUNTERS || tally.counters.contains_key(name))
            {
                let (sum, count) = tally.counters.entry(name.clone()).or_default();
                (*sum, *count) = (*sum + value, *count + 1);
            }
        }
    }

    pub fn finish(self) -> Vec<snapshot::Kernel> {
        let kernels = (self.0.into_iter()).map(|((name, kind), tally)| snapshot::Kernel {
            name: name.to_string(),
            kind: kind.name(),
            count: tally.count,
            total_ns: tally.total_ns,
            run: tally.run.percentiles(),
            counters: (tally.counters.into_iter())
                .map(|(name, (sum, count))| (name.to_string(), sum / count as f64))
                .collect(),
        });
        let mut kernels: Vec<_> = kernels.collect();
        kernels.sort_by_cached_key(|kernel| (Reverse(kernel.total_ns), kernel.name.clone()));
        kernels
    }
}
