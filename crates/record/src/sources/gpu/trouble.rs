//! Page faults, timeouts and resets.

use gputrace_ebpf::program::Program;

use super::clients::{self, AMDGPU, Feature, I915, XE};
use crate::kernel::{Types, Unavailable};
use crate::sources::{Hooks, Probe, Role, Source};

pub const SOURCE: Source = Source {
    name: "gpu-trouble",
    summary: "GPU page faults, timeouts and resets, with the process at fault",
    role: Role::Default,
    max_arguments: 0,
    probe: |probe| clients::source(probe, FEATURES, "i915 or a driver on the DRM scheduler"),
};

const FEATURES: &[Feature] = &[
    Feature {
        name: "scheduler timeouts",
        loaded_if: "drm_sched_entity_push_job",
        add: scheduler_timeouts,
    },
    Feature {
        name: "amdgpu faults",
        loaded_if: AMDGPU,
        add: amdgpu_faults,
    },
    Feature {
        name: "amdgpu timeouts and resets",
        loaded_if: AMDGPU,
        add: amdgpu_resets,
    },
    Feature {
        name: "i915 timeouts and resets",
        loaded_if: I915,
        add: i915_resets,
    },
    Feature {
        name: "xe faults",
        loaded_if: XE,
        add: xe_faults,
    },
    Feature {
        name: "xe timeouts and resets",
        loaded_if: XE,
        add: xe_resets,
    },
];

type Added = Result<(), Unavailable>;

/// Hooks a function that resets something at its entry and its return.
fn reset(hooks: &mut Hooks, probe: &Probe, program: Program, name: &str, takes: &[&str]) -> Added {
    hooks.function(probe.kernel, program, name, takes)?;
    hooks.function(probe.kernel, Program::ResetReturn, name, &[])?;
    Ok(())
}

fn scheduler_jobs(probe: &mut Probe, types: Types) -> Added {
    // Only for its offsets.
    super::scheduler::hooks(probe)?;
    probe.config.trouble.job_scheduler = types.field::<u64>("drm_sched_job.sched")?;
    Ok(())
}

fn scheduler_timeouts(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    hooks.function(
        probe.kernel,
        Program::JobTimer,
        "drm_sched_job_timedout",
        &["work_struct"],
    )?;
    let layout = &mut probe.config.trouble;
    layout.scheduler_timer = types.start("drm_gpu_scheduler.work_tdr.work")?;
    layout.scheduler_pending = types.field::<[u64; 2]>("drm_gpu_scheduler.pending_list")?;
    layout.job_link = types.field::<[u64; 2]>("drm_sched_job.list")?;
    scheduler_jobs(probe, types)
}

fn amdgpu_faults(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    let kernel = probe.kernel;
    hooks.tracepoint(
        kernel,
        Program::AmdgpuInterrupt,
        "amdgpu_iv",
        &["_", "amdgpu_iv_entry"],
    )?;
    hooks.tracepoint(
        kernel,
        Program::AmdgpuRegister,
        "amdgpu_device_rreg",
        &["_"; 3],
    )?;
    // The program steps through the clients as through an array of pointers.
    types.field::<u64>("amdgpu_irq_client.sources")?;
    if types.size("amdgpu_irq_client")? != 8 {
        return Err(Unavailable::unknown_kernel("amdgpu_irq_client has grown"));
    }
    let layout = &mut probe.config.trouble;
    layout.amdgpu_drm = types.start("amdgpu_device.ddev")?;
    layout.amdgpu_first_ih = types.start("amdgpu_device.irq.ih")?;
    layout.amdgpu_soft_ih = types.start("amdgpu_device.irq.ih_soft")?;
    layout.amdgpu_ih_size = types.size("amdgpu_ih_ring")?;
    layout.amdgpu_irq_clients = types.start("amdgpu_device.irq.client")?;
    layout.amdgpu_fault_source = types.start("amdgpu_device.gmc.vm_fault")?;
    layout.iv_ih = types.field::<u64>("amdgpu_iv_entry.ih")?;
    layout.iv_client = types.field::<u32>("amdgpu_iv_entry.client_id")?;
    layout.iv_source = types.field::<u32>("amdgpu_iv_entry.src_id")?;
    layout.iv_pasid = types.field::<u32>("amdgpu_iv_entry.pasid")?;
    layout.iv_data = types.field::<[u32; 4]>("amdgpu_iv_entry.src_data")?;
    clients::amdgpu(probe, types)
}

