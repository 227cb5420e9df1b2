//! The recorder on constructed items. `tests/tests/host/flight.rs` has Perfetto judge its traces.

use std::sync::{Arc, mpsc};

use gputrace_testing::seeded;
use gputrace_trace::*;
use gputrace_trace::{Nanos, Pid, Tid, Time};
use proptest::prelude::*;

use super::schedule::{AFTER, Schedule};
use super::*;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
const GAME: ThreadId = ThreadId {
    pid: Pid(5),
    tid: Tid(5),
};
const OPTIONS: Options = Options {
    keep_ns: Nanos(3 * SECOND),
    max_bytes: 1 << 30,
    spike_ns: Some(Nanos::millis(30)),
    limits: Limits {
        count: 10,
        gap_ns: Nanos(SECOND),
    },
};

fn frame(step: u64) -> Item {
    let frame = Presented::new(
        GAME,
        step,
        Time(step * 20 * MS)..Time((step + 1) * 20 * MS),
        "egl".into(),
    );
    Item::Span(frame.into_span())
}

fn job(id: u64, engine: &str, submitted: u64, run_ns: u64) -> Box<Job> {
    Box::new(Job {
        submitted: Some((GAME, Time(submitted))),
        start: Time(submitted + 1),
        end: Time(submitted + 1 + run_ns),
        ..Job::new(
            JobId(id),
            Arc::new(Engine {
                device: Arc::default(),
                name: engine.into(),
            }),
            "game".into(),
            Default::default(),
        )
    })
}

fn instant(category: &str, name: &str, time: u64) -> Item {
    Item::Span(Box::new(Span {
        owner: Owner::Thread(GAME),
        category: category.into(),
        name: name.into(),
        start: Time(time),
        end: Time(time),
        arguments: Vec::new(),
        stack: None,
        flows: Vec::new(),
    }))
}

/// Plays frames of 20 ms, each followed by its `extras`. Returns the dumps, and the window's size.
fn fly(
    options: Options,
    frames: u64,
    extras: impl Fn(u64) -> Vec<Item>,
) -> (Vec<(Trigger, Vec<Item>)>, Vec<usize>) {
    let (notify, notices) = mpsc::sync_channel(100);
    let mut recorder = Recorder::new(options, mpsc::channel().1, notify);
    recorder.item(Item::Session(Box::default())).unwrap();
    let mut sizes = Vec::new();
    for step in 0..frames {
        for item in [vec![frame(step)], extras(step)].concat() {
            recorder.item(item).unwrap();
        }
        recorder.progress(Time((step + 1) * 20 * MS)).unwrap();
        let complete = Complete::until(Time(((step + 1) * 20).saturating_sub(700) * MS));
        recorder.item(Item::Complete(complete)).unwrap();
        if recorder.wants_unfinished() {
            recorder.unfinished(Unfinished::new(Time((step + 1) * 20 * MS), []));
        }
        sizes.push(recorder.window.bytes());
    }
    let dump = |notice| match notice {
        Notice::Dump(excerpt, trigger) => {
            let mut items = Vec::new();
            let keep = |item| {
                items.push(item);
                Ok(())
            };
            excerpt.replay(keep).unwrap();
            Some((trigger, items))
        }
        _ => None,
    };
    (notices.try_iter().filter_map(dump).collect(), sizes)
}

