//! xe: the scheduler's events, from a scheduler for each exec queue.

use gputrace_ebpf::config::XeLayout;
use gputrace_ebpf::program::Program;

use super::{add_submit_call, require_driver, scheduler};
use crate::sources::{Probe, Probed, Role, Source};

pub const SOURCE: Source = Source {
    name: "xe",
    summary: "xe jobs, by engine class",
    role: Role::Jobs,
    max_arguments: 0,
    probe,
};

fn probe(probe: &mut Probe) -> Probed {
    require_driver(probe, "xe", "xe_sched_job_exec")?;
    let mut hooks = scheduler::hooks(probe)?;
    let types = hooks.tracepoint(
        probe.kernel,
        Program::XeUserJob,
        "xe_sched_job_exec",
        &["xe_sched_job"],
    )?;
    types.check_first("xe_sched_job.drm")?;
    probe.config.xe = XeLayout {
        job_queue: types.field::<u64>("xe_sched_job.q")?,
        queue_vm: types.field::<u64>("xe_exec_queue.vm")?,
        vm_file: types.field::<u64>("xe_vm.xef")?,
        ..XeLayout::default()
    };
    add_submit_call(&mut hooks, probe, "xe_exec_ioctl");
    hooks.into_source()
}
