//! An eBPF GPU and CPU tracer that writes Perfetto traces.

pub mod devices;
