//! What a device must sample for its chosen counters, and whether it can in one pass.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::{Entry, Origin, SampleType, Scope, cpu};

/// The chosen counters of one device, with just what they need.
#[derive(Clone, Debug)]
pub struct Selection {
    pub scope: Scope,
    /// Positions in `scope`, in the order asked for.
    pub chosen: Vec<usize>,
}

impl Selection {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.chosen
            .iter()
            .map(|&position| &self.scope.entries[position])
    }

    pub fn has(&self, sample_type: SampleType) -> bool {
        self.entries()
            .any(|entry| entry.sample_type == Some(sample_type))
    }

    /// The CPU events that it needs, in the order of the slots that count them.
    pub fn cpu_events(&self) -> impl Iterator<Item = (&str, cpu::Event)> {
        (self.scope.counters()).filter_map(|counter| match counter.origin {
            Origin::Cpu(event) => Some((&*counter.name, event)),
            _ => None,
        })
    }

    pub fn new(whole: &Scope, chosen: &[usize]) -> Self {
        let needed: Vec<_> = whole.closure(chosen.iter().copied()).into_iter().collect();
        let mut scope = Scope::new(whole.device.clone());
        for (position, &original) in needed.iter().enumerate() {
            scope.add(&whole.entries[original].counter);
            scope.entries[position].oa_set = whole.entries[original].oa_set.clone();
        }
        let mut seen = BTreeSet::new();
        let chosen = chosen.iter().filter(|&position| seen.insert(position));
        let chosen = chosen.filter_map(|position| needed.binary_search(position).ok());
        Self {
            scope,
            chosen: chosen.collect(),
        }
    }

    /// The OA unit runs one metric set at a time.
    pub fn check_single_pass(&self) -> Result<()> {
        let mut passes: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        let mut free = Vec::new();
        for entry in self.entries() {
            match &entry.oa_set {
                Some(set) => passes.entry((&set.name, &set.guid)).or_default(),
                None => &mut free,
            }
            .push(&entry.counter.name);
        }
        if passes.len() > 1 {
            let mut message = format!(
                "{} runs one OA metric set at a time, so these counters take {} passes:",
                self.scope.label(),
                passes.len()
            );
            for (number, ((set, _), mut names)) in (1..).zip(passes) {
                names.append(&mut free);
                message += &format!("\n  pass {number} ({set}): {}", names.join(","));
            }
            bail!(message);
        }
        Ok(())
    }
}
