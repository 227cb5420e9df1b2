//! The figures of a scope or a group, from single calls up to a [`super::super::Snapshot`]'s rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_trace::{Category, Nanos, Pid, Text};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::summary::distribution::Distribution;

/// Further counts of one scope are left out.
const MAX_COUNTS: usize = 16;

/// A scope, a probed function or an API call of one process; with no `name`, a group of them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scope {
    pub pid: Pid,
    pub process: String,
    /// `scope`, `function`, `api`, `gpu.scope`, or `span` for one that crosses threads.
    pub kind: String,
    pub category: Option<String>,
    pub group: Option<String>,
    pub name: Option<String>,
    pub color: Option<String>,
    pub calls: u64,
    /// Calls whose true end was not seen.
    pub cut_calls: u64,
    /// Without excluded ranges. Time inside another call of the same scope or group counts once.
    /// The three times are `None` if every call was cut to no length.
    pub total_ns: Option<Nanos>,
    /// Without the calls of the same kind inside it.
    pub exclusive_ns: Option<Nanos>,
    /// Over the calls that have a length.
    pub per_call_ns: Option<Nanos>,
    /// The 99th percentile of single calls, and the longest.
    pub p99_ns: Option<Nanos>,
    pub max_ns: Option<Nanos>,
    /// `None` for a process without frames, and without `total_ns`.
    pub per_frame: Option<PerFrame>,
    /// The parts of `total_ns`, as far as the thread's switches were recorded.
    pub cpu_ns: Option<Nanos>,
    pub runnable_ns: Option<Nanos>,
    pub blocked_ns: Option<Nanos>,
    /// The run time of the jobs that were submitted inside it.
    pub gpu_ns: Option<Nanos>,
    pub counts: BTreeMap<String, i64>,
}

/// A frame in which the scope did not run counts as zero.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct PerFrame {
    pub frames: u64,
    pub average_ns: Nanos,
    pub min_ns: Nanos,
    pub max_ns: Nanos,
    /// The maximum as a percentage of the average.
    pub spike_percent: Option<f64>,
    pub exclusive_ns: Nanos,
    pub exclusive_max_ns: Nanos,
    pub calls: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// `None` for a scope that is on no stack.
    pub kind: Option<Category>,
    pub group: Option<Text>,
    /// `None` for the group as a whole.
    pub name: Option<Text>,
}

/// Nanoseconds: in all, on the CPU, runnable, blocked, and of the GPU jobs submitted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times(pub [Nanos; 5]);

impl Times {
    pub fn wall(ns: Nanos) -> Self {
        Self([ns, Nanos::ZERO, Nanos::ZERO, Nanos::ZERO, Nanos::ZERO])
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] + other.0[i]))
    }

    pub fn minus(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i] - other.0[i]))
    }

    /// `part` is at most `whole`, which is not zero.
    pub fn share(self, part: Nanos, whole: Nanos) -> Self {
        Self((self.0).map(|ns| ns.share(part, whole)))
    }
}

#[derive(Clone, Default)]
pub struct Sums {
    pub times: Times,
    pub exclusive_ns: Nanos,
    pub calls: u64,
    pub cut_calls: u64,
    /// Cut calls of which only the start is known.
    pub untimed_calls: u64,
    pub counts: Vec<(Text, i64)>,
    /// A single call's length, which takes no allocation, and those of the calls that were added.
    pub length: Option<Nanos>,
    pub lengths: Option<Box<Distribution>>,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.add_totals(other);
        if let Some(ns) = other.length {
            self.lengths.get_or_insert_default().add(ns);
        }
        if let Some(lengths) = &other.lengths {
            self.lengths.get_or_insert_default().merge(lengths);
        }
    }

    fn add_totals(&mut self, other: &Self) {
        self.times = self.times.plus(other.times);
        self.exclusive_ns += other.exclusive_ns;
        self.calls += other.calls;
        self.cut_calls += other.cut_calls;
        self.untimed_calls += other.untimed_calls;
        for (name, amount) in &other.counts {
            match self.counts.iter().position(|own| own.0 == *name) {
                Some(index) => self.counts[index].1 = self.counts[index].1.saturating_add(*amount),
                None if self.counts.len() < MAX_COUNTS => self.counts.push((name.clone(), *amount)),
                None => {}
            }
        }
    }
}

