//! The running kernel: its types and symbols, its clocks, and our programs in it.

mod btf;
mod btf_section;
pub mod clock;
mod kallsyms;
mod lanes;
pub mod perf;
mod programs;
mod uprobes;

pub use btf::{Kernel, Types};
pub use kallsyms::{Kallsyms, KernelNames};
pub use lanes::Lanes;
pub use programs::{Hook, Link, Point, Programs, RingKind, Tallies, Targets};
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

/// Whether this process may load tracing programs.
pub fn check_privileges() -> Result<(), Unavailable> {
    use caps::Capability::{CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};
    let has =
        |capability| caps::has_cap(None, caps::CapSet::Effective, capability).unwrap_or(false);
    if has(CAP_SYS_ADMIN) || (has(CAP_BPF) && has(CAP_PERFMON)) {
        return Ok(());
    }
    Err(Unavailable::new(
        "tracing needs root, or CAP_BPF and CAP_PERFMON",
        "run it with sudo",
    ))
}

pub fn check_lockdown() -> Result<(), Unavailable> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if !modes.contains("[confidentiality]") {
        return Ok(());
    }
    Err(Unavailable::new(
        "kernel lockdown forbids reading kernel memory",
        "boot with lockdown=integrity",
    ))
}
