//! The job correlator against a simulated GPU, and against a capture from a real one.

mod hangs;
mod sharing;

use std::collections::HashMap;
use std::process::Command;

use bytemuck::Zeroable;
use gputrace_ebpf::record::{Header, IncidentRecord, kind};
use gputrace_testing::{seeded, shared_data};
use gputrace_trace::text::kernel_buffer;
use gputrace_trace::{Loss, Nanos, Pid, Tid, Time, Value, errno};
use proptest::prelude::*;

use super::*;
use crate::{Correlators, Quirks, Setup};

const MS: u64 = 1_000_000;

fn fence(context: u64, seqno: u64) -> Fence {
    Fence { context, seqno }
}

/// The submitter's pid and tid are the fence's context.
fn record(time: u64, kind: u8, engine: &str, fence: Fence) -> JobRecord {
    let pid = fence.context as u32;
    let name = EngineName {
        device: kernel_buffer(b"gpu"),
        engine: kernel_buffer(engine.as_bytes()),
    };
    JobRecord {
        header: Header {
            time: Time(time),
            kind,
            flags: 0,
            cpu: 0,
            tid: Tid(pid),
        },
        fence,
        pid: Pid(pid),
        error: 0,
        name,
    }
}

/// The kinds of driver that the tests have.
fn quirks(driver: &str) -> &'static Quirks {
    // Most tests count in single nanoseconds.
    const EXACT: Quirks = Quirks {
        interrupt_ns: Nanos::ZERO,
        ..Quirks::NONE
    };
    match driver {
        "silicon" => &Quirks::NONE,
        "rings" => &Quirks {
            fault_address_follows: true,
            timeout_error: Some(errno::ETIME),
            ..EXACT
        },
        "timeslices" => &Quirks {
            hands_over_each_timeslice: true,
            is_load_balanced: |queue| queue == "balanced",
            ..EXACT
        },
        "firmware" => &Quirks {
            engine_name: |queue| &queue[..3],
            finishes_early_without_fence: true,
            ..EXACT
        },
        _ => &EXACT,
    }
}

fn correlators(driver: &str) -> Correlators {
    let device = Arc::new(Device {
        bus_id: "gpu".into(),
        name: "GPU".into(),
        driver: driver.into(),
    });
    Correlators::new(Setup {
        start: Time(1),
        devices: vec![device],
        counter_interval: Nanos(1),
        quirks: QuirkTable(quirks),
        ..Setup::default()
    })
}

fn play(correlators: &mut Correlators, steps: &[(u64, u8, &str, Fence)]) {
    for &(time, kind, engine, fence) in steps {
        correlators.job(&record(time, kind, engine, fence));
    }
}

fn finish(mut correlators: Correlators, time: u64) -> HashMap<Fence, Job> {
    correlators.finish(Time(time));
    let mut jobs = HashMap::new();
    for item in correlators.items {
        if let Item::Job(job) = item {
            assert!(
                jobs.insert(super::fence_of(&job), *job).is_none(),
                "a job came out twice"
            );
        }
    }
    jobs
}

/// Runs `(gap, engine, length)` jobs on engines that hold two at a time.
/// Returns the records in order, and each job's true start and end.
fn simulate(script: &[(u64, usize, u64)]) -> (Vec<JobRecord>, HashMap<Fence, (u64, u64)>) {
    let (mut records, mut truth) = (Vec::new(), HashMap::new());
    let (mut now, mut ends) = (10, [[0u64; 2]; 2]);
    for (seqno, &(gap, engine, length)) in (1..).zip(script) {
        now += gap;
        let [before_last, last] = ends[engine];
        let handed = (now + 2).max(before_last + 1);
        let start = handed.max(last);
        ends[engine] = [last, start + length];
        let (name, fence) = (["gfx", "sdma"][engine], fence(10 + engine as u64, seqno));
        let stages = [
            (now, kind::JOB_QUEUED),
            (handed, kind::JOB_HANDED),
            (start + length, kind::JOB_FINISHED),
        ];
        records.extend(stages.map(|(time, kind)| record(time, kind, name, fence)));
        truth.insert(fence, (start, start + length));
    }
    records.sort_by_key(|record| record.header.time);
    (records, truth)
}

