//! `counters decode`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gputrace_counters::definitions::{Definitions, read_text};
use gputrace_counters::gpu_metrics::Table;
use gputrace_counters::{Value, portable_counters};

use super::Output;

pub fn run(file: &Path, raw: bool, definitions: &[PathBuf], output: &mut Output) -> Result<()> {
    let mut units = BTreeMap::new();
    let (driver, mut values) =
        read(file, raw, &mut units).with_context(|| file.display().to_string())?;
    if !raw {
        let portable = portable_counters().into_iter().map(|counter| counter.name);
        let definitions = Definitions::load(definitions, portable.chain(values.keys().cloned()))?;
        definitions.derive(driver, &mut values);
        let counters = definitions
            .0
            .iter()
            .map(|definition| &definition.alternatives[0]);
        units.extend(counters.map(|counter| (counter.name.clone(), counter.unit.clone())));
    }
    if output.json {
        return output.object(&values);
    }
    let width = values
        .keys()
        .map(|name| name.len().min(60))
        .max()
        .unwrap_or(0);
    for (name, value) in &values {
        let unit = units.get(name).map_or("", String::as_str);
        output.line(&format!("{name:width$}  {value} {unit}"))?;
    }
    Ok(())
}

/// The driver that the values are from, where the file says, and the values.
fn read(
    file: &Path,
    raw: bool,
    units: &mut BTreeMap<String, String>,
) -> Result<(&'static str, BTreeMap<String, Value>)> {
    if file
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    {
        let values: BTreeMap<String, Option<Value>> = serde_json::from_str(&read_text(file)?)
            .context("expected one JSON object of counter names and numbers")?;
        let known = values
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        return Ok(("", known.collect()));
    }
    let table = Table::read(file)?;
    let mut values = BTreeMap::new();
    if raw {
        let revision = [
            ("format_revision", table.format.into()),
            ("content_revision", table.content.into()),
        ];
        for (name, raw) in table.raw_fields().chain(revision) {
            values.insert(name.to_owned(), Value::Int(raw));
        }
    } else {
        for (name, unit, value) in table.readings() {
            units.insert(name.clone(), unit.to_owned());
            values.insert(name, value);
        }
    }
    Ok(("amdgpu", values))
}
