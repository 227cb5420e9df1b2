//! xe's page faults, timeouts and resets.

use gputrace_ebpf::program::Program;

use crate::drivers::shared::{Added, Feature, scheduler, trouble::reset};
use crate::kernel::Types;
use crate::sources::{Hooks, Probe};

pub const FEATURES: &[Feature] = &[
    Feature {
        name: "xe faults",
        add: faults,
    },
    Feature {
        name: "xe timeouts and resets",
        add: resets,
    },
];

fn queues(probe: &mut Probe, types: Types) -> Added {
    types.check_first("xe_device.drm")?;
    let layout = &mut probe.config.xe;
    layout.queue_vm = types.field::<u64>("xe_exec_queue.vm")?;
    layout.queue_gt = types.field::<u64>("xe_exec_queue.gt")?;
    layout.queue_name = types.start("xe_exec_queue.name")?;
    layout.gt_tile = types.field::<u64>("xe_gt.tile")?;
    layout.tile_device = types.field::<u64>("xe_tile.xe")?;
    super::clients(probe, types)
}

fn faults(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    let kernel = probe.kernel;
    hooks.tracepoint(kernel, Program::XeFault, "xe_vma_pagefault", &["xe_vma"])?;
    hooks.tracepoint(
        kernel,
        Program::XeMemoryError,
        "xe_exec_queue_memory_cat_error",
        &["xe_exec_queue"],
    )?;
    types.check_first("xe_vm.gpuvm")?;
    let layout = &mut probe.config.xe;
    layout.vma_vm = types.field::<u64>("xe_vma.gpuva.vm")?;
    layout.vma_start = types.field::<u64>("xe_vma.gpuva.va.addr")?;
    layout.vma_bytes = types.field::<u64>("xe_vma.gpuva.va.range")?;
    layout.vm_drm = types.field::<u64>("xe_vm.gpuvm.drm")?;
    queues(probe, types)
}

fn resets(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    let kernel = probe.kernel;
    hooks.tracepoint(
        kernel,
        Program::XeTimeout,
        "xe_sched_job_timedout",
        &["xe_sched_job"],
    )?;
    hooks.tracepoint(
        kernel,
        Program::XeEngineReset,
        "xe_exec_queue_reset",
        &["xe_exec_queue"],
    )?;
    reset(
        hooks,
        probe,
        Program::XeReset,
        "gt_reset_worker",
        &["work_struct"],
    )?;
    types.check_first("xe_sched_job.drm")?;
    let layout = &mut probe.config.xe;
    layout.job_queue = types.field::<u64>("xe_sched_job.q")?;
    layout.queue_guc = types.field::<u64>("xe_exec_queue.guc")?;
    layout.guc_state = types.field::<u32>("xe_guc_exec_queue.state")?;
    layout.gt_reset_work = types.start("xe_gt.reset.worker")?;
    scheduler::hooks(probe)?;
    queues(probe, types)
}
