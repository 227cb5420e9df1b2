//! Context switches and wake-ups.

use gputrace_ebpf::config::InterruptLayout;
use gputrace_ebpf::program::Program;

use super::{Hooks, Probe, Probed, Role, Sched, Source};
use crate::kernel::{Types, Unavailable, run_queue};

pub const SOURCE: Source = Source {
    name: "sched",
    summary: "context switches and wake-ups, as --sched narrows them; sched:self adds gputrace's own",
    role: Role::Default,
    max_arguments: 1,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    if probe.settings.sched == Sched::None {
        return Err(Unavailable::absent(
            "--sched none is set",
            "use --sched all or --sched target",
        ));
    }
    if let Some(other) = probe.arguments.iter().find(|&word| word != "self") {
        let reason = format!("it has no argument {other}");
        return Err(Unavailable::new(reason, "use sched:self"));
    }
    let hooks = hooks(probe)?;
    probe.config.shows_tracer = (!probe.arguments.is_empty()).into();
    probe.config.sched = probe.settings.sched as u32;
    hooks.into_source()
}

/// Also needed by sources that follow blocking, whether or not switches are recorded.
pub fn hooks(probe: &mut Probe) -> Result<Hooks, Unavailable> {
    let (kernel, mut hooks) = (probe.kernel, Hooks::default());
    hooks.tracepoint(
        kernel,
        Program::Switch,
        "sched_switch",
        &["_", "task_struct", "task_struct", "_"],
    )?;
    hooks.tracepoint(kernel, Program::Waking, "sched_waking", &["task_struct"])?;
    hooks.tracepoint(
        kernel,
        Program::WakingNew,
        "sched_wakeup_new",
        &["task_struct"],
    )?;
    hooks.optional("wakers", |_| {
        probe.config.interrupt = interrupt_layout(kernel.types())?;
        Ok(())
    });
    if kernel.has_tracepoint("netif_rx") {
        hooks.tracepoint(kernel, Program::Loopback, "netif_rx", &[])?;
    }
    Ok(hooks)
}

/// The preempt count lies at a fixed distance from the CPU's run queue.
fn interrupt_layout(types: Types) -> Result<InterruptLayout, Unavailable> {
    run_queue::layout(types)?;
    let in_hot_area = || {
        Some(
            types.per_cpu_offset("pcpu_hot")?
                + types.field::<u32>("pcpu_hot.preempt_count").ok()?,
        )
    };
    let count = types.per_cpu_offset("__preempt_count").or_else(in_hot_area);
    let (count, run_queue) = count
        .zip(types.per_cpu_offset("runqueues"))
        .ok_or_else(|| Unavailable::unknown_kernel("BTF does not place the preempt count"))?;
    // The NMI, hard interrupt and serving-softirq bits. Kernels that count how often interrupts are
    // disabled put that count where the first two were (include/linux/preempt.h).
    let bits = match types.per_cpu_offset("local_interrupt_disable_state") {
        Some(_) => 0x1f00_0100,
        None => 0x00ff_0100,
    };
    let timers = || {
        let first = types.per_cpu_offset("hrtimer_bases")?
            + types.start("hrtimer_cpu_base.clock_base").ok()?
            + types.field::<u64>("hrtimer_clock_base.running").ok()?;
        Some((
            first.wrapping_sub(count),
            types.size("hrtimer_clock_base").ok()?,
        ))
    };
    let (preempt_count_to_timer, timer_stride) = timers().unwrap_or_default();
    Ok(InterruptLayout {
        bits,
        preempt_count_to_timer,
        timer_stride,
        rq_to_preempt_count: count.wrapping_sub(run_queue),
        ..InterruptLayout::default()
    })
}