fn script() -> impl Strategy<Value = Vec<(u64, usize, u64)>> {
    prop::collection::vec((1..60u64, 0..2usize, 2..100u64), 1..60)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn every_job_gets_its_true_start_and_end(script in script()) {
        let (records, truth) = simulate(&script);
        let mut correlators = correlators("rings");
        records.iter().for_each(|record| correlators.job(record));
        let jobs = finish(correlators, MS);
        prop_assert!(jobs.values().all(|job| !job.cut.any()));
        prop_assert_eq!(jobs.iter().map(|(&fence, job)| (fence, (job.start.0, job.end.0))).collect::<HashMap<_, _>>(), truth);
    }

    #[test]
    fn a_loss_falsifies_no_job(script in script(), from in 0.0..1.0, count in 1..12usize) {
        let (records, truth) = simulate(&script);
        let first = (records.len() as f64 * from) as usize;
        let lost = first..records.len().min(first + count);
        let mut correlators = correlators("rings");
        records[..first].iter().for_each(|record| correlators.job(record));
        let (start, end) = (records[first].header.time, records[lost.end - 1].header.time);
        correlators.loss(Box::new(Loss { class: "jobs".into(), count: lost.len() as u64, start, end }));
        records[lost.end..].iter().for_each(|record| correlators.job(record));
        let jobs = finish(correlators, MS);
        // A job with a record outside the loss is there, and one that ended before it is whole.
        for record in records[..first].iter().chain(&records[lost.end..]) {
            prop_assert!(jobs.contains_key(&record.fence), "{:?} is missing", record.fence);
        }
        for record in records[..first].iter().filter(|record| record.header.kind == kind::JOB_FINISHED && record.header.time < start) {
            prop_assert!(!jobs[&record.fence].cut.any(), "{:?} is cut", record.fence);
        }
        // So is one that was queued after it.
        for record in records[lost.end..].iter().filter(|record| record.header.kind == kind::JOB_QUEUED && record.header.time > end) {
            prop_assert!(!jobs[&record.fence].cut.any(), "{:?} is cut", record.fence);
        }
        for (fence, job) in jobs {
            let (start, end) = truth[&fence];
            if !job.cut.any() {
                prop_assert_eq!((job.start.0, job.end.0), (start, end));
            } else if job.run_ns() > Nanos::ZERO {
                prop_assert!(start <= job.start.0 && job.end <= Time(end), "{job:?} really ran {start}..{end}");
            }
        }
    }
}

#[test]
fn jobs_in_flight_at_either_end_are_cut() {
    let [before, running, queued] = [1, 2, 3].map(|seqno| fence(10, seqno));
    let mut correlators = correlators("rings");
    play(
        &mut correlators,
        &[
            (20, kind::JOB_QUEUED, "gfx", running),
            (30, kind::JOB_HANDED, "gfx", running),
            (50, kind::JOB_FINISHED, "gfx", before),
            (60, kind::JOB_QUEUED, "gfx", queued),
        ],
    );
    let jobs = finish(correlators, 100);
    let shape = |fence| {
        let job: &Job = &jobs[&fence];
        (job.start.0, job.run_ns().0, job.cut.start, job.cut.end)
    };
    assert_eq!(shape(before), (1, 49, true, false));
    assert_eq!(shape(running), (50, 50, false, true));
    assert_eq!(shape(queued), (101, 0, false, true));
}

#[test]
fn a_hung_job_is_written_as_begun_once() {
    let mut correlators = correlators("rings");
    play(
        &mut correlators,
        &[
            (MS / 4, kind::JOB_HANDED, "gfx", fence(20, 1)),
            (MS / 2, kind::JOB_FINISHED, "gfx", fence(20, 1)),
            (MS, kind::JOB_QUEUED, "gfx", fence(10, 1)),
            (2 * MS, kind::JOB_HANDED, "gfx", fence(10, 1)),
        ],
    );
    let mut begun_by = |time| {
        correlators.advance(Time(time * MS));
        correlators
            .items
            .iter()
            .filter(|item| matches!(item, Item::JobBegun(job) if job.start == Time(2 * MS)))
            .count()
    };
    assert_eq!([begun_by(300), begun_by(500), begun_by(900)], [0, 1, 1]);
}

#[test]
fn a_long_job_from_before_the_recording_delays_the_start_of_the_next() {
    let (mut correlators, unseen, next) = (correlators("rings"), fence(10, 1), fence(20, 1));
    play(
        &mut correlators,
        &[
            (MS / 2, kind::JOB_FINISHED, "gfx", fence(30, 1)),
            (MS, kind::JOB_HANDED, "gfx", next),
        ],
    );
    correlators.advance(Time(600 * MS));
    play(
        &mut correlators,
        &[
            (700 * MS, kind::JOB_FINISHED, "gfx", unseen),
            (1000 * MS, kind::JOB_FINISHED, "gfx", next),
        ],
    );
    assert_eq!(finish(correlators, 2000 * MS)[&next].start, Time(700 * MS));
}

