//! Tallies of counters and of spans.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use gputrace_counters::{self as counters, cpu, definitions::Definitions};
use gputrace_trace::{
    Category, Counter, CounterTrack, Key, Nanos, Owner, Pid, ProcessKey, Span, Tasks, Text, Tid,
    Time,
};
use rustc_hash::FxHashMap;

use super::snapshot;

/// Further counter tracks are left out, and further kinds of span count under their category alone.
const MAX_ROWS: usize = 1 << 14;
const MAX_HISTORY: u64 = 128;

pub fn owner_pid(owner: &Owner) -> Option<Pid> {
    match owner {
        Owner::Process(pid) => Some(*pid),
        Owner::Thread(thread) => Some(thread.pid),
        Owner::System | Owner::Device(_) => None,
    }
}

/// A span on a device's track names its process in an argument.
pub fn span_pid(span: &Span) -> Option<Pid> {
    owner_pid(&span.owner).or_else(|| span.integer(Key::Pid)?.try_into().ok().map(Pid))
}

/// The process, if the span is its call to a compute runtime or to KFD.
pub fn compute_pid(span: &Span) -> Option<Pid> {
    let is_runtime = |group: &Text| ["hip", "hsa", "kfd"].contains(&&**group);
    let is_compute =
        span.category == Category::Api && span.text(Key::Group).is_some_and(is_runtime);
    owner_pid(&span.owner).filter(|_| is_compute)
}

#[derive(Default)]
pub struct Counters(FxHashMap<(Arc<CounterTrack>, Option<ProcessKey>), snapshot::Counter>);

impl Counters {
    pub fn add(&mut self, counter: &Counter, tasks: &Tasks) {
        let (track, value, time) = (&counter.track, counter.value, counter.time);
        let process = owner_pid(&track.owner).map(|pid| tasks.key(pid, time));
        let key = (track.clone(), process);
        if !value.is_finite() || (self.0.len() >= MAX_ROWS && !self.0.contains_key(&key)) {
            return;
        }
        let row = self.0.entry(key).or_insert_with(|| snapshot::Counter {
            name: track.name.to_string(),
            unit: track.unit.to_string(),
            device: match &track.owner {
                Owner::Device(device) => Some(device.bus_id.clone()),
                _ => None,
            },
            pid: owner_pid(&track.owner),
            process: process.map(|key| (key, tasks.name_of(key))),
            tid: match track.owner {
                Owner::Thread(thread) => Some(thread.tid),
                _ => None,
            },
            min: value,
            max: value,
            ..snapshot::Counter::default()
        });
        if row.unit == cpu::UNIT && row.tid.is_some() {
            *row.total.get_or_insert(0.0) += value;
        }
        if let Owner::Process(_) = track.owner {
            remember(row, time, value);
        }
        row.readings += 1;
        row.mean += (value - row.mean) / row.readings as f64;
        (row.min, row.max, row.last) = (row.min.min(value), row.max.max(value), value);
    }

    /// `start` is the recording's.
    pub fn finish(self, start: Time) -> Vec<snapshot::Counter> {
        let mut rows: Vec<_> = self.0.into_values().collect();
        let is_limit = |row: &mut snapshot::Counter| row.name.ends_with(CounterTrack::LIMIT_SUFFIX);
        let limits = rows.extract_if(.., is_limit);
        let limits = BTreeMap::from_iter(limits.map(|row| ((row.key(), row.name), row.last)));
        for row in rows.iter_mut().filter(|row| !row.history.is_empty()) {
            row.limit = limits
                .get(&(row.key(), row.name.clone() + CounterTrack::LIMIT_SUFFIX))
                .copied();
            (row.history.iter_mut()).for_each(|point| point.0 -= start - Time::ZERO);
        }
        rows.sort_by_cached_key(|row| (row.key(), row.tid, row.device.clone(), row.name.clone()));
        rows.chunk_by_mut(|a, b| (a.key(), a.tid) == (b.key(), b.tid))
            .for_each(derive_totals);
        rows
    }
}

/// Keeps every reading, then every second, every fourth and so on.
fn remember(row: &mut snapshot::Counter, time: Time, value: f64) {
    let step = (row.readings / MAX_HISTORY + 1).next_power_of_two();
    if row.readings.is_multiple_of(step) {
        if row.history.len() as u64 == MAX_HISTORY {
            row.history = row.history.iter().copied().step_by(2).collect();
        }
        // It counts from the clock's zero until the recording's start is known.
        row.history.push((time - Time::ZERO, value));
    }
}

/// Gives one thread's built-in ratios, such as IPC, their value from its sums.
fn derive_totals(rows: &mut [snapshot::Counter]) {
    static BUILT_IN: LazyLock<Definitions> = LazyLock::new(Definitions::built_in);
    let sum =
        |row: &snapshot::Counter| Some((row.name.clone(), counters::Value::Float(row.total?)));
    let mut totals: BTreeMap<_, _> = rows.iter().filter_map(sum).collect();
    if !totals.is_empty() {
        BUILT_IN.derive("", &mut totals);
        for row in rows {
            row.total = totals.get(&row.name).map(|total| total.as_f64());
        }
    }
}

#[derive(Default)]
pub struct Spans(FxHashMap<(Category, Text, Option<ProcessKey>), SpanRow>);

struct SpanRow {
    figures: snapshot::Spans,
    /// By thread.
    calls: FxHashMap<Tid, super::scopes::Recursion>,
}

impl Spans {
    /// `ns` is the span's part of the window.
    pub fn add(&mut self, span: &Span, mut ns: Nanos, ends_here: bool, tasks: &Tasks) {
        /// Past this many threads in a row, their earlier calls are forgotten.
        const MAX_THREADS: usize = 256;
        let process = span_pid(span).map(|pid| tasks.key(pid, span.start));
        let mut key = (span.category.clone(), span.name.clone(), process);
        if self.0.len() >= MAX_ROWS && !self.0.contains_key(&key) {
            (key.1, key.2) = (super::OTHERS.into(), None);
            if self.0.len() >= 2 * MAX_ROWS {
                key.0 = super::OTHERS.into();
            }
        }
        let SpanRow {
            figures: row,
            calls,
        } = self
            .0
            .entry(key)
            .or_insert_with_key(|(category, name, process)| SpanRow {
                calls: FxHashMap::default(),
                figures: snapshot::Spans {
                    category: category.name().into(),
                    name: name.to_string(),
                    pid: process.map(|process| process.pid),
                    process: process.and_then(|process| Some(tasks.name_of(process)?.to_string())),
                    ..snapshot::Spans::default()
                },
            });
        if let (Owner::Thread(thread), true) = (&span.owner, span.is_stacked()) {
            if calls.len() >= MAX_THREADS && !calls.contains_key(&thread.tid) {
                calls.clear();
            }
            ns = calls.entry(thread.tid).or_default().add(span, ns);
        }
        row.total_ns += ns;
        if ends_here {
            row.count += 1;
            if let Some(bytes @ 0..) = span.integer(Key::Bytes) {
                row.bytes = Some(row.bytes.unwrap_or(0).saturating_add_signed(bytes));
            }
        }
    }

    pub fn finish(self) -> Vec<snapshot::Spans> {
        let mut rows: Vec<_> = self.0.into_values().map(|row| row.figures).collect();
        rows.sort_by_cached_key(|row| {
            let size = std::cmp::Reverse((row.total_ns, row.bytes, row.count));
            (row.category.clone(), size, row.name.clone(), row.pid)
        });
        rows
    }
}
