//! Engines that do not run their jobs one after another. The events are constructed from the
//! drivers' source, since no mock preempts or has firmware.

use gputrace_trace::{Nanos, Time};

use super::*;

const HANDED: u8 = kind::JOB_HANDED;
const FINISHED: u8 = kind::JOB_FINISHED;

fn jobs_of(driver: &str, steps: &[(u64, u8, &str, Fence)]) -> HashMap<Fence, Job> {
    let mut correlators = correlators(driver);
    play(&mut correlators, steps);
    finish(correlators, 1000)
}

fn span(job: &Job) -> (u64, u64) {
    (job.start.0, job.end.0)
}

#[test]
fn firmware_queues_overlap_on_their_engine_class() {
    let (one, other) = (fence(10, 1), fence(20, 1));
    let mut correlators = correlators("firmware");
    play(
        &mut correlators,
        &[
            (10, kind::JOB_HANDED, "rcs2", one),
            (20, kind::JOB_HANDED, "rcs13", other),
            (50, kind::JOB_FINISHED, "rcs2", one),
            (60, kind::JOB_FINISHED, "rcs13", other),
        ],
    );
    let jobs = finish(correlators, 100);
    assert_eq!(
        (&*jobs[&other].engine.name, jobs[&other].start),
        ("rcs", Time(20))
    );
    assert_eq!(jobs[&one].engine, jobs[&other].engine);
}

#[test]
fn jobs_that_take_turns_keep_all_of_them() {
    let (one, next, other) = (fence(10, 1), fence(10, 2), fence(20, 1));
    let mut steps = Vec::new();
    for time in [10, 30, 50, 70] {
        steps.extend([one, next].map(|fence| (time, HANDED, "rcs0", fence)));
        steps.push((time + 10, HANDED, "rcs0", other));
    }
    steps.extend([(85, one), (90, other), (99, next)].map(|(at, job)| (at, FINISHED, "rcs0", job)));
    let jobs = jobs_of("timeslices", &steps);
    assert_eq!(
        [one, other, next].map(|fence| span(&jobs[&fence])),
        [(10, 85), (20, 90), (85, 99)]
    );
}

#[test]
fn a_job_that_is_overtaken_keeps_its_start() {
    let (game, compositor, later) = (fence(10, 1), fence(20, 1), fence(30, 1));
    let jobs = jobs_of(
        "timeslices",
        &[
            (5, kind::JOB_QUEUED, "rcs0", game),
            (10, HANDED, "rcs0", game),
            (40, HANDED, "rcs0", compositor),
            (50, FINISHED, "rcs0", compositor),
            (60, HANDED, "rcs0", later),
            (100, FINISHED, "rcs0", game),
            (120, FINISHED, "rcs0", later),
        ],
    );
    assert_eq!(
        [game, compositor, later].map(|fence| span(&jobs[&fence])),
        [(10, 100), (40, 50), (100, 120)]
    );
    assert_eq!(jobs[&game].behind, None);
}

#[test]
fn streams_on_a_virtual_engine_run_side_by_side() {
    let (one, next, other) = (fence(10, 1), fence(10, 2), fence(20, 1));
    let jobs = jobs_of(
        "timeslices",
        &[
            (10, HANDED, "balanced", one),
            (11, HANDED, "balanced", next),
            (12, HANDED, "balanced", other),
            (50, FINISHED, "balanced", one),
            (52, FINISHED, "balanced", other),
            (90, FINISHED, "balanced", next),
        ],
    );
    assert_eq!(
        [one, other, next].map(|fence| span(&jobs[&fence])),
        [(10, 50), (12, 52), (50, 90)]
    );
}

#[test]
fn a_job_without_a_hardware_fence_has_no_known_end() {
    let (mut correlators, job) = (correlators("firmware"), fence(10, 1));
    play(&mut correlators, &[(10, HANDED, "ccs4", job)]);
    let mut done = record(15, FINISHED, "ccs4", job);
    done.header.flags = flag::NO_HARDWARE_FENCE;
    correlators.job(&done);
    let job = &finish(correlators, 100)[&job];
    assert_eq!((job.run_ns(), job.cut.end), (Nanos::ZERO, true));
}
