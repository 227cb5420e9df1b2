//! amdgpu: the scheduler's events, with the driver's own around them.

use gputrace_ebpf::program::Program;

use super::{add_submit_call, require_driver, scheduler};
use crate::sources::{Probe, Probed, Role, Source};

pub const SOURCE: Source = Source {
    name: "amdgpu",
    summary: "amdgpu jobs, with a program's own told from the driver's",
    role: Role::Jobs,
    max_arguments: 0,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    require_driver(probe, "amdgpu", "amdgpu_cs_ioctl")?;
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
