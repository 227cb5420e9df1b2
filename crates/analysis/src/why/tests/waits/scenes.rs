//! Single scenes of threads that spin, poll, talk to a server or lose their CPU.

use super::*;

/// The trace has each of two servers asleep at the moment at which it wakes the other.
#[test]
fn a_switch_that_was_not_seen_costs_only_its_own_wait() {
    let server = |is_foreign| Server {
        is_foreign,
        by_futex: false,
        work_ms: 1,
    };
    let mut simulation = simulation([false, true, true].map(server).into());
    for frame in 1..=24 {
        simulation.run(0, 5, "main serve");
        simulation.hand_over(0, 1, "");
        simulation.run(1, if frame == 12 { 60 } else { 1 }, "");
        simulation.hand_over(1, 2, "");
        simulation.run(2, 1, "");
        simulation.sleep(2, 1);
        simulation.replay.now += MS / 10;
        let [first, second] = [1, 2].map(|position| Some(simulation.thread(position).tid));
        simulation.wake(1, second, "");
        simulation.wake(2, first, "");
        simulation.run(1, 1, "");
        simulation.sleep(2, 1);
        simulation.hand_over(1, 0, "main ask");
        simulation.run(0, 1, "main answer");
        simulation.replay.present();
    }
    let late = explain(&simulation.replay.items, Options::default());
    let verdict = late[0].verdict.as_ref().unwrap();
    assert_eq!(
        (verdict.cause, verdict.excess_ns),
        (Cause::Cpu, Nanos::millis(59))
    );
}

fn two_threads() -> Simulation {
    let server = Server {
        is_foreign: false,
        by_futex: false,
        work_ms: 1,
    };
    simulation(vec![server; 2])
}

fn only_story(simulation: &Simulation) -> (Cause, String) {
    let late = explain(&simulation.replay.items, Options::default());
    assert_eq!(late.len(), 1);
    let verdict = late[0].verdict.as_ref().unwrap();
    (verdict.cause, verdict.story.clone())
}

/// Another task cuts the planted work into runs of a millisecond, and one in ten has a sample.
#[test]
fn runs_that_are_too_short_for_a_sample_count_for_the_code_around_them() {
    let mut simulation = two_threads();
    for frame in 1..=24 {
        simulation.run(0, 4, "main serve");
        for run in 0..if frame == 12 { 50 } else { 0 } {
            simulation.switch(0, Switch::PREEMPTED, HOG);
            simulation.replay.now += MS / 100;
            simulation.switch(0, 1, GAME.tid.0);
            match run % 10 {
                5 => simulation.run(0, 1, "main fill k:exc_page_fault"),
                _ => simulation.replay.now += MS,
            }
        }
        simulation.run(0, 4, "main answer");
        simulation.replay.present();
    }
    let (cause, story) = only_story(&simulation);
    assert!(cause == Cause::Memory && story.contains("fill"), "{story}");
}

/// The worker waits 25 ms for a disk and works for 20. The frame's thread spins for 19 of them.
#[test]
fn a_spin_that_ends_in_a_sleep_is_one_wait() {
    let mut simulation = two_threads();
    simulation.wake(1, None, "work");
    let both = |simulation: &mut Simulation, ms| {
        simulation.run(1, ms, "work simulate");
        simulation.replay.now -= ms * MS;
        simulation.run(0, ms, "render dequeue");
    };
    for frame in 1..=24 {
        both(&mut simulation, 5);
        if frame == 12 {
            simulation.sleep(1, Switch::UNINTERRUPTIBLE);
            simulation.run(0, 19, "render dequeue");
            simulation.sleep(0, 1);
            simulation.replay.now += 6 * MS;
            simulation.wake(1, None, "work save k:io_schedule");
            simulation.run(1, 20, "work save");
            simulation.wake(0, Some(Tid(GAME.tid.0 + 1)), "render dequeue k:pipe_read");
        }
        both(&mut simulation, 5);
        simulation.replay.present();
    }
    let (cause, story) = only_story(&simulation);
    assert!(cause == Cause::Io && story.contains("save"), "{story}");
}

#[test]
fn a_bystander_that_is_caught_in_a_storm_of_interrupts_is_not_blamed() {
    let cause = |code| {
        let mut simulation = two_threads();
        for frame in 1..=24 {
            simulation.run(0, 10, "main serve");
            if frame == 12 {
                simulation.run(0, 10, code);
                simulation.delay(0, Delay::Hog, 60);
                simulation.run(0, 10, code);
            }
            simulation.replay.present();
        }
        only_story(&simulation).0
    };
    assert_eq!(cause("main serve k:handle_softirqs"), Cause::Interrupts);
    assert_eq!(cause("main serve"), Cause::Preempted);
}

