//! Probes are in from the start, stay in while any thread lives, or else leave a marked loss.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{check_ticks, compile, gputrace, query_clean, ticks_program};
use serde_json::Value;

use super::{Killed, Recording, run, wait_until};

const PROBE: &str = "--probe eglSwapBuffers";

/// Starts a copy that is slow to probe under a name of its own, and returns once it ticks into the file.
fn start_ticking(recording: &Recording, name: &str, scenario: &str) -> Result<(Killed, PathBuf)> {
    let [_, library] = ticks_program();
    let built = compile("ticks", &["probes/ticks.c", "probes/many-names.s"], &[]);
    let [program, log] = [name, "log"].map(|name| recording.trace.with_file_name(name));
    std::os::unix::fs::symlink(built, &program)?;
    let mut command = Command::new(program);
    command.arg(scenario).arg(library);
    let child = Killed(command.stdout(File::create(&log)?).spawn()?);
    wait_until(|| fs::metadata(&log).is_ok_and(|log| log.len() > 0));
    Ok((child, log))
}

#[test]
#[ignore = "needs root and set-up"]
fn a_running_program_is_watched_from_the_first_moment() -> Result<()> {
    let recording = Recording::new()?;
    let (program, log) = start_ticking(&recording, "ticks", "forever")?;
    let options = format!("{PROBE} -d 200ms -p {}", program.0.id());
    let (_, said) = run(&mut recording.command(&options))?;
    assert!(said.contains("nothing was lost"), "{said}");
    for category in ["function", "frame"] {
        let ticks = check_ticks(&recording.trace, &fs::read_to_string(&log)?, category, "")?;
        assert!(ticks.recorded > 5, "{ticks:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn without_a_hold_a_new_library_and_a_new_child_leave_marked_losses() -> Result<()> {
    let ([program, library], recording) = (ticks_program(), Recording::new()?);
    let mut record = recording.command(&format!("{PROBE} -e calls:nohold -e sdk:off --"));
    let (printed, said) = run(record.arg(program).arg("forks").arg(library))?;
    assert!(said.contains("lost unwatched calls"), "{said}");
    check_ticks(&recording.trace, &printed, "function", "unwatched calls").map(drop)
}

#[test]
#[ignore = "needs root and set-up"]
fn probes_pass_from_each_exiting_thread_to_the_next() -> Result<()> {
    let ([program, library], recording) = (ticks_program(), Recording::new()?);
    let mut record = recording.command(&format!("{PROBE} --"));
    let (printed, _) = run(record.arg(program).arg("relay").arg(library))?;
    let ticks = check_ticks(&recording.trace, &printed, "function", "unwatched calls")?;
    assert!(ticks.recorded > 450, "{ticks:?}");
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_process_without_its_main_thread_has_names_calls_frames_and_scopes() -> Result<()> {
    let (recording, name) = (Recording::new()?, format!("ticks{}", std::process::id()));
    let (program, log) = start_ticking(&recording, &name, "forever-without-main")?;
    let mut record = recording.command(&format!("{PROBE} -d 300ms --name {name}"));
    run(&mut record)?;
    for category in ["function", "frame"] {
        let ticks = check_ticks(&recording.trace, &fs::read_to_string(&log)?, category, "")?;
        assert!(ticks.recorded > 5, "{ticks:?}");
    }
    let sql = "select count(*) from slice where category = 'scope'";
    assert!(query_clean(&recording.trace, &[sql])?[0].scalar::<u64>() > 5);
    let sql = "select count(*) from stack_profile_frame where name in ('tick', 'relay')";
    assert!(query_clean(&recording.trace, &[sql])?[0].scalar::<u64>() >= 2);

    let top = format!("top --json -i 300ms -n 2 {PROBE} -p {}", program.0.id());
    let (intervals, _) = run(Command::new(gputrace()).args(top.split(' ')))?;
    let interval: Value = serde_json::from_str(intervals.lines().last().unwrap())?;
    assert!(interval["processes"].to_string().contains(&name));
    assert!(interval["scopes"].to_string().contains("eglSwapBuffers"));
    Ok(())
}
