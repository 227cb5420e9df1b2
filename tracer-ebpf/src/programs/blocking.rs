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
    record::{BlockRecord, Fence, FenceRecord, flag, kind},
    tally::Class,
};

use crate::{
    output::Output,
    sched::Cpu,
    stack::{self, Slot},
    task::{Task, TypedTask, is_target},
    threads::{self, known_thread},
    wait::in_wait_ioctl,
};

/// Blocks of this length and more are never thinned.
const LONG_BLOCK_NS: u64 = 1_000_000;
const BUDGET_WINDOW_NS: u64 = 100_000_000;
const SHORT_BLOCKS_PER_WINDOW: u32 = 20;
/// A thread that is woken this often without submitting a job is not a driver's helper.
const WAKES_WITHOUT_JOB: u32 = 4;
const BEFORE_RECORDING: u64 = 1;
/// The reported states S, D, T, t, P and I.
const SLEEPING: u16 = 0xcf;

#[derive(Clone, Copy, Zeroable)]
pub struct Thread {
    /// Zero while it is not blocked.
    blocked_since: u64,
    pub fence: Fence,
    waker: u32,
    /// Non-zero between the tracepoints of a wait for `fence`.
    pub in_fence_wait: u32,
    pub wakes_without_job: u32,
    /// Non-zero when the start of this block was sent, so that its end must be.
    announced: u32,
}

/// The state of a target's thread, which begins as blocked since `since`.
#[inline(always)]
pub fn thread(
    output: &mut Output,
    task: impl Fn() -> Task,
    global: u32,
    since: u64,
) -> Option<&'static mut Thread> {
    if let Some(thread) = known_thread(global) {
        return Some(thread);
    }
    let task = task();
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

/// Limits the rate of short blocks on one CPU.
pub struct Budget {
    window_start: u64,
    spent: u32,
}

impl Budget {
    #[inline(always)]
    fn spend(&mut self, time: u64) -> bool {
        if time - self.window_start >= BUDGET_WINDOW_NS {
            *self = Self {
                window_start: time,
                spent: 0,
            };
        }
        self.spent += 1;
        self.spent <= SHORT_BLOCKS_PER_WINDOW
    }
}

#[inline(always)]
pub fn leave(output: &mut Output, thread: &mut Thread, global: u32, state: u16) {
    thread.blocked_since = if state & SLEEPING != 0 {
        output.time
    } else {
        0
    };
    let waiting = thread.blocked_since != 0 && (thread.in_fence_wait != 0 || in_wait_ioctl());
    thread.announced = waiting.into();
    if waiting {
        let task = Task::current();
        // Sent now, because a thread that waits for a hung GPU never resumes.
        let record = FenceRecord {
            header: output.header(kind::WAIT_BEGUN, 0, task.local_tid(global)),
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
    if !for_gpu && config!(blocks) == blocks::GPU {
        thread.blocked_since = 0;
        return;
    }
    cpu.report_block = for_gpu
        || output.time - thread.blocked_since >= LONG_BLOCK_NS
        || cpu.short_blocks.spend(output.time);
    if !cpu.report_block {
        thread.blocked_since = 0;
        output.tally.thinned_blocks += 1;
    }
}

#[inline(always)]
fn waits_for_gpu(thread: &Thread) -> bool {
    thread.in_fence_wait != 0 || thread.fence.seqno != 0
}

#[inline(always)]
pub fn wake(ctx: &impl EbpfContext, output: &mut Output, cpu: &Cpu, woken: TypedTask, waker: u32) {
    let global = woken.global_tid();
    let Some(thread) = thread(output, || woken.untyped(), global, BEFORE_RECORDING) else {
        return;
    };
    thread.waker = waker;
    if cpu.signalling.seqno != 0 || thread.in_fence_wait == 0 {
        thread.fence = cpu.signalling;
    }
    if config!(handoffs) != 0 && waker != 0 && thread.wakes_without_job < WAKES_WITHOUT_JOB {
        thread.wakes_without_job += 1;
        let woken = woken.untyped();
        let (pid, tid) = (woken.pid(), woken.local_tid(global));
        if tid != pid && pid == Task::current().pid() && !waits_for_gpu(thread) {
            stack::send(ctx, output, Slot::Handoff, tid);
        }
    }
}

#[inline(always)]
fn resume(ctx: &impl EbpfContext, program: Program) {
    let Some(cpu) = Cpu::this().filter(|cpu| cpu.report_block) else {
        return;
    };
    cpu.report_block = false;
    let (Some(mut output), Some(thread)) = (Output::open(program), known_thread(ctx.pid())) else {
        return;
    };
    let task = Task::current();
    let flags = u8::from(thread.in_fence_wait != 0 || in_wait_ioctl()) * flag::IN_GPU_WAIT;
    let record = BlockRecord {
        header: output.header(kind::BLOCK, flags, task.tid()),
        since: thread.blocked_since,
        fence: thread.fence,
        pid: task.pid(),
        waker: thread.waker,
    };
    if flags != 0 || waits_for_gpu(thread) {
        output.send(Class::Jobs, &record);
    } else {
        output.send(Class::Blocks, &record);
    }
    thread.blocked_since = 0;
    if thread.in_fence_wait == 0 {
        thread.fence = Fence::default();
    }
    if config!(blocks) == blocks::ALL {
        stack::send(ctx, &mut output, Slot::Resume, 0);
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
