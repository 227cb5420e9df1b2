//! The quick part of `cargo xtask stutters`, and a program that freezes.

use anyhow::Result;
use gputrace_tests::compile;
use xtask::command::output;
use xtask::stutters::{self, Options};

use super::{json, record, trace};

/// A shared machine adds hitches of its own, so this allows for a few more misses than a quiet one has.
#[test]
#[ignore = "needs root and set-up"]
fn hitches_in_other_peoples_programs_get_their_cause_and_their_name() -> Result<()> {
    let score = stutters::run(&Options {
        rounds: 1,
        hitch_ms: 60,
        flight: true,
        release: false,
        again: false,
        programs: ["godot", "wine", "jvm", "mpv"].map(String::from).into(),
    })?;
    assert_eq!(score.hitches + score.harmless, 43);
    assert!(score.right_cause >= 35 && score.named >= 31, "{score}");
    assert!(
        score.steady >= 300 && score.steady_late * 10 < score.steady,
        "{score}"
    );
    Ok(())
}

/// A shared machine can spoil a frame or two.
#[test]
#[ignore = "needs root and set-up"]
fn a_limiters_long_sleep_is_put_down_to_the_work_that_missed_the_tick() -> Result<()> {
    let (_folder, trace) = trace()?;
    let sources = ["frames/limited.c", "frames/swap.c"];
    let limited = compile("limited", &sources, &["-rdynamic"]);
    let options = ["--call-graph", "dwarf", "--"];
    let printed = output(record(&trace).args(options).arg(limited).arg("8"))?;
    let why = json(&trace, "why --json")?;
    let is_explained = |present: &u64| {
        why["frames"].as_array().unwrap().iter().any(|frame| {
            let [start, length] =
                ["start_ns", "duration_ns"].map(|key| frame[key].as_u64().unwrap());
            let said = frame["explanation"].as_str().unwrap();
            (start..start + length).contains(present)
                && said.contains("running find_paths")
                && said.ends_with("so the frame before missed a tick.")
        })
    };
    let presents = printed.lines().filter_map(|line| line.parse().ok());
    assert!(presents.filter(is_explained).count() >= 4, "{printed}{why}");
    Ok(())
}

/// The program's fortieth frame sleeps for longer than the recording lasts.
#[test]
#[ignore = "needs root and set-up"]
fn a_freeze_is_explained_and_fires_the_flight_recorder_while_it_lasts() -> Result<()> {
    let (folder, trace) = trace()?;
    let sources = ["frames/spiky.c", "frames/swap.c"];
    let spiky = compile("spiky", &sources, &["-rdynamic"]);
    let options = "--call-graph dwarf --keep 5s --on-spike 200ms -d 4s --".split(' ');
    // The command is ended by a signal.
    let _ = output(
        record(&trace)
            .args(options)
            .arg(spiky)
            .args(["1", "40", "60000"]),
    );
    let mut dumps = Vec::from_iter(
        folder
            .path()
            .read_dir()?
            .flatten()
            .map(|entry| entry.path()),
    );
    dumps.retain(|path| *path != trace);
    assert_eq!(dumps.len(), 1, "{dumps:?}");
    let why = json(&dumps[0], "why --json")?;
    let last = why["frames"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&last["lateness"], &last["index"]),
        (&"freeze".into(), &40.into()),
        "{why}"
    );
    assert!(
        last["explanation"]
            .as_str()
            .unwrap()
            .contains("asleep in load_level"),
        "{last}"
    );
    Ok(())
}
