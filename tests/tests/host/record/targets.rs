//! Who is recorded.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_tests::{compile, query_clean, quote};

use super::{Guarded, Place, spinner, succeeded, text, wait_until};

const RAN: &str =
    "select distinct thread.name from sched join thread using (utid) where tid != 0 order by 1";

#[test]
#[ignore = "needs root and set-up"]
fn a_pid_takes_in_present_and_future_descendants_and_ends_with_its_process() -> Result<()> {
    let (place, mut bystander) = (Place::new(), spinner());
    let program = quote(compile("ping-pong", &["ping-pong.c"], &[]));
    let script = format!("echo ready; head -n 1; {program} 100; true");
    let mut target = Guarded::spawn(
        Command::new("sh")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped()),
    );
    let children = format!("/proc/{0}/task/{0}/children", target.pid());
    wait_until(|| std::fs::read(&children).is_ok_and(|pids| !pids.is_empty()));
    let tracer = place.start(&["-p", &target.pid()]);
    target.child().stdin.take().unwrap().write_all(b"go\n")?;
    succeeded(tracer.finish());

    let outsider = format!(
        "select count(*) from thread where tid = {}",
        bystander.pid()
    );
    // On a busy machine one of the two may never have to sleep.
    let wakers = "select count(*) from thread_state state join thread using (utid)
        join thread waker on waker.utid = waker_utid where thread.name || waker.name in ('pingpong', 'pongping')";
    let tables = query_clean(&place.trace, &[RAN, &outsider, wakers])?;
    assert_eq!(
        tables[0].column::<String>("name"),
        ["head", "ping", "pong", "sh"]
    );
    assert_eq!(tables[1].scalar::<u64>(), 0);
    assert!(tables[2].scalar::<u64>() >= 20);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_thread_that_never_switches_is_shown_running_for_the_duration() -> Result<()> {
    let (place, mut target) = (Place::new(), spinner());
    succeeded(
        place
            .record(&["-p", &target.pid(), "-d", "600ms"])
            .output()?,
    );
    let running = "select sum(dur) / 1e6 from thread_state join thread using (utid) where tid != 0 and dur > 0";
    let length = "select (max(int_value) - min(int_value)) / 1e6 from metadata where name in ('cr-gputrace_start', 'cr-gputrace_end')";
    let tables = query_clean(&place.trace, &[running, length])?;
    let (shown, length): (f64, f64) = (tables[0].scalar(), tables[1].scalar());
    assert!(
        length >= 600.0 && shown > 0.8 * length && shown <= length,
        "{shown} of {length} ms"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_name_is_waited_for_whatever_its_case_or_length() -> Result<()> {
    let place = Place::new();
    let name = format!("A-Long-Game-Name-{}", std::process::id());
    let program = place.folder.path().join(&name);
    std::os::unix::fs::symlink("/bin/cat", &program)?;
    let pattern = format!("a-long-*-{}", std::process::id());
    let mut tracer = Guarded::spawn(place.record(&["--name", &pattern]).stderr(Stdio::piped()));
    let mut said = Vec::new();
    for byte in std::io::BufReader::new(tracer.child().stderr.as_mut().unwrap()).bytes() {
        said.push(byte?);
        if said.ends_with(b"waiting for a process") {
            break;
        }
    }
    let mut game = Guarded::spawn(Command::new(program).stdin(Stdio::piped()));
    wait_until(|| super::has_bytes(&place.trace));
    drop(game.child().stdin.take());
    succeeded(tracer.finish());
    let named = format!("select name from process where pid = {}", game.pid());
    assert_eq!(
        query_clean(&place.trace, &[&named])?[0].scalar::<String>(),
        name,
        "{}",
        text(&said)
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn verbose_names_the_processes_that_are_followed() -> Result<()> {
    let place = Place::new();
    let run = |flags: &[&str]| {
        anyhow::Ok(succeeded(
            place
                .record(flags)
                .args(["--", "sh", "-c", "echo $$; sleep 0.2"])
                .output()?,
        ))
    };
    let (verbose, quiet) = (run(&["-v"])?, run(&[])?);
    let line = format!("following process {}", text(&verbose.stdout).trim());
    assert!(
        text(&verbose.stderr).contains(&line),
        "{}",
        text(&verbose.stderr)
    );
    assert!(!text(&quiet.stderr).contains("following"));
    Ok(())
}
