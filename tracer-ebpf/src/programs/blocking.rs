//! A target's threads off the CPU. A block is reported as its thread resumes: by then its length
//! is known, and the user stack is still the one that blocked.

use aya_ebpf::{
    EbpfContext,
    macros::{kprobe, raw_tracepoint},
    programs::{ProbeContext, RawTracePointContext},
};
use bytemuck::Zeroable;
use gputrace_ebpf::{
    config::blocks,
    program::Program,
    record::{
        BEFORE_RECORDING, BlockRecord, BlockSum, Fence, FenceRecord, LONG_BLOCK, ShortBlocksRecord,
        flag, kind,
    },
    tally::Class,
};
use gputrace_primitives::{Nanos, Tid, Time};

use crate::{
    lock,
    output::Output,
    sched::Cpu,
    short_blocks::ShortBlocks,
    stack::{self, Slot},
    task::{TypedTask, UserRegisters, is_target},
    threads::{self, known_thread},
    wait::wait_flag,
};

/// A thread that is woken this often without submitting a job is not a driver's helper.
const WAKES_WITHOUT_JOB: u32 = 4;
/// The reported states S, D, T, t, P and I.
const SLEEPING: u16 = 0xcf;

#[derive(Clone, Copy, Zeroable)]
pub struct Thread {
    /// Zero while it is not blocked.
    pub blocked_since: u64,
    pub short_blocks: ShortBlocks,
    pub fence: Fence,
    waker: u32,
    /// Non-zero between the tracepoints of a wait for `fence`.
    pub in_fence_wait: u32,
    pub wakes_without_job: u32,
    /// Non-zero when the start of this block was sent, so that its end must be.
    announced: u16,
    /// Non-zero if no interrupt woke it, even where `waker` is not recorded.
    is_woken_by_thread: u8,
    /// [`flag::ON_LOCK`], or zero.
    on_lock: u8,
}

impl Thread {
    /// The kernel may skip the hook of the next wake-up, which must not be put down to this waker.
    #[inline(always)]
    fn end_block(&mut self) {
        (self.blocked_since, self.waker) = (0, 0);
        (self.is_woken_by_thread, self.on_lock) = (0, 0);
    }
}

/// The state of a target's thread, which begins as blocked since `since`.
#[inline(always)]
pub fn thread(output: &mut Output, task: TypedTask, since: u64) -> Option<&'static mut Thread> {
    let global = task.global_tid();
    if let Some(thread) = known_thread(global) {
        return Some(thread);
    }
    if !is_target(task.pid()) || task.is_kernel_thread() {
        return None;
    }
    let fresh = Thread {
        blocked_since: since,
        ..Thread::zeroed()
    };
    threads::insert(global, fresh);
    let thread = known_thread(global);
    if thread.is_none() {
        output.lose(Class::Blocks);
    }
    thread
}

/// What the thread that has just got a CPU is to report, once it runs on its own stack.
pub struct Resumption {
    /// When it got the CPU, or zero if it has nothing to report.
    pub time: u64,
    /// Not empty if its block is reported as the last of a sum.
    sum: BlockSum,
}

#[inline(always)]
pub fn leave(output: &mut Output, thread: &mut Thread, task: TypedTask, state: u16) {
    thread.blocked_since = if state & SLEEPING != 0 {
        output.time
    } else {
        0
    };
    let flags = if thread.blocked_since != 0 {
        wait_flags(thread, task)
    } else {
        0
    };
    thread.announced = flags.into();
    if flags != 0 {
        // Sent now, because a thread that waits for a hung GPU never resumes.
        let record = FenceRecord {
            header: output.header(kind::WAIT_BEGUN, flags, task.tid()),
            fence: thread.fence,
            pid: task.pid(),
            ..FenceRecord::zeroed()
        };
        output.send(Class::Jobs, &record);
    }
}

#[inline(always)]
pub fn arrive(output: &mut Output, cpu: &mut Cpu, thread: &mut Thread) {
    if thread.blocked_since == 0 {
        return;
    }
    let for_gpu = thread.announced != 0 || waits_for_gpu(thread);
    // What a block from before the recording was shows only in the thread's own registers.
    if !for_gpu && config!(blocks) == blocks::GPU && thread.blocked_since != BEFORE_RECORDING.0 {
        return thread.end_block();
    }
    let (since, time) = (thread.blocked_since, output.time);
    if for_gpu || time - since >= LONG_BLOCK.0 || cpu.short_blocks.spend(time) {
        (cpu.resumption.time, cpu.resumption.sum.ns) = (time, Nanos::ZERO);
        return;
    }
    thread.end_block();
    output.tally.summed_blocks += 1;
    if let Some(sum) = thread.short_blocks.add(since, time, &mut cpu.short_blocks) {
        cpu.resumption = Resumption { time, sum };
    }
}

#[inline(always)]
fn wait_flags(thread: &Thread, task: TypedTask) -> u8 {
    match thread.in_fence_wait {
        0 => wait_flag(UserRegisters::of(task)),
        _ => flag::IN_GPU_WAIT,
    }
}

#[inline(always)]
fn waits_for_gpu(thread: &Thread) -> bool {
    thread.in_fence_wait != 0 || thread.fence.seqno != 0
}