#[test]
fn finishes_that_one_interrupt_finds_keep_their_order() {
    let (first, second) = (fence(11, 1), fence(10, 1));
    let mut correlators = correlators("timeslices");
    play(
        &mut correlators,
        &[
            (2, kind::JOB_QUEUED, "rcs0", first),
            (3, kind::JOB_QUEUED, "rcs0", second),
            (10, kind::JOB_HANDED, "rcs0", first),
            (20, kind::JOB_HANDED, "rcs0", second),
            (90, kind::JOB_FINISHED, "rcs0", second),
            (90, kind::JOB_FINISHED, "rcs0", first),
            (95, kind::JOB_FINISHED, "rcs0", first),
        ],
    );
    let jobs = finish(correlators, 100);
    let outline = |job: &Job| (job.start.0, job.end.0, job.timing);
    assert_eq!(
        [first, second].map(|fence| outline(&jobs[&fence])),
        [(10, 50, Timing::SharedEnd), (50, 90, Timing::SharedEnd)]
    );
}

#[test]
fn jobs_that_end_together_get_their_contexts_usual_shares() {
    let (game, compositor) = (|seqno| fence(10, seqno), |seqno| fence(20, seqno));
    let mut correlators = correlators("silicon");
    let steps = [
        (10 * MS, kind::JOB_QUEUED, game(1)),
        (10 * MS + 1, kind::JOB_HANDED, game(1)),
        (19 * MS + 1, kind::JOB_FINISHED, game(1)),
        (20 * MS, kind::JOB_QUEUED, compositor(1)),
        (20 * MS + 1, kind::JOB_HANDED, compositor(1)),
        (21 * MS + 1, kind::JOB_FINISHED, compositor(1)),
        (29 * MS, kind::JOB_QUEUED, compositor(2)),
        (29 * MS, kind::JOB_QUEUED, game(2)),
        (30 * MS, kind::JOB_HANDED, compositor(2)),
        (30 * MS + 9, kind::JOB_HANDED, game(2)),
        (40 * MS - 3000, kind::JOB_FINISHED, compositor(2)),
        (40 * MS, kind::JOB_FINISHED, game(2)),
    ];
    play(
        &mut correlators,
        &steps.map(|(time, kind, fence)| (time, kind, "gfx", fence)),
    );
    let jobs = finish(correlators, 50 * MS);
    let outline = |job: &Job| (job.run_ns().0, job.timing);
    assert_eq!(
        [game(1), compositor(2), game(2)].map(|fence| outline(&jobs[&fence])),
        [
            (9 * MS, Timing::Estimated),
            (MS, Timing::SharedEnd),
            (9 * MS, Timing::SharedEnd)
        ]
    );
}

#[test]
fn a_delay_is_split_between_a_dependency_and_the_engine() {
    let (upload, hog, draw) = (fence(10, 1), fence(20, 1), fence(30, 1));
    let mut correlators = correlators("rings");
    play(
        &mut correlators,
        &[
            (10, kind::JOB_QUEUED, "sdma", upload),
            (11, kind::JOB_HANDED, "sdma", upload),
            (12, kind::JOB_QUEUED, "gfx", hog),
            (13, kind::JOB_HANDED, "gfx", hog),
            (20, kind::JOB_QUEUED, "gfx", draw),
        ],
    );
    correlators.jobs.depend(draw, upload);
    play(
        &mut correlators,
        &[
            (50, kind::JOB_FINISHED, "sdma", upload),
            (51, kind::JOB_HANDED, "gfx", draw),
            (120, kind::JOB_FINISHED, "gfx", hog),
            (130, kind::JOB_FINISHED, "gfx", draw),
        ],
    );
    let jobs = finish(correlators, 200);
    let job = &jobs[&draw];
    assert_eq!(
        (job.queue_ns(), job.dependency_ns()),
        (Some(Nanos(100)), Some(Nanos(30)))
    );
    assert_eq!(
        (job.depends_on, job.behind),
        (
            Some(jobs[&upload].reference()),
            Some(jobs[&hog].reference())
        )
    );
}

