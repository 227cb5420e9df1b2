//! Buffers that are created, moved and evicted.

use gputrace_ebpf::program::Program;

use super::clients::{self, AMDGPU, Feature, I915, XE};
use crate::kernel::{Types, Unavailable};
use crate::sources::{Hooks, Probe, Role, Source};

pub const SOURCE: Source = Source {
    name: "gpu-memory",
    summary: "buffers that are created, moved and evicted, and by whom",
    role: Role::Default,
    max_arguments: 0,
    probe: |probe| clients::source(probe, FEATURES, "amdgpu, i915 or xe"),
};

const FEATURES: &[Feature] = &[
    Feature {
        name: "amdgpu buffers",
        loaded_if: AMDGPU,
        add: amdgpu,
    },
    Feature {
        name: "i915 buffers",
        loaded_if: I915,
        add: i915,
    },
    Feature {
        name: "xe moves",
        loaded_if: XE,
        add: xe_moves,
    },
    Feature {
        name: "xe buffer creation",
        loaded_if: XE,
        add: xe_creation,
    },
];

/// A `move` callback's buffer, and whether it is evicted.
const MOVE: &[&str] = &["ttm_buffer_object", "_", "ttm_operation_ctx"];

fn gem(probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    let layout = &mut probe.config.memory;
    layout.gem_size = types.field::<u64>("drm_gem_object.size")?;
    layout.gem_drm = types.field::<u64>("drm_gem_object.dev")?;
    layout.gem_handles = types.field::<u32>("drm_gem_object.handle_count")?;
    clients::common(probe, types)
}

fn ttm(probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    types.check_first("ttm_buffer_object.base")?;
    let layout = &mut probe.config.memory;
    layout.ttm_resource = types.field::<u64>("ttm_buffer_object.resource")?;
    layout.ttm_type = types.field::<u32>("ttm_buffer_object.type")?;
    layout.ttm_type_kernel = types.enum_value("ttm_bo_type", "ttm_bo_type_kernel")?;
    layout.resource_domain = types.field::<u32>("ttm_resource.mem_type")?;
    gem(probe, types)
}

fn amdgpu(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    let (kernel, moved) = (probe.kernel, &["amdgpu_bo", "_", "_"]);
    hooks.tracepoint(
        kernel,
        Program::AmdgpuCreate,
        "amdgpu_bo_create",
        &["amdgpu_bo"],
    )?;
    hooks.tracepoint(kernel, Program::AmdgpuMove, "amdgpu_bo_move", moved)?;
    hooks.function(kernel, Program::BufferMoving, "amdgpu_bo_move", MOVE)?;
    let layout = &mut probe.config.memory;
    layout.amdgpu_ttm = types.start("amdgpu_bo.tbo")?;
    layout.amdgpu_mapping = types.field::<u64>("amdgpu_bo.vm_bo")?;
    layout.amdgpu_mapping_vm = types.field::<u64>("amdgpu_vm_bo_base.vm")?;
    clients::amdgpu(probe, types)?;
    ttm(probe, types)
}

fn i915(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    hooks.tracepoint(
        probe.kernel,
        Program::I915Create,
        "i915_gem_object_create",
        &["drm_i915_gem_object"],
    )?;
    types.check_first("drm_i915_gem_object.base")?;
    let layout = &mut probe.config.memory;
    layout.i915_region = types.field::<u64>("drm_i915_gem_object.mm.region")?;
    layout.i915_region_type = types.field::<u16>("intel_memory_region.type")?;
    gem(probe, types)
}

fn xe_moves(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    let kernel = probe.kernel;
    hooks.tracepoint(
        kernel,
        Program::XeMove,
        "xe_bo_move",
        &["xe_bo", "_", "_", "_"],
    )?;
    hooks.function(kernel, Program::BufferMoving, "xe_bo_move", MOVE)?;
    types.check_first("xe_bo.ttm")?;
    probe.config.memory.xe_vm = types.field::<u64>("xe_bo.vm")?;
    clients::xe(probe, types)?;
    ttm(probe, types)
}

fn xe_creation(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Result<(), Unavailable> {
    hooks.tracepoint(probe.kernel, Program::XeCreate, "xe_bo_create", &["xe_bo"])?;
    types.check_first("xe_bo.ttm")?;
    ttm(probe, types)
}
