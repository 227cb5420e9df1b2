//! xe: the scheduler's events, from a scheduler for each exec queue.

mod memory;
mod sensors;
mod trouble;

use gputrace_correlate::Quirks;
use gputrace_ebpf::config::xe::Layout;
use gputrace_ebpf::program::Program;
use gputrace_trace::errno;

use super::Driver;
use super::shared::{self, Added};
use super::shared::{add_submit_call, require_driver, scheduler};
use crate::kernel::Types;
use crate::sources::{Probe, Probed, Role, Source};

pub const DRIVER: Driver = Driver {
    name: "xe",
    loaded_if: "btf_trace_xe_sched_job_exec",
    sources: &[SOURCE],
    job_programs: &[
        Program::SubmitCall,
        Program::XeUserJob,
        Program::JobQueue,
        Program::JobRun,
        Program::JobDone,
    ],
    marks_user_jobs: true,
    memory: memory::FEATURES,
    trouble: trouble::FEATURES,
    sensors: sensors::counters,
    quirks: Quirks {
        // Each exec queue has a scheduler, named by engine class and GuC id. The firmware shares
        // the engines among them, so their jobs overlap on one row.
        engine_name: |queue| queue.trim_end_matches(|c: char| c.is_ascii_digit()),
        // Up to Linux 6.18, `guc_exec_queue_run_job` returns no fence for a long-running queue.
        finishes_early_without_fence: true,
        timeout_error: Some(errno::ETIME),
        memory_domain: |domain| match domain {
            // Stolen memory has TTM's last number, which has grown.
            7.. => Some("stolen"),
            _ => ["system", "gtt", "vram", "vram1"]
                .get(domain as usize)
                .copied(),
        },
        ..Quirks::NONE
    },
    fdinfo_wakes: true,
    ..Driver::GENERIC
};

const SOURCE: Source = Source {
    name: "xe",
    summary: "xe jobs, by engine class",
    role: Role::Jobs,
    max_arguments: 0,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    require_driver(probe, &[DRIVER.name], "xe_sched_job_exec")?;
    let mut hooks = scheduler::hooks(probe)?;
    let types = hooks.tracepoint(
        probe.kernel,
        Program::XeUserJob,
        "xe_sched_job_exec",
        &["xe_sched_job"],
    )?;
    types.check_first("xe_sched_job.drm")?;
    probe.config.xe = Layout {
        job_queue: types.field::<u64>("xe_sched_job.q")?,
        queue_vm: types.field::<u64>("xe_exec_queue.vm")?,
        vm_file: types.field::<u64>("xe_vm.xef")?,
        ..probe.config.xe
    };
    // From Linux 6.18 on, TLB invalidations are ordered by a scheduler under their bind queue's name.
    if types.has("xe_dep_scheduler") {
        hooks.optional("telling TLB invalidations from jobs", |_| {
            let layout = &mut probe.config.scheduler;
            layout.ops = types.field::<u64>("drm_gpu_scheduler.ops")?;
            layout.ops_run_job = types.field::<u64>("drm_sched_backend_ops.run_job")?;
            layout.software_run_job = shared::address_of("xe_dep_scheduler_run_job")?;
            Ok(())
        });
    }
    add_submit_call(&mut hooks, probe, "xe_exec_ioctl");
    hooks.into_source()
}

/// The offsets that lead from an address space to its process.
fn clients(probe: &mut Probe, types: Types) -> Added {
    shared::clients::common(probe, types)?;
    probe.config.xe.vm_file = types.field::<u64>("xe_vm.xef")?;
    probe.config.xe.file_drm = types.field::<u64>("xe_file.drm")?;
    Ok(())
}
