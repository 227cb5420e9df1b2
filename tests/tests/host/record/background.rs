//! The tracer's threads give way to the target, as the kernel lists them, and lose nothing by it.

use std::process::Command;

use anyhow::Result;
use gputrace_tests::{compile, query_clean, quote};
use xtask::command::output;

use super::{Guarded, Place, spinner, succeeded, text, wait_until};

/// The scheduling class of one of the tracer's threads, and whether it may use CPU 0.
fn placement(tracer: &str, name: &str) -> Option<(String, bool)> {
    let listed = output(Command::new("ps").args(["-Lo", "comm=,cls=,tid=", "-p", tracer])).ok()?;
    let line = listed.lines().find_map(|line| line.strip_prefix(name))?;
    let (class, tid) = line.trim().split_once(' ')?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", tid.trim())).ok()?;
    let cpus = (status.lines()).find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    Some((class.into(), cpus.trim().starts_with('0')))
}

#[test]
#[ignore = "needs root and set-up"]
fn work_that_can_wait_keeps_off_the_targets_cpu_and_shows_in_the_trace() -> Result<()> {
    let (place, mut target) = (Place::new(), spinner());
    output(Command::new("taskset").args(["-pc", "0", &target.pid()]))?;
    let mut tracer = place.start(&["-e", "sched:self", "-p", &target.pid()]);
    let pid = tracer.pid();
    for name in ["pipeline", "symbols"] {
        wait_until(|| placement(&pid, name) == Some(("IDL".into(), false)));
    }
    assert_eq!(placement(&pid, "drain"), Some(("TS".into(), true)));
    tracer.signal(libc::SIGINT);
    succeeded(tracer.finish());

    let own = format!(
        "select count(*) from sched join thread using (utid) join process using (upid)
        where pid = {pid} and process.name = 'gputrace' and thread.name = 'drain'"
    );
    assert!(query_clean(&place.trace, &[&own])?[0].scalar::<i64>() > 0);
    Ok(())
}

/// Priorities count only within a group, and a new session is one. So the threads must leave the CPU
/// by themselves: `drain` then sleeps several times in a tick, where it would sleep once.
#[test]
#[ignore = "needs root and set-up"]
fn a_thread_sleeps_when_another_session_wants_its_cpu() -> Result<()> {
    const TICKS: i64 = 20;
    let place = Place::new();
    let mut target = Guarded::spawn(Command::new("taskset").args([
        "-c",
        "0",
        "setsid",
        "sh",
        "-c",
        "while :; do :; done",
    ]));
    let tracer = place.record(&["-e", "sched:self", "-d", "2s", "-p", &target.pid()]);
    let mut confined = Command::new("taskset");
    confined.args(["-c", "0"]).arg(tracer.get_program());
    output(confined.args(tracer.get_args()).current_dir(&place.folder))?;
    let sleeps = "select count(*) from sched join thread using (utid)
        where thread.name = 'drain' and end_state = 'S'";
    let sleeps: i64 = query_clean(&place.trace, &[sleeps])?[0].scalar();
    assert!(sleeps > 2 * TICKS, "{sleeps}");
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_machine_with_no_idle_cpu_costs_no_samples_and_holds_back_no_dump() -> Result<()> {
    let place = Place::new();
    let cpus = std::thread::available_parallelism()?.get();
    let _hogs = Vec::from_iter((0..2 * cpus).map(|_| spinner()));
    let compute = quote(compile(
        "compute",
        &["compute.c"],
        &["-fomit-frame-pointer"],
    ));
    let script = format!("{compute} 1500; echo >done; exec sleep 100");
    let mut command = place.record(&["-F", "999", "--keep", "1m", "--", "sh", "-c", &script]);
    let mut tracer = Guarded::spawn(command.stderr(std::process::Stdio::piped()));
    wait_until(|| place.at("done").exists());
    tracer.signal(libc::SIGUSR1);
    let dump = place.at("gputrace-1.pftrace");
    wait_until(|| super::is_whole(&dump));
    tracer.signal(libc::SIGTERM);
    let messages = tracer.finish().stderr;
    assert!(
        text(&messages).contains("nothing was lost"),
        "{}",
        text(&messages)
    );

    let named =
        "select count(*) from perf_sample join stack_profile_callsite site on site.id = callsite_id
        join stack_profile_frame frame on frame.id = frame_id where frame.name not glob '*+0x*'";
    let samples = query_clean(&dump, &[named])?[0].scalar::<i64>();
    assert!((1200..1800).contains(&samples), "{samples} for 1500 ms");
    Ok(())
}
