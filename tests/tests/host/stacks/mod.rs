//! Unwinding and symbols. The expected stacks are those that the workloads' source spells out.

mod binaries;
mod distribution;
mod generated;
mod python;
mod symbolize;
mod symbols;
mod untrusted;
mod unwinding;
mod wine;

use std::path::{Path, PathBuf};
use std::process::Command;

use gputrace_tests::{compile, gputrace};
use tempfile::TempDir;
use xtask::command::output;

/// A folder with programs in it, and the trace of a script that runs them.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Compiles a workload into the folder.
    fn add(&self, name: &str, source: &str, flags: &[&str]) -> &Self {
        let program = compile("stacks", &[&format!("stacks/{source}")], flags);
        std::fs::copy(program, self.path(name)).unwrap();
        self
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let sources = xtask::paths::workspace().join("tests/workloads/stacks");
        command.current_dir(&self.0).env("SOURCES", sources);
        command
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut shell = self.command("bash");
        output(shell.args(["-ec", script]).env("GPUTRACE", gputrace())).unwrap()
    }

    /// Returns what the script and the tracer printed.
    #[track_caller]
    fn record(&self, options: &str, script: &str) -> String {
        std::fs::write(self.path("script"), script).unwrap();
        // Under sudo the script would run as the invoking user.
        self.shell(&format!(
            "unset ${{!SUDO_*}}; $GPUTRACE record --sched target {options} -- bash -e script 2>&1"
        ))
    }

    #[track_caller]
    fn profile(&self, options: &str) -> Profile {
        let folded = self.shell(&format!("$GPUTRACE report --format folded {options}"));
        let stack = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ').unwrap();
            (format!("{frames};"), weight.parse().unwrap())
        };
        Profile(folded.lines().map(stack).collect())
    }
}

/// Stacks with their weights. Each is the process's name and then its frames, each ended by `;`.
struct Profile(Vec<(String, u64)>);

/// Whether the stack has the pattern's frames, where `...` stands for any text.
fn matches(stack: &str, pattern: &str) -> bool {
    let mut parts = pattern.split("...");
    let rest = stack.strip_prefix(parts.next().unwrap());
    rest.is_some_and(|rest| {
        parts
            .try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
            .is_some()
    })
}

impl Profile {
    fn weight(&self, pattern: &str) -> u64 {
        let matching = self.0.iter().filter(|(stack, _)| matches(stack, pattern));
        matching.map(|(_, weight)| weight).sum()
    }

    /// The heaviest stacks of the pattern's process.
    fn excerpt(&self, pattern: &str) -> String {
        let process = pattern.split_inclusive(';').next().unwrap();
        let mut stacks: Vec<_> = self
            .0
            .iter()
            .filter(|(stack, _)| matches(stack, process))
            .collect();
        stacks.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        stacks
            .iter()
            .take(12)
            .map(|(stack, weight)| format!("\n{weight} {stack}"))
            .collect()
    }

    /// A workload spends 50 samples or more in each place.
    #[track_caller]
    fn assert_has(&self, patterns: &[&str]) {
        let rare = patterns.iter().filter(|pattern| self.weight(pattern) < 10);
        let faults: String = rare
            .map(|pattern| format!("\nfew or no {pattern} in{}", self.excerpt(pattern)))
            .collect();
        assert!(faults.is_empty(), "{faults}");
    }

    /// Of the stacks that match `among`, at least this share also match `pattern`.
    #[track_caller]
    fn assert_share(&self, among: &str, pattern: &str, share: f64) {
        let chosen = self.0.iter().filter(|(stack, _)| matches(stack, among));
        let (good, all) = (
            Profile(chosen.cloned().collect()).weight(pattern),
            self.weight(among),
        );
        assert!(
            all >= 10 && good as f64 >= share * all as f64,
            "{good} of {all} are {pattern} in{}",
            self.excerpt(among)
        );
    }

    #[track_caller]
    fn assert_lacks(&self, pattern: &str) {
        assert_eq!(
            self.weight(pattern),
            0,
            "{pattern} in{}",
            self.excerpt(pattern)
        );
    }
}
