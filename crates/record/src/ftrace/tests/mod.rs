//! Small captures, with events as each kernel's `TP_printk` prints them.

mod lines;

use gputrace_testing::seeded;
use gputrace_trace::perfetto::{Reader, Writer};
use gputrace_trace::{Item, Job, Pid, Switch, Tid, Timing, Waker};
use proptest::prelude::*;

use super::{Options, import};

const SECOND: u64 = 1_000_000_000;

/// Each row is `MICROSECONDS TID CPU FLAGS EVENT`, or else a line as it is.
fn capture(rows: &str) -> String {
    let line = |row: &str| match row.trim().splitn(5, ' ').collect::<Vec<_>>()[..] {
        [time, tid, cpu, flags, event] if time.parse::<u32>().is_ok() => {
            format!(
                "{:>16}-{tid:<7} [{cpu:0>3}] {flags}     1.{time:0>6}: {event}\n",
                format!("t{tid}")
            )
        }
        _ => format!("{}\n", row.trim()),
    };
    rows.lines().map(line).collect()
}

fn items(rows: &str) -> Vec<Item> {
    let mut items = Vec::new();
    import(&capture(rows).as_bytes(), &Options::default(), &mut items).unwrap();
    items
}

fn jobs(rows: &str) -> Vec<Job> {
    let job = |item| match item {
        Item::Job(job) => Some(*job),
        _ => None,
    };
    let mut jobs: Vec<_> = items(rows).into_iter().filter_map(job).collect();
    jobs.sort_by_key(|job| job.id);
    jobs
}

fn microseconds(time: u64) -> u64 {
    (time + 500 - SECOND) / 1000
}

/// The engine, the fence's context, the start and the end.
fn outline(jobs: &[Job]) -> Vec<(&str, u64, u64, u64)> {
    (jobs.iter())
        .map(|job| {
            (
                &*job.engine.name,
                job.fence.context,
                microseconds(job.start.0),
                microseconds(job.end.0),
            )
        })
        .collect()
}

/// The second job waits for the first, and the third has the first one's address.
const BEFORE_6_17: &str = "\
    100 7 0 ..... drm_sched_job: entity=00000000e1, id=1, fence=00000000f1, ring=copy, job count:0, hw job count:0
    110 7 0 ..... drm_sched_job: entity=00000000e2, id=1, fence=00000000f2, ring=draw, job count:0, hw job count:0
    120 9 1 ..... drm_sched_job_wait_dep: job ring=draw, id=1, depends fence=00000000f1, context=11, seq=5
    130 8 1 ..... drm_run_job: entity=00000000e1, id=1, fence=00000000f1, ring=copy, job count:0, hw job count:1
    135 8 1 ..... dma_fence_signaled: driver=drm_sched timeline=copy context=10 seqno=5
    300 0 0 d.h1. drm_sched_process_job: fence=00000000f1 signaled
    301 0 0 d.h1. dma_fence_signaled: driver=drm_sched timeline=copy context=11 seqno=5
    310 9 1 ..... drm_run_job: entity=00000000e2, id=1, fence=00000000f2, ring=draw, job count:0, hw job count:1
    315 9 1 ..... dma_fence_signaled: driver=drm_sched timeline=draw context=20 seqno=8
    320 7 0 ..... drm_sched_job: entity=00000000e3, id=2, fence=00000000f1, ring=draw, job count:0, hw job count:1
    330 9 1 ..... drm_run_job: entity=00000000e3, id=2, fence=00000000f1, ring=draw, job count:0, hw job count:2
    335 9 1 ..... dma_fence_signaled: driver=drm_sched timeline=draw context=30 seqno=1
    500 0 0 d.h1. drm_sched_process_job: fence=00000000f2 signaled
    501 0 0 d.h1. dma_fence_signaled: driver=drm_sched timeline=draw context=21 seqno=8
    700 0 0 d.h1. drm_sched_process_job: fence=00000000f1 signaled
    701 0 0 d.h1. dma_fence_signaled: driver=drm_sched timeline=draw context=31 seqno=1";

