//! CPU samples. With a PMU this runs in NMI context, so it takes no lock that another program does.

use aya_ebpf::{macros::perf_event, programs::PerfEventContext};
use gputrace_ebpf::program::Program;
use gputrace_primitives::Tid;

use crate::{
    output::Output,
    overdue,
    stack::{self, Slot},
    task::{TypedTask, is_target},
};

#[perf_event]
fn on_sample(ctx: PerfEventContext) -> u32 {
    if let Some(mut output) = Output::open(Program::Sample)
        && is_target(TypedTask::current().pid())
    {
        overdue::check(output.time);
        stack::send(&ctx, &mut output, Slot::Sample, Tid::NONE);
    }
    0
}