/// A render thread on a CPU of its own, which presents as soon as the game's thread has done a
/// frame's work. Both are sampled every 5 ms. In frame 300 one of them takes 20 ms longer.
fn paced_by_another(is_game_late: bool) -> Vec<Explanation> {
    const MICROSECOND: u64 = 1000;
    let mut simulation = two_threads();
    if let Item::Session(session) = &mut simulation.replay.items[0] {
        session.sample_hz = 199;
    }
    let pass = |simulation: &mut Simulation, ns: u64, codes: [Option<&str>; 2]| {
        let (period, now) = (5025 * MICROSECOND, simulation.replay.now);
        for time in (now.next_multiple_of(period)..now + ns).step_by(period as usize) {
            for (position, code) in codes.into_iter().enumerate() {
                let thread = simulation.thread(position);
                simulation.replay.items.extend(code.map(|code| {
                    Item::Sample(Sample {
                        time: Time(time),
                        cpu: position as u16,
                        thread,
                        stack: stack(code),
                    })
                }));
            }
        }
        simulation.replay.now += ns;
    };
    for frame in 1..=330 {
        let [render, game] = ["render look", "main simulate"].map(Some);
        pass(&mut simulation, 12 * MS, [render, None]);
        simulation.wake(1, None, "main pace k:do_nanosleep");
        if frame == 300 && is_game_late {
            pass(&mut simulation, 20 * MS, [render, Some("main planted")]);
        }
        pass(&mut simulation, 4 * MS, [render, game]);
        simulation.sleep(1, 1);
        if frame == 300 && !is_game_late {
            pass(&mut simulation, 20 * MS, [render, None]);
        }
        pass(
            &mut simulation,
            100 * MICROSECOND,
            [Some("render draw"), None],
        );
        simulation.sleep(0, 1);
        pass(&mut simulation, 100 * MICROSECOND, [None, None]);
        simulation.wake(0, None, "render draw k:ioctl");
        simulation.replay.present();
    }
    explain(&simulation.replay.items, Options::default())
}

#[test]
fn a_thread_that_spins_for_another_in_every_frame_waits_though_few_samples_show_it() {
    let root = |late: Vec<Explanation>| {
        let [late] = &late[..] else {
            panic!("{late:?}")
        };
        let slept = late.usual_parts.get(&Cause::Io).copied();
        (
            late.sentence(),
            slept.is_some_and(|ns| ns > Nanos::millis(11)),
        )
    };
    let (sentence, usually_sleeps) = root(paced_by_another(true));
    assert!(sentence.contains("planted") && usually_sleeps, "{sentence}");
    // The same loop goes on long after the game's thread has finished, so there it is the delay.
    let (sentence, _) = root(paced_by_another(false));
    assert!(
        sentence.contains("running") && sentence.contains("look"),
        "{sentence}"
    );
}

fn preempt(replay: &mut Replay, by: u32) {
    replay.switch(by);
    if let Some(Item::Switch(switch)) = replay.items.last_mut() {
        switch.previous_state = Switch::PREEMPTED;
    }
}

#[test]
fn one_of_many_tasks_that_had_the_cpu_is_not_blamed_for_all_of_the_time() {
    let crowd = |replay: &mut Replay| {
        for (task, ms) in [(OTHER, 12), (HOG, 10), (HOG + 1, 10)] {
            preempt(replay, task);
            replay.now += ms * MS;
        }
        preempt(replay, GAME.tid.0);
        replay.run(10, "main");
    };
    let sentence = format!(
        "42.0 ms (usually 10.0): 32.0 ms waiting for a CPU, which ffmpeg (pid {OTHER}) and others had"
    );
    check(
        |replay| replay.run(10, "main"),
        crowd,
        Cause::Preempted,
        &sentence,
    );
}

/// Each of 400 requests wakes a server that answers on the asker's CPU.
#[test]
fn many_brief_round_trips_are_the_servers_work_and_not_a_fight_for_the_cpu() {
    let chatter = |replay: &mut Replay| {
        for _ in 0..400 {
            replay.items.push(Item::Wakeup(Wakeup {
                time: Time(replay.now),
                cpu: 0,
                tid: Tid(OTHER),
                target_cpu: 0,
                priority: 120,
                waker: Waker::Thread(GAME.tid),
            }));
            for (task, ns) in [(OTHER, 70_000), (GAME.tid.0, 5000)] {
                preempt(replay, task);
                replay.now += ns;
            }
        }
        replay.run(10, "main");
    };
    let items = Replay::around(|replay| replay.run(10, "main"), chatter);
    let [late] = &explain(&items, Options::default())[..] else {
        panic!("one frame is late");
    };
    let sentence = late.sentence();
    assert!(
        sentence.contains("ffmpeg") && sentence.ends_with("which was busy."),
        "{sentence}"
    );
}

