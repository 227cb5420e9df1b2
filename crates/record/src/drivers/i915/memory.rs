//! i915's buffers.

use gputrace_ebpf::program::Program;

use crate::drivers::shared::{Added, Feature, memory::gem};
use crate::kernel::Types;
use crate::sources::{Hooks, Probe};

pub const FEATURES: &[Feature] = &[Feature {
    name: "i915 buffers",
    add: buffers,
}];

fn buffers(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    hooks.tracepoint(
        probe.kernel,
        Program::I915Create,
        "i915_gem_object_create",
        &["drm_i915_gem_object"],
    )?;
    types.check_first("drm_i915_gem_object.base")?;
    let layout = &mut probe.config.i915;
    layout.region = types.field::<u64>("drm_i915_gem_object.mm.region")?;
    layout.region_type = types.field::<u16>("intel_memory_region.type")?;
    gem(probe, types)
}
