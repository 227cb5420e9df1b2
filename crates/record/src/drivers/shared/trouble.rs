//! Page faults, timeouts and resets.

use gputrace_ebpf::program::Program;

use super::clients::{self, Added, Feature};
use crate::kernel::Types;
use crate::sources::{Hooks, Probe, Role, Source};

pub const SOURCE: Source = Source {
    name: "gpu-trouble",
    summary: "GPU page faults, timeouts and resets, with the process at fault",
    role: Role::Default,
    max_arguments: 0,
    probe: |probe| {
        let mut hooks = Hooks::default();
        let any = clients::add(&mut hooks, probe, "drm_sched_entity_push_job", SCHEDULER)
            | clients::add_drivers(&mut hooks, probe, |driver| driver.trouble);
        clients::source(hooks, any)
    },
};

const SCHEDULER: &[Feature] = &[Feature {
    name: "scheduler timeouts",
    add: scheduler_timeouts,
}];

/// Hooks a function that resets something at its entry and its return.
pub fn reset(
    hooks: &mut Hooks,
    probe: &Probe,
    program: Program,
    name: &str,
    takes: &[&str],
) -> Added {
    hooks.function(probe.kernel, program, name, takes)?;
    hooks.function(probe.kernel, Program::ResetReturn, name, &[])?;
    Ok(())
}

fn scheduler_timeouts(hooks: &mut Hooks, probe: &mut Probe, types: Types) -> Added {
    hooks.function(
        probe.kernel,
        Program::JobTimer,
        "drm_sched_job_timedout",
        &["work_struct"],
    )?;
    let layout = &mut probe.config.scheduler;
    layout.timer = types.start("drm_gpu_scheduler.work_tdr.work")?;
    layout.pending = types.field::<[u64; 2]>("drm_gpu_scheduler.pending_list")?;
    layout.job_link = types.field::<[u64; 2]>("drm_sched_job.list")?;
    // Only its offsets are wanted.
    super::scheduler::hooks(probe).map(drop)
}
