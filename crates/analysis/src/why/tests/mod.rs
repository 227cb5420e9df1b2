//! Replayed events, above all for the causes that no mock can make.

mod lead_up;
mod lockstep;
mod pace;
mod replay;
mod steps;
mod waits;

use std::sync::{Arc, Mutex};

use gputrace_testing::seeded;
use gputrace_trace::perfetto::{Reader, Writer};
use gputrace_trace::{
    Block, Complete, Counter, CounterTrack, Device, End, Engine, Frame, Job, Loss, Module, Nanos,
    Owner, Pid, Process, Sample, Session, Sink, Span, Stack, Submission, Switch, Symbol, ThreadId,
    Tid, Time, Value, Wait, Waker, Wakeup,
};
use proptest::prelude::*;

use self::replay::*;
use super::*;

fn explain(items: &[Item], options: Options) -> Vec<Explanation> {
    let mut explainer = Explainer::new(options);
    items.iter().for_each(|item| _ = explainer.add(item));
    explainer.finish();
    for frame in &explainer.explained {
        assert_eq!(
            frame.parts.values().sum::<Nanos>(),
            frame.frame.duration(),
            "{frame:?}"
        );
    }
    explainer.explained
}

/// The odd frame must be the only late one.
#[track_caller]
fn check(
    normal: impl Fn(&mut Replay),
    odd: impl FnOnce(&mut Replay),
    cause: Cause,
    sentence: &str,
) {
    let late = explain(&Replay::around(normal, odd), Options::default());
    let said = |frame: &Explanation| (frame.verdict.as_ref().unwrap().cause, frame.sentence());
    let expected = (
        cause,
        format!("Frame {} took {sentence}.", NORMAL_FRAMES + 1),
    );
    assert_eq!(late.iter().map(said).collect::<Vec<_>>(), [expected]);
}

fn queue_behind_ffmpeg(replay: &mut Replay) {
    replay.run(6, "main update");
    let ahead = replay.job(OTHER, "gfx", (0, 23));
    replay.finish(ahead);
    let own = replay.job(GAME.pid.0, "gfx", (23, 33));
    replay.wait(own);
}

const BEHIND_FFMPEG: &str =
    "39.0 ms (usually 16.0): 23.0 ms queued behind ffmpeg (pid 4411) on the GPU's gfx";

#[test]
fn a_job_queues_behind_another_process() {
    check(
        Replay::draw_normally,
        queue_behind_ffmpeg,
        Cause::GpuContention,
        BEHIND_FFMPEG,
    );
}

#[test]
fn a_task_that_takes_the_cpu_is_blamed() {
    let preempted = |replay: &mut Replay| {
        replay.items.push(Item::Switch(Switch {
            time: Time(replay.now + 1),
            cpu: 0,
            previous_state: Switch::PREEMPTED,
            next: Tid(OTHER),
            priority: 120,
        }));
        replay.now += 20 * MS;
        replay.switch(GAME.tid.0);
        replay.draw_normally();
    };
    check(
        Replay::draw_normally,
        preempted,
        Cause::Preempted,
        "36.0 ms (usually 16.0): 20.0 ms waiting for a CPU, which ffmpeg (pid 4411) had",
    );
}

#[test]
fn a_delay_before_the_frame_began_is_still_its_cause() {
    let odd = |replay: &mut Replay| {
        let ahead = replay.job(OTHER, "gfx", (0, 35));
        replay.finish(ahead);
        let own = replay.job(GAME.pid.0, "gfx", (35, 50));
        replay.run(16, "main update");
        replay.present();
        replay.frames -= 1;
        replay.run(16, "main update");
        replay.wait(own);
    };
    let sentence =
        "34.0 ms (usually 16.0): 18.0 ms queued behind ffmpeg (pid 4411) on the GPU's gfx";
    check(
        |replay| replay.run(16, "main update"),
        odd,
        Cause::GpuContention,
        sentence,
    );
}

#[test]
fn a_process_on_another_engine_is_blamed_as_an_estimate() {
    let odd = |replay: &mut Replay| {
        let alongside = replay.job(OTHER, "compute", (0, 40));
        replay.finish(alongside);
        replay.draw(30, 2000.0);
    };
    let sentence = "36.0 ms (usually 16.0): 20.0 ms on the GPU, by estimate slowed by ffmpeg (pid 4411) running alongside";
    check(Replay::draw_normally, odd, Cause::GpuContention, sentence);
}

