//! The summary's figures, against what a scene is known to hold.

use std::sync::Arc;

use gputrace_analysis::summary::snapshot::{self, Function};
use gputrace_analysis::summary::{Options, Snapshot, Summary};
use gputrace_trace::*;
use gputrace_trace::{Nanos, Owner, Span, Time};

use super::scene::{Dice, GAME, HELPER, MS, OTHER, Scene, at, game, stack};

fn process(snapshot: &Snapshot, thread: ThreadId) -> &snapshot::Process {
    snapshot
        .processes
        .iter()
        .find(|process| process.pid == thread.pid)
        .unwrap()
}

fn window(from: u64, to: u64) -> Options {
    Options {
        from_ns: Some(Nanos(from * MS)),
        to_ns: Some(Nanos(to * MS)),
        ..Options::default()
    }
}

#[test]
fn a_process_has_its_costs_and_their_causes() {
    let snapshot = game("game").summary(Options::default());
    let game = process(&snapshot, GAME);
    assert_eq!(
        [game.cpu_ns, game.gpu_ns, game.gpu_wait_ns, game.blocked_ns,],
        [100, 100, 41, 50].map(Nanos::millis).map(Some)
    );
    assert_eq!([game.samples, game.gpu_jobs], [100, 2].map(Some));
    let queueing = game.queueing.as_ref().unwrap();
    assert_eq!(
        (queueing.engine_ns, queueing.dependency_ns),
        (Nanos::millis(35), Nanos::millis(15))
    );
    assert_eq!(
        (&*queueing.behind[0].name, queueing.behind[0].ns),
        ("other", Nanos::millis(30))
    );
    assert_eq!(queueing.depended_on[0].pid, Some(GAME.pid));
    let walk = Function {
        name: "walk".into(),
        module: "game".into(),
        self_samples: 30,
        total_samples: 90,
    };
    assert_eq!(game.functions[1], walk);
    let stacks: Vec<_> = game
        .submit_stacks
        .iter()
        .map(|stack| (&*stack.brief, stack.ns.0 / MS))
        .collect();
    assert_eq!(stacks, [("draw < main", 75), ("upload < main", 25)]);
    assert_eq!(
        snapshot.stack_frames.unresolved["no symbol in the file"],
        10
    );
    assert_eq!(
        snapshot
            .longest_jobs
            .iter()
            .map(|job| job.id)
            .collect::<Vec<_>>(),
        [2, 1, 3]
    );
}

#[test]
fn stacks_behind_one_wrapper_are_told_apart() {
    let mut scene = Scene::new("game");
    scene.job(
        GAME,
        0,
        [1, 2, 9],
        &["main", "heavy", "e", "d", "c", "b", "a"],
    );
    scene.job(
        GAME,
        0,
        [1, 9, 10],
        &["main", "light", "e", "d", "c", "b", "a"],
    );
    let snapshot = scene.summary(Options::default());
    assert_eq!(
        snapshot.processes[0].submit_stacks[1].brief,
        "a < … < e < light < main"
    );
}

#[test]
fn what_was_not_recorded_is_unknown() {
    let mut scene = game("game");
    let snapshot = scene.summary(Options::default());
    let other = process(&snapshot, OTHER);
    assert_eq!(
        (other.cpu_ns, other.samples, other.gpu_wait_ns, other.gpu_ns),
        (None, None, None, Some(Nanos::millis(34)))
    );

    scene
        .items
        .retain(|item| !matches!(item, Item::Switch(_) | Item::Job(_) | Item::Wait(_)));
    let Item::Session(session) = &mut scene.items[0] else {
        unreachable!()
    };
    session.sources = vec!["cpu".into()];
    let snapshot = scene.summary(Options::default());
    let game = process(&snapshot, GAME);
    assert_eq!(
        (game.cpu_ns, game.gpu_ns, game.gpu_jobs, game.gpu_wait_ns),
        (None, None, None, None)
    );
}

#[test]
fn a_window_clips_durations_and_counts_what_ends_in_it() {
    let scene = game("game");
    let snapshot = scene.summary(window(110, 130));
    let game = process(&snapshot, GAME);
    assert_eq!(
        [game.gpu_ns, game.gpu_wait_ns, game.cpu_ns,],
        [15, 20, 0].map(Nanos::millis).map(Some)
    );
    assert_eq!([game.gpu_jobs, game.samples], [1, 0].map(Some));
    assert_eq!(
        (snapshot.processes.len(), snapshot.duration_ns),
        (1, Nanos::millis(20))
    );
    assert_eq!(
        scene.summary(window(900, 5000)).duration_ns,
        Nanos::millis(100)
    );
    let alone = scene.summary(Options {
        pids: vec![OTHER.pid],
        ..Options::default()
    });
    assert_eq!(
        (alone.processes.len(), alone.engines[0].busy_ns),
        (1, Some(Nanos::millis(34)))
    );
}

