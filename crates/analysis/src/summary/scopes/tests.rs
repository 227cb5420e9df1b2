use gputrace_testing::seeded;
use gputrace_trace::{
    Engine, FrameApi, Item, Job, Nanos, Pid, Submission, Switch, ThreadId, Tid, Time, Waker, Wakeup,
};
use proptest::prelude::*;

use super::*;
use crate::summary::Summary;

const MS: u64 = 1_000_000;
const GAME: ThreadId = ThreadId {
    pid: Pid(5),
    tid: Tid(5),
};
const HELPER: ThreadId = ThreadId {
    pid: Pid(5),
    tid: Tid(6),
};

fn call(category: &str, group: &str, name: &str, span: Range<u64>) -> Item {
    Item::Span(Box::new(Span {
        owner: Owner::Thread(GAME),
        category: category.into(),
        name: name.into(),
        start: Time(span.start),
        end: Time(span.end),
        arguments: vec![(Key::Group, Value::Text(group.into()))],
        stack: None,
        flows: Vec::new(),
    }))
}

fn frame(span: Range<u64>) -> Item {
    let frame = Presented::new(GAME, 0, Time(span.start)..Time(span.end), FrameApi::Sdk);
    Item::Span(frame.into_span())
}

fn switch(time: u64, previous_state: u16, next: u32) -> Item {
    Item::Switch(Switch {
        time: Time(time),
        cpu: 0,
        previous_state,
        next: Tid(next),
        priority: 120,
    })
}

fn wakeup(time: u64, tid: u32, waker: Waker) -> Item {
    Item::Wakeup(Wakeup {
        time: Time(time),
        cpu: 0,
        tid: Tid(tid),
        target_cpu: 0,
        priority: 120,
        waker,
    })
}

fn job(id: u64, thread: ThreadId, submitted: u64, ran: Range<u64>) -> Item {
    Item::Job(Box::new(Job {
        submitted: Some((thread, Time(submitted))),
        start: Time(ran.start),
        end: Time(ran.end),
        ..Job::new(
            gputrace_trace::JobId(id),
            Arc::new(Engine {
                device: Arc::default(),
                name: "gfx".into(),
            }),
            "game".into(),
            Default::default(),
        )
    }))
}

fn summarise(frames: Option<usize>, items: impl IntoIterator<Item = Item>) -> Snapshot {
    let mut summary = Summary::new(Options {
        frames,
        ..Options::default()
    });
    items.into_iter().for_each(|item| summary.add(&item));
    summary.finish()
}

fn row<'a>(snapshot: &'a Snapshot, name: &str) -> &'a Scope {
    let mut rows = snapshot.scopes.iter();
    rows.find(|row| row.name.as_deref() == Some(name)).unwrap()
}

#[test]
fn a_scope_has_its_threads_states_and_the_jobs_submitted_in_it() {
    let handed_off = Submission {
        job: gputrace_trace::JobId(2),
        thread: HELPER,
        start: Time(125),
        end: Time(130),
        stack: None,
        origin: Some(gputrace_trace::Stack::new(Vec::new())),
    };
    let snapshot = summarise(
        None,
        [
            switch(1, 1, GAME.tid.0),
            switch(20, Switch::PREEMPTED, 9),
            call("scope", "render", "draw", 10..100),
            call("function", "libgl.so", "glFlush", 90..110),
            call("scope", "game", "update", 120..140),
            switch(27, 1, GAME.tid.0),
            switch(40, 1, 0),
            wakeup(70, GAME.tid.0, Waker::Interrupt),
            switch(72, 0, GAME.tid.0),
            wakeup(95, HELPER.tid.0, Waker::Thread(GAME.tid)),
            job(1, GAME, 15, 200..1200),
            job(2, HELPER, 130, 1200..1500),
            job(3, GAME, 115, 1500..1550),
            Item::Submission(Box::new(handed_off)),
        ],
    );
    let parts = |name| {
        let row = row(&snapshot, name);
        [row.cpu_ns, row.runnable_ns, row.blocked_ns, row.gpu_ns].map(|ns| ns.unwrap().0)
    };
    assert_eq!(parts("draw"), [10 + 13 + 28, 7 + 2, 30, 1000 + 300]);
    assert_eq!(parts("glFlush"), [20, 0, 0, 300]);
    assert_eq!(parts("update"), [20, 0, 0, 0]);
}