#[test]
fn a_job_waits_for_memory_to_move() {
    let odd = |replay: &mut Replay| {
        replay.run(6, "main update");
        let copy = Job {
            internal: true,
            ..replay.job(GAME.pid.0, "sdma0", (0, 20))
        };
        replay.span("gpu.memory", "create", replay.now, &[("bytes", 1 << 30)]);
        replay.span("gpu.memory", "evict", replay.now, &[("bytes", 48 << 20)]);
        replay.span("gpu.memory", "move", replay.now, &[("bytes", 16 << 20)]);
        let own = Job {
            ready: Some(copy.end),
            depends_on: Some(copy.reference()),
            ..replay.job(GAME.pid.0, "gfx", (20, 30))
        };
        replay.finish(copy);
        replay.wait(own);
    };
    let sentence =
        "36.0 ms (usually 16.0): 20.0 ms waiting for the driver to move 64.0 MiB of GPU memory";
    check(Replay::draw_normally, odd, Cause::GpuMemory, sentence);
}

#[test]
fn a_clock_drop_is_blamed_only_if_it_accounts_for_the_time() {
    let hot = |replay: &mut Replay| {
        replay.draw(25, 800.0);
        replay.counter("gpu.throttled.thermal", 1.0);
        replay.counter("gpu.throttled.power", 0.0);
    };
    let sentence = "31.0 ms (usually 16.0): 15.0 ms on the GPU, whose clock fell from 2000 to 800 MHz (thermal limit)";
    check(Replay::draw_normally, hot, Cause::Throttled, sentence);
    let sentence = "46.0 ms (usually 16.0): 30.0 ms on the GPU, in its gfx job from draw";
    check(
        Replay::draw_normally,
        |replay| replay.draw(40, 1700.0),
        Cause::Gpu,
        sentence,
    );
}

#[test]
fn the_display_is_blamed_only_for_a_frame_that_was_ready_in_time() {
    let normal = |replay: &mut Replay| replay.draw_in_step(12, 1);
    let sentence = "32.0 ms (usually 16.0): 16.0 ms waiting for the display: it was ready, and yet missed vblank 41 of CRTC 1";
    check(
        normal,
        |replay| replay.draw_in_step(12, 2),
        Cause::Display,
        sentence,
    );
    let sentence = "32.0 ms (usually 16.0): 5.0 ms running update, so it missed a refresh";
    check(
        normal,
        |replay| replay.draw_in_step(17, 2),
        Cause::Cpu,
        sentence,
    );
}

#[test]
fn a_fault_is_io_and_two_functions_can_share_the_growth() {
    let fault = |replay: &mut Replay| {
        replay.block(30, "main decode k:handle_mm_fault k:filemap_fault");
        replay.draw_normally();
    };
    let sentence =
        "46.0 ms (usually 16.0): 30.0 ms reading a mapped file, fault by fault, in decode";
    check(Replay::draw_normally, fault, Cause::Io, sentence);
    let both = |replay: &mut Replay| {
        replay.run(11, "main think plan");
        replay.run(10, "main think hear");
        replay.draw_normally();
    };
    let sentence = "37.0 ms (usually 16.0): 21.0 ms running think > plan and hear";
    check(Replay::draw_normally, both, Cause::Cpu, sentence);
}

#[test]
fn what_was_lost_or_never_recorded_is_unknown() {
    let lossy = |replay: &mut Replay| {
        let start = replay.now;
        replay.run(20, "main update");
        replay.items.push(Item::Loss(Loss::new(
            "sched".into(),
            9,
            Time(start)..Time(replay.now),
        )));
        replay.draw_normally();
    };
    let sentence = "36.0 ms (usually 16.0): 20.0 ms unexplained, as the recording lost events of the class sched";
    check(Replay::draw_normally, lossy, Cause::Unknown, sentence);
    let silent = |replay: &mut Replay| {
        replay.sleep_until(replay.now + 20 * MS);
        replay.draw_normally();
    };
    let sentence = "36.0 ms (usually 16.0): 20.0 ms unexplained, as the thread was blocked, with no record of where";
    check(Replay::draw_normally, silent, Cause::Unknown, sentence);
}

#[test]
fn under_a_budget_that_no_frame_meets_the_largest_part_is_named() {
    let items = Replay::around(Replay::draw_normally, Replay::draw_normally);
    let options = Options {
        budget_ns: Some(Nanos::millis(15)),
        ..Options::default()
    };
    let causes = explain(&items, options)
        .into_iter()
        .map(|frame| frame.verdict.unwrap().cause);
    assert_eq!(
        causes.collect::<Vec<_>>(),
        [Cause::Gpu; 2 * NORMAL_FRAMES as usize + 1]
    );
}

