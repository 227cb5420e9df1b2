//! Programs built with the SDK.

mod examples;
mod gpu;
mod lifecycle;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gputrace_tests::{compile, gputrace};
use serde_json::Value;
use tempfile::TempDir;
use xtask::command::{cargo, output};

fn example(file: &str, flags: &[&str]) -> PathBuf {
    compile("example", &[&format!("../../sdk/examples/{file}")], flags)
}

/// A copy, since cargo puts each choice of features in the same place.
fn rust_example(name: &str, features: &str, folder: &Path) -> Result<PathBuf> {
    let build = "build --package gputrace-sdk --message-format json --example".split(' ');
    let messages = output(cargo().args(build).args([name, "--features", features]))?;
    let built = messages.lines().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(message["executable"].as_str()?.to_owned())
    });
    std::fs::copy(built.context("cargo built no example")?, folder.join(name))?;
    Ok(folder.join(name))
}

struct Trace {
    folder: TempDir,
    path: PathBuf,
}

impl Trace {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            path: folder.path().join("sdk.pftrace"),
            folder,
        }
    }

    fn record(&self, options: &[&str]) -> Command {
        let mut command = Command::new(gputrace());
        command.args("record --sched target --call-graph none -e frames:off -o".split(' '));
        command.arg(&self.path).args(options).env_remove("SUDO_UID");
        command
    }

    fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = self.record(&["--"]);
        command.arg(program).args(arguments);
        command
    }

    fn text(&self, arguments: &str) -> Result<String> {
        let mut command = Command::new(gputrace());
        output(command.args(arguments.split(' ')).arg(&self.path))
    }

    fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(arguments)?)?)
    }
}

#[track_caller]
fn named<'a>(rows: &'a Value, name: &str) -> &'a Value {
    let mut found = rows.as_array().into_iter().flatten();
    (found.find(|row| row["name"] == name)).unwrap_or_else(|| panic!("no {name} in {rows:#}"))
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().expect("the figure is known")
}
