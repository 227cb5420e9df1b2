//! Running other programs, with errors that say which one failed.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a command with its output on our terminal.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| not_started(command))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

/// Runs a command quietly and returns its standard output. A failure shows both its streams.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| not_started(command))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "{command:?} failed ({})\n{}\n{}",
        output.status,
        tail(&stdout, 20),
        String::from_utf8_lossy(&output.stderr).trim_end(),
    );
    Ok(stdout.into_owned())
}

/// Cargo in the checkout, as if started from a shell.
pub fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(crate::paths::workspace());
    // `cargo run` and `cargo test` describe the running package in these variables. Some build
    // scripts watch them, so passing them on would rebuild what a plain `cargo build` has built.
    for (name, _) in std::env::vars_os() {
        let describes_package = name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        });
        if describes_package {
            command.env_remove(name);
        }
    }
    command
}

pub fn is_root() -> Result<bool> {
    Ok(std::fs::metadata("/proc/self")?.uid() == 0)
}

/// The last `count` lines of `text`.
pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// Quotes `text` as one word for a shell.
pub fn quote(text: impl AsRef<std::ffi::OsStr>) -> String {
    format!(
        "'{}'",
        text.as_ref().to_string_lossy().replace('\'', r"'\''")
    )
}

pub(crate) fn not_started(command: &Command) -> String {
    format!(
        "cannot start {}; `cargo xtask setup` installs what the tests need",
        command.get_program().display()
    )
}

/// Builds the dev profile's `gputrace` just as `cargo build` does, and returns its path.
pub fn build_gputrace() -> Result<PathBuf> {
    output(cargo().args(["build", "--package", "gputrace"]))?;
    Ok(crate::paths::target().join("debug/gputrace"))
}

/// A command that cannot outlive this thread, even if we are killed.
pub fn tied_to_us(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL"])
        .arg(program)
        .stdin(Stdio::null());
    command
}

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command
            .spawn()
            .map(Self)
            .with_context(|| not_started(command))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
