//! Counter definitions in TOML, with infix formulas.

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;
use toml::Spanned;

use super::{Definition, Lines};
use crate::Counter;
use crate::formula::Formula;

/// The drivers and OA generations that a definition can be limited to.
const TAGS: [&str; 7] = ["amdgpu", "i915", "xe", "gen8", "gen11", "gen12", "xehpg"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    counter: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Spanned<String>,
    formula: Spanned<Formulas>,
    #[serde(default)]
    unit: String,
    #[serde(default)]
    description: String,
    group: Option<String>,
    only: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a formula is a quoted string, or a list of them"
)]
enum Formulas {
    One(String),
    Several(Vec<String>),
}

pub fn parse(text: &str) -> Result<Vec<Definition>> {
    let lines = Lines::of(text);
    let file: File = toml::from_str(text).map_err(|error| {
        let line = lines.at(error.span().map_or(0, |span| span.start));
        let hint = paste_hint(text.lines().nth(line - 1).unwrap_or_default());
        anyhow!(
            "line {line}: not valid TOML for counters: {}{hint}",
            error.message().trim()
        )
    })?;
    file.counter
        .into_iter()
        .map(|entry| definition(entry, &lines))
        .collect()
}

fn definition(entry: Entry, lines: &Lines) -> Result<Definition> {
    let name = entry.name.get_ref();
    ensure!(
        Formula::can_name(name),
        "line {}: {name:?} cannot name a counter; start with a letter, and go on with letters, \
         digits, `_` and `.`",
        lines.at(entry.name.span().start)
    );
    let line = lines.at(entry.formula.span().start);
    let texts = match entry.formula.get_ref() {
        Formulas::One(text) => std::slice::from_ref(text),
        Formulas::Several(texts) => texts,
    };
    ensure!(!texts.is_empty(), "line {line}: `{name}` has no formula");
    ensure!(
        entry
            .only
            .as_deref()
            .is_none_or(|only| TAGS.contains(&only)),
        "line {line}: in `{name}`: `only` must be one of {}",
        TAGS.join(", ")
    );
    let alternative = |text: &String| {
        let formula = Formula::infix(text)
            .map_err(|error| anyhow!("line {line}: in `{name}`: {error}{}", paste_hint(text)))?;
        let mut counter = Counter::derived(name, &entry.unit, &entry.description, formula);
        counter.group = entry.group.clone().unwrap_or(counter.group);
        Ok(counter)
    };
    Ok(Definition {
        alternatives: texts.iter().map(alternative).collect::<Result<_>>()?,
        only: entry.only,
        from_file: true,
        line,
    })
}

/// Names what a word processor or a web page has left in text that does not parse.
fn paste_hint(text: &str) -> String {
    let typographic = |c: &char| matches!(c, '\u{a0}' | '×' | '÷' | '\u{2000}'..='\u{2212}');
    match text.chars().find(typographic) {
        Some(c) => format!("; retype `{c}` (U+{:04X}) in plain ASCII", u32::from(c)),
        None if text.starts_with("```") => "; remove the ``` lines".to_owned(),
        None => String::new(),
    }
}
