//! The counters of one GPU, or of the CPU.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::oa::MetricSet;
use super::{Counter, SampleType};
use crate::Device;

/// A counter with its inputs resolved.
#[derive(Clone, Debug)]
pub struct Entry {
    pub counter: Counter,
    /// The positions of its formula's inputs, all before its own.
    pub inputs: Vec<usize>,
    /// `None` for a constant.
    pub sample_type: Option<SampleType>,
    pub oa_set: Option<Arc<MetricSet>>,
    /// Whether a value describes the time since the previous one, not an instant.
    pub spans_interval: bool,
}

#[derive(Clone, Debug)]
pub struct Scope {
    /// `None` for the CPU.
    pub device: Option<Device>,
    pub entries: Vec<Entry>,
    positions: HashMap<String, usize>,
}

impl Scope {
    pub fn new(device: Option<Device>) -> Self {
        Self {
            device,
            entries: Vec::new(),
            positions: HashMap::new(),
        }
    }

    /// `card0` or `cpu`.
    pub fn label(&self) -> &str {
        self.device.as_ref().map_or("cpu", |device| &device.card)
    }

    pub fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.entries.iter().map(|entry| &entry.counter)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(&name.to_ascii_lowercase()).copied()
    }

    /// Returns false, and leaves it out, if its name is taken, an input is missing, or its inputs
    /// cannot be sampled together.
    pub fn add(&mut self, counter: &Counter) -> bool {
        let entry = self
            .resolve(counter)
            .filter(|_| self.position(&counter.name).is_none());
        let Some(entry) = entry else {
            return false;
        };
        self.positions
            .insert(counter.name.to_ascii_lowercase(), self.entries.len());
        self.entries.push(entry);
        true
    }

    fn resolve(&self, counter: &Counter) -> Option<Entry> {
        let inputs = counter.inputs().iter().map(|name| self.position(name));
        let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
        let mut sample_type = counter.origin.sample_type();
        let mut oa_set = counter.oa_set().cloned();
        let mut spans_interval = counter
            .derivation()
            .is_some_and(|d| d.formula.spans_interval());
        for input in inputs.iter().map(|&position| &self.entries[position]) {
            // The latest polled value can join an OA report; no other two kinds coincide.
            let (lesser, greater) = (
                sample_type.min(input.sample_type),
                sample_type.max(input.sample_type),
            );
            let two_sets = oa_set
                .iter()
                .zip(&input.oa_set)
                .any(|(a, b)| a.guid != b.guid);
            let coincide =
                lesser.is_none() || lesser == greater || greater == Some(SampleType::Streamed);
            if two_sets || !coincide {
                return None;
            }
            sample_type = greater;
            oa_set = oa_set.or_else(|| input.oa_set.clone());
            spans_interval |= input.spans_interval;
        }
        Some(Entry {
            counter: counter.clone(),
            inputs,
            spans_interval: spans_interval || sample_type > Some(SampleType::Polled),
            sample_type,
            oa_set,
        })
    }

    /// The positions of these entries and of all that they use.
    pub fn closure(&self, positions: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut pending: Vec<_> = positions.into_iter().collect();
        let mut needed = BTreeSet::new();
        while let Some(position) = pending.pop() {
            if needed.insert(position) {
                pending.extend(&self.entries[position].inputs);
            }
        }
        needed
    }

    /// The counters that must be read for this entry to have a value.
    pub fn raw_counters(&self, position: usize) -> impl Iterator<Item = &Counter> {
        let counters = self
            .closure([position])
            .into_iter()
            .map(|n| &self.entries[n].counter);
        counters.filter(|counter| counter.derivation().is_none())
    }
}
