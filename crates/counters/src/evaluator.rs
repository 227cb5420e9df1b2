//! Raw values in, the chosen counters' values out.

use std::sync::Arc;

use gputrace_trace::{CounterTrack, Item, Owner, Time};

use super::formula::Inputs;
use super::{Counter, DataType, SampleType, Selection, Value, Values};

/// The raw values that one source gave for one interval.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// `None` at a first reading.
    pub start_ns: Option<Time>,
    pub end_ns: Time,
    pub values: Values,
    /// The position of each counter that its source times, and the time since its last reading.
    pub exact_intervals: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// When the value starts to hold: for a mean or a sum, the start of its interval.
    pub time_ns: Time,
    /// A position in the selection's scope.
    pub counter: usize,
    pub value: Value,
}

pub struct Evaluator {
    pub selection: Selection,
    current: Vec<Option<Value>>,
    previous: Vec<Option<Value>>,
}

impl Evaluator {
    pub fn new(selection: Selection) -> Self {
        let unknown = vec![None; selection.scope.entries.len()];
        Self {
            selection,
            current: unknown.clone(),
            previous: unknown,
        }
    }

    pub fn counter(&self, position: usize) -> &Counter {
        &self.selection.scope.entries[position].counter
    }

    /// The latest value of each chosen counter.
    pub fn latest(&self) -> impl Iterator<Item = (&Counter, Option<Value>)> {
        let chosen = self.selection.chosen.iter();
        chosen.map(|&position| (self.counter(position), self.current[position]))
    }

    /// The readings as values on tracks of `owner`.
    pub fn items(&self, owner: &Owner, readings: Vec<Reading>) -> impl Iterator<Item = Item> {
        readings.into_iter().map(move |reading| {
            let counter = self.counter(reading.counter);
            let track = CounterTrack {
                owner: owner.clone(),
                name: counter.name.as_str().into(),
                unit: counter.unit.as_str().into(),
            };
            Item::Counter(gputrace_trace::Counter {
                time: reading.time_ns,
                track: Arc::new(track),
                value: reading.value.as_f64(),
            })
        })
    }

    /// Updates the counters of one sample type, and gives those of them that were chosen.
    pub fn update(&mut self, sample_type: SampleType, frame: &Frame) -> Vec<Reading> {
        let entries = &self.selection.scope.entries;
        for (position, entry) in entries.iter().enumerate() {
            if entry.sample_type.is_some_and(|own| own != sample_type) {
                continue;
            }
            let inputs = Operands {
                positions: &entry.inputs,
                evaluator: self,
                frame,
            };
            let value = match entry.counter.derivation() {
                Some(derivation) => derivation.formula.evaluate(&inputs).map(|value| {
                    match entry.counter.data_type {
                        DataType::Uint64 => Value::Int(value.as_u64()),
                        DataType::Float64 => value,
                    }
                }),
                None => frame.values.get(&entry.counter.name).copied(),
            };
            self.previous[position] = std::mem::replace(&mut self.current[position], value);
        }
        let reading = |&counter: &usize| {
            let entry = &entries[counter];
            let start_ns = frame.start_ns.filter(|_| entry.spans_interval);
            let reading = Reading {
                time_ns: start_ns.unwrap_or(frame.end_ns),
                counter,
                value: self.current[counter]?,
            };
            (entry.sample_type.unwrap_or(SampleType::Polled) == sample_type).then_some(reading)
        };
        self.selection.chosen.iter().filter_map(reading).collect()
    }
}

struct Operands<'a> {
    positions: &'a [usize],
    evaluator: &'a Evaluator,
    frame: &'a Frame,
}

impl Inputs for Operands<'_> {
    fn current(&self, index: usize) -> Option<Value> {
        self.evaluator.current[self.positions[index]]
    }

    fn previous(&self, index: usize) -> Option<Value> {
        self.evaluator.previous[self.positions[index]]
    }

    fn interval_seconds(&self, index: Option<usize>) -> Option<f64> {
        let position = index.map(|index| self.positions[index]);
        let exact = self
            .frame
            .exact_intervals
            .iter()
            .find(|exact| Some(exact.0) == position);
        let nanoseconds = match exact {
            Some(&(_, nanoseconds)) => nanoseconds,
            None => self.frame.end_ns.0.checked_sub(self.frame.start_ns?.0)?,
        };
        Some(nanoseconds as f64 / 1e9)
    }
}
