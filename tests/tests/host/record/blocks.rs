//! Blocked time in real recordings: hangs, and naps that come too fast for a slice each.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use gputrace_tests::{assert_near, compile, gputrace, query_clean};
use gputrace_trace::{Item, Time, perfetto::Reader};
use serde_json::Value;
use xtask::command::output;

use super::{Guarded, Place, succeeded, text, wait_until};

fn program(flag: &str) -> PathBuf {
    compile("blocks", &["blocks.c"], &["-pthread", flag])
}

/// Returns once all three threads are asleep for good.
fn deadlock(flag: &str) -> Guarded {
    let mut command = Command::new(program(flag));
    let mut hung = Guarded::spawn(command.arg("deadlock").stdout(Stdio::piped()));
    let stdout = hung.child().stdout.take().unwrap();
    BufReader::new(stdout).lines().next().unwrap().unwrap();
    let pid = hung.pid();
    wait_until(|| statuses(&pid).iter().all(|s| s.contains("State:\tS")));
    hung
}

fn statuses(pid: &str) -> Vec<String> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let status = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("status"));
    tasks.flatten().flat_map(status).collect()
}

fn switch_counts(pid: &str) -> Vec<String> {
    let statuses = statuses(pid).concat();
    let counts = statuses
        .lines()
        .filter(|line| line.contains("ctxt_switches"));
    counts.map(str::to_owned).collect()
}

fn report(trace: &Path, arguments: &[&str]) -> String {
    output(
        Command::new(gputrace())
            .arg("report")
            .arg(trace)
            .args(arguments),
    )
    .unwrap()
}

fn json(trace: &Path, arguments: &[&str]) -> Value {
    serde_json::from_str(&report(trace, &[&["-f", "json"], arguments].concat())).unwrap()
}

/// The weight of the stacks that have `function`, in the off-CPU flame graph.
fn off_cpu_ns(trace: &Path, function: &str) -> f64 {
    let folded = report(trace, &["--stacks", "off-cpu"]);
    let lines = folded.lines().filter_map(|line| line.rsplit_once(' '));
    let own = lines.filter(|(stack, _)| stack.split(';').any(|frame| frame == function));
    own.map(|(_, ns)| ns.parse::<f64>().unwrap()).sum()
}

/// For a window that each thread lives through.
#[track_caller]
fn assert_time_adds_up(summary: &Value) {
    let window = summary["duration_ns"].as_u64().unwrap();
    for thread in summary["processes"][0]["threads"].as_array().unwrap() {
        let parts = ["cpu_ns", "preempted_ns", "blocked_ns"].map(|part| thread[part].as_u64());
        let sum: u64 = parts.into_iter().flatten().sum();
        assert!(
            (window * 95 / 100..=window).contains(&sum),
            "{window}: {thread}"
        );
    }
}