const FROM_6_17: &str = "\
    100 7 0 ..... drm_sched_job_queue: dev=0000:03:00.0, fence=11:5, ring=copy, job count:0, hw job count:0, client_id:3
    110 7 0 ..... drm_sched_job_queue: dev=0000:03:00.0, fence=21:8, ring=draw, job count:0, hw job count:0, client_id:3
    111 7 0 ..... drm_sched_job_add_dep: fence=21:8 depends on fence=11:5
    120 9 1 ..... drm_sched_job_unschedulable: fence=21:8 depends on unsignalled fence=11:5
    130 8 1 ..... drm_sched_job_run: dev=0000:03:00.0, fence=11:5, ring=copy, job count:0, hw job count:1, client_id:3
    135 8 1 ..... dma_fence_signaled: driver=drm_sched timeline=copy context=10 seqno=5
    300 0 0 d.h1. drm_sched_job_done: fence=11:5 signaled
    310 9 1 ..... drm_sched_job_run: dev=0000:03:00.0, fence=21:8, ring=draw, job count:0, hw job count:1, client_id:3
    315 9 1 ..... dma_fence_signaled: driver=drm_sched timeline=draw context=20 seqno=8
    320 7 0 ..... drm_sched_job_queue: dev=0000:03:00.0, fence=31:1, ring=draw, job count:0, hw job count:1, client_id:4
    330 9 1 ..... drm_sched_job_run: dev=0000:03:00.0, fence=31:1, ring=draw, job count:0, hw job count:2, client_id:4
    500 0 0 d.h1. drm_sched_job_done: fence=21:8 signaled
    700 0 0 d.h1. drm_sched_job_done: fence=31:1 signaled";

const I915: &str = "\
    100 7 0 ..... i915_request_queue: dev=0, engine=2:65534, ctx=4, seqno=1, flags=0x0
    110 7 0 ..... i915_request_add: dev=0, engine=2:65534, ctx=4, seqno=1, tail=0
    120 8 1 ..... i915_request_add: dev=0, engine=0:0, ctx=1, seqno=9, tail=0
    130 7 0 ..... i915_request_wait_begin: dev=0, engine=2:65534, ctx=4, seqno=1, flags=0x1
    400 0 1 d.h1. dma_fence_signaled: driver=0000:00:02.0 timeline=signaled context=4 seqno=1
    410 7 0 ..... i915_request_wait_end: dev=0, engine=2:1, ctx=4, seqno=1, tail=0
    900 8 1 ..... i915_request_retire: dev=0, engine=0:0, ctx=1, seqno=9, tail=0
    910 8 1 ..... i915_request_retire: dev=0, engine=2:1, ctx=4, seqno=1, tail=0";

const SWITCHES: &str = "\
    100 0 0 d..2. sched_switch: prev_comm=swapper/0 prev_pid=0 prev_prio=120 prev_state=R ==> next_comm=game next_pid=7 next_prio=120
    105 7 0 ..... task_newtask: pid=8 comm=game clone_flags=3d0f00 oom_score_adj=0
    110 7 0 d..2. sched_waking: comm=game pid=8 prio=120 target_cpu=001
    115 7 0 ..... tracing_mark_write: B|7|load
    120 7 0 d.h2. sched_waking: comm=sound pid=9 prio=120 target_cpu=001
    CPU:0 [LOST 40 EVENTS]
    500 7 0 d..2. sched_switch: prev_comm=game prev_pid=7 prev_prio=120 prev_state=S ==> next_comm=game next_pid=8 next_prio=120
    590 8 0 ..... sched_process_exit: comm=game pid=8 prio=120
    600 8 0 d..2. sched_switch: prev_comm=game prev_pid=8 prev_prio=120 prev_state=X ==> next_comm=swapper/0 next_pid=0 next_prio=120";

#[test]
fn the_schedulers_old_and_new_events_give_the_same_jobs() {
    // A job is handed over once its scheduled fence has signalled.
    for rows in [BEFORE_6_17, FROM_6_17] {
        let jobs = jobs(rows);
        let expected = [
            ("copy", 11, 135, 300),
            ("draw", 21, 315, 500),
            ("draw", 31, 500, 700),
        ];
        assert_eq!(outline(&jobs), expected);
        assert_eq!(jobs[1].depends_on.map(|job| job.id), Some(jobs[0].id));
        assert!(
            jobs.iter()
                .all(|job| job.pid() == Some(Pid(7)) && !job.cut.any())
        );
    }
}

#[test]
fn a_job_may_wait_for_one_that_has_yet_to_show_its_fence() {
    let announced = "\
        105 7 0 ..... amdgpu_cs_ioctl: sched_job=1, timeline=draw, context=21, seqno=8, ring_name=draw, num_ibs=1";
    let (first, rest) = BEFORE_6_17.split_once('\n').unwrap();
    // The awaited job's finished fence, and then its scheduled one.
    for (context, ready) in [("context=11, seq=", 300), ("context=10, seq=", 135)] {
        let rest = rest.replace("context=11, seq=", context);
        let jobs = jobs(&[first, announced, &rest].join("\n"));
        assert_eq!(jobs[1].depends_on.map(|job| job.id), Some(jobs[0].id));
        assert_eq!(jobs[1].ready.map(|time| microseconds(time.0)), Some(ready));
    }
}

#[test]
fn a_fence_that_the_capture_never_shows_is_left_at_zero() {
    let rows: Vec<_> = (BEFORE_6_17.lines().filter(|row| !row.contains("dma_fence"))).collect();
    let expected = [
        ("copy", 0, 130, 300),
        ("draw", 0, 310, 500),
        ("draw", 0, 500, 700),
    ];
    assert_eq!(outline(&jobs(&rows.join("\n"))), expected);
}

