//! `--probe`, `--usdt`, and ROCm's runtime calls.

mod functions;
mod holding;
mod rocm;
mod watching;

use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use gputrace_tests::gputrace;
use tempfile::TempDir;

/// A slice's arguments as `name=value`, in order, less those in the list that follows.
const ARGUMENTS_BUT: &str = "
    select coalesce(group_concat(pair), '') from (
        select substr(key, 7) || '=' || display_value as pair, substr(key, 7) as short
        from args where arg_set_id = slice.arg_set_id order by key)
    where short not in ";

struct Recording {
    _folder: TempDir,
    trace: PathBuf,
}

impl Recording {
    fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self {
            trace: folder.path().join("probes.pftrace"),
            _folder: folder,
        })
    }

    fn command(&self, options: &str) -> Command {
        let mut command = Command::new(gputrace());
        // As root, which owns the test's folders.
        command.env_remove("SUDO_UID");
        command.args(["record", "--sched", "target", "-o"]);
        command.arg(&self.trace).args(options.split_whitespace());
        command
    }
}

/// A process that does not outlive a failed test.
struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[track_caller]
fn wait_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Standard output and standard error.
fn run(command: &mut Command) -> Result<(String, String)> {
    let output = command.output()?;
    let said = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{}: {said}", output.status);
    Ok((String::from_utf8(output.stdout)?, said))
}
