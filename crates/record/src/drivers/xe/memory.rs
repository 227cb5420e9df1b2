//! xe's buffers.

use gputrace_ebpf::program::Program;

use crate::drivers::shared::{
    Added, Feature,
    memory::{MOVE, ttm},
};
use crate::kernel::Types;
use crate::sources::{Hooks, Probe};

pub const FEATURES: &[Feature] = &[
    Feature {
        name: "xe moves",
        add: moves,
    },
    Feature {
        name: "xe buffer creation",
        add: creation,
    },
];

fn moves(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    let kernel = probe.kernel;
    hooks.tracepoint(
        kernel,
        Program::XeMove,
        "xe_bo_move",
        &["xe_bo", "_", "_", "_"],
    )?;
    hooks.function(kernel, Program::BufferMoving, "xe_bo_move", MOVE)?;
    types.check_first("xe_bo.ttm")?;
    probe.config.xe.buffer_vm = types.field::<u64>("xe_bo.vm")?;
    super::clients(probe, types)?;
    ttm(probe, types)
}

fn creation(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    hooks.tracepoint(probe.kernel, Program::XeCreate, "xe_bo_create", &["xe_bo"])?;
    types.check_first("xe_bo.ttm")?;
    ttm(probe, types)
}
