//! The GPUs of this machine and their clients, as sysfs and procfs show them without root.

pub mod activity;
pub mod clients;
mod descriptors;
mod discover;
pub mod fdinfo;
pub mod kfd;
mod names;
pub mod power;
pub mod sysfs;

pub use discover::{Device, PciId, bus_id, discover, has_new};