pub type Rows = FxHashMap<Arc<Label>, Sums>;

/// One process's rows, over any number of frames.
#[derive(Default)]
pub struct Tally {
    frames: u64,
    rows: FxHashMap<Arc<Label>, Row>,
}

#[derive(Default)]
struct Row {
    all: Sums,
    in_frames: Sums,
    frames: u64,
    min_ns: Nanos,
    max_ns: Nanos,
    exclusive_max_ns: Nanos,
}

impl Tally {
    pub fn add_frame(&mut self, frame: &Rows) {
        self.frames += 1;
        for (key, sums) in frame {
            let (row, ns) = (self.rows.entry(key.clone()).or_default(), sums.times.0[0]);
            row.all.add(sums);
            row.in_frames.add_totals(sums);
            row.min_ns = if row.frames == 0 {
                ns
            } else {
                row.min_ns.min(ns)
            };
            row.max_ns = row.max_ns.max(ns);
            row.exclusive_max_ns = row.exclusive_max_ns.max(sums.exclusive_ns);
            row.frames += 1;
        }
    }

    pub fn add_outside_frames(&mut self, key: &Arc<Label>, sums: &Sums) {
        self.rows.entry(key.clone()).or_default().all.add(sums);
    }

    /// The rows lack their process, category and colour.
    pub fn finish(self, jobs_recorded: bool) -> impl Iterator<Item = (Arc<Label>, Scope)> {
        let frames = self.frames;
        self.rows.into_iter().map(move |(key, mut row)| {
            let lengths = row.all.lengths.take().and_then(|own| own.percentiles());
            let [total_ns, cpu_ns, runnable_ns, blocked_ns, gpu_ns] = row.all.times.0;
            let state = |ns| (cpu_ns + runnable_ns + blocked_ns > Nanos::ZERO).then_some(ns);
            let is_on_thread = !matches!(key.kind, None | Some(Category::GpuScope));
            let timed_calls = row.all.calls - row.all.untimed_calls;
            let is_timed = timed_calls > 0 || total_ns > Nanos::ZERO;
            let counts = row.all.counts.iter();
            let scope = Scope {
                kind: key.kind.as_ref().map_or("span", Category::name).into(),
                group: key.group.as_deref().map(Into::into),
                name: key.name.as_deref().map(Into::into),
                calls: row.all.calls,
                cut_calls: row.all.cut_calls,
                total_ns: is_timed.then_some(total_ns),
                exclusive_ns: is_timed.then_some(row.all.exclusive_ns),
                per_call_ns: total_ns.checked_div(timed_calls),
                p99_ns: lengths.map(|lengths| lengths.p99_ns),
                max_ns: lengths.map(|lengths| lengths.max_ns),
                per_frame: (frames > 0 && is_timed).then(|| row.per_frame(frames)),
                cpu_ns: state(cpu_ns),
                runnable_ns: state(runnable_ns),
                blocked_ns: state(blocked_ns),
                gpu_ns: (jobs_recorded && is_on_thread && is_timed).then_some(gpu_ns),
                counts: counts.map(|(name, sum)| (name.to_string(), *sum)).collect(),
                ..Scope::default()
            };
            (key, scope)
        })
    }
}

impl Row {
    fn per_frame(&self, frames: u64) -> PerFrame {
        let total_ns = self.in_frames.times.0[0];
        PerFrame {
            frames,
            average_ns: total_ns / frames,
            min_ns: if self.frames < frames {
                Nanos::ZERO
            } else {
                self.min_ns
            },
            max_ns: self.max_ns,
            spike_percent: (total_ns > Nanos::ZERO)
                .then(|| 100.0 * self.max_ns.as_f64() * frames as f64 / total_ns.as_f64()),
            exclusive_ns: self.in_frames.exclusive_ns / frames,
            exclusive_max_ns: self.exclusive_max_ns,
            calls: self.in_frames.calls as f64 / frames as f64,
        }
    }
}
