//! A target's KFD calls for queues and memory. Their handlers are probed, not `kfd_ioctl`, which
//! would hold one of the kernel's few return probes through every wait.

use core::mem::offset_of;

use aya_ebpf::{
    EbpfContext,
    bindings::pt_regs,
    macros::{kprobe, kretprobe, map},
    maps::LruHashMap,
    programs::{ProbeContext, RetProbeContext},
};
use gputrace_ebpf::{
    program::Program,
    record::{IoctlRecord, kind},
    tally::Class,
};
use gputrace_primitives::{Tid, Time};

use crate::{
    kernel::read,
    output::Output,
    stack::{self, Slot},
    task::{Task, UserRegisters, is_target},
};

/// By global thread id: when the call began, and the kernel's copy of its arguments.
#[map]
static KFD_CALLS: LruHashMap<u32, [u64; 2]> = LruHashMap::with_max_entries(1024, 0);

#[kprobe]
fn on_kfd_call(ctx: ProbeContext) -> u32 {
    if let Some(output) = Output::open(Program::KfdCall)
        && is_target(Task::current().pid())
    {
        let _ = KFD_CALLS.insert(ctx.pid(), [output.time, ctx.arg(2).unwrap_or(0)], 0);
    }
    0
}

#[kretprobe]
fn on_kfd_return(ctx: RetProbeContext) -> u32 {
    let Some(mut output) = Output::open(Program::KfdReturn) else {
        return 0;
    };
    // SAFETY: the value is copied at once, and any numbers are valid.
    let Some([since, arguments]) = (unsafe { KFD_CALLS.get(ctx.pid()).copied() }) else {
        return 0;
    };
    let _ = KFD_CALLS.remove(ctx.pid());
    let task = Task::current();
    let record = IoctlRecord {
        header: output.header(kind::IOCTL, 0, task.tid()),
        since: Time(since),
        // KFD refuses 32-bit programs.
        command: UserRegisters::current().get(offset_of!(pt_regs, rsi)),
        pid: task.pid(),
        result: ctx.ret::<u64>() as i32,
        arguments: read(arguments),
    };
    output.send(Class::Memory, &record);
    stack::send(&ctx, &mut output, Slot::Submit, Tid::NONE);
    0
}
