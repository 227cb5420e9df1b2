//! Choosing counters: what each device must sample for them, and whether it can in one pass.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::lookup::{self, Pattern};
use super::{Catalogue, Entry, Origin, SampleType, Scope, cpu};

/// Cheap to read, and together they answer "throttled, memory-bound or idle?".
const DEFAULTS: [&str; 15] = [
    "gpu.asleep",
    "gpu.busy",
    "gpu.clock",
    "gpu.gtt.used",
    "gpu.memory.busy",
    "gpu.memory.clock",
    "gpu.memory.total",
    "gpu.memory.used",
    "gpu.power",
    "gpu.power.limit",
    "gpu.queue_depth",
    "gpu.temperature",
    "gpu.throttled",
    "gpu.throttled.power",
    "gpu.throttled.thermal",
];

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
        self.scope
            .entries
            .iter()
            .filter_map(|entry| match entry.counter.origin {
                Origin::Cpu(event) => Some((&*entry.counter.name, event)),
                _ => None,
            })
    }

    fn new(whole: &Scope, chosen: &[usize]) -> Self {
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
    fn check_single_pass(&self) -> Result<()> {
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

impl Catalogue {
    /// One selection for each device that has a counter among `patterns`. These are names, globs,
    /// `default` or `none`. A glob leaves out the counters that `usable` refuses; to name one is
    /// an error, which `usable` words.
    pub fn select(
        &self,
        patterns: &[impl AsRef<str>],
        usable: impl Fn(SampleType) -> Result<(), &'static str>,
    ) -> Result<Vec<Selection>> {
        let usable = |entry: &Entry| usable(entry.sample_type.unwrap_or(SampleType::Polled));
        let mut chosen = vec![Vec::new(); self.scopes.len()];
        for text in patterns.iter().map(|text| text.as_ref().trim()) {
            if text.eq_ignore_ascii_case("none") {
                continue;
            }
            let is_default = text.eq_ignore_ascii_case("default");
            let pattern = Pattern::new(text)?;
            let (mut found, mut refusal) = (is_default, None);
            for (scope, chosen) in self.scopes.iter().zip(&mut chosen) {
                let matches =
                    |&position: &usize| pattern.matches(&scope.entries[position].counter.name);
                let positions = match is_default {
                    true => defaults(scope),
                    false => (0..scope.entries.len()).filter(matches).collect(),
                };
                for position in positions {
                    match usable(&scope.entries[position]) {
                        Ok(()) => {
                            chosen.push(position);
                            found = true;
                        }
                        Err(reason) => refusal = Some(reason),
                    }
                }
            }
            ensure!(found, self.why_nothing(text, &pattern, refusal));
        }
        let selections = self
            .scopes
            .iter()
            .zip(&chosen)
            .filter(|(_, chosen)| !chosen.is_empty());
        let selections: Vec<_> = selections
            .map(|(scope, chosen)| Selection::new(scope, chosen))
            .collect();
        selections
            .iter()
            .try_for_each(Selection::check_single_pass)?;
        Ok(selections)
    }

    fn why_nothing(&self, text: &str, pattern: &Pattern, refusal: Option<&str>) -> String {
        let unsourced = self
            .unsourced
            .iter()
            .find(|counter| pattern.matches(&counter.name));
        match (refusal, unsourced) {
            (Some(reason), _) => format!("`{text}` {reason}"),
            (_, Some(counter)) => {
                let reason = self.why_unsourced(counter);
                format!("`{}` has no source on this machine: {reason}", counter.name)
            }
            _ => lookup::unknown(text, self.names()),
        }
    }
}

fn defaults(scope: &Scope) -> Vec<usize> {
    let lets_gpu_sleep = |&position: &usize| {
        let mut origins = scope.raw_counters(position).map(|counter| &counter.origin);
        !origins.any(|origin| matches!(origin, Origin::Pmu(event) if event.holds_awake))
    };
    let present = DEFAULTS.iter().filter_map(|name| scope.position(name));
    present.filter(lets_gpu_sleep).collect()
}
