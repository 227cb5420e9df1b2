//! Context switches and wake-ups. They run with interrupts off, so they may share [`Cpu`] and a lane.
//! A task that wakes itself is the exception, but the kernel does not nest a program in itself.

use aya_ebpf::{
    EbpfContext,
    macros::{btf_tracepoint, map},
    maps::PerCpuArray,
    programs::BtfTracePointContext,
};
use gputrace_ebpf::{
    config::sched,
    program::Program,
    record::{Fence, SchedRecord, flag, kind},
};
use gputrace_primitives::Tid;

use crate::{
    blocking::{self, Resumption},
    kernel::{now, read},
    output::Output,
    run_queue,
    short_blocks::Budget,
    task::{TASK_UNINTERRUPTIBLE, Task, TypedTask, is_shown},
    threads::known_thread,
};

pub struct Cpu {
    /// The fence whose callback is running, or zeros.
    pub signalling: Fence,
    pub short_blocks: Budget,
    pub resumption: Resumption,
    /// The thread that the last switch gave the CPU, as its global id plus one.
    pub expected: u32,
    preempt_count: u64,
    /// When a thread last sent a packet to this machine itself, and its global id.
    looped_back: (u64, u32),
    lost: bool,
    /// The running thread's switch in was recorded, so its switch out must be.
    showing_thread: bool,
}

#[map]
static CPU: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);

impl Cpu {
    #[inline(always)]
    pub fn this() -> Option<&'static mut Self> {
        // SAFETY: the slot is this CPU's, and its users run with preemption off.
        Some(unsafe { &mut *CPU.get_ptr_mut(0)? })
    }

    #[inline(always)]
    fn send(&mut self, output: &mut Output, mut record: SchedRecord) {
        record.header.flags |= u8::from(self.lost) * flag::AFTER_LOSS;
        self.lost = !output.send_sched(&record);
    }

    /// Also true when the kernel gives no way to tell, so that no task is blamed wrongly.
    #[inline(always)]
    fn in_interrupt(&mut self) -> bool {
        if config!(interrupt.bits) == 0 {
            return true;
        }
        if self.preempt_count == 0 {
            let distance = i64::from(config!(interrupt.rq_to_preempt_count) as i32);
            self.preempt_count = run_queue::this().wrapping_add_signed(distance);
        }
        read::<u32>(self.preempt_count) & config!(interrupt.bits) != 0
    }

    /// For an interrupt. A packet to this machine is delivered by a soft interrupt that its sender
    /// runs at once, so the sender is the true waker.
    #[inline(always)]
    fn delivers_own_packet(&mut self, current: u32) -> bool {
        const SOFTIRQ: u32 = 0x100;
        const AT_ONCE_NS: u64 = 500_000;
        self.looped_back.1 == current
            && current != 0
            && read::<u32>(self.preempt_count) & config!(interrupt.bits) == SOFTIRQ
            && now() < core::mem::take(&mut self.looped_back).0 + AT_ONCE_NS
    }

    /// For an interrupt. `__run_hrtimer` names its timer in the clock's base while it runs it.
    #[inline(always)]
    fn in_timer(&self) -> bool {
        /// The monotonic, real-time and boot-time clocks, on which programs sleep.
        const CLOCKS: u32 = 3;
        let stride = config!(interrupt.timer_stride);
        let running = |clock: u32| {
            let distance = config!(interrupt.preempt_count_to_timer).wrapping_add(clock * stride);
            read::<u64>((self.preempt_count).wrapping_add_signed((distance as i32).into())) != 0
        };
        stride != 0 && (0..CLOCKS).any(running)
    }
}

/// The thread's id, or 0 if the recording leaves it out. A known thread is a target's.
#[inline(always)]
fn shown_tid(task: TypedTask, is_known: impl Fn() -> bool) -> u32 {
    if config!(sched) != sched::ALL && !is_known() && !is_shown(task.pid()) {
        0
    } else {
        task.tid().0
    }
}

