//! GPUPerfAPI's public counter definition files.
//!
//! A counter is a `name=` line, some properties, and sections: API tags in brackets, a list of
//! hardware counters and an `eqn=` line. Of several sections, Vulkan's is taken.

use anyhow::{Context, Result, ensure};

use super::Definition;
use crate::Counter;
use crate::formula::Formula;

const MAX_INSTANCES: u32 = 1024;

#[derive(Default)]
struct Entry<'a> {
    name: &'a str,
    description: &'a str,
    usage: &'a str,
    integer: bool,
    for_vulkan: bool,
    hardware: Vec<(&'a str, Vec<String>)>,
    chosen: Option<(Formula, usize)>,
}

pub fn parse(text: &str) -> Result<Vec<Definition>> {
    let mut entries: Vec<(usize, Entry)> = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if let Some(name) = line.strip_prefix("name=") {
            let entry = Entry {
                name,
                ..Entry::default()
            };
            entries.push((number, entry));
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            let (_, entry) = entries.last_mut().with_context(|| {
                format!("line {number}: expected `name=`; a .txt file is read as GPUPerfAPI's")
            })?;
            entry
                .read(line, number)
                .with_context(|| format!("line {number}"))?;
        }
    }
    let finish = |(line, entry): (_, Entry)| entry.finish().with_context(|| format!("line {line}"));
    entries.into_iter().map(finish).collect()
}

impl<'a> Entry<'a> {
    fn read(&mut self, line: &'a str, number: usize) -> Result<()> {
        match line.split_once('=') {
            Some(("desc", description)) => self.description = description,
            Some(("usage", usage)) => self.usage = usage,
            Some(("type", data_type)) => self.integer = data_type.contains("int"),
            Some(("eqn", equation)) => {
                let hardware = std::mem::take(&mut self.hardware);
                let formula = Formula::gpuperfapi(equation, &hardware, !self.integer)?;
                if std::mem::take(&mut self.for_vulkan) || self.chosen.is_none() {
                    self.chosen = Some((formula, number));
                }
            }
            Some(_) => {}
            None if line.starts_with('[') => self.for_vulkan |= line.starts_with("[VK"),
            None => self.hardware.push(instances(line)?),
        }
        Ok(())
    }

    fn finish(self) -> Result<Definition> {
        let (formula, line) = self.chosen.context("the counter has no `eqn=`")?;
        let grouped = self
            .description
            .strip_prefix('#')
            .and_then(|text| text.split_once('#'));
        let (group, description) = grouped.unwrap_or(("GPUPerfAPI", self.description));
        let usage = self.usage.to_ascii_lowercase();
        let unit = match &*usage {
            "percentage" => "%",
            "nanoseconds" => "ns",
            "milliseconds" => "ms",
            "items" | "ratio" => "",
            unit => unit,
        };
        let mut counter = Counter::derived(self.name, unit, description, formula);
        counter.group = group.to_owned();
        Ok(Definition::single(counter.float_if(!self.integer), line))
    }
}

/// `TA*_BUSY[0..1]` stands for `TA0_BUSY` and `TA1_BUSY`.
fn instances(line: &str) -> Result<(&str, Vec<String>)> {
    let Some((pattern, range)) = line.split_once('[') else {
        return Ok((line, vec![line.to_owned()]));
    };
    let bounds = || {
        let (first, last) = range.strip_suffix(']')?.split_once("..")?;
        Some((first.parse::<u32>().ok()?, last.parse::<u32>().ok()?))
    };
    let (first, last) = bounds().context("expected a range such as [0..5]")?;
    ensure!(
        first <= last && last < MAX_INSTANCES,
        "a range must rise, and stay below {MAX_INSTANCES}"
    );
    let names = (first..=last).map(|n| pattern.replace('*', &n.to_string()));
    Ok((pattern, names.collect()))
}