fn amdgpu_resets(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    hooks.function(
        probe.kernel,
        Program::AmdgpuTimeout,
        "amdgpu_job_timedout",
        &["drm_sched_job"],
    )?;
    reset(
        hooks,
        probe,
        Program::AmdgpuReset,
        "amdgpu_device_gpu_recover",
        &["amdgpu_device", "amdgpu_job"],
    )?;
    types.check_first("amdgpu_job.base")?;
    let layout = &mut probe.config.trouble;
    layout.amdgpu_drm = types.start("amdgpu_device.ddev")?;
    layout.amdgpu_job_pasid = types.field::<u32>("amdgpu_job.pasid")?;
    layout.amdgpu_ring_scheduler = types.start("amdgpu_ring.sched")?;
    layout.amdgpu_ring_device = types.field::<u64>("amdgpu_ring.adev")?;
    scheduler_jobs(probe, types)?;
    clients::amdgpu(probe, types)
}

fn i915_resets(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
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
    (super::i915::SOURCE.probe)(probe)?;
    let layout = &mut probe.config.trouble;
    layout.i915_context_pid = types.field::<u64>("i915_gem_context.pid")?;
    layout.i915_gt_i915 = types.field::<u64>("intel_gt.i915")?;
    clients::common(probe, types)
}

fn xe_queues(probe: &mut Probe, types: Types) -> Added {
    types.check_first("xe_device.drm")?;
    let layout = &mut probe.config.trouble;
    layout.xe_queue_vm = types.field::<u64>("xe_exec_queue.vm")?;
    layout.xe_queue_gt = types.field::<u64>("xe_exec_queue.gt")?;
    layout.xe_queue_name = types.start("xe_exec_queue.name")?;
    layout.xe_gt_tile = types.field::<u64>("xe_gt.tile")?;
    layout.xe_tile_device = types.field::<u64>("xe_tile.xe")?;
    clients::xe(probe, types)
}

fn xe_faults(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    let kernel = probe.kernel;
    hooks.tracepoint(kernel, Program::XeFault, "xe_vma_pagefault", &["xe_vma"])?;
    hooks.tracepoint(
        kernel,
        Program::XeMemoryError,
        "xe_exec_queue_memory_cat_error",
        &["xe_exec_queue"],
    )?;
    types.check_first("xe_vm.gpuvm")?;
    let layout = &mut probe.config.trouble;
    layout.xe_vma_vm = types.field::<u64>("xe_vma.gpuva.vm")?;
    layout.xe_vma_start = types.field::<u64>("xe_vma.gpuva.va.addr")?;
    layout.xe_vma_bytes = types.field::<u64>("xe_vma.gpuva.va.range")?;
    layout.xe_vm_drm = types.field::<u64>("xe_vm.gpuvm.drm")?;
    xe_queues(probe, types)
}

fn xe_resets(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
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
    let layout = &mut probe.config.trouble;
    layout.xe_job_queue = types.field::<u64>("xe_sched_job.q")?;
    layout.xe_queue_guc = types.field::<u64>("xe_exec_queue.guc")?;
    layout.xe_guc_state = types.field::<u32>("xe_guc_exec_queue.state")?;
    layout.xe_gt_reset_work = types.start("xe_gt.reset.worker")?;
    scheduler_jobs(probe, types)?;
    xe_queues(probe, types)
}
