//! Tells the loader when to look for CPUs that came online, also after a suspend.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use gputrace_ebpf::program::Program;

use crate::{kernel::increment, output::Output};

/// `cpuhp_exit`, after each step of bringing a CPU up or down.
#[raw_tracepoint]
fn on_hotplug_step(_: RawTracePointContext) -> u32 {
    if let Some(output) = Output::open(Program::HotplugStep) {
        increment(&mut output.tally.hotplug_steps);
    }
    0
}