#[test]
fn a_poll_is_one_wait_though_one_of_its_wake_ups_was_not_seen() {
    let mut simulation = two_threads();
    for frame in 1..=24 {
        simulation.run(0, 10, "main draw");
        if frame == 12 {
            simulation.wake(1, Some(GAME.tid), "main idle k:futex_wait");
            for attempt in 1..=20 {
                simulation.sleep(0, 1);
                simulation.run(1, 2, "main planted");
                if attempt == 20 {
                    simulation.sleep(1, 1);
                }
                let first = simulation.replay.items.len();
                simulation.wake(0, None, "main look k:do_select");
                if attempt == 16 {
                    simulation.replay.items.remove(first);
                } else if let Item::Wakeup(wakeup) = &mut simulation.replay.items[first] {
                    wakeup.waker = Waker::Timer;
                }
                simulation.replay.now += MS / 100;
            }
        }
        simulation.replay.present();
    }
    let [late] = &explain(&simulation.replay.items, Options::default())[..] else {
        panic!("one frame is late");
    };
    let verdict = late.verdict.as_ref().unwrap();
    assert!(
        verdict.cause == Cause::Cpu && verdict.excess_ns >= Nanos::millis(39),
        "{}",
        late.sentence()
    );
}

/// The frame waits for a worker, whose nap is followed by a brief wait for a lock in the kernel. The
/// stranger who holds that was asleep until just before.
#[test]
fn the_holder_of_a_kernel_lock_is_blamed_for_no_more_than_the_wait() {
    let server = |is_foreign| Server {
        is_foreign,
        by_futex: false,
        work_ms: 1,
    };
    let mut simulation = simulation([false, false, true].map(server).into());
    for frame in 1..=24 {
        simulation.hand_over(0, 1, "work idle");
        simulation.sleep(1, 1);
        simulation.replay.now += 12 * MS;
        simulation.wake(1, None, "work nap k:hrtimer_nanosleep");
        if frame == 12 {
            simulation.wake(2, None, "");
            simulation.run(1, 1, "work planted");
            simulation.sleep(1, Switch::UNINTERRUPTIBLE);
            simulation.run(2, 2, "");
            let holder = simulation.thread(2).tid;
            simulation.wake(1, Some(holder), "work planted k:rwsem_down_write_slowpath");
            simulation.sleep(2, 1);
            simulation.run(1, 9, "work planted");
        }
        simulation.run(1, 3, "work simulate");
        simulation.hand_over(1, 0, "main ask");
        simulation.run(0, 1, "main draw");
        simulation.replay.present();
    }
    let (cause, story) = only_story(&simulation);
    assert!(cause == Cause::Cpu && story.contains("planted"), "{story}");
}

/// 200 brief runs have no sample, and the usual work that follows them has.
#[test]
fn work_that_no_sample_fell_in_is_not_put_down_to_the_usual_work_beside_it() {
    let chatter = |replay: &mut Replay| {
        for _ in 0..200 {
            for (task, ns) in [(HOG, 1000), (GAME.tid.0, 99_000)] {
                preempt(replay, task);
                replay.now += ns;
            }
        }
        preempt(replay, HOG);
        preempt(replay, GAME.tid.0);
        replay.run(10, "main update");
    };
    let sentence = "30.0 ms (usually 10.0): 19.8 ms running code that was not sampled";
    check(
        |replay| replay.run(10, "main update"),
        chatter,
        Cause::Cpu,
        sentence,
    );
}

/// No one call has most of the added time, and `save` has more than the other.
#[test]
fn a_new_call_is_followed_by_its_own_callee_and_not_by_its_caller() {
    let odd = |replay: &mut Replay| {
        replay.block(11, "main plant save k:vfs_write");
        replay.block(10, "main log k:vfs_write");
        replay.run(10, "main update");
    };
    let sentence = "31.0 ms (usually 10.0): 21.0 ms waiting to write in plant > save";
    check(
        |replay| replay.run(10, "main update"),
        odd,
        Cause::Io,
        sentence,
    );
}
