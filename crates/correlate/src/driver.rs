//! What the correlators need to know of a GPU driver. The recorder supplies it.

use gputrace_ebpf::record::IoctlRecord;
use gputrace_trace::{Item, Nanos, Pid, Stack};

/// How a driver's records differ from those of the DRM scheduler with a ring for each engine.
pub struct Quirks {
    /// The engine on whose row a queue's jobs are shown.
    pub engine_name: fn(&str) -> &str,
    /// Whether a queue stands for several engines, so that only one context's jobs wait for each other.
    pub is_load_balanced: fn(&str) -> bool,
    /// Finishes on one queue that are no further apart than this came from one interrupt.
    pub interrupt_ns: Nanos,
    /// Each job has the DRM scheduler's `scheduled` fence.
    pub has_scheduled_fence: bool,
    /// A preempted job is handed over again for each timeslice.
    pub hands_over_each_timeslice: bool,
    /// A job that is reported as finished without a hardware fence has only been handed over.
    pub finishes_early_without_fence: bool,
    /// A fence signals only once somebody asks, so its signal does not tell when the job ended.
    pub signals_lazily: bool,
    /// A page fault that comes without its address is followed by a record that has it.
    pub fault_address_follows: bool,
    /// The errno of a job that timed out, for a driver that reports its own verdict on each timeout.
    pub timeout_error: Option<i32>,
    pub memory_domain: fn(u32) -> Option<&'static str>,
}

impl Quirks {
    pub const NONE: Self = Self {
        engine_name: |queue| queue,
        is_load_balanced: |_| false,
        interrupt_ns: Nanos::micros(20),
        has_scheduled_fence: true,
        hands_over_each_timeslice: false,
        finishes_early_without_fence: false,
        signals_lazily: false,
        fault_address_follows: false,
        timeout_error: None,
        memory_domain: |_| None,
    };
}

/// Finds a driver's quirks by its name.
#[derive(Clone, Copy)]
pub struct QuirkTable(pub fn(&str) -> &'static Quirks);

impl Default for QuirkTable {
    fn default() -> Self {
        Self(|_| &Quirks::NONE)
    }
}

/// Makes slices of a driver's own ioctls.
pub trait IoctlDecoder: Send {
    fn item(&mut self, record: &IoctlRecord, stack: Option<Stack>) -> Option<Item>;

    /// The process has ended, and what it held is gone.
    fn exit(&mut self, pid: Pid);
}
