//! Intel's OA metric sets, in the XML form that IGT and Mesa carry.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use roxmltree::{Document, Node};

use super::{Definition, Lines};
use crate::formula::Formula;
use crate::oa::{self, MetricSet, RegisterList, Registers};
use crate::{Counter, Derivation, Origin};

/// The XML parser recurses into each element. Metric files nest four deep.
const MAX_NESTING: usize = 32;

/// Each counter is named `SET.COUNTER`.
pub fn parse(text: &str) -> Result<Vec<Definition>> {
    ensure!(
        nesting(text) <= MAX_NESTING,
        "elements nest deeper than {MAX_NESTING} levels"
    );
    let document = Document::parse(text).context("not valid XML")?;
    let lines = Lines::of(text);
    let mut definitions = Vec::new();
    for set in children(document.root_element(), "set") {
        let line = lines.at(set.range().start);
        let metric_set = Arc::new(metric_set(set).with_context(|| format!("line {line}"))?);
        let symbols = children(set, "counter").filter_map(|node| node.attribute("symbol_name"));
        let symbols: HashSet<_> = symbols.collect();
        for node in children(set, "counter") {
            let line = lines.at(node.range().start);
            let counter =
                counter(node, &metric_set, &symbols).with_context(|| format!("line {line}"))?;
            definitions.push(Definition::single(counter, line));
        }
    }
    Ok(definitions)
}

fn counter(node: Node, set: &Arc<MetricSet>, symbols: &HashSet<&str>) -> Result<Counter> {
    let resolve = |variable: &str| {
        let sibling = || {
            symbols
                .contains(variable)
                .then(|| format!("{}.{variable}", set.name))
        };
        oa::for_variable(variable).or_else(sibling)
    };
    let equation = required(node, "equation")?;
    let origin = Origin::Formula(Derivation {
        formula: Formula::intel(equation, node.attribute("availability"), &resolve)?,
        oa_set: Some(Arc::clone(set)),
    });
    let name = format!("{}.{}", set.name, required(node, "symbol_name")?);
    let unit = match node.attribute("units").unwrap_or_default() {
        "percent" => "%",
        "hz" => "Hz",
        "number" => "",
        unit => unit,
    };
    let description = node.attribute("description").unwrap_or_default();
    let float = node.attribute("data_type") != Some("uint64");
    Ok(Counter::new(&name, unit, description, origin).float_if(float))
}

fn metric_set(set: Node) -> Result<MetricSet> {
    let guid = required(set, "hw_config_guid")?;
    let guid = uuid::Uuid::try_parse(guid).context("hw_config_guid is not a UUID")?;
    Ok(MetricSet {
        name: required(set, "symbol_name")?.to_owned(),
        chipset: required(set, "chipset")?.to_ascii_uppercase(),
        guid: guid.to_string(),
        registers: children(set, "register_config")
            .map(registers)
            .collect::<Result<_>>()?,
    })
}

fn registers(config: Node) -> Result<Registers> {
    let list = match required(config, "type")? {
        "NOA" => RegisterList::Mux,
        "OA" => RegisterList::Boolean,
        "FLEX" => RegisterList::Flex,
        other => bail!("unknown register type {other:?}"),
    };
    let number = |node, name| {
        let digits = required(node, name)?.trim_start_matches("0x");
        u32::from_str_radix(digits, 16)
            .with_context(|| format!("a register's {name} is not a number"))
    };
    let write = |node| Ok([number(node, "address")?, number(node, "value")?]);
    let test = |text| Formula::intel(text, None, &oa::for_variable);
    Ok(Registers {
        list,
        availability: config.attribute("availability").map(test).transpose()?,
        writes: children(config, "register")
            .map(write)
            .collect::<Result<_>>()?,
    })
}

fn children<'a, 'b>(node: Node<'a, 'b>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

fn required<'a>(node: Node<'a, '_>, name: &str) -> Result<&'a str> {
    let tag = node.tag_name().name();
    node.attribute(name)
        .with_context(|| format!("<{tag}> has no `{name}`"))
}

fn nesting(text: &str) -> usize {
    let depths = text.split('<').skip(1).scan(0usize, |depth, tag| {
        if tag.starts_with('/') {
            *depth = depth.saturating_sub(1);
        } else if !tag.starts_with(['?', '!']) && !tag.trim_end().ends_with("/>") {
            *depth += 1;
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}
