//! Reads one GPU's chosen counters. A source that fails costs only its own counters.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use gputrace_counters::gpu_metrics::Table;
use gputrace_counters::oa::report::Statistics;
use gputrace_counters::vendor::Library;
use gputrace_counters::{
    DataType, Evaluator, Frame, Origin, Reading, SampleType, Selection, Value, Values,
};
use gputrace_trace::{Nanos, Time};

use super::{files, pmu};
use crate::devices::Device;
use crate::devices::power::{Gate, Power};
use crate::drivers::i915::oa;
use crate::kernel::clock;
use crate::kernel::run_queue;
use crate::vendor::Helper;

/// A source that opens at its first use, and stays closed after a failure.
enum Handle<T> {
    Unopened,
    Open(T),
    Failed,
}

impl<T> Handle<T> {
    fn read<R>(
        &mut self,
        may_open: bool,
        open: impl FnOnce() -> Result<T>,
        read: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<Option<R>> {
        if may_open && matches!(self, Self::Unopened) {
            *self = Self::Failed;
            *self = Self::Open(open()?);
        }
        let Self::Open(source) = self else {
            return Ok(None);
        };
        read(source).map(Some).inspect_err(|_| *self = Self::Failed)
    }
}

pub struct Sampler {
    pub device: Device,
    pub evaluator: Evaluator,
    /// The state at the latest sample.
    pub power: Power,
    /// Each failure, and how often it happened.
    pub problems: BTreeMap<String, u64>,
    pub oa_statistics: Statistics,
    /// Whether other threads may go first between two files.
    pub gives_way: bool,
    gate: Arc<Gate>,
    interval_ns: Nanos,
    sampled_ns: Option<Time>,
    /// Each with when it was last read, if the sampler gives way.
    files: BTreeMap<usize, (Option<File>, Option<Time>)>,
    pmu_events: BTreeMap<usize, Handle<pmu::OpenEvent>>,
    oa_stream: Handle<oa::Stream>,
    /// Each is dropped at its first failure.
    helpers: BTreeMap<Library, Result<Helper>>,
}

impl Sampler {
    /// `None` for the CPU's selection. No sensor is opened until the first sample.
    pub fn new(selection: Selection, interval_ns: Nanos) -> Option<Self> {
        let device = selection.scope.device.clone()?;
        // Now, because a recording takes its next child for the command.
        let mut helpers = BTreeMap::new();
        for entry in &selection.scope.entries {
            if let Origin::Vendor(library, _) = entry.counter.origin {
                helpers
                    .entry(library)
                    .or_insert_with(|| Helper::spawn(library));
            }
        }
        Some(Self {
            helpers,
            gate: Gate::of(&device),
            device,
            evaluator: Evaluator::new(selection),
            power: Power::Awake,
            problems: BTreeMap::new(),
            oa_statistics: Statistics::default(),
            gives_way: false,
            interval_ns,
            sampled_ns: None,
            files: BTreeMap::new(),
            pmu_events: BTreeMap::new(),
            oa_stream: Handle::Unopened,
        })
    }

    /// The polled values, and the streamed ones that have come since the last call.
    /// It blocks for as long as the slowest sensor does. `now_ns` is CLOCK_BOOTTIME.
    pub fn sample(&mut self, now_ns: Time) -> Vec<Reading> {
        self.power = self.gate.admit(now_ns);
        let mut frame = Frame {
            start_ns: self.sampled_ns.replace(now_ns),
            end_ns: now_ns,
            ..Frame::default()
        };
        let mut failures = Vec::new();
        self.read_pmu(&mut frame, &mut failures);
        failures.extend(self.read_table(&mut frame.values).err());
        if self.power == Power::Awake {
            self.read_libraries(&mut frame.values, &mut failures);
        }
        self.read_files(&mut frame, &mut failures);
        let mut readings = self.evaluator.update(SampleType::Polled, &frame);

        let streamed = self.read_oa(now_ns).unwrap_or_else(|error| {
            failures.push(error);
            // An empty frame makes the last values unknown.
            vec![Frame::default()]
        });
        for frame in streamed {
            readings.extend(self.evaluator.update(SampleType::Streamed, &frame));
        }
        for failure in failures {
            *self.problems.entry(format!("{failure:#}")).or_default() += 1;
        }
        let is_load = |r: &&Reading| self.evaluator.counter(r.counter).name == "gpu.busy";
        if readings
            .iter()
            .find(is_load)
            .is_some_and(|load| load.value.as_f64() > 0.0)
        {
            self.gate.note_busy(now_ns);
        }
        readings
    }

