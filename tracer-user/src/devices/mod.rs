//! The GPUs of this machine, as sysfs and procfs show them without root.

mod discover;
mod names;
pub mod sysfs;

pub use discover::{Device, PciId, discover};
