//! However a recording ends, the file is whole or readable.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use anyhow::Result;
use gputrace_tests::{assert_clean, query, query_clean};

use super::{Guarded, Place, spinner, succeeded, text, wait_until};

const SAMPLES: &str = "select count(*) from perf_sample";

#[test]
#[ignore = "needs root and set-up"]
fn a_signal_finishes_the_file() -> Result<()> {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let (place, mut target) = (Place::new(), spinner());
        let mut tracer = place.start(&["-p", &target.pid()]);
        wait_until(|| place.trace.metadata().is_ok_and(|file| file.len() > 1500));
        tracer.signal(signal);
        let summary = succeeded(tracer.finish()).stderr;
        let samples: u64 = query_clean(&place.trace, &[SAMPLES])?[0].scalar();
        assert!(
            samples > 0
                && text(&summary)
                    .replace(',', "")
                    .contains(&format!(" {samples} samples")),
            "{}",
            text(&summary)
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_killed_tracer_leaves_what_it_had_flushed() -> Result<()> {
    let (place, mut target) = (Place::new(), spinner());
    let mut tracer = place.start(&["-p", &target.pid()]);
    wait_until(|| place.trace.metadata().is_ok_and(|file| file.len() > 3000));
    tracer.signal(libc::SIGKILL);
    tracer.finish();
    assert!(query(&place.trace, &[SAMPLES])?[0].scalar::<u64>() > 0);
    assert!(
        format!("{:#}", query_clean(&place.trace, &[]).unwrap_err()).ends_with("no end marker")
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_commands_status_is_returned_and_an_old_trace_is_kept() -> Result<()> {
    let place = Place::new();
    fs::write(&place.trace, "old")?;
    for (script, status) in [("exit 42", 42), ("kill -USR1 $$", 128 + libc::SIGUSR1)] {
        let before = fs::read(&place.trace)?;
        assert_eq!(
            place
                .record(&["--", "sh", "-c", script])
                .output()?
                .status
                .code(),
            Some(status)
        );
        assert_eq!(fs::read(place.trace.with_added_extension("old"))?, before);
    }
    assert_eq!(place.trace.metadata()?.permissions().mode() & 0o777, 0o600);
    assert_clean(&place.trace);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_command_that_outlives_the_duration_is_ended() -> Result<()> {
    let place = Place::new();
    let mut command = place.record(&["-d", "0.2", "--", "sh", "-c", "echo $$; exec sleep 600"]);
    let output =
        succeeded(Guarded::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped())).finish());
    assert!(!fs::exists(format!(
        "/proc/{}",
        text(&output.stdout).trim()
    ))?);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_pipe_gets_the_trace_and_nothing_else() -> Result<()> {
    let place = Place::new();
    let output = succeeded(
        place
            .record(&["-o", "-", "--", "echo", "chatter"])
            .output()?,
    );
    assert!(text(&output.stderr).lines().any(|line| line == "chatter"));
    assert_eq!(place.folder.path().read_dir()?.count(), 0);
    fs::write(&place.trace, output.stdout)?;
    assert_clean(&place.trace);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_closed_pipe_or_a_full_disk_ends_the_recording_with_its_cause() {
    for (output, cause) in [("-", "Broken pipe"), ("/dev/full", "No space left")] {
        let (place, mut target) = (Place::new(), spinner());
        let mut command = place.record(&["-o", output, "-p", &target.pid()]);
        let mut tracer = Guarded::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
        drop(tracer.child().stdout.take());
        let output = tracer.finish();
        assert_eq!(output.status.code(), Some(1));
        assert!(
            text(&output.stderr).contains(cause),
            "{}",
            text(&output.stderr)
        );
    }
}
