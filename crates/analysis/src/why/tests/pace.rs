//! Which frames are late.

use gputrace_trace::Time;

use super::*;

/// Each is so many frames of so many milliseconds.
fn late(stretches: &[(u64, u64)]) -> Vec<(u64, Lateness)> {
    let mut replay = Replay::new();
    for &(count, ms) in stretches {
        for _ in 0..count {
            replay.run(ms, "main update");
            replay.present();
        }
    }
    let late = explain(&replay.items, Options::default()).into_iter();
    late.map(|own| (own.frame.index, own.lateness.unwrap()))
        .collect()
}

#[test]
fn a_change_of_pace_is_reported_once_and_hides_no_hitch() {
    let menu_then_play = late(&[(200, 3), (40, 16), (1, 30), (40, 16)]);
    assert_eq!(
        menu_then_play,
        [(201, Lateness::Slowdown), (241, Lateness::Long)]
    );
    let loading_then_play = late(&[(40, 100), (5, 16), (1, 40), (40, 16)]);
    assert_eq!(loading_then_play, [(46, Lateness::Long)]);
}

#[test]
fn a_burst_of_hitches_is_no_new_pace() {
    let burst = late(&[(40, 16), (5, 50), (2, 16)]);
    assert_eq!(
        burst,
        [41, 42, 43, 44, 45].map(|index| (index, Lateness::Long))
    );
}

#[test]
fn a_short_hitch_is_late_at_a_high_rate_and_a_films_cadence_is_not() {
    assert_eq!(late(&[(50, 4), (1, 7), (50, 4)]), [(51, Lateness::Long)]);
    assert_eq!(late(&[(1, 33), (1, 50)].repeat(40)), []);
}

#[test]
fn a_program_that_presents_no_more_has_frozen_in_its_last_block() {
    let mut replay = Replay::new();
    for _ in 0..NORMAL_FRAMES {
        replay.draw_normally();
        replay.present();
    }
    replay.block(3000, "main save k:pipe_write");
    let end = End {
        time: Time(replay.now),
        ..End::default()
    };
    replay.items.push(Item::End(Box::new(end)));
    let said = explain(&replay.items, Options::default());
    let expected =
        "Frame 41 froze for 3000.0 ms or more (usually 16.0): 2984.0 ms waiting to write in save.";
    assert_eq!(
        Vec::from_iter(said.iter().map(Explanation::sentence)),
        [expected]
    );
}
