//! Two threads that never sleep, of which one spins for the other.

use gputrace_trace::{Tid, Time};

use super::*;

/// The story of a frame in which, for 40 ms, the presenting thread and its partner run `odd` code.
fn story(usual: [&str; 2], odd: [&str; 2]) -> String {
    let partner = ThreadId {
        tid: Tid(GAME.tid.0 + 1),
        ..GAME
    };
    let mut replay = Replay::new();
    replay.items.push(Item::Thread(gputrace_trace::Thread {
        time: Time::ZERO,
        id: partner,
        name: "partner".into(),
    }));
    replay.items.push(Item::Switch(Switch {
        time: Time::ZERO,
        cpu: 1,
        previous_state: 1,
        next: partner.tid,
        priority: 120,
    }));
    for frame in 1..=24 {
        let extra = if frame == 12 { 40 } else { 0 };
        for code in [[odd].repeat(extra), [usual].repeat(10)].concat() {
            replay.items.push(Item::Sample(Sample {
                time: Time(replay.now + MS / 2),
                cpu: 1,
                thread: partner,
                stack: stack(code[1]),
            }));
            replay.run(1, code[0]);
        }
        replay.present();
    }
    let late = explain(&replay.items, Options::default());
    assert_eq!(late.len(), 1);
    late[0].verdict.as_ref().unwrap().story.clone()
}

#[test]
fn a_loop_that_grows_beside_new_work_is_waiting_for_it() {
    let usual = ["render dequeue", "main simulate"];
    assert_eq!(
        story(usual, ["render dequeue", "main load"]),
        "running load, on the thread partner, which dequeue spun on"
    );
}

#[test]
fn work_is_not_put_down_to_a_thread_that_spins_for_it() {
    let usual = ["main simulate", "worker dequeue"];
    assert_eq!(story(usual, usual), "running simulate");
    assert_eq!(
        story(usual, ["main load", "worker dequeue"]),
        "running load"
    );
    let backs_off = ["main simulate", "worker back_off sched_yield"];
    assert_eq!(story(usual, backs_off), "running simulate");
}
