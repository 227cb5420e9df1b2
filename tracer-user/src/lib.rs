//! An eBPF GPU and CPU tracer that writes Perfetto traces. `docs/architecture.md` is the map.

pub mod cli;
pub mod correlate;
pub mod counters;
pub mod devices;
pub mod event;
pub mod flight;
pub mod import;
pub mod kernel;
pub mod merge;
pub mod perfetto;
pub mod pipeline;
pub mod process;
pub mod report;
pub mod sources;
pub mod stacks;
pub mod summary;
#[cfg(test)]
mod testing;
pub mod text;
pub mod timeline;
pub mod top;
pub mod tracer;
pub mod vendor;
pub mod why;