#[test]
fn figures_cover_the_chosen_frames_even_one_that_comes_late() {
    let calls = [(0, 10), (100, 40), (300, 20), (330, 10), (400, 7)];
    let items = || {
        let calls = calls.map(|(start, ns)| call("api", "hip", "launch", start..start + ns));
        (calls.into_iter()).chain([0..100, 200..300, 300..400, 100..200].map(frame))
    };
    let figures = |frames| {
        let snapshot = summarise(frames, items());
        let (row, each) = (
            row(&snapshot, "launch"),
            row(&snapshot, "launch").per_frame.unwrap(),
        );
        assert_eq!((row.cpu_ns, row.gpu_ns), (None, None));
        let times = [
            each.average_ns,
            each.min_ns,
            each.max_ns,
            row.total_ns.unwrap(),
        ];
        (
            each.frames,
            times.map(|ns| ns.0),
            each.spike_percent,
            each.calls,
        )
    };
    assert_eq!(figures(None), (4, [20, 0, 40, 87], Some(200.0), 1.0));
    assert_eq!(figures(Some(1)), (1, [30, 30, 30, 30], Some(100.0), 2.0));
}

/// Long enough for calls to be measured on the way, and for the children to be merged.
#[test]
fn intervals_and_a_whole_file_count_each_call_once() {
    let mut items = vec![Item::Session(Box::default())];
    for start in (0..40_000).map(|index| index * MS) {
        items.push(call("scope", "game", "step", start + 100..start + 300));
        items.push(call("scope", "game", "frame", start + 10..start + MS + 5));
        items.push(frame(start..start + MS));
    }
    let mut live = Summary::every(Nanos::millis(1000), Options::default());
    let mut intervals = Vec::new();
    for item in &items {
        live.add(item);
        intervals.extend(live.next_interval(Time::ZERO + live.length_ns() - Nanos::millis(700)));
    }
    for interval in &intervals[1..] {
        let each = row(interval, "frame").per_frame.unwrap();
        assert_eq!(
            (each.frames, each.min_ns.0, each.max_ns.0),
            (1000, MS - 5, MS - 5)
        );
    }
    assert_eq!(intervals.len(), 39);

    items.push(call("scope", "game", "main", 1..40_001 * MS));
    let whole = summarise(None, items);
    assert_eq!(
        row(&whole, "frame").exclusive_ns,
        Some(Nanos(40_000 * (MS - 205)))
    );
    assert_eq!(
        row(&whole, "main").exclusive_ns,
        Some(Nanos(MS - 1 + 40_000 * 5))
    );
    assert_eq!(whole.groups[0].total_ns, Some(Nanos(40_001 * MS - 1)));
}

fn cut(name: &str, span: Range<u64>) -> Item {
    let mut item = call("function", "game", name, span);
    if let Item::Span(span) = &mut item {
        span.arguments.push(("cut".into(), Value::Flag(true)));
    }
    item
}

