//! Set-up, the eBPF build, guests and tests.

pub mod apt;
pub mod bench;
pub mod cache;
pub mod command;
pub mod demo;
pub mod dist;
pub mod ebpf;
pub mod guest;
pub mod layers;
pub mod lint;
pub mod paths;
pub mod perfetto;
pub mod setup;
pub mod soak;
pub mod steps;
pub mod stutters;
pub mod suite;
pub mod workloads;
pub mod x_server;
