//! Each format, with plain names and with hostile ones.

use std::process::Command;

use anyhow::Result;
use gputrace_trace::Item;
use serde_json::json;
use xtask::command::output;

use super::scene::game;
use super::{assert_refused, json, report};

#[test]
fn text_shows_what_a_user_looks_for() {
    let trace = game("game").file();
    let text = report(trace.path(), "");
    let lines: Vec<_> = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    for expected in [
        "1.00 s of game on desk, Linux 6.12",
        "ring0 10.9 % 2 1.00 ms 30.0 ms 34.0 ms 75.0 ms",
        "100 game 10.0 % 100 10.0 % 2 4.1 % 20.0 ms 30.0 ms 25.0 ms 75.0 ms",
        "200 other - - 3.4 % 1 - 1.00 ms 1.00 ms 34.0 ms 34.0 ms",
        "game (100) 35.0 ms other (200) 15.0 ms game (100)",
        "75.0 ms 1 game (100) draw < main",
        "30.0 % 90.0 % game (100) game walk",
        "No events were lost.",
    ] {
        assert!(
            lines.iter().any(|line| line == expected),
            "no `{expected}` in:\n{text}"
        );
    }
}

#[test]
fn json_and_csv_keep_unknown_apart_from_zero() {
    let trace = game("game").file();
    let summary = json(trace.path(), "");
    for (path, expected) in [
        ("/version", json!(1)),
        ("/duration_ns", json!(1_000_000_000)),
        ("/complete", json!(true)),
        ("/lost", json!({})),
        ("/devices/0/driver", json!("xe")),
        ("/devices/0/counters", json!({})),
        ("/engines/1/device", json!("0000:03:00.0")),
        ("/processes/0/gpu_wait_ns", json!(41_000_000)),
        ("/processes/1/gpu_wait_ns", json!(null)),
    ] {
        assert_eq!(summary.pointer(path), Some(&expected), "{path}");
    }
    let csv = report(trace.path(), "--format csv");
    assert!(
        csv.starts_with("pid,name,cpu_ns,samples,gpu_jobs,gpu_ns,gpu_wait_ns,"),
        "{csv}"
    );
    assert!(csv.contains("\n200,other,,,1,34000000,,,1000000,"), "{csv}");
    for (list, row) in [
        ("engines", "0000:03:00.0,ring1,1,0,25000000,20000000,"),
        ("threads", "100,game,101,helper,0,0,1,0,0\n"),
        ("functions", "100,game,step,game,60,60\n"),
        (
            "jobs",
            "2,0000:03:00.0,ring0,100,job,40000000,75000000,30000000,false,0\n",
        ),
    ] {
        let csv = report(trace.path(), &format!("--list {list}"));
        assert!(csv.contains(row), "{csv}");
    }
}

#[test]
fn stacks_have_the_weight_that_is_asked_for() {
    let trace = game("game").file();
    for (arguments, folded) in [
        (
            "--format folded",
            "game;main;game+0x10 10\ngame;main;walk 30\ngame;main;walk;walk;step 60\n",
        ),
        (
            "--stacks gpu",
            "game;main;draw;sys_ioctl 75000000\ngame;main;upload;[helper thread];worker;sys_ioctl 25000000\n\
             other;[no stack] 34000000\n",
        ),
        (
            "--stacks gpu --pid 100 --to 50ms",
            "game;main;draw;sys_ioctl 10000000\n",
        ),
        ("--stacks wait", "game;main;finish 41000000\n"),
        (
            "--stacks off-cpu",
            "game;main;finish 41000000\ngame;main;nap 50000000\n",
        ),
    ] {
        assert_eq!(report(trace.path(), arguments), folded);
    }
    let svg = report(trace.path(), "--stacks gpu --format svg -p 100");
    assert!(
        svg.contains("<title>draw (75,000 µs, 75.00%)")
            && svg.contains("<title>upload (25,000 µs, 25.00%)"),
        "{svg}"
    );
    assert_refused(
        trace.path(),
        "--stacks wait --pid 200",
        1,
        "no waits for the GPU of those processes",
    );
}

#[test]
fn names_stay_text() {
    let trace = game("=1+1;<b>\u{1b}[2J\n 7").file();
    for format in ["text", "json", "csv", "folded", "svg"] {
        assert!(
            !report(trace.path(), &format!("--format {format}")).contains('\u{1b}'),
            "{format}"
        );
    }
    assert!(report(trace.path(), "--format csv").contains("\n100,'=1+1;"));
    assert!(report(trace.path(), "--format folded").starts_with(r"=1+1,<b>\u{1b}[2J\n_7;main;"));
    assert!(!report(trace.path(), "--format svg").contains("<b>"));
    let comment = game("# 1 x").file();
    assert!(report(comment.path(), "--format svg").contains("<title>main (100 samples"));
}

#[test]
#[ignore = "needs set-up"]
fn pprof_reads_the_export() -> Result<()> {
    let (trace, folder) = (game("game").file(), tempfile::tempdir()?);
    let export = folder.path().join("profile.pb.gz");
    for (stacks, view, expected) in [
        ("cpu", "-functions", "30ms 30.00% 90.00% 90ms 90.00% walk"),
        (
            "cpu",
            "-lines",
            "60ms 60.00% 60.00% 60ms 60.00% step game.c:7",
        ),
        (
            "gpu",
            "-tagfocus=process=other",
            "34ms 25.37% 25.37% 34ms 25.37% [no stack]",
        ),
    ] {
        report(
            trace.path(),
            &format!("--stacks {stacks} -o {}", export.display()),
        );
        let top = output(
            Command::new("go")
                .args(["tool", "pprof", "-top", view])
                .arg(&export),
        )?;
        assert!(
            top.split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .contains(expected),
            "{top}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn samples_on_cycles_are_never_shown_as_time() -> Result<()> {
    let mut scene = game("game");
    if let Item::Session(session) = &mut scene.items[0] {
        session.sample_cycles = Some(3000);
    }
    let (trace, folder) = (scene.file(), tempfile::tempdir()?);
    let export = folder.path().join("profile.pb.gz");
    report(trace.path(), &format!("-o {}", export.display()));
    let top = output(
        Command::new("go")
            .args(["tool", "pprof", "-top"])
            .arg(&export),
    )?;
    assert!(
        top.contains("Type: cycles") && top.contains("of 300000 total"),
        "{top}"
    );
    assert!(json(trace.path(), "")["sample_hz"].is_null());
    Ok(())
}
