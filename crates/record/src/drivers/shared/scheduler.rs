//! Jobs of any driver that uses the DRM scheduler.

use gputrace_ebpf::config::SchedulerLayout;
use gputrace_ebpf::program::Program;

use super::{fence_hooks, follow_containers, may_preempt_tracepoints, require_driver};
use crate::kernel::Unavailable;
use crate::sources::{Hooks, Probe, Role, Source};

pub const SOURCE: Source = Source {
    name: "drm-sched",
    summary: "jobs of any driver on the DRM scheduler",
    role: Role::Jobs,
    max_arguments: 0,
    probe: |probe| hooks(probe)?.into_source(),
};

/// Queue, dependency, run and done: before Linux 6.17, and from it on.
const OLD_NAMES: [&str; 4] = [
    "drm_sched_job",
    "drm_sched_job_wait_dep",
    "drm_run_job",
    "drm_sched_process_job",
];
const NEW_NAMES: [&str; 4] = [
    "drm_sched_job_queue",
    "drm_sched_job_add_dep",
    "drm_sched_job_run",
    "drm_sched_job_done",
];

const BLOCKED: &str = "drm_sched_job_unschedulable";

pub fn hooks(probe: &mut Probe) -> Result<Hooks, Unavailable> {
    let kernel = probe.kernel;
    let [queue, dependency, run, done] = if kernel.has_tracepoint(NEW_NAMES[0]) {
        NEW_NAMES
    } else {
        OLD_NAMES
    };
    // ROCm's packaged driver brings its own copy of the scheduler.
    require_driver(probe, &["gpu_sched", "amd_sched"], queue)?;
    let mut hooks = fence_hooks(probe)?;
    let types = hooks.tracepoint(kernel, Program::JobQueue, queue, &["drm_sched_job"])?;
    if may_preempt_tracepoints(kernel) {
        hooks.tracepoint(kernel, Program::JobQueueAgain, queue, &["drm_sched_job"])?;
    }
    let awaited = &["drm_sched_job", "dma_fence"];
    hooks.tracepoint(kernel, Program::JobDependency, dependency, awaited)?;
    // `drm_sched_job_add_dep` lists only the fences that are known as the job is queued. Those that
    // the driver's `prepare_job` returns, such as amdgpu's wait for a VMID, come by here.
    if kernel.has_tracepoint(BLOCKED) {
        hooks.tracepoint(kernel, Program::JobDependency, BLOCKED, awaited)?;
    }
    follow_containers(&mut hooks, probe);
    hooks.tracepoint(kernel, Program::JobRun, run, &["drm_sched_job"])?;
    hooks.tracepoint(kernel, Program::JobDone, done, &["drm_sched_fence"])?;
    probe.config.scheduler = SchedulerLayout {
        job_fence: types.field::<u64>("drm_sched_job.s_fence")?,
        fence_finished: types.start("drm_sched_fence.finished")?,
        fence_parent: types.field::<u64>("drm_sched_fence.parent")?,
        fence_scheduler: types.field::<u64>("drm_sched_fence.sched")?,
        name: types.field::<u64>("drm_gpu_scheduler.name")?,
        device: types.field::<u64>("drm_gpu_scheduler.dev")?,
        job_scheduler: types.field::<u64>("drm_sched_job.sched")?,
        ..probe.config.scheduler
    };
    Ok(hooks)
}
