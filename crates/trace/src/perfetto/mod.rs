//! The stored format: timeline items to Perfetto packets and back. `docs/trace.md` is the contract.

mod checksum;
pub(crate) mod container;
pub(crate) mod framing;
mod read;
#[cfg(test)]
mod tests;
pub(crate) mod wire;
mod write;

pub use container::{Hosts, recordings};
pub use read::Reader;
pub(crate) use read::session::drop_unasked_arguments;
pub use write::Writer;

/// Rises only when an older reader would misread a trace.
pub const FORMAT_VERSION: i64 = 1;

const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;
/// ftrace's flag for an event in a hard interrupt.
const HARD_INTERRUPT: u32 = 0x08;
/// Our own flag for a timer's interrupt. ftrace's flags end below it.
const TIMER_INTERRUPT: u32 = 0x100;

mod category {
    pub const JOB: &str = "gpu.job";
    pub const SUBMIT: &str = "gpu.submit";
    pub const WAIT: &str = "gpu.wait";
    pub const WAKE: &str = "gpu.wake";
    pub const BLOCKED: &str = "blocked";
    pub const SHORT_BLOCKS: &str = "blocked.short";
    pub const LOSS: &str = "loss";
}

/// Names in the `metadata` table, where Perfetto puts `cr-` before them.
pub(crate) mod metadata {
    use gputrace_proto::chrome_event_bundle::Metadata;

    pub const FORMAT: &str = "gputrace_format";
    pub const VERSION: &str = "gputrace_version";
    pub const START: &str = "gputrace_start";
    pub const REALTIME: &str = "gputrace_realtime";
    pub const MONOTONIC: &str = "gputrace_monotonic";
    pub const HOST: &str = "gputrace_host";
    pub const KERNEL: &str = "gputrace_kernel";
    pub const CPUS: &str = "gputrace_cpus";
    pub const TARGET: &str = "gputrace_target";
    /// Absent from older traces, which hold arguments that nobody asked for.
    pub const ARGUMENTS: &str = "gputrace_arguments";
    pub const SOURCES: &str = "gputrace_sources";
    pub const SAMPLE_HZ: &str = "gputrace_sample_hz";
    pub const SAMPLE_CYCLES: &str = "gputrace_sample_cycles";
    pub const END_TIME: &str = "gputrace_end";
    pub const STAT_PREFIX: &str = "gputrace_stat.";
    /// Followed by the note's number.
    pub const NOTE_PREFIX: &str = "gputrace_note.";
    /// Present only in a trace that was finished.
    pub const END_MARKER: &str = "tracer_end";

    pub fn number(name: &str, value: u64) -> Metadata {
        Metadata {
            name: Some(name.into()),
            int_value: Some(value as i64),
            string_value: None,
        }
    }

    pub fn text(name: &str, value: &str) -> Metadata {
        Metadata {
            name: Some(name.into()),
            int_value: None,
            string_value: Some(value.into()),
        }
    }
}
