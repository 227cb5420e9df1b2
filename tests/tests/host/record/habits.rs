//! What users of perf type, and what `record` says as it ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::gputrace;
use gputrace_trace::perfetto::Reader;
use gputrace_trace::{Item, Session};

use super::{Place, is_whole, spinner, succeeded, text};

fn session(place: &Place) -> Session {
    assert!(is_whole(&place.trace));
    match Reader::open(&place.trace).unwrap().next() {
        Some(Ok(Item::Session(session))) => *session,
        other => panic!("{other:?}"),
    }
}

/// With and without effective capabilities. The real user stays root, whom sudo asks for no password.
fn both_ways(arguments: &[&str]) -> [(Place, Command); 2] {
    ["--euid=0", "--euid=65534"].map(|user| {
        let (place, mut command) = (Place::new(), Command::new("setpriv"));
        fs::set_permissions(&place.folder, fs::Permissions::from_mode(0o777)).unwrap();
        command
            .arg(user)
            .arg(gputrace())
            .args(["record", "--sched", "target"]);
        command.args(arguments).current_dir(&place.folder);
        (place, command)
    })
}

#[test]
#[ignore = "needs root and set-up"]
fn a_command_needs_no_dashes_and_keeps_its_own_options() -> Result<()> {
    for (place, mut record) in both_ways(&["-g", "--arguments", "echo", "-o", "--", "-d"]) {
        let run = succeeded(record.output()?);
        assert_eq!(text(&run.stdout), "-o -- -d\n");
        assert_eq!(session(&place).target, "echo -o -- -d");
        let said = text(&run.stderr);
        assert!(
            said.contains("wrote gputrace.pftrace, ") && !said.contains("never fired"),
            "{said}"
        );
        assert!(
            said.ends_with("`gputrace open gputrace.pftrace`\n"),
            "{said}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_command_after_a_pid_only_times_the_recording_and_sudo_is_offered() -> Result<()> {
    let mut spinner = spinner();
    let pid = spinner.pid();
    for (place, mut record) in both_ways(&["-p", &pid, "--", "sh", "-c", "sleep 0.5; exit 3"]) {
        let run = record.output()?;
        assert_eq!(run.status.code(), Some(3), "{run:?}");
        assert_eq!(session(&place).target, format!("pid {pid}"));
        let sampled = Reader::open(&place.trace)?.filter_map(|item| match item {
            Ok(Item::Sample(sample)) => Some(sample.thread.pid.to_string()),
            _ => None,
        });
        assert_eq!(
            std::collections::BTreeSet::from_iter(sampled),
            [pid.clone()].into()
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn the_highest_rate_is_the_kernels_and_verbose_names_silent_hooks() -> Result<()> {
    let place = Place::new();
    let run = succeeded(
        place
            .record(&["-v", "-F", "max", "--call-graph=none", "true"])
            .output()?,
    );
    let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate")?;
    assert_eq!(session(&place).sample_hz, limit.trim().parse::<u64>()?);
    assert!(
        text(&run.stderr).contains("attached but never fired"),
        "{run:?}"
    );
    Ok(())
}
