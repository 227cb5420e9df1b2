//! i915's timeouts and resets.

use gputrace_ebpf::program::Program;

use crate::drivers::shared::{Added, Feature, clients, trouble::reset};
use crate::kernel::Types;
use crate::sources::{Hooks, Probe};

pub const FEATURES: &[Feature] = &[Feature {
    name: "i915 timeouts and resets",
    add: resets,
}];

fn resets(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    hooks.function(
        probe.kernel,
        Program::I915Guilty,
        "__i915_request_reset",
        &["i915_request", "_"],
    )?;
    reset(
        hooks,
        probe,
        Program::I915EngineReset,
        "__intel_engine_reset_bh",
        &["intel_engine_cs"],
    )?;
    reset(
        hooks,
        probe,
        Program::I915Reset,
        "intel_gt_reset",
        &["intel_gt"],
    )?;
    // Only for its offsets.
    super::probe(probe)?;
    let layout = &mut probe.config.i915;
    layout.context_pid = types.field::<u64>("i915_gem_context.pid")?;
    layout.gt_i915 = types.field::<u64>("intel_gt.i915")?;
    clients::common(probe, types)
}