/// `share` is the least part of the trace that the hang must fill.
#[track_caller]
fn assert_shows_deadlock(trace: &Path, share: f64) {
    let summary = json(trace, &[]);
    let window = summary["duration_ns"].as_f64().unwrap();
    for function in ["deposit", "withdraw", "main"] {
        let ns = off_cpu_ns(trace, function);
        assert!(
            share * window <= ns && ns <= window,
            "{function}: {ns} of {window}"
        );
    }
    let text = report(trace, &[]);
    let (_, table) = text.split_once("Still blocked at the end").expect(&text);
    assert!(table.contains("take_both < deposit"), "{text}");
    let cut = "select extract_arg(arg_set_id, 'debug.stack') as stack from slice
        where category = 'blocked' and extract_arg(arg_set_id, 'debug.cut_end')";
    let stacks: Vec<String> = query_clean(trace, &[cut]).unwrap()[0].column("stack");
    assert_eq!(stacks.len(), 3);
    for stack in stacks {
        assert!(
            stack.contains("do_syscall_64") && !stack.contains("0xffff"),
            "{stack}"
        );
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn a_command_that_deadlocks_is_blocked_until_the_end() -> Result<()> {
    let (place, program) = (Place::new(), program("-fomit-frame-pointer"));
    let mut record = place.record(&["-d", "1s", "--"]);
    succeeded(record.arg(program).arg("deadlock").output()?);
    assert_shows_deadlock(&place.trace, 0.6);
    assert_time_adds_up(&json(&place.trace, &["--from", "0.5"]));
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn threads_that_never_wake_have_their_stacks_and_are_not_disturbed() -> Result<()> {
    for (mode, flag) in [
        ("dwarf", "-fomit-frame-pointer"),
        ("fp", "-fno-omit-frame-pointer"),
    ] {
        let (place, mut hung) = (Place::new(), deadlock(flag));
        let (pid, before) = (hung.pid(), switch_counts(&hung.pid()));
        succeeded(
            place
                .record(&["-p", &pid, "-d", "0.3", "--call-graph", mode])
                .output()?,
        );
        assert_shows_deadlock(&place.trace, 0.999);
        assert_time_adds_up(&json(&place.trace, &[]));
        assert_eq!(switch_counts(&pid), before);
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_flight_dump_shows_a_hang_that_is_older_than_its_window() {
    let (place, program) = (Place::new(), program("-fomit-frame-pointer"));
    let mut record = place.record(&["--keep", "200ms", "--"]);
    let mut tracer = Guarded::spawn(record.arg(program).arg("deadlock").stdout(Stdio::piped()));
    let stdout = tracer.child().stdout.take().unwrap();
    BufReader::new(stdout).lines().next().unwrap().unwrap();
    std::thread::sleep(Duration::from_millis(500));
    tracer.signal(libc::SIGUSR1);
    let dump = place.folder.path().join("gputrace-1.pftrace");
    wait_until(|| super::has_bytes(&dump));
    tracer.signal(libc::SIGTERM);
    succeeded(tracer.finish());
    for trace in [&dump, &place.trace] {
        assert_shows_deadlock(trace, 0.999);
        assert_time_adds_up(&json(trace, &[]));
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn short_naps_count_in_full_and_go_to_their_own_function() -> Result<()> {
    let program = program("-fomit-frame-pointer");
    // Where both kinds of nap are short, only sampling tells them apart, to 8 % in one recording.
    for (mode, sched, runs, tolerance) in [
        ("threads", "target", 1, 0.05),
        ("functions", "none", 1, 0.05),
        ("short", "target", 6, 0.25),
    ] {
        let (place, functions) = (Place::new(), ["shorter_nap", "longer_nap"]);
        let (mut truth, mut ratios) = (Vec::<f64>::new(), [0.0; 2]);
        for _ in 0..runs {
            let mut record = Command::new(gputrace());
            record
                .args(["record", "--sched", sched, "-o"])
                .arg(&place.trace);
            let output = succeeded(record.arg("--").arg(&program).arg(mode).output()?);
            let printed = text(&output.stdout).split_whitespace().map(str::parse);
            truth = printed.collect::<Result<_, _>>()?;
            for ((ratio, function), truth) in ratios.iter_mut().zip(functions).zip(&truth) {
                *ratio += off_cpu_ns(&place.trace, function) / truth / f64::from(runs);
            }
        }
        for (function, ratio) in functions.into_iter().zip(ratios) {
            println!("{mode}: {function} has {ratio:.4} of its own record");
            assert_near(function, ratio, 1.0, tolerance);
        }
        if mode != "threads" {
            let blocked = json(&place.trace, &[])["processes"][0]["blocked_ns"].as_f64();
            assert_near(
                mode,
                blocked.unwrap() / truth.iter().sum::<f64>(),
                1.0,
                0.05,
            );
        }
        if sched != "none" {
            assert_time_adds_up(&json(&place.trace, &["--from", "0.6", "--to", "1.3"]));
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_block_is_not_given_an_earlier_stack_whose_words_are_still_there() -> Result<()> {
    let place = Place::new();
    let mut record = Command::new(gputrace());
    record.args(["record", "--sched", "target", "-o"]);
    record.arg(&place.trace).arg("--");
    let output = succeeded((record.arg(program("-fomit-frame-pointer")).arg("stale")).output()?);
    let truths = text(&output.stdout).split_whitespace();
    for (function, truth) in ["shallow_nap", "deep_nap"].into_iter().zip(truths) {
        let ratio = off_cpu_ns(&place.trace, function) / truth.parse::<f64>()?;
        assert_near(function, ratio, 1.0, 0.05);
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn nothing_comes_after_the_mark_that_rules_it_out() -> Result<()> {
    let (place, program) = (Place::new(), program("-fomit-frame-pointer"));
    let script = r#"for mode in threads functions; do "$0" $mode; done"#;
    let mut record = place.record(&["--", "sh", "-c", script]);
    succeeded(record.arg(program).output()?);
    let (mut complete, mut checked) = (0, 0);
    for item in Reader::open(&place.trace)? {
        let item = item?;
        let end = item.extent().end;
        if let Item::Complete(mark) = item {
            assert!(mark.time > Time(complete));
            complete = mark.time.0;
        } else if complete > 0 && end > Time::ZERO && !matches!(item, Item::ShortBlocks(_)) {
            assert!(end >= Time(complete), "{item:?} came after {complete}");
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
    Ok(())
}
