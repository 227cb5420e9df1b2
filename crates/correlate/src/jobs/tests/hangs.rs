//! Timeouts, resets and refused jobs.

use gputrace_trace::{Pid, Time};

use super::*;

fn time_out(correlators: &mut Correlators, time: u64, kind: u8, fence: Fence) {
    let JobRecord { header, name, .. } = record(time, kind, "gfx", fence);
    correlators.incident(&IncidentRecord {
        header,
        fence,
        name,
        pid: Pid(77),
        ..Zeroable::zeroed()
    });
}

fn cancel(correlators: &mut Correlators, time: u64, fence: Fence) {
    correlators.job(&JobRecord {
        error: -libc::ECANCELED,
        ..record(time, kind::JOB_FINISHED, "gfx", fence)
    });
}

fn timeouts(correlators: &Correlators) -> Vec<Vec<(String, Value)>> {
    let arguments = |item: &Item| match item {
        Item::Span(span) if &*span.name == "timeout" => {
            let owned = span
                .arguments
                .iter()
                .map(|(name, value)| (name.name().to_owned(), value.clone()));
            Some(owned.collect())
        }
        _ => None,
    };
    correlators.items.iter().filter_map(arguments).collect()
}

#[test]
fn a_reset_that_hands_jobs_over_again_keeps_the_hang_and_spares_the_next_job() {
    let (mut correlators, hung, next) = (correlators("rings"), fence(10, 1), fence(20, 1));
    play(
        &mut correlators,
        &[
            (10, kind::JOB_QUEUED, "gfx", hung),
            (20, kind::JOB_HANDED, "gfx", hung),
            (30, kind::JOB_QUEUED, "gfx", next),
            (40, kind::JOB_HANDED, "gfx", next),
        ],
    );
    time_out(&mut correlators, 2000 * MS, kind::TIMER_EXPIRED, hung);
    time_out(&mut correlators, 2001 * MS, kind::TIMEOUT, hung);
    play(
        &mut correlators,
        &[(2100 * MS, kind::JOB_HANDED, "gfx", hung)],
    );
    correlators.advance(Time(2101 * MS));
    play(
        &mut correlators,
        &[(2102 * MS, kind::JOB_HANDED, "gfx", next)],
    );
    cancel(&mut correlators, 2103 * MS, hung);
    play(
        &mut correlators,
        &[(2110 * MS, kind::JOB_FINISHED, "gfx", next)],
    );
    assert_eq!(timeouts(&correlators).len(), 1);
    let jobs = finish(correlators, 3000 * MS);
    let outline = |fence| (jobs[&fence].start.0, jobs[&fence].end.0, jobs[&fence].error);
    assert_eq!(outline(hung), (20, 2103 * MS, -libc::ECANCELED));
    assert_eq!(outline(next), (2103 * MS, 2110 * MS, 0));
}

#[test]
fn a_job_that_the_driver_refuses_takes_no_time_from_the_running_one() {
    let (mut correlators, running, refused) = (correlators("rings"), fence(10, 1), fence(20, 1));
    play(
        &mut correlators,
        &[
            (10, kind::JOB_QUEUED, "gfx", running),
            (20, kind::JOB_HANDED, "gfx", running),
            (30, kind::JOB_QUEUED, "gfx", refused),
            (40, kind::JOB_HANDED, "gfx", refused),
        ],
    );
    cancel(&mut correlators, 50, refused);
    play(
        &mut correlators,
        &[(90, kind::JOB_FINISHED, "gfx", running)],
    );
    let jobs = finish(correlators, 100);
    assert_eq!(
        (jobs[&refused].run_ns().0, jobs[&running].run_ns().0),
        (0, 70)
    );
}

#[test]
fn a_hang_from_before_the_recording_has_the_process_that_the_driver_names() {
    let (mut correlators, hung) = (correlators("rings"), fence(10, 1));
    time_out(&mut correlators, 50, kind::TIMEOUT, hung);
    play(&mut correlators, &[(60, kind::JOB_FINISHED, "gfx", hung)]);
    assert!(timeouts(&correlators)[0].contains(&("pid".into(), Value::Integer(77))));
    let job = &finish(correlators, 100)[&hung];
    assert_eq!(
        (job.start.0, job.end.0, job.cut.start, job.error),
        (1, 60, true, -libc::ETIME)
    );
}

#[test]
fn a_timer_that_runs_out_on_a_finished_job_is_no_timeout() {
    let (mut correlators, done) = (correlators("other"), fence(10, 1));
    play(
        &mut correlators,
        &[
            (10, kind::JOB_HANDED, "gfx", done),
            (20, kind::JOB_FINISHED, "gfx", done),
        ],
    );
    time_out(&mut correlators, 30, kind::TIMER_EXPIRED, done);
    assert!(timeouts(&correlators).is_empty());
}
