//! CPU counters by thread: what each CPU's perf events gained while a target ran there.
//!
//! Both programs run with interrupts off, and never in an NMI, so they may share [`Baseline`].

use core::mem::MaybeUninit;

use aya_ebpf::{
    helpers::generated::{bpf_perf_event_read, bpf_perf_event_read_value},
    macros::{map, perf_event, raw_tracepoint},
    maps::{PerCpuArray, PerfEventArray},
    programs::{PerfEventContext, RawTracePointContext},
};
use bytemuck::bytes_of;
use gputrace_ebpf::{
    program::Program,
    record::{Count, CountsRecord, MAX_COUNTS, kind},
    tally::Class,
};

use crate::{
    kernel::{at_most, cpu},
    output::Output,
    task::{Task, is_target},
};

struct Baseline {
    /// The task that was last seen to get the CPU, or zero.
    task: u64,
    /// Whether `counts` were read then, as they are for a target.
    valid: bool,
    counts: [Count; MAX_COUNTS],
    /// Kept here, as clearing one on the stack at each switch would be slow.
    record: CountsRecord,
}

#[map]
static COUNTER_BASELINE: PerCpuArray<Baseline> = PerCpuArray::with_max_entries(1, 0);

/// A map for each event, as the loader gives a perf event array one entry for each CPU.
macro_rules! event_arrays {
    ($($slot:literal => $events:ident),*) => {
        $(
            #[map]
            static $events: PerfEventArray<u32> = PerfEventArray::new(0);
        )*

        #[inline(always)]
        fn advance_all(baseline: &mut Baseline) {
            $(
                if $slot < config!(cpu_counters.events) {
                    advance(&$events, &mut baseline.counts[$slot], &mut baseline.record.counts[$slot]);
                }
            )*
        }
    };
}

event_arrays!(0 => CPU_EVENTS_0, 1 => CPU_EVENTS_1, 2 => CPU_EVENTS_2, 3 => CPU_EVENTS_3,
    4 => CPU_EVENTS_4, 5 => CPU_EVENTS_5, 6 => CPU_EVENTS_6, 7 => CPU_EVENTS_7,
    8 => CPU_EVENTS_8, 9 => CPU_EVENTS_9);

/// Moves `last` to the event's reading, and puts the difference in `gain`.
#[inline(always)]
fn advance(events: &PerfEventArray<u32>, last: &mut Count, gain: &mut Count) {
    let events = core::ptr::from_ref(events).cast_mut().cast();
    if config!(cpu_counters.timed) == 0 {
        // SAFETY: a map is its definition. An error is the same at each call, so it gains nothing.
        let value = unsafe { bpf_perf_event_read(events, cpu().into()) };
        // The count goes back when a CPU that was unplugged gets a new event.
        let change = value.wrapping_sub(core::mem::replace(&mut last.value, value));
        gain.value = (change as i64).max(0) as u64;
        return;
    }
    let mut now = MaybeUninit::<Count>::uninit();
    // SAFETY: `Count` has the layout of `bpf_perf_event_value`, and the helper fills all of it,
    // with zeros if it fails.
    let now = unsafe {
        bpf_perf_event_read_value(
            events,
            cpu().into(),
            now.as_mut_ptr().cast(),
            size_of::<Count>() as u32,
        );
        now.assume_init()
    };
    gain.value = now.value.saturating_sub(last.value);
    gain.enabled = now.enabled.saturating_sub(last.enabled);
    gain.running = now.running.saturating_sub(last.running);
    (last.value, last.enabled, last.running) = (now.value, now.enabled, now.running);
}

/// Credits `ran` with the counts since the last reading. `next` has the CPU from now on.
#[inline(always)]
fn account(program: Program, ran: Task, next: Task) {
    let (Some(mut output), Some(baseline)) =
        (Output::open(program), COUNTER_BASELINE.get_ptr_mut(0))
    else {
        return;
    };
    // SAFETY: the slot is this CPU's, and its users run with interrupts off.
    let baseline = unsafe { &mut *baseline };
    let pid = ran.pid();
    let (ran_target, seen) = (is_target(pid), baseline.task == ran.0);
    // If its arrival went unseen, its counts cannot be told from those of the task before it.
    if ran_target && !seen && baseline.task != 0 {
        output.lose(Class::Counters);
    }
    let credited = ran_target && seen && baseline.valid;
    (baseline.task, baseline.valid) = (next.0, is_target(next.pid()));
    if !credited && !baseline.valid {
        return;
    }
    advance_all(baseline);
    if credited {
        let record = &mut baseline.record;
        record.header = output.header(kind::COUNTS, 0, ran.tid());
        record.pid = pid;
        let used = CountsRecord::size_with(config!(cpu_counters.events) as usize);
        let used = at_most::<{ size_of::<CountsRecord>() as u64 }>(used as u64);
        if let Some(bytes) = bytes_of(record).get(..used as usize) {
            output.send_bytes(Class::Counters, bytes);
        }
    }
}

#[raw_tracepoint]
fn on_counter_switch(ctx: RawTracePointContext) -> u32 {
    account(Program::CounterSwitch, Task(ctx.arg(1)), Task(ctx.arg(2)));
    0
}

/// For threads that keep the CPU for long. It is attached to a timer, never to the PMU.
#[perf_event]
fn on_counter_tick(_: PerfEventContext) -> u32 {
    account(Program::CounterTick, Task::current(), Task::current());
    0
}
