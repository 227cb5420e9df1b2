//! One catalogue of hardware, derived and software counters, and the sources behind it.
//!
//! A [`Catalogue`] has a [`Scope`] for each device. Choosing from it gives a [`Selection`] for each,
//! which a [`Sampler`] reads and an [`Evaluator`] turns into values.

mod catalogue;
mod counter;
pub mod cpu;
pub mod definitions;
mod evaluator;
pub mod formula;
pub mod gpu_metrics;
pub mod ibs;
pub mod lookup;
mod monitor;
pub mod oa;
pub mod perf;
pub mod pmu;
mod sampler;
mod scope;
mod selection;
pub mod sensors;
pub mod software;
mod value;

use std::time::Duration;

pub use catalogue::{Catalogue, portable_counters};
pub use counter::{Counter, DataType, Derivation, Kind, Origin, SampleType};
pub use evaluator::{Evaluator, Frame, Reading};
pub use monitor::{DeviceStatus, Monitor, Snapshot};
pub use sampler::Sampler;
pub use scope::{Entry, Scope};
pub use selection::Selection;
pub use value::{Value, Values};

/// Reads a sampling interval such as `10ms`.
pub fn parse_interval(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    anyhow::ensure!(allowed.contains(&interval), "it must be between 1ms and 1h");
    Ok(interval)
}

/// CLOCK_BOOTTIME.
pub fn now_ns() -> u64 {
    let now = nix::time::ClockId::CLOCK_BOOTTIME.now();
    Duration::from(now.expect("Linux has CLOCK_BOOTTIME")).as_nanos() as u64
}
