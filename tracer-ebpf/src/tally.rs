//! Per-CPU counts, which tell the loader what the rings could not.

use bytemuck::{Pod, Zeroable};
use gputrace_primitives::Time;

use crate::program::Program;

/// The kinds of event whose losses are counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Jobs,
    Processes,
    Sched,
    Counters,
    Samples,
    Stacks,
    Blocks,
    Memory,
    Faults,
    Markers,
    Calls,
}

impl Class {
    pub const ALL: [Self; 11] = [
        Self::Jobs,
        Self::Processes,
        Self::Sched,
        Self::Counters,
        Self::Samples,
        Self::Stacks,
        Self::Blocks,
        Self::Memory,
        Self::Faults,
        Self::Markers,
        Self::Calls,
    ];

    /// The name in traces and reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Jobs => "jobs",
            Self::Processes => "processes",
            Self::Sched => "sched",
            Self::Counters => "CPU counts",
            Self::Samples => "samples",
            Self::Stacks => "stacks",
            Self::Blocks => "blocks",
            Self::Memory => "memory",
            Self::Faults => "faults",
            Self::Markers => "markers",
            Self::Calls => "calls",
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ClassTally {
    /// Records offered to a ring, whether or not they fitted.
    pub sent: u64,
    pub lost: u64,
    pub last_loss_time: Time,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Tally {
    pub classes: [ClassTally; Class::ALL.len()],
    /// Short blocks that went into a sum, to keep the rate down.
    pub summed_blocks: u64,
    /// Rises while any CPU goes up or down.
    pub hotplug_steps: u64,
    /// Non-zero for each [`Program`] that has run.
    pub fired: [u8; Program::ALL.len().next_multiple_of(8)],
}