/// `waker` is `None` for an interrupt, and 0 for a thread that is not recorded.
#[inline(always)]
pub fn wake(
    ctx: &impl EbpfContext,
    output: &mut Output,
    cpu: &Cpu,
    woken: TypedTask,
    waker: Option<u32>,
) {
    let Some(thread) = thread(output, woken, BEFORE_RECORDING.0) else {
        return;
    };
    (thread.waker, thread.is_woken_by_thread) = (waker.unwrap_or(0), waker.is_some().into());
    if cpu.signalling.seqno != 0 || thread.in_fence_wait == 0 {
        thread.fence = cpu.signalling;
    }
    let may_have_origin = thread.waker != 0 || thread.wakes_without_job != 0;
    if config!(handoffs) != 0 && may_have_origin && thread.wakes_without_job < WAKES_WITHOUT_JOB {
        follow_handoff(ctx, output, thread, woken);
    }
}

/// Sends the waker's stack, if it may be giving `woken` work to submit.
#[inline(always)]
fn follow_handoff(
    ctx: &impl EbpfContext,
    output: &mut Output,
    thread: &mut Thread,
    woken: TypedTask,
) {
    // Who frees a lock gives no work: its waiter goes on with what it had.
    thread.on_lock = u8::from(lock::is_awaited_by(woken)) * flag::ON_LOCK;
    if thread.on_lock != 0 || thread.waker == 0 {
        return;
    }
    thread.wakes_without_job += 1;
    let (pid, tid) = (woken.pid(), woken.tid());
    if tid != pid.main_thread() && pid == TypedTask::current().pid() && !waits_for_gpu(thread) {
        stack::send(ctx, output, Slot::Handoff, tid);
    }
}

/// Sends what is left of the current thread's short blocks, as it exits.
#[inline(always)]
pub fn exit(output: &mut Output) {
    let task = TypedTask::current();
    if let Some(thread) = known_thread(task.global_tid())
        && thread.short_blocks.sum.ns != Nanos::ZERO
    {
        send_sum(output, task, thread.short_blocks.sum);
        thread.short_blocks.sum.ns = Nanos::ZERO;
    }
}

#[inline(always)]
fn send_sum(output: &mut Output, task: TypedTask, sum: BlockSum) {
    let record = ShortBlocksRecord {
        header: output.header(kind::SHORT_BLOCKS, 0, task.tid()),
        sum,
        pid: task.pid(),
        padding: 0,
    };
    output.send(Class::Blocks, &record);
}

#[inline(always)]
fn resume(ctx: &impl EbpfContext, program: Program) {
    let (Some(cpu), global) = (Cpu::this(), TypedTask::current().global_tid()) else {
        return;
    };
    // Some kernels report no switch away from certain tasks, which would cost the next its block.
    let is_unexpected = cpu.expected != global + 1 && cpu.expected != 0;
    if cpu.resumption.time == 0 && !is_unexpected {
        return;
    }
    let mut until = core::mem::take(&mut cpu.resumption.time);
    cpu.expected = global + 1;
    let (Some(mut output), Some(thread)) = (Output::open(program), known_thread(global)) else {
        return;
    };
    if is_unexpected {
        arrive(&mut output, cpu, thread);
        until = core::mem::take(&mut cpu.resumption.time);
    }
    if until == 0 {
        return;
    }
    if cpu.resumption.sum.ns != Nanos::ZERO {
        send_sum(&mut output, TypedTask::current(), cpu.resumption.sum);
    } else {
        send_block(&mut output, thread, until);
    }
    if config!(blocks) == blocks::ALL {
        stack::send(ctx, &mut output, Slot::Resume, Tid::NONE);
    }
}

#[inline(always)]
fn send_block(output: &mut Output, thread: &mut Thread, until: u64) {
    let task = TypedTask::current();
    let in_call = wait_flags(thread, task);
    let flags = match in_call {
        flag::IN_SYNCOBJ_WAIT if thread.fence.seqno != 0 => flag::IN_GPU_WAIT,
        // A host semaphore, or a compositor's release.
        flag::IN_SYNCOBJ_WAIT if thread.is_woken_by_thread != 0 => 0,
        _ => in_call,
    };
    let record = BlockRecord {
        header: output.header(kind::BLOCK, flags | thread.on_lock, task.tid()),
        since: Time(thread.blocked_since),
        until: Time(until),
        fence: thread.fence,
        pid: task.pid(),
        waker: Tid(thread.waker),
    };
    if in_call != 0 || waits_for_gpu(thread) {
        output.send(Class::Jobs, &record);
    } else if config!(blocks) != blocks::GPU {
        output.send(Class::Blocks, &record);
    }
    thread.end_block();
    if thread.in_fence_wait == 0 {
        thread.fence = Fence::default();
    }
}

#[raw_tracepoint]
fn on_resume(ctx: RawTracePointContext) -> u32 {
    resume(&ctx, Program::Resume);
    0
}

#[kprobe]
fn on_resume_probe(ctx: ProbeContext) -> u32 {
    resume(&ctx, Program::ResumeProbe);
    0
}
