//! A target's blocks, each with its stack and its waker.

use gputrace_ebpf::config::{blocks, call_graph};
use gputrace_ebpf::program::Program;

use super::{Blocks, Probe, Probed, Role, Source, sched};
use crate::kernel::{Point, Unavailable};

pub const SOURCE: Source = Source {
    name: "blocking",
    summary: "where the target's threads block, and who wakes them",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    let mut hooks = sched::hooks(probe)?;
    if probe.kernel.types().has("btf_trace_sched_exit_tp") {
        hooks.add(Program::Resume, Point::Tracepoint("sched_exit_tp"));
    } else {
        let function = crate::kernel::Kallsyms::open().entry_of("finish_task_switch");
        let function = function
            .ok_or_else(|| Unavailable::unknown_kernel("no hook where a thread resumes"))?;
        hooks.add(Program::ResumeProbe, Point::Function(function));
    }
    probe.config.blocks = match probe.settings.blocks {
        Blocks::GpuWaits => blocks::GPU,
        Blocks::Times => blocks::TIMES,
        Blocks::WithStacks => blocks::ALL,
    };
    probe.config.block_halvings = probe.settings.block_halvings();
    probe.config.handoffs =
        (!probe.devices.is_empty() && probe.settings.call_graph.mode != call_graph::NONE).into();
    hooks.into_source()
}