#[test]
fn counters_spans_and_losses_keep_their_owners() {
    let mut scene = Scene::new("game");
    let owner = Owner::Device(scene.device.clone());
    let track = Arc::new(CounterTrack {
        owner: owner.clone(),
        name: "gpu.power".into(),
        unit: "W".into(),
    });
    for (time, value) in [(1, 10.0), (2, f64::NAN), (3, 30.0), (60, 99.0)] {
        scene.items.push(Item::Counter(Counter {
            time: Time(at(time)),
            track: track.clone(),
            value,
        }));
        let arguments = vec![
            ("pid".into(), Value::Integer(200)),
            ("bytes".into(), Value::Integer(4096)),
        ];
        let (category, name, start) = ("gpu.memory".into(), "evict".into(), at(time));
        scene.items.push(Item::Span(
            Span {
                owner: owner.clone(),
                category,
                name,
                start: Time(start),
                end: Time(start),
                arguments,
                stack: None,
                flows: Vec::new(),
            }
            .into(),
        ));
    }
    scene.items.push(Item::Loss(
        Loss {
            class: "jobs".into(),
            count: 7,
            start: Time(at(40)),
            end: Time(at(70)),
        }
        .into(),
    ));
    let snapshot = scene.end(100).summary(window(0, 50));
    assert_eq!(snapshot.devices[0].counters["gpu.power"], 20.0);
    let spans = &snapshot.spans[0];
    assert_eq!(
        (spans.process.as_deref(), spans.count, spans.bytes),
        (Some("other"), 3, Some(12288))
    );
    assert_eq!(snapshot.lost["jobs"], 7);
}

#[test]
fn a_job_that_never_ends_is_busy_to_the_end_of_a_cut_file() {
    let mut scene = Scene::new("game");
    let hung = scene.bare_job(GAME, 0, [10, 20, 20]);
    scene.submission(&hung, Some(stack(&["hang"])), None);
    scene.items.push(Item::JobBegun(hung.into()));
    scene.switch(0, 900, GAME.tid.0);
    let snapshot = scene.summary(Options::default());
    let engine = &snapshot.engines[0];
    assert_eq!(
        (engine.jobs, engine.busy_ns, engine.run),
        (Some(1), Some(Nanos::millis(880)), None)
    );
    assert!(!snapshot.complete && snapshot.longest_jobs[0].cut);
    assert_eq!(
        snapshot.processes[0].submit_stacks[0].ns,
        Nanos::millis(880)
    );
}

#[test]
fn percentiles_are_exact_for_few_jobs_and_within_a_percent_for_many() {
    for (count, tolerance) in [(1, 0.0), (100, 0.0), (9000, 0.01)] {
        let (mut scene, mut dice) = (Scene::new("game"), Dice(count));
        let mut lengths: Vec<u64> = (0..count).map(|_| 1 + dice.below(100).pow(2)).collect();
        for (index, length) in (0..).zip(&lengths) {
            scene.job(GAME, u64::from(index % 10 == 0), [1, 2, 2 + length], &[]);
        }
        lengths.sort_unstable();
        let run = scene.summary(Options::default()).processes[0].run.unwrap();
        for (found, percent) in [
            (run.p50_ns, 50),
            (run.p90_ns, 90),
            (run.p99_ns, 99),
            (run.max_ns, 100),
        ] {
            let expected = lengths[(count * percent).div_ceil(100) as usize - 1] * MS;
            assert!(
                found.abs_diff(Nanos(expected)).as_f64() <= tolerance * expected as f64,
                "p{percent} of {count}: {found}"
            );
        }
    }
}

#[test]
fn busy_time_is_the_union_even_under_a_job_that_outlasts_thousands() {
    let mut scene = Scene::new("game");
    for index in 0..5000 {
        scene.job(GAME, 0, [1, 10 + 4 * index, 11 + 4 * index], &[]);
    }
    assert_eq!(
        scene.summary(Options::default()).engines[0].busy_ns,
        Some(Nanos::millis(5000))
    );
    scene.job(OTHER, 0, [1, 5, 30_000], &[]);
    assert_eq!(
        scene.summary(Options::default()).engines[0].busy_ns,
        Some(Nanos::millis(29_995))
    );
}

