//! One catalogue of hardware, derived and software counters, and the sources behind it.
//!
//! A [`Catalogue`] has a [`Scope`] for each device. Choosing from it gives a [`Selection`] for each,
//! which a [`Sampler`] reads and an [`Evaluator`] turns into values.

mod catalogue;
mod counter;
pub mod cpu;
pub mod definitions;
pub mod dispatch;
mod evaluator;
pub mod formula;
pub mod gpu_metrics;
pub mod ibs;
pub mod lookup;
mod monitor;
pub mod oa;
mod options;
pub mod perf;
pub mod pmu;
mod sampler;
mod scope;
mod selection;
pub mod sensors;
pub mod software;
mod value;

pub use catalogue::{Catalogue, portable_counters};
pub use counter::{Counter, DataType, Derivation, Kind, Origin, SampleType};
pub use evaluator::{Evaluator, Frame, Reading};
pub use monitor::{DeviceStatus, Monitor, Snapshot};
pub use options::{Options, parse_interval};
pub use sampler::Sampler;
pub use scope::{Entry, Scope};
pub use selection::Selection;
pub use value::{Value, Values};