#[test]
fn jobs_get_no_time_that_the_capture_does_not_show() {
    let is_no_end = |row: &&str| !row.contains("signaled");
    let unended: Vec<_> = FROM_6_17.lines().filter(is_no_end).collect();
    assert_eq!(jobs(&unended.join("\n")), []);

    let cancelled = "\
        100 7 0 ..... amdgpu_cs_ioctl: timeline=gfx, fence=11:1, ring_name=gfx, num_ibs=1
        110 7 0 ..... amdgpu_cs_ioctl: timeline=gfx, fence=11:2, ring_name=gfx, num_ibs=1
        120 8 0 ..... amdgpu_sched_run_job: timeline=gfx, fence=11:1, ring_name=gfx, num_ibs=1
        200 0 0 d.h1. dma_fence_signaled: driver=drm_sched timeline=gfx context=11 seqno=1
        900 8 0 ..... dma_fence_signaled: driver=drm_sched timeline=gfx context=11 seqno=2";
    assert_eq!(
        outline(&jobs(cancelled)),
        [("gfx", 11, 120, 200), ("gfx", 11, 900, 900)]
    );
}

#[test]
fn i915_without_its_low_level_events_gives_upper_bounds_and_waits() {
    let jobs = jobs(I915);
    assert_eq!(outline(&jobs), [("vcs", 4, 110, 400)]);
    assert_eq!((jobs[0].timing, jobs[0].handed), (Timing::UpperBound, None));
    let waits = items(I915).into_iter().filter_map(|item| match item {
        Item::Wait(wait) => Some((
            microseconds(wait.start.0),
            microseconds(wait.end.0),
            wait.job,
        )),
        _ => None,
    });
    assert_eq!(waits.collect::<Vec<_>>(), [(130, 410, Some(jobs[0].id))]);
}

#[test]
fn a_thread_is_not_drawn_through_a_loss_or_blamed_for_an_interrupt() {
    let (mut switches, mut wakers, mut losses, mut exits) = (vec![], vec![], vec![], vec![]);
    for item in items(SWITCHES) {
        match item {
            Item::Switch(Switch { time, next, .. }) => {
                switches.push((microseconds(time.0), next.0))
            }
            Item::Wakeup(wakeup) => wakers.push(wakeup.waker),
            Item::Loss(loss) => losses.push((microseconds(loss.start.0), microseconds(loss.end.0))),
            Item::Exit(exit) => {
                exits.push((exit.thread.pid.0, exit.thread.tid.0, exit.last_thread))
            }
            _ => {}
        }
    }
    assert_eq!(switches, [(100, 7), (120, 0), (500, 7), (500, 8), (600, 0)]);
    assert_eq!(wakers, [Waker::Thread(Tid(7)), Waker::Interrupt]);
    assert_eq!(losses, [(120, 500); 3], "of switches, tasks and markers");
    assert_eq!(exits, [(7, 8, false)]);
}

#[test]
fn a_trace_file_says_whether_a_cpu_that_begins_late_was_overwritten() {
    let losses = |counts: &str| {
        let rows = format!("# entries-in-buffer/entries-written: {counts}   #P:2\n{BEFORE_6_17}");
        let losses = items(&rows).into_iter().filter_map(|item| match item {
            Item::Loss(loss) => Some((microseconds(loss.end.0), loss.count)),
            _ => None,
        });
        losses.collect::<Vec<_>>()
    };
    assert_eq!(losses("16/16"), []);
    assert_eq!(losses("16/66"), [(120, 50)]);
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_mangled_capture_is_refused_by_its_line_or_gives_a_whole_trace(
        picks in prop::collection::vec(any::<prop::sample::Index>(), 1..60),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[0-9]{0,20}|[ -~é\n]?"), 0..3),
    ) {
        let all = [BEFORE_6_17, FROM_6_17, I915, SWITCHES].map(capture).concat();
        let all: Vec<_> = all.split_inclusive('\n').collect();
        let mut text: String = picks.iter().map(|pick| *pick.get(&all)).collect();
        for (place, new) in edits {
            text.insert_str(text.floor_char_boundary(place.index(text.len())), &new);
        }
        let mut trace = Vec::new();
        let imported = import(&text.as_bytes(), &Options::default(), &mut Writer::new(&mut trace));
        match imported.map_err(|error| error.to_string()) {
            Err(error) => prop_assert!(error.starts_with("line ") || error.contains("none of the events"), "{}", error),
            Ok(_) => {
                let last = Reader::new(&trace[..]).unwrap().map(Result::unwrap).last();
                prop_assert!(matches!(last, Some(Item::End(_))));
            }
        }
    }
}