struct Collector(Arc<Mutex<Vec<Item>>>);

impl Sink for Collector {
    fn item(&mut self, item: Item) -> anyhow::Result<()> {
        self.0.lock().unwrap().push(item);
        Ok(())
    }

    fn progress(&mut self, _: Time) -> anyhow::Result<()> {
        Ok(())
    }
}

/// As when a symbol file takes seconds to read.
#[test]
fn a_recording_keeps_every_frame_and_waits_for_stacks_that_come_late() {
    let slow = |replay: &mut Replay| (0..3).for_each(|_| replay.run(16, "main update"));
    let odd = |replay: &mut Replay| replay.block(90, "main load k:pipe_read");
    let (named, plain): (Vec<_>, Vec<_>) =
        (Replay::around(slow, odd).into_iter()).partition(|item| item.stacks().next().is_some());
    let written = Arc::default();
    let mut sink = Explaining::new(Collector(Arc::clone(&written)));
    for item in plain
        .into_iter()
        .chain(named)
        .chain([Item::End(Box::<End>::default())])
    {
        sink.item(item).unwrap();
    }
    let written = written.lock().unwrap();
    let frames = written.iter().filter_map(|item| match item {
        Item::Span(span) => Some((
            Presented::of(span)?.index,
            span.argument("culprit").cloned(),
        )),
        _ => None,
    });
    let mut frames: Vec<_> = frames.collect();
    frames.sort_by_key(|frame| frame.0);
    let culprit = |index| (index == NORMAL_FRAMES + 1).then(|| Value::Text("main > load".into()));
    let expected = (0..2 * NORMAL_FRAMES + 2).map(|index| (index, culprit(index)));
    assert_eq!(frames, expected.collect::<Vec<_>>());
    assert!(matches!(written.last(), Some(Item::End(_))));
}

#[test]
fn memory_stays_flat_and_a_late_frame_is_explained_after_minutes() {
    let (mut replay, mut explainer) = (Replay::new(), Explainer::new(Options::default()));
    let mut most = 0;
    for frame in 0..8000 {
        if frame == 7000 {
            queue_behind_ffmpeg(&mut replay);
        } else {
            replay.draw_normally();
        }
        replay.present();
        replay
            .items
            .drain(..)
            .for_each(|item| _ = explainer.add(&item));
        let complete = Complete::until(Time(replay.now.saturating_sub(700 * MS)));
        explainer.add(&Item::Complete(complete));
        let kept = [
            explainer.history.jobs.len(),
            explainer
                .processes
                .values()
                .flat_map(|process| process.windows.values())
                .map(Window::len)
                .sum(),
        ];
        most = most.max(kept[0].max(kept[1]));
    }
    // Thirteen seconds of 16 ms frames, and those that the oldest is judged by.
    assert!(most < 13_000 / 16 + super::pace::BEHIND, "{most}");
    let sentences: Vec<_> = explainer
        .explained
        .iter()
        .map(Explanation::sentence)
        .collect();
    assert_eq!(sentences, [format!("Frame 7001 took {BEHIND_FFMPEG}.")]);
}

proptest! {
    #![proptest_config(seeded(48))]

    /// `explain` checks the sums.
    #[test]
    fn parts_add_up_whatever_is_missing_or_out_of_order(
        steps in prop::collection::vec((0..6u8, 1..30u64), 20..80),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>(), any::<bool>()), 0..40),
    ) {
        let mut replay = Replay::new();
        for (step, ms) in steps {
            match step {
                0 => replay.draw(ms, 2000.0),
                1 => queue_behind_ffmpeg(&mut replay),
                2 => replay.draw_in_step(ms, 2),
                3 => {
                    let job = replay.job(GAME.pid.0, "gfx", (ms / 2, ms));
                    replay.run(ms, "main spin");
                    replay.finish(job);
                }
                _ => replay.present(),
            }
        }
        let mut items = replay.items;
        for (one, other, lose) in damage {
            let (one, other) = (one.index(items.len()), other.index(items.len()));
            if lose { items.remove(one); } else { items.swap(one, other); }
        }
        let whole = |item: &&Item| matches!(item, Item::Span(span) if Presented::of(span).is_some() && span.end > span.start);
        let options = Options { budget_ns: Some(Nanos(1)), ..Options::default() };
        prop_assert_eq!(explain(&items, options).len(), items.iter().filter(whole).count());
    }
}

