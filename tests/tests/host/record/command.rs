//! A command runs as it would without the tracer, whether or not the tracer runs under sudo.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use gputrace_tests::{gputrace, quote};

use super::{Guarded, Place, is_whole, spinner, succeeded, text, wait_until};

/// Without effective capabilities, `record` starts its tracer through sudo. The real user stays
/// root, for whom sudo needs no password.
const UNPRIVILEGED: &str = "setpriv --euid 65534";
const WAYS: [&str; 2] = ["", UNPRIVILEGED];

/// A shell command line in a process group of its own, as a terminal's job is.
fn job(place: &Place, line: &str) -> Guarded {
    fs::set_permissions(&place.folder, fs::Permissions::from_mode(0o777)).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec {line}")]);
    shell.current_dir(&place.folder).process_group(0);
    Guarded::spawn(shell.stdout(Stdio::piped()).stderr(Stdio::piped()))
}

fn record(before: &str, options: &str, command: &str) -> String {
    let gputrace = quote(gputrace());
    format!("{before} {gputrace} record --sched target {options} -- {command}")
}

fn script(text: &str) -> String {
    format!("sh -c {}", quote(text))
}

#[test]
#[ignore = "needs root and set-up"]
fn after_a_signal_to_its_group_a_command_takes_its_time_and_gives_its_status() -> Result<()> {
    let saver = script(
        "trap 'until [ -e go ]; do sleep 0.05; done; exit 9' INT HUP
        touch up; while :; do sleep 0.05; done",
    );
    let apart = format!("setsid {saver}");
    for (way, options, command, signal) in [
        ("", "", &saver, libc::SIGINT),
        ("", "--keep 1s", &saver, libc::SIGHUP),
        ("", "", &apart, libc::SIGINT),
        (UNPRIVILEGED, "", &saver, libc::SIGINT),
    ] {
        let place = Place::new();
        let mut tracer = job(&place, &record(way, options, command));
        wait_until(|| place.at("up").exists());
        tracer.signal_group(signal);
        wait_until(|| is_whole(&place.trace));
        std::thread::sleep(Duration::from_millis(600));
        fs::write(place.at("go"), "")?;
        let ended = tracer.finish();
        assert_eq!(ended.status.code(), Some(9), "{way} {options}: {ended:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn ctrl_c_during_start_up_runs_nothing_and_changes_no_file() -> Result<()> {
    for way in WAYS {
        let place = Place::new();
        fs::write(&place.trace, "last")?;
        fs::write(place.at("gputrace.pftrace.old"), "before")?;
        succeeded(Command::new("mkfifo").arg(place.at("fifo.toml")).output()?);
        let mut tracer = job(&place, &record(way, "--definitions fifo.toml", "touch ran"));
        // The tracer cannot get past reading its definitions until this is closed.
        let mut fifo = fs::File::options()
            .write(true)
            .open(place.at("fifo.toml"))?;
        tracer.signal_group(libc::SIGINT);
        writeln!(fifo, "[[counter]]\nname = 'my.one'\nformula = '1'")?;
        drop(fifo);
        let ended = tracer.finish();
        assert!(text(&ended.stderr).contains("interrupted"), "{ended:?}");
        assert_eq!(place.folder.path().read_dir()?.count(), 3, "{way}");
        assert_eq!(fs::read(place.at("gputrace.pftrace.old"))?, b"before");
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_command_inherits_the_signals_and_limits_that_the_tracer_was_given() {
    let show = "grep -hE '^(Sig(Ign|Blk)|Max)' /proc/self/status /proc/self/limits";
    let odd = "prlimit --nofile=900:4000 env --ignore-signal=HUP,INT,PIPE,CHLD,USR2,RTMIN \
               --block-signal=TERM,URG,CHLD";
    for before in ["env", odd, &format!("{odd} {UNPRIVILEGED}")] {
        let place = Place::new();
        let shown = |line: &str| succeeded(job(&place, line).finish()).stdout;
        let (traced, plain) = (record(before, "", show), format!("{before} {show}"));
        assert_eq!(text(&shown(&traced)), text(&shown(&plain)), "{before}");
        assert!(is_whole(&place.trace));
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn under_nohup_a_hang_up_ends_neither_the_recording_nor_the_command() -> Result<()> {
    let waiter = script("touch up; until [ -e go ]; do sleep 0.05; done; exit 9");
    for way in WAYS {
        let place = Place::new();
        let mut tracer = job(&place, &record(&format!("nohup {way}"), "", &waiter));
        wait_until(|| place.at("up").exists());
        tracer.signal_group(libc::SIGHUP);
        std::thread::sleep(Duration::from_millis(800));
        assert!(!is_whole(&place.trace), "{way}");
        fs::write(place.at("go"), "")?;
        assert_eq!(tracer.finish().status.code(), Some(9), "{way}");
    }
    Ok(())
}

/// A shell starts such a job with SIGINT ignored.
#[test]
#[ignore = "needs root and set-up"]
fn a_script_ends_its_background_recording_with_kill_int() {
    let place = Place::new();
    let text = format!(
        "{} record --sched target -p $$ -d 60s & until [ -e gputrace.pftrace ]; do sleep 0.05; done
        kill -INT $!; wait $!; echo $SECONDS",
        quote(gputrace())
    );
    let ended = succeeded(job(&place, &format!("bash -c {}", quote(text))).finish());
    let seconds: u32 = super::text(&ended.stdout).trim().parse().unwrap();
    assert!(seconds < 60 && is_whole(&place.trace), "{ended:?}");
}

#[test]
#[ignore = "needs root and set-up"]
fn any_signal_that_would_end_the_tracer_finishes_the_trace_and_ends_the_command() {
    use libc::{SIGINT, SIGQUIT, SIGRTMAX, SIGUSR1, SIGUSR2, SIGXCPU};
    let plain = [SIGINT, SIGQUIT, SIGUSR1, SIGXCPU, SIGRTMAX()].map(|signal| ("", signal));
    for (way, signal) in plain.into_iter().chain([(UNPRIVILEGED, SIGUSR2)]) {
        let place = Place::new();
        let mut tracer = job(&place, &record(way, "--call-graph none", "sleep 600"));
        wait_until(|| place.trace.exists());
        tracer.signal(signal);
        succeeded(tracer.finish());
        assert!(is_whole(&place.trace), "{signal}");
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn the_duration_ends_a_command_that_is_stopped() {
    for way in WAYS {
        let place = Place::new();
        succeeded(job(&place, &record(way, "-d 0.2", &script("kill -STOP $$"))).finish());
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn a_failed_recording_waits_for_its_command() {
    for way in WAYS {
        let place = Place::new();
        let command = script("exec >/dev/null 2>&1; sleep 1.5; touch finished");
        let ended = job(&place, &record(way, "-o /dev/full", &command)).finish();
        assert_eq!(ended.status.code(), Some(1), "{ended:?}");
        assert!(place.at("finished").exists(), "{ended:?}");
    }
}

/// What a shell command line writes to a terminal.
fn on_terminal(line: &str) -> Result<String> {
    let output = Command::new("script")
        .args(["-qc", &format!("stty cols 100; {line}"), "/dev/null"])
        .env("TERM", "xterm")
        .current_dir(&Place::new().folder)
        .output()?;
    Ok(text(&output.stdout).into())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_terminal_gets_a_status_line_unless_the_target_is_on_it_and_never_the_trace() -> Result<()> {
    let record = format!("{} record --sched target", quote(gputrace()));
    assert!(on_terminal(&format!("{record} -o - -- true"))?.contains("output is a terminal"));
    let mut elsewhere = spinner();
    let shown = on_terminal(&format!("{record} -d 0.5 -p {}", elsewhere.pid()))?;
    assert!(shown.contains(" written  0 lost"), "{shown}");
    let asker = script("printf 'name? '; sleep 1; echo done");
    for line in [
        format!("{record} -- {asker}"),
        format!("{asker} & {record} -p $!"),
    ] {
        let shown = on_terminal(&line)?;
        assert!(
            shown.contains("done") && !shown.contains('\x1b'),
            "{shown:?}"
        );
    }
    Ok(())
}
