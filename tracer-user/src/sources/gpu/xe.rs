//! xe: the scheduler's events, from a scheduler for each exec queue.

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
    add_submit_call(&mut hooks, probe, "xe_exec_ioctl");
    hooks.into_source()
}
