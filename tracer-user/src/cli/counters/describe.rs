//! `counters list` and `counters info`.

use anyhow::{Result, ensure};
use gputrace_counters::lookup::{self, Pattern};
use gputrace_counters::{Counter, DataType, Kind, SampleType, Scope};
use gputrace_record::sensors::Catalogue;
use serde::Serialize;
use serde_json::json;

use super::Output;

#[derive(Serialize)]
struct Description<'a> {
    name: &'a str,
    /// `None` when it has no source here.
    device: Option<&'a str>,
    kind: Kind,
    group: &'a str,
    description: &'a str,
    data_type: DataType,
    unit: &'a str,
    uuid: String,
    sample_type: Option<SampleType>,
    formula: Option<&'a str>,
    /// The raw counters behind it; with no source, the inputs of its formula.
    needs: Vec<&'a str>,
    oa_set: Option<&'a str>,
    no_source: Option<String>,
}

impl<'a> Description<'a> {
    fn new(counter: &'a Counter) -> Self {
        Self {
            name: &counter.name,
            device: None,
            kind: counter.kind(),
            group: &counter.group,
            description: &counter.description,
            data_type: counter.data_type,
            unit: &counter.unit,
            uuid: counter.uuid().to_string(),
            sample_type: counter.origin.sample_type(),
            formula: counter.derivation().map(|own| own.formula.text()),
            needs: counter.inputs().iter().map(String::as_str).collect(),
            oa_set: counter.oa_set().map(|set| &*set.name),
            no_source: None,
        }
    }
}

type Filter<'f> = &'f dyn Fn(&Counter) -> bool;

fn in_scope<'a>(scope: &'a Scope, wanted: Filter) -> Vec<Description<'a>> {
    let entries = scope
        .entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| wanted(&entry.counter));
    let described = entries.map(|(position, entry)| Description {
        device: Some(scope.label()),
        sample_type: entry.sample_type,
        needs: scope.raw_counters(position).map(|raw| &*raw.name).collect(),
        oa_set: entry.oa_set.as_ref().map(|set| &*set.name),
        ..Description::new(&entry.counter)
    });
    sorted(described.collect())
}

fn unsourced<'a>(catalogue: &'a Catalogue, wanted: Filter) -> Vec<Description<'a>> {
    let counters = catalogue.unsourced.iter().filter(|counter| wanted(counter));
    let described = counters.map(|counter| Description {
        no_source: Some(catalogue.why_unsourced(counter)),
        ..Description::new(counter)
    });
    sorted(described.collect())
}

/// The common names come first.
fn sorted(mut described: Vec<Description>) -> Vec<Description> {
    described.sort_by_key(|counter| (counter.group != "gpu", counter.name));
    described
}

fn patterns(catalogue: &Catalogue, names: &[impl AsRef<str>]) -> Result<Vec<Pattern>> {
    let pattern = |text: &str| {
        let pattern = Pattern::new(text)?;
        let known = catalogue.names().any(|name| pattern.matches(name));
        ensure!(known, lookup::unknown(text, catalogue.names()));
        Ok(pattern)
    };
    names.iter().map(|name| pattern(name.as_ref())).collect()
}

pub fn list(
    catalogue: &Catalogue,
    names: &[String],
    kinds: &[Kind],
    all: bool,
    output: &mut Output,
) -> Result<()> {
    let patterns = patterns(catalogue, names)?;
    let wanted = |counter: &Counter| {
        (kinds.is_empty() || kinds.contains(&counter.kind()))
            && (patterns.is_empty() || patterns.iter().any(|p| p.matches(&counter.name)))
    };
    let supported = |scope: &Scope| scope.counters().any(|own| own.kind() == Kind::Hardware);
    let unsourced = unsourced(catalogue, &|counter| {
        wanted(counter) && (all || catalogue.is_from_a_file(counter) || !patterns.is_empty())
    });
    if output.json {
        let scopes = catalogue.scopes.iter();
        let counters = scopes.clone().flat_map(|scope| in_scope(scope, &wanted));
        let devices = scopes.filter_map(|scope| {
            let device = scope.device.as_ref()?;
            Some(
                json!({"device": device.card, "name": device.name, "driver": device.driver,
                        "bus_id": device.bus_id, "supported": supported(scope)}),
            )
        });
        return output.object(&json!({
            "devices": devices.collect::<Vec<_>>(),
            "counters": counters.chain(unsourced).collect::<Vec<_>>(),
        }));
    }
    if catalogue.gpus().next().is_none() {
        output.line("No GPU found.")?;
    }
    for scope in &catalogue.scopes {
        let mut title = scope.label().to_owned();
        if let Some(device) = &scope.device {
            title += &format!(": {} ({}, {})", device.name, device.driver, device.bus_id);
            if !supported(scope) {
                title += ": hardware counters are not supported on this device";
            }
        }
        table(&title, &in_scope(scope, &wanted), output)?;
    }
    table("No source on this machine", &unsourced, output)
}

fn table(title: &str, counters: &[Description], output: &mut Output) -> Result<()> {
    let Some(width) = counters
        .iter()
        .map(|counter| counter.name.len().min(60))
        .max()
    else {
        return Ok(());
    };
    output.line(title)?;
    for counter in counters {
        let (name, kind, unit) = (counter.name, word(counter.kind), counter.unit);
        output.line(&format!(
            "  {name:width$}  {kind:8}  {unit:7}  {}",
            counter.description
        ))?;
    }
    Ok(())
}

pub fn info(catalogue: &Catalogue, name: &str, output: &mut Output) -> Result<()> {
    let patterns = patterns(catalogue, &[name])?;
    let wanted = |counter: &Counter| patterns[0].matches(&counter.name);
    let sourced = catalogue
        .scopes
        .iter()
        .flat_map(|scope| in_scope(scope, &wanted));
    let counters: Vec<_> = sourced.chain(unsourced(catalogue, &wanted)).collect();
    if output.json {
        return output.object(&counters);
    }
    for counter in counters {
        output.line(counter.name)?;
        let no_source = counter
            .no_source
            .map(|why| format!("no source on this machine: {why}"));
        let (shown, rest) = counter.needs.split_at(counter.needs.len().min(12));
        let more = (!rest.is_empty()).then(|| format!(" and {} more", rest.len()));
        let formula = Vec::from_iter(counter.formula.unwrap_or_default().split_whitespace());
        for (label, text) in [
            ("description", counter.description),
            (
                "device",
                counter.device.or(no_source.as_deref()).unwrap_or_default(),
            ),
            ("kind", &word(counter.kind)),
            ("group", counter.group),
            ("unit", counter.unit),
            ("data type", &word(counter.data_type)),
            ("sample type", &word(counter.sample_type)),
            ("formula", &formula.join(" ")),
            ("needs", &(shown.join(", ") + &more.unwrap_or_default())),
            ("OA set", counter.oa_set.unwrap_or_default()),
            ("UUID", &counter.uuid),
        ] {
            if !text.is_empty() {
                output.line(&format!("  {label:12} {text}"))?;
            }
        }
    }
    Ok(())
}

/// An enum's name, as JSON has it.
fn word(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}
