//! amdgpu's buffers.

use gputrace_ebpf::program::Program;

use crate::drivers::shared::{
    Added, Feature,
    memory::{MOVE, ttm},
};
use crate::kernel::Types;
use crate::sources::{Hooks, Probe};

pub const FEATURES: &[Feature] = &[Feature {
    name: "amdgpu buffers",
    add: buffers,
}];

fn buffers(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    let (kernel, moved) = (probe.kernel, &["amdgpu_bo", "_", "_"]);
    hooks.tracepoint(
        kernel,
        Program::AmdgpuCreate,
        "amdgpu_bo_create",
        &["amdgpu_bo"],
    )?;
    hooks.tracepoint(kernel, Program::AmdgpuMove, "amdgpu_bo_move", moved)?;
    hooks.function(kernel, Program::BufferMoving, "amdgpu_bo_move", MOVE)?;
    let layout = &mut probe.config.amdgpu;
    layout.ttm = types.start("amdgpu_bo.tbo")?;
    layout.mapping = types.field::<u64>("amdgpu_bo.vm_bo")?;
    layout.mapping_vm = types.field::<u64>("amdgpu_vm_bo_base.vm")?;
    super::clients(probe, types)?;
    ttm(probe, types)
}
