//! What counters are, wherever they are read: names, definitions, formulas, and decoders of the
//! hardware's own formats.
//!
//! A [`Scope`] holds one device's counters. Choosing from it gives a [`Selection`], whose raw
//! values an [`Evaluator`] turns into the chosen ones. The recorder reads those raw values.

mod counter;
pub mod cpu;
pub mod definitions;
mod device;
pub mod dispatch;
mod evaluator;
pub mod formula;
pub mod gpu_metrics;
pub mod ibs;
pub mod lookup;
pub mod oa;
mod portable;
mod scope;
mod selection;
pub mod software;
mod value;
pub mod vendor;

pub use counter::{Counter, DataType, Derivation, Kind, Origin, PmuEvent, SampleType, SysfsFile};
pub use device::{Device, PciId};
pub use evaluator::{Evaluator, Frame, Reading};
pub use portable::{asleep, portable_counters};
pub use scope::{Entry, Scope};
pub use selection::Selection;
pub use value::{Value, Values};
