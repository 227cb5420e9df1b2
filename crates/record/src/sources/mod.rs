//! Sources: each turns one kernel or vendor interface into plain events. `-e` and `doctor` both
//! come from the table here, so a new source is a new module and one row.

mod blocking;
pub mod calls;
mod counters;
mod cpu;
mod display;
mod frames;
mod hooks;
mod markers;
mod placed;
mod placing;
pub mod process;
mod python;
mod sched;
pub mod sdk;
mod settings;

use anyhow::Result;
use gputrace_counters::Selection;
use gputrace_ebpf::config::Config;
use gputrace_ebpf::program::Program;
use gputrace_stacks::Files;
use gputrace_trace::SourceName;

pub use self::hooks::Hooks;
pub use self::settings::{Blocks, CallGraph, Request, Sched, Settings, frame_period};
use crate::devices::Device;
use crate::drivers::{DRIVERS, shared};
use crate::kernel::{Hook, Kernel, Programs, Unavailable};
use crate::pipeline::Feed;

pub struct Source {
    pub name: &'static str,
    /// What it records, and its arguments if it takes any.
    pub summary: &'static str,
    pub role: Role,
    pub max_arguments: usize,
    /// Finds out whether it can run here, without changing anything in the kernel.
    pub probe: fn(&mut Probe) -> Probed,
}

impl Source {
    pub fn is(&self, name: &SourceName) -> bool {
        self.name == name.name()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Nothing can be recorded without it.
    Required,
    Default,
    /// On by default, and gives GPU jobs.
    Jobs,
    /// Off unless `-e` names it.
    OnRequest,
}

/// Every source, in the order in which they are probed. A later one may build on an earlier one.
pub fn all() -> impl Iterator<Item = &'static Source> {
    const FIRST: &[Source] = &[
        process::SOURCE,
        cpu::SOURCE,
        sched::SOURCE,
        blocking::SOURCE,
        python::SOURCE,
        frames::SOURCE,
        display::SOURCE,
        shared::scheduler::SOURCE,
    ];
    const LAST: &[Source] = &[
        shared::waits::SOURCE,
        shared::memory::SOURCE,
        shared::trouble::SOURCE,
        markers::SOURCE,
        sdk::SOURCE,
        calls::SOURCE,
        counters::sensors::SOURCE,
        counters::threads::SOURCE,
        counters::ibs::SOURCE,
    ];
    let of_drivers = DRIVERS.iter().flat_map(|driver| driver.sources);
    FIRST.iter().chain(of_drivers).chain(LAST)
}

pub type Probed = Result<Box<dyn Running>, Unavailable>;

pub struct Probe<'a> {
    pub kernel: &'a Kernel,
    pub settings: &'a Settings,
    pub devices: &'a [Device],
    /// The chosen counters of each device.
    pub counters: &'a [Selection],
    /// What followed the source's name in `-e name:arg:arg`.
    pub arguments: &'a [String],
    /// The programs' constants, where a source puts the offsets that its hooks read.
    pub config: &'a mut Config,
}

pub struct Start<'a> {
    pub programs: &'a mut Programs,
    pub feed: &'a Feed,
    pub files: &'a std::sync::Arc<Files>,
    /// Set by the source that samples stacks.
    pub sample_hz: &'a mut u64,
}

/// A source that its probe found available. Dropping it releases whatever it holds.
pub trait Running {
    /// The hooks that [`Self::start`] will attach, so that they can be readied together.
    fn hooks(&self) -> Vec<Hook> {
        Vec::new()
    }

    /// The further programs that it will need, so that other threads can verify them first.
    fn programs(&self) -> Vec<Program> {
        Vec::new()
    }

    /// Hooks stay silent until the recording begins.
    fn start(&mut self, start: &mut Start) -> Result<()>;

    /// The cycles between stack samples, if this source takes them so.
    fn sample_cycles(&self) -> Option<u64> {
        None
    }

    /// Called as the recording begins, for a source that no eBPF program gates.
    fn begin(&mut self) {}

    /// A CPU has come online, without the perf events that it may have had before.
    fn cpu_online(&mut self, _start: &mut Start, _cpu: u32) -> Result<()> {
        Ok(())
    }

    /// Delivers what it still has.
    fn stop(&mut self) {}

    /// Lines for the closing summary and for `doctor`.
    fn stats(&self) -> Vec<String> {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use gputrace_ebpf::tally::Class;
    use gputrace_trace::LossClass;

    use super::*;

    /// A name that the trace does not know would pass for a driver, or for a harmless loss.
    #[test]
    fn the_trace_knows_the_name_of_every_source_and_class() {
        for source in all() {
            let gives_jobs = SourceName::from(source.name).gives_jobs();
            assert_eq!(gives_jobs, source.role == Role::Jobs, "{}", source.name);
        }
        for name in Class::ALL.map(Class::name) {
            assert!(!matches!(name.into(), LossClass::Other(_)), "{name}");
        }
    }
}
