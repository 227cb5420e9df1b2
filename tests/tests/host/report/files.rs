//! Damaged files, wrong usage, pipes and large traces.

use std::fs;
use std::io::BufWriter;
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_trace::perfetto::Writer;
use gputrace_trace::{Sink, Tid, Time};
use serde_json::Value;

use super::scene::{Dice, GAME, Scene, at, game};
use super::{assert_refused, command, report, run};

#[test]
fn a_cut_file_gives_what_is_whole_and_a_corrupt_one_fails() -> Result<()> {
    let trace = game("game").file();
    let whole = fs::read(&trace)?;
    let zeroed = [&whole[..whole.len() * 2 / 3], &[0; 4096]].concat();
    for (bytes, expected_status, cause) in [
        (&whole[..whole.len() * 2 / 3], 0, "cut short"),
        (&zeroed, 1, "corrupt near byte"),
    ] {
        fs::write(&trace, bytes)?;
        let (status, output, messages) = run(trace.path(), "--format json");
        assert!(
            status == expected_status && messages.contains(cause),
            "{messages}"
        );
        let summary: Value = serde_json::from_str(&output)?;
        assert_eq!(summary["complete"], false);
        assert_eq!(summary["engines"][0]["jobs"], 2);
    }
    fs::write(&trace, whole.repeat(2))?;
    let (status, _, messages) = run(trace.path(), "");
    assert!(
        status == 1 && messages.contains("joined files"),
        "{messages}"
    );

    let mut dice = Dice(1);
    for format in ["text", "svg"].repeat(15) {
        let mut bytes = whole.clone();
        bytes[dice.below(whole.len() as u64) as usize] ^= 1 << dice.below(8);
        fs::write(&trace, bytes)?;
        let (status, _, messages) = run(trace.path(), &format!("--format {format}"));
        assert!(status <= 1, "{messages}");
    }
    Ok(())
}

#[test]
fn bad_input_names_its_cause_and_leaves_the_output_alone() -> Result<()> {
    let (trace, folder) = (game("game").file(), tempfile::tempdir()?);
    let (bad, output) = (folder.path().join("bad"), folder.path().join("kept.json"));
    fs::write(&output, "kept")?;
    let to_output = format!("-o {}", output.display());
    assert_refused(&bad, &to_output, 1, "No such file");
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (b"PERFILE2", "not a Perfetto trace"),
        (b"\x0a\x02\x40\x01", "another tool"),
    ] {
        fs::write(&bad, bytes)?;
        assert_refused(&bad, &to_output, 1, cause);
    }
    assert_eq!(
        (fs::read_to_string(&output)?, fs::read_dir(&folder)?.count()),
        ("kept".into(), 2)
    );
    for (arguments, status, cause) in [
        ("--from 2", 1, "is 1.00 s long"),
        ("--from 0.5 --to 0.2", 2, "later than --from"),
        ("--from soon", 2, "such as 1.5"),
        ("--pid 7", 1, "process 7 did nothing"),
        ("--stacks gpu --format json", 2, "--stacks needs"),
        ("--fail-above 5", 2, "--baseline"),
        (&format!("-o {}", trace.path().display()), 1, "itself"),
        ("-o /dev/full", 1, "No space left"),
    ] {
        assert_refused(trace.path(), arguments, status, cause);
    }
    report(trace.path(), &to_output);
    assert_eq!(
        serde_json::from_slice::<Value>(&fs::read(&output)?)?["version"],
        1
    );
    Ok(())
}

#[test]
fn a_closed_pipe_is_no_failure() -> Result<()> {
    let mut scene = Scene::new("game");
    (0..2000)
        .for_each(|index| scene.samples(GAME, index..index + 1, &[&format!("function_{index}")]));
    let trace = scene.end(2000).file();
    for format in [
        "text",
        "json",
        "csv --list functions",
        "folded",
        "svg",
        "pprof",
    ] {
        let (_, closed) = std::io::pipe()?;
        let ended = command(trace.path(), &format!("-n 2000 --format {format}"))
            .stdout(closed)
            .output()?;
        assert!(
            ended.status.success() && ended.stderr.is_empty(),
            "{format}: {ended:?}"
        );
    }
    Ok(())
}

/// `REPORT_EVENTS` sets another size, and `REPORT_TRACE` keeps the trace.
#[test]
fn a_long_trace_streams_in_little_memory() -> Result<()> {
    const EVENTS_PER_ROUND: u64 = 10;
    let events = std::env::var("REPORT_EVENTS").map_or(Ok(500_000), |count| count.parse())?;
    let (temporary, rounds) = (tempfile::NamedTempFile::new()?, events / EVENTS_PER_ROUND);
    let trace =
        std::env::var_os("REPORT_TRACE").map_or(temporary.path().into(), std::path::PathBuf::from);
    let mut writer = Writer::new(BufWriter::new(fs::File::create(&trace)?));
    let (mut scene, mut dice) = (Scene::new("game"), Dice(1));
    for time in (0..rounds).map(|round| 1 + round * 6) {
        let [caller, callee] = [200, 500].map(|count| format!("function_{}", dice.below(count)));
        scene.job(GAME, 0, [time, time + 1, time + 4], &["main", &caller]);
        scene.samples(GAME, time..time + 2, &["main", &caller, &callee]);
        (0..6).for_each(|step| {
            scene.switch(0, time + step, ([GAME.tid, Tid::NONE][step as usize % 2]).0)
        });
        scene
            .items
            .drain(..)
            .try_for_each(|item| writer.item(item))?;
        writer.progress(Time(at(time)))?;
    }
    scene
        .end(rounds * 6 + 1)
        .items
        .into_iter()
        .try_for_each(|item| writer.item(item))?;

    let ended = Command::new("prlimit")
        .arg(format!("--data={}", 48 << 20))
        .arg(gputrace_tests::gputrace())
        .args(["report", "-", "--format", "json"])
        .stdin(fs::File::open(&trace)?)
        .stderr(Stdio::inherit())
        .output()?;
    assert!(ended.status.success());
    assert_eq!(
        serde_json::from_slice::<Value>(&ended.stdout)?["engines"][0]["jobs"],
        rounds
    );
    Ok(())
}
