//! amdgpu: the scheduler's events, with the driver's own around them.

mod ftrace;
pub mod kfd;
mod memory;
mod sensors;
mod trouble;

use gputrace_correlate::Quirks;
use gputrace_ebpf::program::Program;
use gputrace_trace::errno;

use super::Driver;
use super::shared::{self, Added};
use super::shared::{add_submit_call, require_driver, scheduler};
use crate::kernel::Types;
use crate::sources::{Probe, Probed, Role, Source};

pub const DRIVER: Driver = Driver {
    name: "amdgpu",
    // `amdgpu_xcp_dev_alloc` adds seven for each MI300, whether or not it is partitioned.
    partitions: Some("amdgpu_xcp"),
    loaded_if: "btf_trace_amdgpu_cs_ioctl",
    sources: &[SOURCE, kfd::SOURCE],
    job_programs: &[
        Program::SubmitCall,
        Program::AmdgpuUserJob,
        Program::JobQueue,
        Program::JobRun,
        Program::JobDone,
    ],
    marks_user_jobs: true,
    memory: memory::FEATURES,
    trouble: trouble::FEATURES,
    sensors: sensors::counters,
    ftrace: ftrace::parse,
    quirks: Quirks {
        // Before Vega the address is only in a register, which `gmc_v8_0_process_interrupt` reads.
        fault_address_follows: true,
        timeout_error: Some(errno::ETIME),
        memory_domain: |domain| {
            let names = "system gtt vram gds gws oa preempt doorbell mmio";
            names.split(' ').nth(domain as usize)
        },
        ..Quirks::NONE
    },
    ioctls: Some(|devices| Box::new(kfd::Calls::new(kfd::Kfd::of(devices).gpus(devices)))),
    // `gpu_busy_percent` leaves out the copy and video engines.
    counts_as_busy: |engine| engine.starts_with("gfx") || engine.starts_with("comp"),
    has_rocm: true,
    fdinfo_omits_idle_engines: true,
    ..Driver::GENERIC
};

const SOURCE: Source = Source {
    name: "amdgpu",
    summary: "amdgpu jobs, with a program's own told from the driver's",
    role: Role::Jobs,
    max_arguments: 0,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    require_driver(probe, &[DRIVER.name], "amdgpu_cs_ioctl")?;
    let mut hooks = scheduler::hooks(probe)?;
    let types = hooks.tracepoint(
        probe.kernel,
        Program::AmdgpuUserJob,
        "amdgpu_cs_ioctl",
        &["amdgpu_job"],
    )?;
    types.check_first("amdgpu_job.base")?;
    // Closer to the ring than the scheduler's event, and fired again for a job that is resubmitted.
    hooks.tracepoint(
        probe.kernel,
        Program::JobRun,
        "amdgpu_sched_run_job",
        &["amdgpu_job"],
    )?;
    add_submit_call(&mut hooks, probe, "amdgpu_cs_ioctl");
    hooks.into_source()
}

/// The offsets that lead from an address space to its process.
fn clients(probe: &mut Probe, types: Types) -> Added {
    shared::clients::common(probe, types)?;
    types.check_first("amdgpu_fpriv.vm")?;
    let layout = &mut probe.config.amdgpu;
    layout.drm_files = types.field::<[u64; 2]>("drm_device.filelist")?;
    layout.file_link = types.field::<[u64; 2]>("drm_file.lhead")?;
    layout.file_private = types.field::<u64>("drm_file.driver_priv")?;
    layout.vm_pasid = types.field::<u32>("amdgpu_vm.pasid")?;
    layout.vm_task_info = types.start("amdgpu_vm.task_info")?;
    layout.task_info_is_apart = types.field::<u64>("amdgpu_vm.task_info").is_ok().into();
    layout.task_info_tgid = types.field::<u32>("amdgpu_task_info.tgid")?;
    layout.task_info_name = types.field::<[u8; 16]>("amdgpu_task_info.process_name")?;
    Ok(())
}
