//! The summary, `report` and `open`.

mod baseline;
mod bombs;
mod figures;
mod files;
mod gaps;
mod lifetimes;
mod open;
mod outputs;
mod scene;
mod snapshots;
mod sql;
mod terminal;
mod thread_time;
mod views;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn command(trace: &Path, arguments: &str) -> Command {
    let mut command = Command::new(gputrace_tests::gputrace());
    command
        .arg("report")
        .arg(trace)
        .args(arguments.split_whitespace());
    command
}

/// The exit status, standard output and standard error.
fn run(trace: &Path, arguments: &str) -> (i32, String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command(trace, arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (status.code().unwrap(), text(stdout), text(stderr))
}

#[track_caller]
fn report(trace: &Path, arguments: &str) -> String {
    let (status, output, messages) = run(trace, arguments);
    assert_eq!(status, 0, "{messages}");
    output
}

#[track_caller]
fn json(trace: &Path, arguments: &str) -> Value {
    serde_json::from_str(&report(trace, &format!("--format json {arguments}"))).unwrap()
}

#[track_caller]
fn assert_refused(trace: &Path, arguments: &str, status: i32, cause: &str) {
    let outcome = run(trace, arguments);
    assert!(
        outcome.0 == status && outcome.1.is_empty() && outcome.2.contains(cause),
        "{arguments}: {outcome:?}"
    );
}
