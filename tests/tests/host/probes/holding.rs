//! Placing probes disturbs neither a target's parent nor its debugger.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_tests::{compile, query_clean};

use super::{Killed, Recording, run, wait_until};

fn family() -> PathBuf {
    compile("family", &["probes/family.c"], &[])
}

/// The program fails if `waitpid` or SIGCHLD tells it of anything but an exit.
#[test]
#[ignore = "needs root and set-up"]
fn a_parent_sees_nothing_of_its_childrens_holds() -> Result<()> {
    let recording = Recording::new()?;
    let mut record = recording.command("--probe first_call@family --");
    run(record.arg(family()).arg("twenty"))?;
    let sql = "select sum(name = 'first_call'), sum(name = 'lost unwatched calls') from slice";
    let (calls, losses): (u64, u64) = query_clean(&recording.trace, &[sql])?[0].row();
    // On a busy machine a hold can come late, which is marked.
    assert!(
        (30..=40).contains(&calls) && calls + losses >= 40,
        "{calls} calls, {losses} losses"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn no_signal_to_the_tracer_leaves_a_target_stopped() -> Result<()> {
    use std::os::unix::process::CommandExt;

    let recording = Recording::new()?;
    let log = recording.trace.with_file_name("log");
    let mut forever = Command::new(family());
    let parent = Killed(forever.arg("forever").stdout(File::create(&log)?).spawn()?);
    let goes_on = || {
        let children = || fs::read_to_string(&log).unwrap().lines().count();
        let before = children();
        wait_until(|| children() > before + 3);
    };
    let options = format!("--probe first_call -e calls:hold -p {}", parent.0.id());
    let mut record = recording.command(&options);
    // Job control stops no process in an orphaned group, as the test's own may be.
    let mut tracer = Killed(record.process_group(0).stderr(Stdio::piped()).spawn()?);
    let mut said = BufReader::new(tracer.0.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("Ctrl-C")));
    let pid = tracer.0.id();
    // SAFETY: the call takes no pointer, and the child is not yet reaped.
    let send = |signal| assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
    let is_stopped = || {
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .unwrap()
            .contains(") T ")
    };
    for _ in 0..5 {
        send(libc::SIGTSTP);
        wait_until(is_stopped);
        goes_on();
        send(libc::SIGCONT);
        goes_on();
    }
    send(libc::SIGKILL);
    tracer.0.wait()?;
    goes_on();
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_debuggers_breakpoint_outlasts_the_tracer() -> Result<()> {
    // A file of its own: a probe that leaves another process erases the breakpoint here too.
    let mut debugger = Command::new(compile("debugger", &["probes/family.c"], &[]));
    debugger.arg("debugger").stdin(Stdio::piped());
    let mut debugger = Killed(debugger.stdout(Stdio::piped()).spawn()?);
    let mut child = String::new();
    BufReader::new(debugger.0.stdout.take().unwrap()).read_line(&mut child)?;
    let recording = Recording::new()?;
    let options = format!("--probe first_call@debugger -d 50ms -p {child}");
    let (_, said) = run(&mut recording.command(&options))?;
    drop(debugger.0.stdin.take());
    assert!(debugger.0.wait()?.success(), "the breakpoint did not fire");
    for remark in ["a debugger has a breakpoint there", "lost unwatched calls"] {
        assert!(said.contains(remark), "{said}");
    }
    Ok(())
}