    fn read_pmu(&mut self, frame: &mut Frame, failures: &mut Vec<anyhow::Error>) {
        for (position, entry) in self.evaluator.selection.scope.entries.iter().enumerate() {
            if let Origin::Pmu(event) = &entry.counter.origin {
                let handle = self.pmu_events.entry(position).or_insert(Handle::Unopened);
                let may_open = !event.holds_awake || self.power == Power::Awake;
                match handle.read(may_open, || pmu::OpenEvent::open(event), |open| open.read()) {
                    Ok(Some((total, interval_ns))) => {
                        frame
                            .values
                            .insert(entry.counter.name.clone(), Value::Int(total));
                        frame.exact_intervals.push((position, interval_ns));
                    }
                    Ok(None) => {}
                    Err(error) => failures.push(error),
                }
            }
        }
    }

    fn read_files(&mut self, frame: &mut Frame, failures: &mut Vec<anyhow::Error>) {
        for (position, entry) in self.evaluator.selection.scope.entries.iter().enumerate() {
            let value = match &entry.counter.origin {
                Origin::File(file) if !file.wakes || self.power == Power::Awake => {
                    let (open, read_at) = self.files.entry(position).or_default();
                    let value = files::read(file, open);
                    if self.gives_way {
                        // A rate needs the true time between two readings.
                        let now = clock::now();
                        let since = read_at
                            .replace(now)
                            .filter(|&at| Some(at) >= frame.start_ns);
                        (frame.exact_intervals)
                            .extend(since.map(|since| (position, (now - since).0)));
                        run_queue::give_way(frame.end_ns + self.interval_ns / 2, None);
                    }
                    value
                }
                Origin::PowerState => Ok((self.power == Power::Asleep).into()),
                _ => continue,
            };
            match value {
                Ok(value) => _ = frame.values.insert(entry.counter.name.clone(), value),
                Err(error) => failures.push(error),
            }
        }
    }

    fn read_libraries(&mut self, values: &mut Values, failures: &mut Vec<anyhow::Error>) {
        for (library, helper) in std::mem::take(&mut self.helpers) {
            let counters = self.evaluator.selection.scope.counters();
            let (counters, quantities): (Vec<_>, _) = counters
                .filter_map(|counter| match counter.origin {
                    Origin::Vendor(own, quantity) if own == library => Some((counter, quantity)),
                    _ => None,
                })
                .unzip();
            let read = helper.and_then(|mut helper| {
                let readings = helper.read(&self.device.bus_id, quantities)?;
                self.helpers.insert(library, Ok(helper));
                Ok(readings)
            });
            let readings = read.unwrap_or_else(|error| {
                failures.push(error.context(library.name()));
                Vec::new()
            });
            for (counter, reading) in counters.into_iter().zip(readings) {
                let value = reading.map(|value| match counter.data_type {
                    DataType::Uint64 => Value::Int(value as u64),
                    DataType::Float64 => Value::Float(value),
                });
                match value {
                    Ok(value) => _ = values.insert(counter.name.clone(), value),
                    Err(why) => failures.push(anyhow!("{}: {why}", counter.name)),
                }
            }
        }
    }

    fn read_table(&self, values: &mut Values) -> Result<()> {
        let mut entries = self.evaluator.selection.scope.entries.iter();
        if self.power == Power::Awake
            && entries.any(|e| matches!(e.counter.origin, Origin::GpuMetrics))
        {
            let path = self.device.parent().join("gpu_metrics");
            let table =
                Table::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
            for (name, _, value) in table.readings() {
                values.insert(name, value);
            }
        }
        Ok(())
    }

    fn read_oa(&mut self, now_ns: Time) -> Result<Vec<Frame>> {
        let selection = &self.evaluator.selection;
        let may_open = self.power == Power::Awake && selection.has(SampleType::Streamed);
        let set = selection
            .entries()
            .find_map(|entry| entry.oa_set.as_deref());
        let start = || oa::Stream::start(&self.device, set, self.interval_ns);
        let frames = self.oa_stream.read(may_open, start, |stream| {
            // The stream holds the GPU awake, so a rest would gain nothing.
            self.gate.note_busy(now_ns);
            let frames = stream.read();
            self.oa_statistics = stream.statistics();
            frames
        })?;
        Ok(frames.unwrap_or_default())
    }
}
