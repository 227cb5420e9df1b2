//! A PMU as sysfs describes it.

use std::path::{Path, PathBuf};

use gputrace_counters::ibs;

use crate::devices::{Device, sysfs};

pub struct Pmu {
    pub folder: PathBuf,
    pub pmu_type: u32,
}

impl Pmu {
    pub fn find(sysfs_root: &Path, name: &str) -> Option<Self> {
        let folder = sysfs_root.join("bus/event_source/devices").join(name);
        let pmu_type = sysfs::number(folder.join("type"))?;
        Some(Self { folder, pmu_type })
    }

    pub fn of_gpu(sysfs_root: &Path, device: &Device) -> Option<Self> {
        Self::find(
            sysfs_root,
            &format!("{}_{}", device.driver, device.bus_id.replace(':', "_")),
        )
    }

    pub fn of_ibs(sysfs_root: &Path, unit: ibs::Unit) -> Option<Self> {
        Self::find(sysfs_root, &format!("ibs_{}", unit.name()))
    }

    /// A CPU on which an uncore PMU accepts events.
    pub fn cpu(&self) -> u32 {
        let mask = sysfs::text(self.folder.join("cpumask")).unwrap_or_default();
        let first = mask.split([',', '-']).next();
        first.and_then(|cpu| cpu.parse().ok()).unwrap_or(0)
    }

    /// Each event's name, config and unit, by name.
    pub fn events(&self) -> Vec<(String, u64, String)> {
        let folder = self.folder.join("events");
        let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
        let event = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let terms = sysfs::text(entry.path())?;
            let config = terms.split(',').try_fold(0, |config, term| {
                let (field, value) = term.split_once("=0x")?;
                Some(config | self.encode(field, u64::from_str_radix(value, 16).ok()?)?)
            })?;
            let unit = sysfs::text(folder.join(format!("{name}.unit")));
            Some((name, config, unit.unwrap_or_default()))
        };
        let mut events: Vec<_> = entries.filter_map(event).collect();
        events.sort();
        events
    }

    /// `value` moved to the bits of the config that `format/FIELD` gives it.
    pub fn encode(&self, field: &str, value: u64) -> Option<u64> {
        if field == "config" {
            return Some(value);
        }
        let format = sysfs::text(self.folder.join("format").join(field))?;
        let first_bit = format.strip_prefix("config:")?.split('-').next()?;
        value.checked_shl(first_bit.parse().ok()?)
    }
}
