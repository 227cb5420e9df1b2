//! Choosing counters from the catalogue by the names that users type.

use anyhow::{Result, ensure};
use gputrace_counters::lookup::{self, Pattern};
use gputrace_counters::{Entry, Origin, SampleType, Scope, Selection};

use super::Catalogue;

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
