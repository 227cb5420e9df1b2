//! Hardware counters that are a number in a sysfs file, and those of them that hwmon gives for any driver.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use gputrace_counters::{Counter, Origin, SysfsFile, Value};

use crate::devices::{Device, sysfs};

/// `open` keeps the file between readings, as opening one costs more than reading it. sysfs gives
/// a fresh value to each read from the start.
pub fn read(file: &SysfsFile, open: &mut Option<File>) -> Result<Value> {
    let failed = || format!("cannot read {}", file.path.display());
    let handle = open.take().map_or_else(|| File::open(&file.path), Ok);
    let (handle, mut bytes) = (handle.with_context(failed)?, [0; 64]);
    let length = handle.read_at(&mut bytes, 0).with_context(failed)?;
    *open = Some(handle);
    let text = String::from_utf8_lossy(&bytes[..length]);
    let raw: i64 = sysfs::trim(&text).parse().with_context(failed)?;
    Ok(match u64::try_from(raw) {
        Ok(raw) => Value::scaled(raw, file.divisor),
        Err(_) => Value::Float(raw as f64 / f64::from(file.divisor)),
    })
}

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

/// `None` if there is no such file. It is not read.
pub fn counter(file: SysfsFile, name: &str, unit: &str, description: &str) -> Option<Counter> {
    let (exists, is_scaled) = (file.path.exists(), file.divisor != 1);
    exists.then(|| Counter::new(name, unit, description, Origin::File(file)).float_if(is_scaled))
}

pub fn hwmon(device: &Device) -> Vec<Counter> {
    let mut counters = Vec::new();
    // A second folder, as a driver may have for each part of a GPU, would repeat the file names.
    let folders = sysfs::numbered(&device.parent().join("hwmon"), "hwmon", "");
    let Some((_, folder)) = folders.first() else {
        return counters;
    };
    for (channel, attribute, divisor, unit, what) in HWMON {
        for (number, path) in sysfs::numbered(folder, channel, &format!("_{attribute}")) {
            let name = format!("hwmon.{channel}{number}_{attribute}");
            let label = sysfs::text(folder.join(format!("{channel}{number}_label")));
            let description = label.map_or(what.to_owned(), |label| format!("{what} ({label})"));
            let file = SysfsFile {
                path,
                divisor,
                wakes: true,
            };
            counters.extend(counter(file, &name, unit, &description));
        }
    }
    counters
}
