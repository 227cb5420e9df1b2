//! The index of all counters, generated for the devices found.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use gputrace_counters::definitions::{Definition, Definitions};
use gputrace_counters::lookup::Pattern;
use gputrace_counters::oa::{Generation, Platform};
use gputrace_counters::vendor::Library;
use gputrace_counters::{
    Counter, Origin, Scope, asleep, dispatch, ibs, portable_counters, software,
};

use super::perf::Pmu;
use super::{cpu, files};
use crate::devices::{self, Device};
use crate::drivers;
use crate::vendor;

pub struct Catalogue {
    /// The GPUs, then the CPU.
    pub scopes: Vec<Scope>,
    /// Counters that are defined, but that no device here can give.
    pub unsourced: Vec<Counter>,
    from_files: HashSet<String>,
}

impl Catalogue {
    /// Wakes no GPU. `files` hold further definitions.
    pub fn discover(sysfs_root: &Path, files: &[PathBuf]) -> Result<Self> {
        Self::for_names(sysfs_root, files, &["*"])
    }

    /// As [`Self::discover`], but it looks for no vendor library that these names cannot need.
    pub fn for_names(
        sysfs_root: &Path,
        files: &[PathBuf],
        names: &[impl AsRef<str>],
    ) -> Result<Self> {
        let gpus = devices::discover(sysfs_root);
        let is_named = |library: &Library| {
            let matches = |name: &str| {
                let mut patterns = names.iter().flat_map(|text| Pattern::new(text.as_ref()));
                patterns.any(|pattern| pattern.matches(name))
            };
            !files.is_empty() || library.has_counter(matches)
        };
        let has_rocm = gpus.iter().any(|gpu| drivers::named(&gpu.driver).has_rocm);
        let libraries = (Library::WITH_COUNTERS.into_iter())
            .filter(|library| has_rocm && is_named(library) && vendor::find(*library).is_ok());
        let vendors: Vec<_> = libraries.flat_map(Library::counters).collect();
        let scope = |device| gpu_scope(sysfs_root, device, &vendors);
        let mut scopes: Vec<_> = gpus.into_iter().map(scope).collect();
        scopes.push(cpu_scope(sysfs_root));

        let portable = portable_counters();
        let here = scopes.iter().flat_map(Scope::counters);
        let known = here.chain(&portable).map(|counter| counter.name.clone());
        let definitions = Definitions::load(files, known)?;
        for scope in &mut scopes {
            add_derived(scope, &definitions);
        }

        let from_files = (definitions.0.iter())
            .filter(|definition| definition.from_file)
            .map(|definition| definition.name().to_owned())
            .collect();
        let defined = definitions
            .0
            .into_iter()
            .filter_map(|d| d.alternatives.into_iter().next());
        let mut seen = HashSet::new();
        let unsourced = defined.chain(portable).filter(|counter| {
            let absent = |scope: &Scope| scope.position(&counter.name).is_none();
            scopes.iter().all(absent) && seen.insert(counter.name.clone())
        });
        Ok(Self {
            unsourced: unsourced.collect(),
            scopes,
            from_files,
        })
    }

    pub fn is_from_a_file(&self, counter: &Counter) -> bool {
        self.from_files.contains(&counter.name)
    }

    pub fn gpus(&self) -> impl Iterator<Item = &Device> {
        self.scopes.iter().filter_map(|scope| scope.device.as_ref())
    }

    /// Those of every device.
    pub fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.scopes.iter().flat_map(Scope::counters)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        (self.counters().chain(&self.unsourced)).map(|counter| &*counter.name)
    }

    /// Why an unsourced counter has no value here.
    pub fn why_unsourced(&self, counter: &Counter) -> String {
        let is_missing =
            |name: &&String| self.scopes.iter().all(|own| own.position(name).is_none());
        let missing = Vec::from_iter(counter.inputs().iter().filter(is_missing));
        match (&counter.origin, counter.oa_set(), &missing[..]) {
            (Origin::Cpu(_), ..) => {
                "this CPU's PMU does not count it, or there is none, as in most VMs".into()
            }
            (Origin::Dispatch, ..) => dispatch::HOW.into(),
            (_, _, [input, ..]) if dispatch::counters().any(|own| own.name == **input) => {
                dispatch::HOW.into()
            }
            (Origin::Vendor(library, _), ..) => format!(
                "it needs an AMD GPU and the library {}; see `gputrace doctor`",
                library.name()
            ),
            (Origin::Ibs, ..) => "it needs an AMD CPU with IBS".into(),
            (Origin::Formula(_), Some(set), _) if !self.runs(&set.chipset) => {
                format!("its inputs need a {} GPU under i915", set.chipset)
            }
            (Origin::Formula(_), _, []) => {
                "no one device samples all of its inputs together".into()
            }
            (Origin::Formula(_), _, [input]) => format!("nothing gives its input {input}"),
            (Origin::Formula(_), _, [first, rest @ ..]) => {
                format!("nothing gives its inputs {first} and {} more", rest.len())
            }
            _ => "no GPU here has it".into(),
        }
    }

    fn runs(&self, chipset: &str) -> bool {
        (self.gpus().filter_map(platform)).any(|platform| chipset.starts_with(platform.chipset))
    }
}

fn gpu_scope(sysfs_root: &Path, device: Device, vendors: &[Counter]) -> Scope {
    let driver = drivers::named(&device.driver);
    let mut counters = (driver.sensors)(sysfs_root, &device);
    counters.extend(files::hwmon(&device));
    if driver.has_rocm {
        counters.extend_from_slice(vendors);
    }
    if !counters.is_empty() && device.parent().join("power/runtime_status").exists() {
        counters.push(asleep());
    }
    counters.extend(software::counters());
    scope_of(Some(device), &counters)
}

fn cpu_scope(sysfs_root: &Path) -> Scope {
    let units = ibs::Unit::ALL
        .into_iter()
        .filter(|&unit| Pmu::of_ibs(sysfs_root, unit).is_some());
    let mut counters = cpu::counters();
    counters.extend(units.flat_map(ibs::Unit::counters));
    scope_of(None, &counters)
}

fn scope_of(device: Option<Device>, counters: &[Counter]) -> Scope {
    let mut scope = Scope::new(device);
    for counter in counters {
        scope.add(counter);
    }
    scope
}

fn add_derived(scope: &mut Scope, definitions: &Definitions) {
    let platform = scope.device.as_ref().and_then(platform);
    let driver = scope.device.as_ref().map(|device| device.driver.clone());
    let tags = [driver.as_deref(), platform.map(|p| p.generation.tag())];
    let applies = |definition: &&Definition| {
        let set = definition.alternatives[0].oa_set();
        definition
            .only
            .as_deref()
            .is_none_or(|only| tags.contains(&Some(only)))
            && set.is_none_or(|set| platform.is_some_and(|p| set.chipset.starts_with(p.chipset)))
    };
    // From Gen12 on, the EU counters mean what the running set makes them mean.
    let flexible =
        platform.filter(|p| matches!(p.generation, Generation::Gen12 | Generation::XeHpg));
    let basic_set = flexible.map(|platform| Arc::new(platform.generation.basic_set()));
    for definition in definitions.0.iter().filter(applies) {
        let added = definition
            .alternatives
            .iter()
            .any(|counter| scope.add(counter));
        if added && definition.name().starts_with("oa.eu.") {
            let last = scope.entries.len() - 1;
            scope.entries[last].oa_set = basic_set.clone();
        }
    }
}

fn platform(device: &Device) -> Option<Platform> {
    (drivers::named(&device.driver).oa_platform)(device)
}
