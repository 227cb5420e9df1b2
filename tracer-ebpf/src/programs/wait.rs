//! What makes a block a wait for the GPU: the call that it is in, or the fence that ends it.

use aya_ebpf::{
    EbpfContext,
    macros::{kprobe, kretprobe, raw_tracepoint},
    programs::{ProbeContext, RawTracePointContext, RetProbeContext},
};
use gputrace_ebpf::{
    program::Program,
    record::{Fence, flag},
};

use crate::{
    blocking,
    gpu::{self, shared::fence},
    output::Output,
    sched::Cpu,
    task::{Call, TypedTask, UserRegisters},
    threads,
};

/// The flag for a thread that is in an ioctl which waits without the fence tracepoints, or 0.
/// Its registers tell, so no return probe is held while it sleeps: the kernel has few of those.
#[inline(always)]
pub fn wait_flag(registers: UserRegisters) -> u8 {
    const SYNCOBJ_WAIT: u16 = u16::from_be_bytes([b'd', 0xc3]);
    const SYNCOBJ_TIMELINE_WAIT: u16 = u16::from_be_bytes([b'd', 0xca]);
    let Call::Ioctl(command) = registers.call() else {
        return 0;
    };
    match command as u16 {
        SYNCOBJ_WAIT | SYNCOBJ_TIMELINE_WAIT => flag::IN_SYNCOBJ_WAIT,
        _ => u8::from(gpu::is_wait_ioctl(command as u32)) * flag::IN_GPU_WAIT,
    }
}

/// Also serves i915's tracepoint, whose request begins with its fence.
#[raw_tracepoint]
fn on_fence_wait_begin(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::FenceWaitBegin)
        && let Some(thread) = blocking::thread(&mut output, TypedTask::current(), 0)
    {
        thread.in_fence_wait = 1;
        thread.fence = fence::identify(ctx.arg(0));
    }
    0
}

/// Waits nest, but the outer one never blocks after the inner one ends.
#[raw_tracepoint]
fn on_fence_wait_end(ctx: RawTracePointContext) -> u32 {
    if Output::open(Program::FenceWaitEnd).is_some()
        && let Some(thread) = threads::known_thread(ctx.pid())
    {
        thread.in_fence_wait = 0;
        thread.fence = Fence::default();
    }
    0
}

/// A fence's callbacks run with interrupts off, so any wake-up before the return is the fence's.
#[kprobe]
fn on_fence_callback(ctx: ProbeContext) -> u32 {
    if let (Some(_), Some(cpu)) = (Output::open(Program::FenceCallback), Cpu::this()) {
        cpu.signalling = fence::identify(fence::unwrap(ctx.arg(0).unwrap_or(0)));
    }
    0
}

#[kretprobe]
fn on_fence_callback_return(_: RetProbeContext) -> u32 {
    if let (Some(_), Some(cpu)) = (Output::open(Program::FenceCallbackReturn), Cpu::this()) {
        cpu.signalling = Fence::default();
    }
    0
}
