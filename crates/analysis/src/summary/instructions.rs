//! IBS samples by function.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputrace_counters::ibs;
use gputrace_trace::{Category, Owner, Pid, ProcessKey, Span, Tasks, Text, Time, Value};
use rustc_hash::FxHashMap;

use super::snapshot;

/// Further functions count as one.
const MAX_FUNCTIONS: usize = 1 << 16;
/// More than either unit has, so only a forged file reaches it.
const MAX_EVENTS: usize = 64;

#[derive(Default)]
pub struct Instructions(FxHashMap<Key, snapshot::Instructions>);

/// The IBS unit, process, module and function.
type Key = (Text, ProcessKey, String, String);

impl Instructions {
    /// Any other span is ignored.
    pub fn add(&mut self, span: &Span, tasks: &Tasks) {
        let leaf = span.stack.as_ref().and_then(|stack| stack.frames().last());
        let (Category::Ibs, Owner::Thread(thread), Some(leaf)) =
            (&span.category, &span.owner, leaf)
        else {
            return;
        };
        let mut key = (
            span.name.clone(),
            tasks.key(thread.pid, span.start),
            leaf.module.file_name().into(),
            leaf.name().into(),
        );
        if self.0.len() >= MAX_FUNCTIONS && !self.0.contains_key(&key) {
            let unit = ibs::Unit::ALL
                .into_iter()
                .find(|unit| unit.name() == &*span.name);
            key = (
                unit.map_or("", ibs::Unit::name).into(),
                tasks.key(Pid::NONE, Time::ZERO),
                String::new(),
                super::OTHERS.into(),
            );
        }
        let row = self
            .0
            .entry(key)
            .or_insert_with_key(|(unit, process, module, function)| snapshot::Instructions {
                unit: unit.to_string(),
                pid: process.pid,
                process: super::name_or_unknown(tasks.name_of(*process)),
                module: module.clone(),
                function: function.clone(),
                events: BTreeMap::new(),
            });
        for (name, value) in &span.arguments {
            if let &Value::Integer(amount @ 0..) = value
                && row.events.len() < MAX_EVENTS
            {
                let total = row.events.entry(name.name().into()).or_default();
                *total = total.saturating_add(amount.cast_unsigned());
            }
        }
    }

    /// The `limit` most sampled functions of each unit.
    pub fn finish(self, limit: usize) -> Vec<snapshot::Instructions> {
        let mut rows: Vec<_> = self.0.into_values().collect();
        rows.sort_by_cached_key(|row| {
            let samples = row.events.get("samples").copied();
            (
                Reverse((row.unit.clone(), samples)),
                row.pid,
                row.function.clone(),
            )
        });
        let units = rows.chunk_by(|a, b| a.unit == b.unit);
        units
            .flat_map(|rows| rows.iter().take(limit).cloned())
            .collect()
    }
}
