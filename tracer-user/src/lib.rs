//! An eBPF GPU and CPU tracer that writes Perfetto traces.

pub mod cli;
pub mod counters;
pub mod devices;
