//! Reading counters on this machine.
//!
//! The [`Catalogue`] lists what each device here has, and a [`Sampler`] reads what was chosen.

mod catalogue;
mod choice;
pub mod cpu;
pub mod files;
mod monitor;
mod options;
pub mod perf;
pub mod pmu;
mod sampler;

pub use catalogue::Catalogue;
pub use monitor::{DeviceStatus, Monitor, Snapshot};
pub use options::{Options, parse_interval};
pub use sampler::Sampler;
