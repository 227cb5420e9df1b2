//! i915, on kernels that lack its low-level tracepoints, as distributions' do.

use gputrace_ebpf::config::I915Layout;
use gputrace_ebpf::program::Program;

use super::{add_submit_call, fence_hooks, fence_ops, may_preempt_tracepoints, require_driver};
use crate::sources::{Probe, Probed, Role, Source};

pub const SOURCE: Source = Source {
    name: "i915",
    summary: "i915 jobs, ended by the engine's interrupt",
    role: Role::Jobs,
    max_arguments: 0,
    probe,
};

const REQUEST: &[&str] = &["i915_request"];

fn probe(probe: &mut Probe) -> Probed {
    require_driver(probe, "i915", "i915_request_add")?;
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
        probe.config.symbols.i915_fence_ops = fence_ops(probe.kernel, "i915_fence_ops")?;
        Ok(())
    });

    types.check_first("i915_request.fence")?;
    probe.config.fence.listener_bit =
        types.enum_value("dma_fence_flag_bits", "DMA_FENCE_FLAG_ENABLE_SIGNAL_BIT")?;
    probe.config.i915 = I915Layout {
        request_engine: types.field::<u64>("i915_request.engine")?,
        request_context: types.field::<u64>("i915_request.context")?,
        request_hwsp: types.field::<u64>("i915_request.hwsp_seqno")?,
        context_gem: types.field::<u64>("intel_context.gem_context")?,
        engine_name: types.start("intel_engine_cs.name")?,
        engine_i915: types.field::<u64>("intel_engine_cs.i915")?,
        i915_device: types.field::<u64>("drm_i915_private.drm.dev")?,
        ..I915Layout::default()
    };
    hooks.into_source()
}
