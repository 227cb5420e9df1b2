//! The vendor libraries that gputrace knows, and the counters that they offer.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::{Counter, Origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Library {
    RocmSmi,
    AmdSmi,
    Rocprofiler,
    RocprofilerSdk,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Quantity {
    Busy,
    MemoryBusy,
    VideoBusy,
    MemoryUsed,
    MemoryTotal,
    /// Both libraries number the sensors alike.
    Temperature(u32),
    Power,
    Energy,
}

#[rustfmt::skip]
const QUANTITIES: [(Quantity, &str, &str, &str); 10] = [
    (Quantity::Busy, "busy", "%", "Load of the graphics engine"),
    (Quantity::MemoryBusy, "memory.busy", "%", "Load of the memory controller"),
    (Quantity::VideoBusy, "video.busy", "%", "Load of the video engine"),
    (Quantity::MemoryUsed, "memory.used", "bytes", "VRAM in use"),
    (Quantity::MemoryTotal, "memory.total", "bytes", "Size of VRAM"),
    (Quantity::Temperature(0), "temperature", "°C", "Temperature of the GPU's edge"),
    (Quantity::Temperature(1), "temperature.hotspot", "°C", "Temperature of the hottest point"),
    (Quantity::Temperature(2), "temperature.memory", "°C", "Temperature of VRAM"),
    (Quantity::Power, "power", "W", "Power of the card"),
    (Quantity::Energy, "energy", "J", "Energy used so far"),
];

impl Library {
    pub const WITH_COUNTERS: [Self; 2] = [Self::RocmSmi, Self::AmdSmi];

    pub fn name(self) -> &'static str {
        match self {
            Self::RocmSmi => "rocm-smi",
            Self::AmdSmi => "amd-smi",
            Self::Rocprofiler => "rocprofiler",
            Self::RocprofilerSdk => "rocprofiler-sdk",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::RocmSmi => "ROCm SMI, for the counters rocm_smi.*",
            Self::AmdSmi => "AMD SMI, for the counters amd_smi.*",
            Self::Rocprofiler => "the older ROCProfiler, whose files gputrace does not import",
            Self::RocprofilerSdk => "the library behind rocprofv3, for `record --rocprof`",
        }
    }

    /// Whether one of its counters, or one derived from them, is a match.
    pub fn has_counter(self, matches: impl Fn(&str) -> bool) -> bool {
        QUANTITIES
            .iter()
            .any(|(_, name, ..)| matches(&self.counter_name(name)))
    }

    fn counter_name(self, quantity: &str) -> String {
        format!("{}.{quantity}", self.name().replace('-', "_"))
    }

    /// What it offers, on a GPU that has every sensor.
    pub fn counters(self) -> impl Iterator<Item = Counter> {
        let offered = QUANTITIES.iter().filter(move |(quantity, ..)| match self {
            Self::RocmSmi => *quantity != Quantity::VideoBusy,
            // The struct that holds its power differs from release to release.
            Self::AmdSmi => *quantity != Quantity::Power,
            _ => false,
        });
        offered.map(move |&(quantity, name, unit, description)| {
            Counter::new(
                &self.counter_name(name),
                unit,
                description,
                Origin::Vendor(self, quantity),
            )
            .float_if(!["%", "bytes"].contains(&unit))
        })
    }
}
