//! Sums each thread's CPU counts over an interval, and scales those that were multiplexed.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use gputrace_counters::{Evaluator, Frame, SampleType, Selection, Value};
use gputrace_ebpf::record::{Count, CountsRecord};
use gputrace_trace::{Item, Owner, ThreadId, Time};

use super::Grid;

/// Past this many threads, the idle ones lose the time for which they still await an estimate.
const MAX_THREADS: usize = 1 << 14;

pub struct ThreadCounts {
    evaluator: Evaluator,
    /// The counter in each slot of a record.
    names: Vec<String>,
    grid: Grid,
    /// The interval that is being summed.
    index: u64,
    threads: BTreeMap<ThreadId, Sums>,
}

struct Sums {
    counts: Vec<Count>,
    /// The last interval in which the thread ran.
    ran_in: u64,
}

impl ThreadCounts {
    pub fn new(selection: Selection, grid: Grid) -> Self {
        Self {
            names: selection
                .cpu_events()
                .map(|(name, _)| name.to_owned())
                .collect(),
            evaluator: Evaluator::new(selection),
            grid,
            index: 0,
            threads: BTreeMap::new(),
        }
    }

    pub fn record(&mut self, record: &CountsRecord, items: &mut Vec<Item>) {
        self.advance(record.header.time, items);
        let (pid, tid) = (record.pid, record.header.tid);
        let sums = self
            .threads
            .entry(ThreadId { pid, tid })
            .or_insert_with(|| Sums {
                counts: vec![Count::zeroed(); self.names.len()],
                ran_in: 0,
            });
        sums.ran_in = self.index;
        for (sum, count) in sums.counts.iter_mut().zip(record.counts) {
            sum.value = sum.value.saturating_add(count.value);
            sum.enabled = sum.enabled.saturating_add(count.enabled);
            sum.running = sum.running.saturating_add(count.running);
        }
    }

    pub fn advance(&mut self, time: Time, items: &mut Vec<Item>) {
        let index = self.grid.index(time);
        // The interval after a thread's last gets zeros, as a track holds its value. No later one
        // has anything to say.
        for closing in (self.index..index).take(2) {
            self.close(closing, self.grid.start_of(closing + 1), items);
        }
        self.index = self.index.max(index);
    }

    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        self.advance(time, items);
        self.close(self.index, time, items);
    }

    fn close(&mut self, index: u64, end_ns: Time, items: &mut Vec<Item>) {
        let crowded = self.threads.len() > MAX_THREADS;
        self.threads.retain(|&thread, sums| {
            let idle_for = index - sums.ran_in;
            if idle_for <= 1 {
                let value = |(name, sum): (&String, &mut Count)| match idle_for {
                    0 => Some((name.clone(), Value::Int(take_scaled(sum)?))),
                    _ => Some((name.clone(), Value::Int(0))),
                };
                let frame = Frame {
                    start_ns: Some(self.grid.start_of(index)),
                    end_ns,
                    values: self
                        .names
                        .iter()
                        .zip(&mut sums.counts)
                        .filter_map(value)
                        .collect(),
                    ..Frame::default()
                };
                let readings = self.evaluator.update(SampleType::Thread, &frame);
                items.extend(self.evaluator.items(&Owner::Thread(thread), readings));
            }
            idle_for == 0 || (!crowded && sums.counts.iter().any(|sum| sum.enabled > 0))
        });
    }
}

/// Estimates the count for all the time that the thread ran, as perf does. If the event never had
/// a hardware counter in that time there is no estimate, and the time is carried to the next.
fn take_scaled(sum: &mut Count) -> Option<u64> {
    let scaled = match sum.running < sum.enabled {
        true => (u128::from(sum.value) * u128::from(sum.enabled)).checked_div(sum.running.into())?
            as u64,
        false => sum.value,
    };
    *sum = Count::zeroed();
    Some(scaled)
}
