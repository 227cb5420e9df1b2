//! Tells the user what a capture lacks, what follows from that, and how to record it next time.

use std::cmp::Reverse;

use gputrace_trace::Nanos;
use gputrace_trace::text::printable;
use gputrace_trace::units::duration;

use super::event::{Kind, Stage, Wake};
use super::survey::Survey;

pub fn notes(survey: &Survey, has_flags: bool) -> Vec<String> {
    let has_jobs = survey.has_scheduled_jobs() || survey.has_requests();
    let has_wakeups = survey.has(Kind::Wake(Wake::Waking)) || survey.has(Kind::Wake(Wake::Woken));
    let has_hand_overs = [Stage::Ready, Stage::Handed, Stage::Loaded]
        .into_iter()
        .any(|stage| survey.has_stage(stage));
    let lacks = [
        (
            survey.has_unsure_times,
            "times have no unit and are taken as nanoseconds, which is wrong for the clocks x86-tsc and counter",
        ),
        (
            survey.lacks_job_ends(),
            "jobs are left out, as no event ends them; record dma_fence_signaled too",
        ),
        (
            survey.rings.values().any(|ring| ring.is_ambiguous()),
            "several GPUs have rings of one name, and the events do not tell them apart: they share \
             a row, and the starts of jobs that overlap there are wrong",
        ),
        (
            survey.has_requests() && !has_hand_overs,
            "no event shows a request reach the engine, so run times are upper bounds",
        ),
        (
            survey.has_scheduled_jobs() && !survey.has(Kind::Dependency),
            "no event names a job's dependencies, so its time in the queue all counts as waiting for the engine",
        ),
        (
            has_jobs && !survey.has(Kind::Switch),
            "there is no sched_switch, so CPU time is unknown",
        ),
        (
            !survey.has_process_ids,
            "there are no process ids, so threads from before the capture are shown as processes",
        ),
        (
            has_wakeups && !has_flags,
            "there are no flags to tell a wake-up by a thread from one by an interrupt, so no waker is named",
        ),
    ];
    let lacks = lacks.into_iter().filter(|lack| lack.0);
    (skipped(survey).into_iter().chain(gaps(survey)))
        .chain(lacks.map(|lack| lack.1.into()))
        .collect()
}

fn skipped(survey: &Survey) -> Vec<String> {
    const SHOWN: usize = 4;
    let mut events: Vec<_> = survey.unknown_events.iter().collect();
    events.sort_by_key(|&(_, count)| Reverse(count));
    let mut names: Vec<_> = (events.iter().take(SHOWN))
        .map(|(name, count)| format!("{count} {}", printable(name)))
        .collect();
    let others: u64 = events.iter().skip(SHOWN).map(|event| event.1).sum();
    names.extend((others > 0).then(|| format!("{others} others")));
    let events = (!names.is_empty()).then(|| {
        format!(
            "skipped events that gputrace does not read: {}",
            names.join(", ")
        )
    });
    let lines = survey.first_unknown_line.map(|first| {
        let count = survey.unknown_lines;
        format!("skipped lines that are no events: {count}, the first at line {first}")
    });
    events.into_iter().chain(lines).collect()
}

fn gaps(survey: &Survey) -> Option<String> {
    let first = survey.gaps.first()?;
    let length: Nanos = (survey.gaps.iter().map(|gap| gap.time.end - gap.time.start)).sum();
    let whole = duration(survey.time.end - survey.time.start);
    Some(match survey.gaps.len() {
        1 if first.time.start == survey.time.start => format!(
            "some CPUs' events are missing from the first {} of {whole}, which is marked as a loss; \
             `report --from {:.3}s` leaves it out",
            duration(length),
            length.0.div_ceil(1_000_000) as f64 / 1e3,
        ),
        _ => format!(
            "ftrace lost events during {} of {whole}, which is marked; record with larger buffers",
            duration(length)
        ),
    })
}
