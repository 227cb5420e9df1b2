//! Set-up, the eBPF build, guests and tests.

pub mod apt;
pub mod cache;
pub mod command;
pub mod guest;
pub mod paths;
pub mod perfetto;