#[test]
fn a_call_without_a_length_is_unknown_and_lowers_no_average() {
    let timed = call("function", "game", "some", 40..50);
    let items = [
        cut("none", 10..10),
        cut("none", 20..20),
        cut("some", 30..30),
        timed,
    ];
    let snapshot = summarise(None, items);
    let times = |row: &Scope| [row.total_ns, row.exclusive_ns, row.per_call_ns];
    assert_eq!(times(row(&snapshot, "none")), [None; 3]);
    assert_eq!(times(row(&snapshot, "some")), [Some(Nanos(10)); 3]);
    assert_eq!(snapshot.groups[0].total_ns, Some(Nanos(10)));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn calls_that_cross_or_recurse_count_each_tick_once(calls in prop::collection::vec((0..50u64, 1..30u64), 1..20)) {
        let mut calls = Vec::from_iter(calls.into_iter().map(|(start, ns)| start..start + ns));
        calls.sort_by_key(|call| call.end);
        let ticks = (0..80).filter(|tick| calls.iter().any(|call| call.contains(tick))).count() as u64;
        let snapshot = summarise(None, calls.iter().map(|call| cut("f", call.clone())));
        let row = row(&snapshot, "f");
        prop_assert_eq!((row.total_ns, row.exclusive_ns), (Some(Nanos(ticks)), Some(Nanos(ticks))));
        prop_assert_eq!(snapshot.spans[0].total_ns, Nanos(ticks));
    }

    /// Each tick enters one of three scopes or an excluded range, or leaves the innermost.
    #[test]
    fn totals_match_a_count_of_ticks(steps in prop::collection::vec(0..7usize, 1..60)) {
        const NAMES: [&str; 3] = ["a", "b", "c"];
        const EXCLUDED: usize = 3;
        let (mut stack, mut items) = (Vec::<(usize, u64)>::new(), Vec::new());
        let (mut total, mut exclusive) = ([0; 3], [0; 3]);
        for (time, step) in (0..).zip(steps.into_iter().chain([9; 60])) {
            let is_excluding = stack.last().is_some_and(|open| open.0 == EXCLUDED);
            if step <= EXCLUDED && !is_excluding {
                stack.push((step, time));
            } else if let Some((name, start)) = stack.pop() {
                let Item::Span(mut span) = call("scope", "g", NAMES.get(name).unwrap_or(&"x"), start..time) else { unreachable!() };
                if name == EXCLUDED {
                    span.arguments = vec![(Key::Excluded, Value::Flag(true))];
                }
                items.push(Item::Span(span));
            }
            if let Some(&(top @ ..EXCLUDED, _)) = stack.last() {
                exclusive[top] += 1;
                (0..3).for_each(|name| total[name] += u64::from(stack.iter().any(|open| open.0 == name)));
            }
        }
        let snapshot = summarise(None, items);
        for name in (0..3).filter(|&name| total[name] > 0) {
            let row = row(&snapshot, NAMES[name]);
            prop_assert_eq!((row.total_ns, row.exclusive_ns), (Some(Nanos(total[name])), Some(Nanos(exclusive[name]))));
        }
        let of_groups = snapshot.groups.iter().filter_map(|group| group.total_ns);
        prop_assert_eq!(of_groups.sum::<Nanos>().0, exclusive.iter().sum::<u64>());
    }
}

#[test]
fn a_scope_that_outlasts_intervals_has_its_time_in_each_and_counts_once() {
    let mut summary = Summary::every(Nanos::millis(1000), Options::default());
    summary.add(&Item::Session(Box::default()));
    let load = |end| call("scope", "game", "load", 400 * MS..end * MS);
    let mut shown = Vec::new();
    for now in (100..5000).step_by(100) {
        // The process presents, and its last frame does not end.
        if now == 300 {
            summary.add(&frame(200 * MS..300 * MS));
        } else if now == 3200 {
            summary.add(&load(now));
            summary.add(&frame(300 * MS..3200 * MS));
        }
        if summary.wants_unfinished(Time(now * MS)) {
            let open = (400..3200).contains(&now).then(|| load(now));
            summary.unfinished(gputrace_trace::Unfinished::new(Time(now * MS), open));
        }
        let complete = now.saturating_sub(700) * MS;
        let rows =
            (summary.next_interval(Time(complete)).into_iter()).flat_map(|shown| shown.scopes);
        shown.extend(rows.map(|row| (row.total_ns.unwrap().0 / MS, row.calls)));
    }
    assert_eq!(shown, [(600, 0), (1000, 0), (1200, 1)]);
}
