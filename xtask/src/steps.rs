//! A run of checks that goes on after a failure, so that one run shows them all.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Steps {
    done: Vec<(&'static str, Duration, bool)>,
}

impl Steps {
    /// Runs one step, and returns whether it passed.
    pub fn run(&mut self, name: &'static str, step: impl FnOnce() -> Result<()>) -> bool {
        eprintln!("== {name}");
        let started = Instant::now();
        let passed = step().inspect_err(|error| eprintln!("{error:#}")).is_ok();
        self.done.push((name, started.elapsed(), passed));
        passed
    }

    /// Prints each step's result and time. It is an error if any failed.
    pub fn finish(self) -> Result<()> {
        eprintln!();
        let mut failed = Vec::new();
        for (name, time, passed) in self.done {
            eprintln!(
                "{:<6} {:>5} s  {name}",
                if passed { "ok" } else { "FAILED" },
                time.as_secs()
            );
            if !passed {
                failed.push(name);
            }
        }
        ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_early_failure_fails_the_run_but_does_not_stop_it() {
        let mut steps = Steps::default();
        assert!(!steps.run("first", || anyhow::bail!("broken")));
        assert!(steps.run("second", || Ok(())));
        assert_eq!(steps.finish().unwrap_err().to_string(), "failed: first");
    }
}
