//! Derived counters as data: the built-in ones, and those of files that the user names.

mod gpuperfapi;
mod intel_xml;
mod toml_file;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Counter, Value, dispatch, lookup};

const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub struct Definition {
    /// Ways to compute one counter. A device takes the first whose inputs it has.
    pub alternatives: Vec<Counter>,
    /// The driver or OA generation that it is for.
    pub only: Option<String>,
    pub from_file: bool,
    line: usize,
}

impl Definition {
    fn single(counter: Counter, line: usize) -> Self {
        Self {
            alternatives: vec![counter],
            only: None,
            from_file: true,
            line,
        }
    }

    pub fn name(&self) -> &str {
        &self.alternatives[0].name
    }

    fn inputs(&self) -> impl Iterator<Item = &String> {
        self.alternatives.iter().flat_map(Counter::inputs)
    }
}

/// Each definition comes after those that it uses.
pub struct Definitions(pub Vec<Definition>);

impl Definitions {
    pub fn built_in() -> Self {
        let mut all =
            toml_file::parse(include_str!("builtin.toml")).expect("the built-in file is valid");
        all.iter_mut()
            .for_each(|definition| definition.from_file = false);
        Self(all)
    }

    /// The built-in definitions, then those of `files`, whose formulas may use the names in
    /// `known` and in earlier files.
    pub fn load(files: &[PathBuf], known: impl Iterator<Item = String>) -> Result<Self> {
        let Self(mut all) = Self::built_in();
        let mut known: HashSet<_> = known.map(|name| name.to_ascii_lowercase()).collect();
        known.extend(all.iter().flat_map(Definition::inputs).cloned());
        known.extend(all.iter().map(|definition| definition.name().to_owned()));
        for path in files {
            let loaded = load_file(path, &mut known);
            all.extend(loaded.with_context(|| path.display().to_string())?);
        }
        Ok(Self(all))
    }

    /// Adds to `values` each counter that follows from them on a device with this driver.
    pub fn derive(&self, driver: &str, values: &mut BTreeMap<String, Value>) {
        let lowercase = |(name, &value): (&String, _)| (name.to_ascii_lowercase(), value);
        let mut known: HashMap<_, Value> = values.iter().map(lowercase).collect();
        for definition in &self.0 {
            let name = definition.name();
            let foreign = definition.only.as_ref().is_some_and(|only| only != driver);
            if foreign || known.contains_key(&name.to_ascii_lowercase()) {
                continue;
            }
            let evaluate = |counter: &Counter| {
                let input = |n: usize| {
                    known
                        .get(&counter.inputs()[n].to_ascii_lowercase())
                        .copied()
                };
                counter.derivation()?.formula.evaluate(&input)
            };
            if let Some(value) = definition.alternatives.iter().find_map(evaluate) {
                known.insert(name.to_ascii_lowercase(), value);
                values.insert(name.to_owned(), value);
            }
        }
    }
}

/// The file's text, within the size limit.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "the file is larger than 32 MiB"
    );
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let text = text.context("the file is not UTF-8 text; save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn load_file(path: &Path, known: &mut HashSet<String>) -> Result<Vec<Definition>> {
    let text = read_text(path)?;
    let extension = path.extension().map(|e| e.to_ascii_lowercase());
    let (definitions, checks_inputs) = match extension.as_ref().and_then(|e| e.to_str()) {
        Some("xml") => (intel_xml::parse(&text)?, false),
        Some("txt") => (gpuperfapi::parse(&text)?, false),
        _ => (toml_file::parse(&text)?, true),
    };
    ensure!(!definitions.is_empty(), "the file defines no counter");
    for definition in &definitions {
        let (name, line) = (definition.name(), definition.line);
        // GPUPerfAPI gives some of rocprofv3's names its own formulas.
        let is_new = known.insert(name.to_ascii_lowercase())
            || (!checks_inputs && dispatch::counters().any(|counter| counter.name == name));
        ensure!(
            is_new,
            "line {line}: there already is a counter named `{name}`"
        );
    }
    for definition in &definitions {
        for input in definition.inputs() {
            let name = input.to_ascii_lowercase();
            if checks_inputs && !known.contains(&name) {
                let unknown = lookup::unknown(input, known.iter().map(String::as_str));
                bail!("line {}: {unknown}", definition.line);
            }
            // A vendor's file brings its own raw counters.
            known.insert(name);
        }
    }
    in_order_of_use(definitions)
}

/// Sorts each definition after those that it uses, and refuses a cycle.
fn in_order_of_use(definitions: Vec<Definition>) -> Result<Vec<Definition>> {
    let names = definitions.iter().map(|d| d.name().to_ascii_lowercase());
    let positions: HashMap<_, _> = names.zip(0..).collect();
    let position = |name: &String| positions.get(&name.to_ascii_lowercase()).copied();
    let mut unvisited: Vec<Vec<usize>> = definitions
        .iter()
        .map(|definition| definition.inputs().filter_map(position).collect())
        .collect();
    let mut rank = vec![None; definitions.len()];
    let mut entered = vec![false; definitions.len()];
    let mut ranks = 0..;
    for root in 0..definitions.len() {
        let mut path = vec![root];
        while let Some(&current) = path.last() {
            entered[current] = true;
            match unvisited[current].pop() {
                Some(input) if rank[input].is_some() => {}
                Some(input) if entered[input] => {
                    let cycle = path
                        .iter()
                        .skip_while(|&&n| n != input)
                        .take(20)
                        .chain([&input]);
                    let names: Vec<_> = cycle.map(|&n| definitions[n].name()).collect();
                    let line = definitions[input].line;
                    bail!(
                        "line {line}: the formulas form a cycle: {}",
                        names.join(" -> ")
                    );
                }
                Some(input) => path.push(input),
                None => {
                    rank[current] = rank[current].or_else(|| ranks.next());
                    path.pop();
                }
            }
        }
    }
    let mut ranked: Vec<_> = rank.into_iter().zip(definitions).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ranked
        .into_iter()
        .map(|(_, definition)| definition)
        .collect())
}

/// Finds the line of a byte offset.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}