#[test]
fn a_cancelled_job_ends_with_its_error_and_takes_no_time() {
    let mut correlators = correlators("rings");
    play(
        &mut correlators,
        &[(10, kind::JOB_QUEUED, "gfx", fence(10, 1))],
    );
    let header = Header {
        time: Time(40),
        kind: kind::SIGNAL,
        ..Header::zeroed()
    };
    correlators.fence(&FenceRecord {
        header,
        fence: fence(10, 1),
        error: -libc::ESRCH,
        ..FenceRecord::zeroed()
    });
    let job = &finish(correlators, 100)[&fence(10, 1)];
    assert_eq!(
        (job.start.0, job.end.0, job.error, job.cut.any()),
        (40, 40, -libc::ESRCH, false)
    );
}

/// SteamVR on real amdgpu hardware, from gpuvis's sample trace.
#[test]
fn a_real_capture_gives_its_known_jobs() {
    let Some(folder) = shared_data("gpuvis") else {
        return;
    };
    let events = Command::new("xz")
        .arg("-dc")
        .arg(folder.join("amdgpu-events.tsv.xz"))
        .output()
        .unwrap()
        .stdout;
    let mut records = Vec::new();
    for line in String::from_utf8(events).unwrap().lines().skip(1) {
        let columns: Vec<&str> = line.split('\t').collect();
        let fields: HashMap<_, _> = columns[5]
            .split([' ', ','])
            .filter_map(|pair| pair.split_once('='))
            .collect();
        let kind = match columns[4] {
            "amdgpu_cs_ioctl" => kind::JOB_QUEUED,
            "amdgpu_sched_run_job" => kind::JOB_HANDED,
            "dma_fence_signaled" if fields["driver"] == "amd_sched" => kind::JOB_FINISHED,
            _ => continue,
        };
        let fence = fence(
            fields["context"].parse().unwrap(),
            fields["seqno"].parse().unwrap(),
        );
        records.push(record(
            columns[0].parse().unwrap(),
            kind,
            fields["timeline"],
            fence,
        ));
    }
    // That kernel had no event for a finish alone: the signals of scheduled fences are among them.
    let contexts: Vec<u64> = (records
        .iter()
        .filter(|record| record.header.kind == kind::JOB_HANDED))
    .map(|record| record.fence.context)
    .collect();
    let mut correlators = correlators("rings");
    for record in records
        .iter()
        .filter(|record| contexts.contains(&record.fence.context))
    {
        correlators.job(record);
        correlators.advance(record.header.time);
    }
    let mut jobs = finish(correlators, records[records.len() - 1].header.time.0);
    jobs.retain(|_, job| job.handed.is_some() && !job.cut.end);

    assert_eq!(jobs.len(), 641);
    assert_eq!(
        jobs.values().filter(|job| job.submitted.is_none()).count(),
        2
    );
    assert_eq!(
        jobs.values().map(Job::run_ns).sum::<Nanos>().0,
        1_160_304_212
    );
    for line in std::fs::read_to_string(folder.join("jobs.expected.tsv"))
        .unwrap()
        .lines()
        .skip(1)
    {
        let columns: Vec<&str> = line.split('\t').collect();
        let number = |index: usize| columns[index].parse::<u64>().unwrap();
        let job = &jobs[&fence(number(1), number(2))];
        assert_eq!(
            (&*job.engine.name, job.start.0, job.end.0),
            (columns[0], number(6), number(7))
        );
    }
}

#[test]
fn a_repeated_submission_and_a_skipped_finish_still_give_one_whole_job() {
    let (mut correlators, only) = (correlators("rings"), fence(10, 1));
    let steps = [
        (10, kind::JOB_QUEUED),
        (12, kind::JOB_QUEUED),
        (20, kind::JOB_HANDED),
    ];
    play(
        &mut correlators,
        &steps.map(|(time, kind)| (time, kind, "gfx", only)),
    );
    let header = Header {
        time: Time(50),
        kind: kind::SIGNAL,
        ..Header::zeroed()
    };
    correlators.fence(&FenceRecord {
        header,
        fence: only,
        ..FenceRecord::zeroed()
    });
    let submissions = correlators
        .items
        .iter()
        .filter(|item| matches!(item, Item::Submission(_)));
    assert_eq!(submissions.count(), 1);
    let job = &finish(correlators, 100)[&only];
    assert_eq!(
        (job.queue_ns(), job.end, job.cut.any()),
        (Some(Nanos(10)), Time(50), false)
    );
}