/// As `__trace_sched_switch_state` in include/trace/events/sched.h.
#[inline(always)]
fn reported_state(preempted: bool, state: u32) -> u16 {
    const REPORTED: u32 = 0x7f;
    const DEAD: u32 = 0x80;
    const IDLE: u32 = 0x402;
    const RTLOCK_WAIT_OR_FROZEN: u32 = 0x9000;
    let state = match state {
        _ if preempted => 0x100,
        _ if state & IDLE == IDLE => 0x80,
        _ if state & RTLOCK_WAIT_OR_FROZEN != 0 => TASK_UNINTERRUPTIBLE,
        _ if state & DEAD != 0 => read::<u32>(at!(Task::current().0, task.exit_state)) & REPORTED,
        _ => state & REPORTED,
    };
    state as u16
}

#[btf_tracepoint(function = "sched_switch")]
fn on_switch(ctx: BtfTracePointContext) -> u32 {
    let (Some(mut output), Some(cpu)) = (Output::open(Program::Switch), Cpu::this()) else {
        return 0;
    };
    let (previous, next) = (TypedTask::argument(&ctx, 1), TypedTask::argument(&ctx, 2));
    let next_global = next.global_tid();
    let state = reported_state(ctx.arg::<u64>(0) as u8 != 0, ctx.arg::<u64>(3) as u32);
    cpu.signalling = Fence::default();

    let mut known = [false; 2];
    if config!(blocks) != 0 {
        if let Some(thread) = blocking::thread(&mut output, previous, 0) {
            known[0] = true;
            blocking::leave(&mut output, thread, previous, state);
        }
        (cpu.resumption.time, cpu.expected) = (0, next_global + 1);
        if let Some(thread) = known_thread(next_global) {
            known[1] = true;
            blocking::arrive(&mut output, cpu, thread);
        }
    }
    if config!(sched) != sched::NONE {
        let (from, to) = (
            shown_tid(previous, || known[0]),
            shown_tid(next, || known[1]),
        );
        if from != 0 || to != 0 || cpu.showing_thread {
            cpu.showing_thread = to != 0;
            let header = output.header(kind::SWITCH, previous.quota_flag(), Tid(from));
            let record = SchedRecord {
                header,
                subject: Tid(to),
                priority: next.priority(),
                detail: state,
            };
            cpu.send(&mut output, record);
        }
    }
    0
}

#[inline(always)]
fn wake(ctx: &BtfTracePointContext, program: Program) {
    let (Some(mut output), Some(cpu)) = (Output::open(program), Cpu::this()) else {
        return;
    };
    let woken = TypedTask::argument(ctx, 0);
    let subject = shown_tid(woken, || known_thread(woken.global_tid()).is_some());
    if subject == 0 {
        return;
    }
    let waker = TypedTask::current();
    let current = waker.global_tid();
    let interrupt = cpu.in_interrupt() && !cpu.delivers_own_packet(current);
    let running = shown_tid(waker, || known_thread(current).is_some());
    if config!(sched) != sched::NONE {
        let mut flags = woken.quota_flag();
        if interrupt {
            flags |= flag::INTERRUPT | (u8::from(cpu.in_timer()) * flag::TIMER);
        }
        let record = SchedRecord {
            header: output.header(kind::WAKING, flags, Tid(running)),
            subject: Tid(subject),
            priority: woken.priority(),
            detail: woken.cpu(),
        };
        cpu.send(&mut output, record);
    }
    if config!(blocks) != 0 && program == Program::Waking {
        let waker = (!interrupt).then_some(running);
        blocking::wake(ctx, &mut output, cpu, woken, waker);
    }
}

/// `netif_rx`, which the loopback and veth devices call as they send. A network card's driver calls
/// it in an interrupt, if at all.
#[btf_tracepoint(function = "netif_rx")]
fn on_loopback(ctx: BtfTracePointContext) -> u32 {
    if let (Some(_), Some(cpu)) = (Output::open(Program::Loopback), Cpu::this())
        && !cpu.in_interrupt()
    {
        cpu.looped_back = (now(), ctx.pid());
    }
    0
}

#[btf_tracepoint(function = "sched_waking")]
fn on_waking(ctx: BtfTracePointContext) -> u32 {
    wake(&ctx, Program::Waking);
    0
}

#[btf_tracepoint(function = "sched_wakeup_new")]
fn on_waking_new(ctx: BtfTracePointContext) -> u32 {
    wake(&ctx, Program::WakingNew);
    0
}
