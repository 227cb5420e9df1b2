//! amdgpu's page faults, timeouts and resets.

use gputrace_ebpf::program::Program;

use crate::drivers::shared::{Added, Feature, scheduler, trouble::reset};
use crate::kernel::{Types, Unavailable};
use crate::sources::{Hooks, Probe};

pub const FEATURES: &[Feature] = &[
    Feature {
        name: "amdgpu faults",
        add: faults,
    },
    Feature {
        name: "amdgpu timeouts and resets",
        add: resets,
    },
];

fn faults(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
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
    let layout = &mut probe.config.amdgpu;
    layout.drm = types.start("amdgpu_device.ddev")?;
    layout.first_ih = types.start("amdgpu_device.irq.ih")?;
    layout.soft_ih = types.start("amdgpu_device.irq.ih_soft")?;
    layout.ih_size = types.size("amdgpu_ih_ring")?;
    layout.irq_clients = types.start("amdgpu_device.irq.client")?;
    layout.fault_source = types.start("amdgpu_device.gmc.vm_fault")?;
    layout.iv_ih = types.field::<u64>("amdgpu_iv_entry.ih")?;
    layout.iv_client = types.field::<u32>("amdgpu_iv_entry.client_id")?;
    layout.iv_source = types.field::<u32>("amdgpu_iv_entry.src_id")?;
    layout.iv_pasid = types.field::<u32>("amdgpu_iv_entry.pasid")?;
    layout.iv_data = types.field::<[u32; 4]>("amdgpu_iv_entry.src_data")?;
    super::clients(probe, types)
}

fn resets(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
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
    let layout = &mut probe.config.amdgpu;
    layout.drm = types.start("amdgpu_device.ddev")?;
    layout.job_pasid = types.field::<u32>("amdgpu_job.pasid")?;
    layout.ring_scheduler = types.start("amdgpu_ring.sched")?;
    layout.ring_device = types.field::<u64>("amdgpu_ring.adev")?;
    scheduler::hooks(probe)?;
    super::clients(probe, types)
}
