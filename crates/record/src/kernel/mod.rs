//! The running kernel: its types and symbols, its clocks, and our programs in it.

mod addresses;
mod btf;
mod btf_section;
mod buffers;
mod census;
pub mod clock;
mod handles;
mod hotplug;
mod kallsyms;
mod kprobes;
mod lanes;
mod lockup;
mod object;
pub mod perf;
pub mod privileges;
mod programs;
pub mod run_queue;
mod specialize;
mod syscall;
mod uprobes;

pub use addresses::address_of;
pub use btf::{Kernel, Types, lacks_types};
pub use buffers::{Buffers, RingKind};
pub use census::TaskIterator;
pub use handles::{SkippedRuns, Tallies, Targets};
pub use hotplug::Cpus;
pub use kallsyms::{Kallsyms, KernelNames};
pub use lanes::Lanes;
pub use lockup::stack_copies_can_lock_up;
pub use object::Verified as LoadedProbe;
pub use privileges::{check_privileges, check_restrictions};
pub use programs::{Hook, Link, Point, Programs};
pub use uprobes::{Place, UserLink, UserProbe, check_uprobes, finish_detaching};

/// Why something cannot be traced here, and what to do about it.
#[derive(Clone, Debug)]
pub struct Unavailable {
    pub reason: String,
    pub fix: String,
    /// The machine has no such driver or hardware, which is not worth a warning.
    pub absent: bool,
}

impl Unavailable {
    pub fn new(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            fix: fix.into(),
            absent: false,
        }
    }

    pub fn absent(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            absent: true,
            ..Self::new(reason, fix)
        }
    }

    /// The kernel differs from every one that gputrace knows.
    pub fn unknown_kernel(reason: impl Into<String>) -> Self {
        Self::new(
            reason,
            "update gputrace, or report this with the output of `gputrace doctor`",
        )
    }
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}; {}", self.reason, self.fix)
    }
}

impl std::error::Error for Unavailable {}