proptest::proptest! {
    #![proptest_config(gputrace_testing::seeded(32))]

    /// Frames of any length, with stacks that come late by `lag` frames.
    #[test]
    fn a_file_gives_the_answers_that_its_recording_wrote_into_it(
        kinds in proptest::collection::vec(0..30u64, 10..300),
        lag in 0..60usize,
    ) {
        let (mut replay, mut file) = (Replay::new(), Vec::new());
        let mut sink = Explaining::new(Writer::new(&mut file));
        let mut away = std::collections::VecDeque::new();
        for &kind in &kinds {
            let before = replay.now;
            match kind {
                0 => queue_behind_ffmpeg(&mut replay),
                1 => replay.block(90, "main load k:pipe_read"),
                2 => replay.run(70, "main update"),
                _ => replay.draw(8 + kind % 4, 2000.0),
            }
            replay.present();
            let (named, mut due): (Vec<_>, Vec<_>) = (replay.items.drain(..)).partition(|item| item.stacks().next().is_some());
            away.push_back((before, named));
            if away.len() > lag { due.extend(away.pop_front().unwrap().1); }
            let time = away.front().map_or(replay.now, |batch| batch.0);
            due.push(Item::Complete(Complete::until(Time(time.saturating_sub(100 * MS)))));
            due.into_iter().for_each(|item| sink.item(item).unwrap());
        }
        let rest = away.into_iter().flat_map(|batch| batch.1);
        rest.chain([Item::End(Box::default())]).for_each(|item| sink.item(item).unwrap());
        drop(sink);

        let (mut explainer, mut written) = (Explainer::default(), Vec::new());
        let (mut complete, mut frames) = (0, 0);
        for item in Reader::new(&file[..]).unwrap().map(Result::unwrap) {
            explainer.add(&item);
            if let Item::Complete(mark) = item {
                complete = mark.time.0;
            } else if let Item::Span(span) = item && Presented::of(&span).is_some() {
                assert!(span.end >= Time(complete), "a frame came after its mark");
                frames += 1;
                written.extend(span.argument("explanation").cloned());
            }
        }
        let sentences = explainer.explained.iter().map(Explanation::sentence);
        assert_eq!(Vec::from_iter(sentences.map(|text| Value::Text(text.into()))), written);
        assert_eq!(frames, kinds.len() + 1);
        let slow = kinds.iter().filter(|kind| matches!(kind, 1 | 2)).count();
        assert!(written.len() >= slow || slow * 4 > kinds.len().min(20));
        assert!(complete > 0 || kinds.len() < 150);
    }
}

#[test]
fn a_process_is_not_judged_by_the_frames_of_an_earlier_one_with_its_id() {
    let mut replay = Replay::new();
    let play = |replay: &mut Replay, ms| {
        for _ in 0..NORMAL_FRAMES {
            replay.run(ms, "main update");
            replay.present();
        }
    };
    let name = |replay: &mut Replay, name: &str| {
        replay
            .items
            .push(Item::Process(Box::new(gputrace_trace::Process {
                time: Time(replay.now + 1),
                pid: GAME.pid,
                parent: Pid(1),
                name: name.into(),
                arguments: Vec::new(),
            })));
    };
    name(&mut replay, "game");
    play(&mut replay, 5);
    let time = replay.now;
    replay.items.push(Item::Exit(gputrace_trace::Exit {
        time: Time(time),
        cpu: 0,
        thread: GAME,
        last_thread: true,
    }));
    name(&mut replay, "editor");
    replay.frames = 0;
    play(&mut replay, 50);
    replay.run(200, "main update");
    replay.present();
    let mut explainer = Explainer::default();
    replay.items.iter().for_each(|item| _ = explainer.add(item));
    explainer.finish();
    let late = explainer.explained.iter();
    let late = Vec::from_iter(late.map(|frame| (&*frame.process, frame.usual_ns.0 / MS)));
    assert_eq!(late, [("editor", 50)]);
}

#[test]
fn the_first_whole_frame_after_many_cut_ones_is_not_late() {
    let (mut replay, mut explainer) = (Replay::new(), Explainer::default());
    for frame in 0..240 {
        replay.draw_normally();
        replay.present();
        if let Some(Item::Span(span)) = replay.items.last_mut() {
            span.set_cut(frame < 130);
        }
    }
    replay.items.iter().for_each(|item| _ = explainer.add(item));
    explainer.finish();
    assert_eq!(explainer.explained.len(), 0);
}
