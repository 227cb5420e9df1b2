//! The recorder: it loads the eBPF programs, runs the sources and sensors, and drives their events
//! through the correlators into a [`gputrace_trace::Sink`]. It knows no analysis.

pub mod devices;
pub mod drivers;
pub mod event;
pub mod ftrace;
pub mod kernel;
pub mod pipeline;
pub mod process;
pub mod sensors;
pub mod sources;
pub mod tracer;
pub mod vendor;
