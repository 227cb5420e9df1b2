//! Hardware counters that are a number in a sysfs file: hwmon, and each driver's own files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gputrace_counters::{Counter, Origin, SysfsFile, Value};

use crate::devices::{Device, sysfs};

pub fn read(file: &SysfsFile) -> Result<Value> {
    let failed = || format!("cannot read {}", file.path.display());
    let text = std::fs::read_to_string(&file.path).with_context(failed)?;
    let raw: i64 = sysfs::trim(&text).parse().with_context(failed)?;
    Ok(match u64::try_from(raw) {
        Ok(raw) => Value::scaled(raw, file.divisor),
        Err(_) => Value::Float(raw as f64 / f64::from(file.divisor)),
    })
}

/// File name, unit and description. `pcie_bw` is left out, as each read of it sleeps a second.
const AMDGPU: [(&str, &str, &str); 9] = [
    ("gpu_busy_percent", "%", "Load of the graphics engine"),
    ("mem_busy_percent", "%", "Load of the memory controller"),
    ("vcn_busy_percent", "%", "Load of the video engine"),
    ("mem_info_vram_used", "bytes", "VRAM in use"),
    ("mem_info_vram_total", "bytes", "Size of VRAM"),
    ("mem_info_vis_vram_used", "bytes", "CPU-visible VRAM in use"),
    (
        "mem_info_vis_vram_total",
        "bytes",
        "Size of CPU-visible VRAM",
    ),
    ("mem_info_gtt_used", "bytes", "GTT in use"),
    ("mem_info_gtt_total", "bytes", "Size of GTT"),
];

/// Name, the file under i915's and under xe's GT folder, unit and description.
const INTEL_GT: [(&str, [&str; 2], &str, &str); 4] = [
    (
        "actual_clock",
        ["rps_act_freq_mhz", "freq0/act_freq"],
        "MHz",
        "Clock, or 0 while parked",
    ),
    (
        "requested_clock",
        ["rps_cur_freq_mhz", "freq0/cur_freq"],
        "MHz",
        "Requested clock",
    ),
    (
        "max_clock",
        ["rps_max_freq_mhz", "freq0/max_freq"],
        "MHz",
        "Upper limit of the clock",
    ),
    (
        "idle_time",
        ["rc6_residency_ms", "gtidle/idle_residency_ms"],
        "ms",
        "Total time in the RC6 idle state",
    ),
];
const INTEL_THROTTLE_REASONS: [&str; 8] = [
    "pl1",
    "pl2",
    "pl4",
    "thermal",
    "prochot",
    "ratl",
    "vr_thermalert",
    "vr_tdc",
];

/// Channel type, attribute, divisor, unit and description.
const HWMON: [(&str, &str, u32, &str, &str); 10] = [
    ("temp", "input", 1000, "°C", "Temperature"),
    ("power", "average", 1_000_000, "W", "Average power"),
    ("power", "input", 1_000_000, "W", "Power"),
    ("power", "cap", 1_000_000, "W", "Power limit"),
    ("power", "max", 1_000_000, "W", "Sustained power limit"),
    ("energy", "input", 1_000_000, "J", "Total energy"),
    ("freq", "input", 1_000_000, "MHz", "Clock"),
    ("in", "input", 1000, "V", "Voltage"),
    ("curr", "input", 1000, "A", "Current"),
    ("fan", "input", 1, "rpm", "Fan speed"),
];

/// The files that the device has. None of them is read.
pub fn counters(device: &Device) -> Vec<Counter> {
    let mut found = Found(Vec::new());
    let parent = device.parent();
    for (file, unit, description) in AMDGPU {
        found.add(
            &format!("amdgpu.{file}"),
            unit,
            description,
            parent.join(file),
            1,
        );
    }
    for (gt, folder) in sysfs::numbered(&device.path.join("gt"), "gt", "") {
        found.add_intel_gt(gt, &folder, false);
    }
    for (gt, folder) in xe_gts(device) {
        found.add_intel_gt(gt, &folder, true);
    }
    // A second hwmon folder, as i915 has for each GT, would repeat the first one's file names.
    if let Some((_, folder)) = sysfs::numbered(&parent.join("hwmon"), "hwmon", "").first() {
        found.add_hwmon(folder);
    }
    found.0
}

/// The number and folder of each GT of an xe device.
pub fn xe_gts(device: &Device) -> Vec<(u32, PathBuf)> {
    let tiles = sysfs::numbered(&device.parent(), "tile", "");
    let gts = |(_, tile): (u32, PathBuf)| sysfs::numbered(&tile, "gt", "");
    tiles.into_iter().flat_map(gts).collect()
}

struct Found(Vec<Counter>);

impl Found {
    fn add(&mut self, name: &str, unit: &str, description: &str, path: PathBuf, divisor: u32) {
        if path.exists() {
            let wakes = !name.starts_with("amdgpu.mem_info_");
            let origin = Origin::File(SysfsFile {
                path,
                divisor,
                wakes,
            });
            let counter = Counter::new(name, unit, description, origin);
            self.0.push(counter.float_if(divisor != 1));
        }
    }

    fn add_intel_gt(&mut self, gt: u32, folder: &Path, xe: bool) {
        for (name, files, unit, description) in INTEL_GT {
            let path = folder.join(files[usize::from(xe)]);
            self.add(&format!("intel.gt{gt}.{name}"), unit, description, path, 1);
        }
        let prefix = if xe {
            "freq0/throttle/reason"
        } else {
            "throttle_reason"
        };
        for reason in INTEL_THROTTLE_REASONS {
            let name = format!("intel.gt{gt}.throttle.{reason}");
            let description = format!("1 while the {reason} limit holds the clock down");
            self.add(
                &name,
                "",
                &description,
                folder.join(format!("{prefix}_{reason}")),
                1,
            );
        }
    }

    fn add_hwmon(&mut self, folder: &Path) {
        for (channel, attribute, divisor, unit, what) in HWMON {
            for (number, path) in sysfs::numbered(folder, channel, &format!("_{attribute}")) {
                let name = format!("hwmon.{channel}{number}_{attribute}");
                let label = sysfs::text(folder.join(format!("{channel}{number}_label")));
                let description =
                    label.map_or(what.to_owned(), |label| format!("{what} ({label})"));
                self.add(&name, unit, &description, path, divisor);
            }
        }
    }
}
