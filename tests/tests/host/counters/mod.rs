//! `gputrace counters`, as a user runs it.

mod catalogue;
mod gpu_metrics;
mod threads;

use std::ffi::OsStr;
use std::process::{Command, Output};

use gputrace_tests::gputrace;
use serde_json::Value;

fn run(arguments: &[&dyn AsRef<OsStr>]) -> Output {
    let mut command = Command::new(gputrace());
    command
        .arg("counters")
        .args(arguments.iter().map(|argument| argument.as_ref()));
    command.output().unwrap()
}

#[track_caller]
fn text(arguments: &[&dyn AsRef<OsStr>]) -> String {
    let output = run(arguments);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(arguments: &[&dyn AsRef<OsStr>]) -> Value {
    serde_json::from_str(&text(&[arguments, &[&"--json"]].concat())).unwrap()
}

#[track_caller]
fn assert_refused(arguments: &[&dyn AsRef<OsStr>], expected: &str) {
    let output = run(arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(message.contains(expected), "no `{expected}` in: {message}");
}

/// The files of `folder` that end in `suffix`, without it.
fn stems(folder: &std::path::Path, suffix: &str) -> Vec<String> {
    let names = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    names
        .filter_map(|name| Some(name.to_str()?.strip_suffix(suffix)?.to_owned()))
        .collect()
}

fn expected(folder: &std::path::Path, stem: &str) -> Value {
    let bytes = std::fs::read(folder.join(format!("{stem}.expected.json")));
    serde_json::from_slice(&bytes.unwrap()).unwrap()
}
