//! One GPU's software counters, summed from its jobs. Jobs still in flight count too, so a hang
//! shows while it lasts.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_counters::software::Sums;
use gputrace_counters::{Evaluator, Frame, SampleType, Selection};
use gputrace_trace::{Device, Item, Job, Nanos, Owner, Time};

use super::Grid;

/// A longer stretch, such as a system suspend, is left out.
const MAX_INTERVALS_AT_ONCE: u64 = 1 << 16;

/// A job, as far as it has come. A time that it has not reached is `u64::MAX`.
pub struct Life<'a> {
    pub job: &'a Job,
    pub start: Time,
    pub end: Time,
}

impl<'a> Life<'a> {
    pub fn ended(job: &'a Job) -> Self {
        let (start, end) = (job.start, job.end);
        Self { job, start, end }
    }
}

pub struct Load {
    evaluator: Evaluator,
    device: Arc<Device>,
    grid: Grid,
    /// Jobs have been summed up to here.
    summed_until: Time,
    /// By interval. One in which nothing happened is absent.
    sums: BTreeMap<u64, Sums>,
    /// The first interval that has no value yet.
    unwritten: u64,
}

impl Load {
    /// `None` for the CPU's selection.
    pub fn new(selection: Selection, grid: Grid) -> Option<Self> {
        Some(Self {
            device: Arc::new(selection.scope.device.as_ref()?.into()),
            evaluator: Evaluator::new(selection),
            grid,
            summed_until: grid.start,
            sums: BTreeMap::new(),
            unwritten: 0,
        })
    }

    pub fn wait(&mut self, job: &Job, start: Time, end: Time) {
        if job.engine.device.bus_id == self.device.bus_id {
            self.at(end).wait_ns += end - start;
        }
    }

    /// Sums up to `time`. `lives` holds every job that had not ended at the previous call's time.
    pub fn advance<'a>(&mut self, time: Time, lives: impl Iterator<Item = Life<'a>>) -> Vec<Item> {
        let earliest = time - MAX_INTERVALS_AT_ONCE * self.grid.interval;
        let (from, to) = (self.summed_until.max(earliest), time.max(self.summed_until));
        for Life { job, start, end } in lives {
            if job.engine.device.bus_id != self.device.bus_id {
                continue;
            }
            let submitted = job.submitted.map_or(start, |(_, time)| time);
            self.spread(submitted.max(from), start.min(to), |sums| {
                &mut sums.queued_ns
            });
            self.spread(start.max(from), end.min(to), |sums| &mut sums.running_ns);
            if from < end && end <= to && !job.cut.end {
                self.at(end).jobs += 1;
            }
        }
        self.summed_until = to;
        self.write_before(self.grid.index(to), Time::MAX)
    }

    /// Writes what is left, after a last [`Self::advance`].
    pub fn finish(&mut self, time: Time) -> Vec<Item> {
        let last = self.sums.keys().next_back().map_or(0, |&index| index);
        self.write_before(last.max(self.grid.index(time)) + 1, time)
    }

    fn at(&mut self, time: Time) -> &mut Sums {
        self.sums
            .entry(self.grid.index(time).max(self.unwritten))
            .or_default()
    }

    fn spread(&mut self, mut from: Time, to: Time, field: fn(&mut Sums) -> &mut Nanos) {
        while from < to {
            let end = self.grid.start_of(self.grid.index(from) + 1).min(to);
            *field(self.at(from)) += end - from;
            from = end;
        }
    }

    /// A GPU that never shows a job gets no values, as its driver may be one that is not traced.
    fn write_before(&mut self, limit: u64, end_ns: Time) -> Vec<Item> {
        let mut items = Vec::new();
        if self.unwritten > 0 || !self.sums.is_empty() {
            let first = self
                .unwritten
                .max(limit.saturating_sub(MAX_INTERVALS_AT_ONCE));
            self.sums = self.sums.split_off(&first);
            for index in first..limit {
                let sums = self.sums.remove(&index).unwrap_or_default();
                self.write(index, &sums, end_ns, &mut items);
            }
        }
        items
    }

    fn write(&mut self, index: u64, sums: &Sums, end_ns: Time, items: &mut Vec<Item>) {
        let start_ns = self.grid.start_of(index);
        let end_ns = self
            .grid
            .start_of(index + 1)
            .min(end_ns)
            .max(start_ns + Nanos(1));
        let frame = Frame {
            start_ns: Some(start_ns),
            end_ns,
            values: sums.values(end_ns - start_ns),
            ..Frame::default()
        };
        let readings = self.evaluator.update(SampleType::Traced, &frame);
        items.extend(
            self.evaluator
                .items(&Owner::Device(self.device.clone()), readings),
        );
        self.unwritten = index + 1;
    }
}
