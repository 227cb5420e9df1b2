//! A program that waits for the refresh inside its present, and so at the start of its next frame.

use gputrace_trace::Fate;

use super::*;

const PERIOD_MS: u64 = 16;

/// Each frame works for 13 ms. From the middle on, frames also do the work in `odd`, and then wait
/// for so many refreshes more than they need to. Returns the late frames, counted from there.
fn play(odd: &[(u64, &str, u64)]) -> Vec<(u64, Cause, String)> {
    let (mut replay, mut previous_displayed) = (Replay::new(), None);
    let first = NORMAL_FRAMES + 1;
    for index in 1..2 * first {
        let own = (index.checked_sub(first)).and_then(|offset| odd.get(offset as usize));
        let &(extra_ms, code, skipped) = own.unwrap_or(&(0, "", 0));
        replay.run(13, "main update");
        replay.run(extra_ms, code);
        let (presented, now_ms) = (replay.now, replay.now / MS);
        let shown_ms = (now_ms / PERIOD_MS + 1 + skipped) * PERIOD_MS;
        let displayed = Some(Time(shown_ms * MS));
        replay.present_with(Some(Fate {
            displayed,
            previous_displayed: std::mem::replace(&mut previous_displayed, displayed),
            is_measured: true,
        }));
        replay.block(shown_ms - now_ms, "main eglSwapBuffers k:do_poll");
        let thread = [("pid", GAME.pid.0.into()), ("tid", GAME.tid.0.into())];
        replay.span("display.flip", "flip", replay.now, &thread);
        if let Some(Item::Span(flip)) = replay.items.last_mut() {
            flip.start = Time(presented);
        }
    }
    let late = explain(&replay.items, Options::default()).into_iter();
    let said = |frame: Explanation| {
        let verdict = frame.verdict.unwrap();
        let story = format!("{} {}", verdict.excess_ns.0 / MS, verdict.story);
        (frame.frame.index - first, verdict.cause, story)
    };
    late.map(said).collect()
}

#[test]
fn work_that_misses_a_refresh_explains_its_own_showing_and_the_next_frames_wait() {
    let expected = [
        (0, "5 running find_paths, so it missed a refresh"),
        (
            1,
            "5 running find_paths, so the frame before missed a refresh",
        ),
    ];
    assert_eq!(
        play(&[(5, "main find_paths", 0), (2, "main tidy_up", 0)]),
        expected.map(|(index, story)| (index, Cause::Cpu, story.into()))
    );
}

#[test]
fn work_after_the_wait_is_not_blamed_for_it() {
    let said = play(&[(0, "", 1), (2, "main tidy_up", 0)]);
    let expected = [
        (0, "16 waiting for the display"),
        (1, "16 waiting for the display in eglSwapBuffers"),
    ];
    assert_eq!(
        said,
        expected.map(|(index, story)| (index, Cause::Display, story.into()))
    );
}

#[test]
fn a_hitch_after_a_longer_wait_did_not_miss_that_refresh() {
    let said = play(&[(0, "", 1), (40, "main load_level", 0)]);
    assert_eq!(said[1], (1, Cause::Cpu, "40 running load_level".into()));
}

#[test]
fn work_and_wait_in_one_frame_keep_their_own_parts() {
    let items = Replay::around(
        |replay| replay.draw_in_step(12, 1),
        |replay| replay.draw_in_step(17, 2),
    );
    let late = explain(&items, Options::default());
    let parts = [(Cause::Cpu, 17), (Cause::Display, 15)];
    assert_eq!(
        late[0].parts,
        parts.map(|(cause, ms)| (cause, Nanos::millis(ms))).into()
    );
}