#[test]
fn gpu_time_adds_up_by_engine_and_each_kind_of_trigger_gives_a_dump() {
    let pair = |second, step: u64| {
        let submitted = (step - 20) * 20 * MS + MS;
        let jobs = [(step, "gfx"), (step + 1, second)];
        jobs.map(|(id, engine)| Item::Job(job(id, engine, submitted, 16 * MS)))
    };
    let (dumps, _) = fly(OPTIONS, 1000, |step| match step {
        120 => pair("sdma", step).into(),
        320 => pair("gfx", step).into(),
        500 => vec![instant("gpu.reset", "timeout", step * 20 * MS)],
        700 => vec![instant("trigger", "hitch", step * 20 * MS)],
        _ => Vec::new(),
    });
    let reasons: Vec<_> = dumps.iter().map(|(trigger, _)| &*trigger.reason).collect();
    let expected = [
        "frame 300 of pid 5 took 32.0 ms on the GPU's gfx",
        "a GPU job timed out",
        "the program asked: hitch",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn a_dump_restates_what_began_long_before_it() {
    let hung = job(1, "gfx", MS, 0);
    let submission = Item::Submission(Box::new(Submission {
        job: JobId(1),
        thread: GAME,
        start: Time(MS),
        end: Time(MS),
        stack: Some(Stack::new(vec![Arc::new(Frame::remark("draw"))])),
        origin: None,
    }));
    let (from, to) = (57 * SECOND, 61 * SECOND);
    let named = |time| {
        let (id, name) = (GAME, "game".into());
        Item::Thread(Thread { time, id, name })
    };
    let switch = |time, previous_state, next| {
        Item::Switch(Switch {
            time,
            cpu: 1,
            previous_state,
            next,
            priority: 120,
        })
    };
    let (dumps, _) = fly(OPTIONS, 3200, |step| match step {
        0 => vec![
            named(Time::ZERO),
            switch(Time(MS), 1, Tid(5)),
            submission.clone(),
        ],
        25 => vec![Item::JobBegun(hung.clone())],
        3000 => vec![instant("trigger", "", 60 * SECOND)],
        _ => Vec::new(),
    });
    let cut = Cut {
        start: true,
        end: true,
    };
    // A frame crosses the start too, and keeps its place after the job.
    let (start, end) = (from - 1, to);
    for expected in [
        named(Time(from)),
        submission,
        switch(Time(from), Switch::RUNNABLE, Tid(5)),
        switch(Time(to), Switch::PREEMPTED, Tid::NONE),
        Item::Job(Box::new(Job {
            start: Time(start),
            end: Time(end),
            cut,
            ..*hung
        })),
    ] {
        assert!(dumps[0].1.contains(&expected), "{expected:?}");
    }
}

#[test]
fn a_storm_is_compressed_and_gives_the_same_dump() {
    let run = |max_bytes| {
        fly(
            Options {
                max_bytes,
                ..OPTIONS
            },
            400,
            |step| {
                let marks = (0..200).map(|index| instant("marker", "tick", step * 20 * MS + index));
                let asked = (step == 200).then(|| instant("trigger", "", step * 20 * MS));
                marks.chain(asked).collect()
            },
        )
    };
    let [(plain, plain_sizes), (compressed, sizes)] = [1 << 30, 2 << 20].map(run);
    assert!(plain_sizes.iter().max() > Some(&(8 << 20)));
    assert!(sizes.iter().max() < Some(&(1 << 20)));
    assert!(plain[0].1.len() > 40_000 && plain[0].1 == compressed[0].1);
}

#[test]
fn a_window_that_just_outgrows_its_uncompressed_part_is_compressed_only_in_part() {
    let usual_size = |max_bytes| {
        let marks = |step| (0..20).map(move |index| instant("marker", "", step * 20 * MS + index));
        let options = Options {
            max_bytes,
            ..OPTIONS
        };
        let (_, sizes) = fly(options, 2000, |step| marks(step).collect());
        sizes[1000..].iter().sum::<usize>() / 1000
    };
    let uncompressed = usual_size(1 << 30);
    let part = uncompressed * 9 / 10;
    let size = usual_size(4 * part);
    assert!((part / 2..part).contains(&size), "{size} of {part}");
}

#[test]
fn the_window_stays_within_its_time_and_its_bytes() {
    let largest = |sizes: &[usize]| *sizes.iter().max().unwrap();
    let (_, sizes) = fly(OPTIONS, 10_000, |_| Vec::new());
    let usual = largest(&sizes[..1000]);
    assert!(largest(&sizes) < usual * 5 / 4, "{usual} at first");

    // Compressed, 17 s take more than this.
    let usual = 12_000;
    let options = Options {
        keep_ns: Nanos(17 * SECOND),
        max_bytes: usual,
        ..OPTIONS
    };
    let asked = |step| Vec::from_iter((step == 900).then(|| instant("trigger", "", 18 * SECOND)));
    let (dumps, sizes) = fly(options, 1000, asked);
    // A dump closes the open segment, which passes the limit until the next progress.
    let over = Vec::from_iter(sizes.iter().filter(|&&size| size > options.max_bytes));
    assert!(over.len() <= dumps.len(), "{over:?} of {usual}");
    // What is left has no hole.
    let indices = dumps[0].1.iter().filter_map(|item| match item {
        Item::Span(span) => Presented::of(span).map(|frame| frame.index),
        _ => None,
    });
    let indices: Vec<_> = indices.collect();
    assert!((100..850).contains(&indices[0]), "{indices:?}");
    assert_eq!(indices, Vec::from_iter(indices[0]..950));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn dumps_keep_to_their_limits_and_miss_no_trigger_until_then(
        steps in prop::collection::vec(1..3000u64, 1..40), count in 1..30u32, gap in 1..5000u64,
    ) {
        let mut schedule = Schedule::new(Nanos(2 * SECOND), Limits { count, gap_ns: Nanos(gap * MS) });
        let (mut time, mut times, mut dumps) = (0, Vec::new(), Vec::new());
        for step in steps {
            time += step * MS;
            dumps.extend(schedule.take_due(Time(time - MS)));
            schedule.add(Trigger { kind: Kind::Spike, time: Time(time), reason: String::new() });
            times.push(time);
        }
        dumps.extend(std::iter::from_fn(|| schedule.take_due(Time::MAX)));
        prop_assert!(dumps.len() <= count as usize);
        prop_assert!(dumps.windows(2).all(|pair| pair[1].0.end >= pair[0].0.end + Nanos(gap * MS)));
        prop_assert!(dumps.iter().all(|(time, first)| time.end >= first.time + AFTER));
        let missed = times.iter().any(|time| !dumps.iter().any(|dump| dump.0.contains(&Time(*time))));
        prop_assert_eq!(missed, schedule.exhausted == [Kind::Spike]);
        prop_assert!(!missed || dumps.len() == count as usize);

        schedule.add(Trigger { kind: Kind::Timeout, time: Time(time + 100 * SECOND), reason: String::new() });
        prop_assert!(schedule.take_due(Time::MAX).is_some());
    }
}
