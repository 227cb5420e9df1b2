//! The GPUs of this machine and their clients, as sysfs and procfs show them without root.

pub mod activity;
pub mod clients;
mod descriptors;
mod discover;
pub mod fdinfo;
mod names;
pub mod power;
pub mod sysfs;

pub use gputrace_counters::{Device, PciId};

pub use discover::{discover, has_new};
