//! AMD's hardware counters, which rocprofv3 reads for each dispatch of a kernel. They keep its names.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::definitions::Definitions;
use super::lookup::Pattern;
use super::{Counter, Origin, Scope, portable_counters};

pub const HOW: &str = "rocprofv3 counts it for each kernel: use `record --rocprof --counters`";

/// Those that most chips have. Any other can be named too, but is not listed.
#[rustfmt::skip]
const COMMON: [(&str, &str, &str); 15] = [
    ("FETCH_SIZE", "KiB", "Data read from video memory"),
    ("GRBM_COUNT", "", "GPU clocks"),
    ("GRBM_GUI_ACTIVE", "", "GPU clocks with work"),
    ("L2CacheHit", "%", "Share of L2 accesses that hit"),
    ("LDSBankConflict", "%", "Share of the time that local memory stalled on bank conflicts"),
    ("MemUnitBusy", "%", "Share of the time that the memory unit was active"),
    ("OccupancyPercent", "%", "Waves in flight, as a share of the most that fit"),
    ("SQ_BUSY_CYCLES", "", "Clocks with a wave in flight, summed over shader engines"),
    ("SQ_INSTS_LDS", "", "Local memory instructions"),
    ("SQ_INSTS_SALU", "", "Scalar ALU instructions"),
    ("SQ_INSTS_SMEM", "", "Scalar memory instructions"),
    ("SQ_INSTS_VALU", "", "Vector ALU instructions"),
    ("SQ_WAVES", "", "Waves started"),
    ("SQ_WAVE_CYCLES", "", "Time that waves were in flight, summed over them"),
    ("WRITE_SIZE", "KiB", "Data written to video memory"),
];

pub fn counters() -> impl Iterator<Item = Counter> {
    COMMON.iter().map(|(name, unit, description)| Counter {
        group: "kernel".into(),
        ..Counter::new(name, unit, description, Origin::Dispatch).float_if(true)
    })
}

/// Empty for a counter that the catalogue does not list.
pub fn unit<'a>(name: &str, definitions: &'a Definitions) -> &'a str {
    let defined = || definitions.0.iter().find(|own| own.name() == name);
    match COMMON.iter().find(|common| common.0 == name) {
        Some(common) => common.1,
        None => defined().map_or("", |definition| &definition.alternatives[0].unit),
    }
}

/// Takes the counters of kernels out of `names`, and returns those that rocprofv3 must read.
pub fn take_hardware_counters(
    names: &mut Vec<String>,
    files: &[PathBuf],
) -> Result<BTreeSet<String>> {
    let known = portable_counters().into_iter().map(|counter| counter.name);
    let definitions = Definitions::load(files, known)?;
    let mut scope = Scope::new(None);
    counters().for_each(|counter| _ = scope.add(&counter));
    for definition in &definitions.0 {
        (definition.alternatives.iter()).any(|counter| scope.add(counter));
    }
    let (mut hardware, mut others) = (BTreeSet::new(), Vec::new());
    for name in std::mem::take(names) {
        let (pattern, word) = (Pattern::new(&name)?, name.trim());
        let needed: Vec<_> = (0..scope.entries.len())
            .filter(|&position| pattern.matches(&scope.entries[position].counter.name))
            .flat_map(|position| scope.raw_counters(position))
            .map(|counter| counter.name.clone())
            .collect();
        // Every built-in name has a dot.
        let is_amds = word.starts_with(|c: char| c.is_ascii_uppercase())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !["default", "none"].contains(&&*word.to_ascii_lowercase());
        if !needed.is_empty() && !word.starts_with('*') {
            hardware.extend(needed);
        } else if is_amds {
            hardware.insert(word.to_owned());
        } else {
            others.push(name);
        }
    }
    *names = others;
    Ok(hardware)
}
