//! What a command cost, with all its descendants.

use std::ffi::OsStr;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Bench;
use crate::command::{not_started, tail};

pub struct Timed {
    pub wall_s: f64,
    pub cpu_s: f64,
    pub peak_mb: f64,
    /// Standard output, then standard error.
    pub text: String,
}

/// Runs `command` under bash, with `arguments` as `$1` and on.
pub fn timed(command: &str, arguments: &[&dyn AsRef<OsStr>]) -> Result<Timed> {
    let mut shell = Command::new("time");
    // bash gives CPU time in milliseconds, and GNU time the peak memory.
    let script = format!("TIMEFORMAT='\ncpu %3U %3S'; time {{ {command}\n}}");
    shell.args([
        "--format=peak %M",
        "bash",
        "-eo",
        "pipefail",
        "-c",
        &script,
        "bench",
    ]);
    shell.args(arguments.iter().map(|argument| argument.as_ref()));
    let started = Instant::now();
    let output = (shell.env("LC_ALL", "C").stdin(Stdio::null()).output())
        .with_context(|| not_started(&shell))?;
    let wall_s = started.elapsed().as_secs_f64();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(
        output.status.success(),
        "{command} failed:\n{}",
        tail(&text, 30)
    );
    Ok(Timed {
        wall_s,
        cpu_s: numbers_after(&text, "\ncpu ")?.iter().sum(),
        peak_mb: numbers_after(&text, "\npeak ")?[0] * 1024.0 / 1e6,
        text,
    })
}

impl Timed {
    pub fn number_after(&self, label: &str) -> Result<f64> {
        Ok(numbers_after(&self.text, label)?[0])
    }
}

impl Bench {
    /// The count before `noun` in gputrace's closing summary. A measured run must lose no events.
    pub(super) fn recorded(&self, summary: &str, noun: &str) -> Result<f64> {
        ensure!(
            self.once || summary.contains("nothing was lost"),
            "a run that loses events does not count:\n{summary}"
        );
        let count = summary
            .rsplit_once("gputrace: wrote")
            .and_then(|(_, counts)| counts.split_once(&format!(" {noun}")))
            .and_then(|(before, _)| before.rsplit(' ').next());
        let count = count.and_then(|count| count.replace(',', "").parse().ok());
        count.with_context(|| format!("no count of {noun} in:\n{summary}"))
    }
}

/// The numbers that follow the last `label` on its line; at least one.
pub fn numbers_after(text: &str, label: &str) -> Result<Vec<f64>> {
    let line = text
        .rsplit_once(label)
        .and_then(|(_, rest)| rest.lines().next());
    let words = line.unwrap_or_default().split_whitespace();
    let numbers: Vec<f64> = words.map_while(|word| word.parse().ok()).collect();
    ensure!(
        !numbers.is_empty(),
        "no number after {label:?} in:\n{}",
        tail(text, 30)
    );
    Ok(numbers)
}
