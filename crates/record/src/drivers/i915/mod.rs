//! i915, on kernels that lack its low-level tracepoints, as distributions' do.

mod ftrace;
mod memory;
pub mod oa;
mod sensors;
mod trouble;

use gputrace_correlate::Quirks;
use gputrace_ebpf::config::i915::Layout;
use gputrace_ebpf::program::Program;
use gputrace_trace::Nanos;
use gputrace_trace::errno;

use super::Driver;
use super::shared::{Added, Feature};
use super::shared::{
    add_submit_call, address_of, fence_hooks, follow_containers, may_preempt_tracepoints,
    require_driver,
};
use crate::kernel::Types;
use crate::sources::Hooks;
use crate::sources::{Probe, Probed, Role, Source};

pub const DRIVER: Driver = Driver {
    name: "i915",
    loaded_if: "btf_trace_i915_request_add",
    sources: &[SOURCE],
    job_programs: &[
        Program::SubmitCall,
        Program::I915Add,
        Program::I915Submit,
        Program::I915Interrupt,
        Program::I915Retire,
    ],
    waits: &[Feature {
        name: "i915 waits",
        add: waits,
    }],
    memory: memory::FEATURES,
    trouble: trouble::FEATURES,
    sensors: sensors::counters,
    ftrace: ftrace::parse,
    quirks: Quirks {
        engine_name: |queue| virtual_engine_class(queue).unwrap_or(queue),
        is_load_balanced: |queue| virtual_engine_class(queue).is_some(),
        // With execlists, `execlists_dequeue` calls `__i915_request_submit` for each timeslice.
        hands_over_each_timeslice: true,
        signals_lazily: true,
        // One run of a program finds them all, and gives them one time.
        interrupt_ns: Nanos::ZERO,
        has_scheduled_fence: false,
        timeout_error: Some(errno::EIO),
        memory_domain: |domain| {
            ["system", "vram", "stolen", "stolen"]
                .get(domain as usize)
                .copied()
        },
        ..Quirks::NONE
    },
    oa_platform: oa::platform,
    ..Driver::GENERIC
};

const SOURCE: Source = Source {
    name: "i915",
    summary: "i915 jobs, ended by the engine's interrupt",
    role: Role::Jobs,
    max_arguments: 0,
    probe,
};

const REQUEST: &[&str] = &["i915_request"];

fn probe(probe: &mut Probe) -> Probed {
    require_driver(probe, &[DRIVER.name], "i915_request_add")?;
    let (kernel, mut hooks) = (probe.kernel, fence_hooks(probe)?);
    let types = hooks.tracepoint(kernel, Program::I915Add, "i915_request_add", REQUEST)?;
    if may_preempt_tracepoints(kernel) {
        hooks.tracepoint(kernel, Program::I915AddAgain, "i915_request_add", REQUEST)?;
    }
    hooks.function(
        kernel,
        Program::I915Submit,
        "__i915_request_submit",
        REQUEST,
    )?;
    hooks.function(kernel, Program::I915Interrupt, "signal_irq_work", &[])?;
    hooks.tracepoint(kernel, Program::I915Retire, "i915_request_retire", REQUEST)?;
    hooks.tracepoint(
        kernel,
        Program::I915Signal,
        "dma_fence_signaled",
        &["dma_fence"],
    )?;
    follow_containers(&mut hooks, probe);
    add_submit_call(&mut hooks, probe, "i915_gem_execbuffer2_ioctl");
    hooks.optional("dependencies", |hooks| {
        hooks
            .function(
                kernel,
                Program::I915Await,
                "i915_request_await_dma_fence",
                &["i915_request", "dma_fence"],
            )
            .map(drop)
    });
    hooks.optional("jobs from before the start", |_| {
        probe.config.i915.fence_ops = address_of("i915_fence_ops")?;
        Ok(())
    });

    types.check_first("i915_request.fence")?;
    probe.config.fence.listener_bit =
        types.enum_value("dma_fence_flag_bits", "DMA_FENCE_FLAG_ENABLE_SIGNAL_BIT")?;
    probe.config.i915 = Layout {
        request_engine: types.field::<u64>("i915_request.engine")?,
        request_context: types.field::<u64>("i915_request.context")?,
        request_hwsp: types.field::<u64>("i915_request.hwsp_seqno")?,
        context_gem: types.field::<u64>("intel_context.gem_context")?,
        engine_name: types.start("intel_engine_cs.name")?,
        engine_i915: types.field::<u64>("intel_engine_cs.i915")?,
        i915_device: types.field::<u64>("drm_i915_private.drm.dev")?,
        ..probe.config.i915
    };
    hooks.into_source()
}

/// `i915_request_wait_timeout` sleeps without passing the fence tracepoints.
fn waits(hooks: &mut Hooks, probe: &mut Probe, _: Types) -> Added {
    let kernel = probe.kernel;
    let types = hooks.tracepoint(
        kernel,
        Program::FenceWaitBegin,
        "i915_request_wait_begin",
        &["i915_request"],
    )?;
    types.check_first("i915_request.fence")?;
    hooks.tracepoint(kernel, Program::FenceWaitEnd, "i915_request_wait_end", &[])?;
    Ok(())
}

/// Engine classes, as the driver numbers them for itself.
const INTERNAL_CLASSES: [&str; 6] = ["rcs", "vcs", "vecs", "bcs", "other", "ccs"];

/// i915 names a virtual engine `vCLASSxCOUNT`. With GuC, it never learns which real one ran a job.
fn virtual_engine_class(queue: &str) -> Option<&'static str> {
    let (class, _) = queue.strip_prefix('v')?.split_once('x')?;
    INTERNAL_CLASSES.get(class.parse::<usize>().ok()?).copied()
}