/// Items come as late as the pipeline delivers them, and the truth is counted by the millisecond.
#[test]
fn every_live_interval_is_exact() {
    const LENGTH: u64 = 12_000;
    for seed in 0..20 {
        let (mut scene, mut dice) = (Scene::new("game"), Dice(seed));
        let interval = [100, 330, 1000][seed as usize % 3];
        let mut due: Vec<(u64, Item)> = scene.items.drain(..).map(|item| (0, item)).collect();
        let [mut busy, mut running, mut ended] = [(); 3].map(|()| vec![0; 2 * LENGTH as usize]);
        let mut time = 1;
        while time < LENGTH {
            let longest = [20, 390, 3000][dice.below(3) as usize];
            let end = time + 1 + dice.below(longest);
            let job = scene.bare_job(GAME, 0, [time - 1, time, end]);
            scene.submission(&job, Some(stack(&["draw"])), None);
            due.push((time + dice.below(600), scene.items.remove(0)));
            if end - time > 400 {
                due.push((
                    time + 400,
                    Item::JobBegun(
                        Job {
                            end: job.start,
                            ..job.clone()
                        }
                        .into(),
                    ),
                ));
            }
            due.push((end + 250, Item::Job(job.into())));
            busy[time as usize..end as usize].fill(MS);
            ended[end as usize] = 1;
            time = end + dice.below(200);
        }
        time = 0;
        while time < LENGTH {
            let (next, end) = (
                [0, HELPER.tid.0][dice.below(2) as usize],
                time + 1 + dice.below(2500),
            );
            scene.switch(0, time, next);
            due.push((time, scene.items.remove(0)));
            running[time as usize..end as usize].fill(u64::from(next != 0) * MS);
            time = end;
        }
        due.sort_by_key(|item| item.0);

        let (mut summary, mut intervals) = (
            Summary::every(Nanos(interval * MS), Options::default()),
            Vec::new(),
        );
        let mut due = due.into_iter().peekable();
        for now in (0..LENGTH).step_by(50) {
            while let Some((_, item)) = due.next_if(|item| item.0 <= now) {
                summary.add(&item);
            }
            let complete = at(now.saturating_sub(700));
            intervals.extend(std::iter::from_fn(|| summary.next_interval(Time(complete))));
        }
        assert!(intervals.len() as u64 >= (LENGTH - 800) / interval);
        for (index, snapshot) in intervals.iter().enumerate() {
            let truth = |line: &[u64]| {
                line.chunks(interval as usize)
                    .nth(index)
                    .unwrap()
                    .iter()
                    .sum::<u64>()
            };
            let game = snapshot.processes.first().cloned().unwrap_or_default();
            let engine = snapshot.engines.first().cloned().unwrap_or_default();
            let charged = game
                .submit_stacks
                .iter()
                .find(|stack| stack.brief == "draw")
                .map(|stack| stack.ns);
            assert_eq!(
                [
                    engine.busy_ns,
                    game.gpu_ns,
                    charged,
                    engine.jobs.map(Nanos),
                    game.cpu_ns
                ]
                .map(|figure| figure.unwrap_or_default().0),
                [&busy, &busy, &busy, &ended, &running].map(|line| truth(line)),
                "seed {seed}, interval {index}"
            );
        }
    }
}

/// The kernel moves a context between the rings of a class, so no one ring shows its load.
#[test]
fn work_that_hops_between_rings_is_one_load() {
    let mut scene = Scene::new("game");
    for frame in 0..50 {
        let (start, end) = (frame * 20, frame * 20 + 20);
        scene.job(GAME, frame % 3, [start, start, end - 1], &[]);
        let (start, end, api) = (at(start), at(end), FrameApi::Vulkan);
        let frame = Presented::new(GAME, frame, Time(start)..Time(end), api);
        scene.items.push(Item::Span(frame.into_span()));
    }
    // It overlaps one of the game's jobs and the gap after it.
    scene.job(OTHER, 7, [10, 10, 20], &[]);
    let snapshot = scene.end(1000).summary(Options::default());
    assert_eq!(
        snapshot.devices[0].busy_ns,
        Some(Nanos::millis(50 * 19 + 1))
    );
    let frames = serde_json::json!(process(&snapshot, GAME).frames);
    assert_eq!(frames["bound"], "gpu");
}
