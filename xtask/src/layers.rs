//! Checks that the crates keep to their layers. `docs/architecture.md` describes them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::{cargo, output, run};
use crate::{cache, setup};

const PORTABLE: [&str; 3] = ["gputrace-trace", "gputrace-counters", "gputrace-analysis"];
const FOREIGN_TARGET: &str = "x86_64-pc-windows-msvc";

const RECORDER: [&str; 4] = [
    "gputrace-record",
    "gputrace-correlate",
    "gputrace-stacks",
    "gputrace-ebpf",
];
/// Crates that work only on Linux, or only on Unix.
const SYSTEM: [&str; 7] = [
    "aya",
    "caps",
    "libc",
    "nix",
    "perf-event-open-sys",
    "procfs",
    "rustix",
];

pub fn check() -> Result<()> {
    for portable in PORTABLE {
        // Resolved for Windows, so that a dependency's own use of libc on Unix does not count.
        forbid(portable, FOREIGN_TARGET, &[&RECORDER[..], &SYSTEM].concat())?;
    }
    forbid("gputrace-correlate", FOREIGN_TARGET, &SYSTEM)?;
    forbid("gputrace-record", "all", &["gputrace-analysis"])
}

/// Compiles the portable crates for Windows, if its standard library can be had.
pub fn check_portable() -> Result<()> {
    let sysroot = match foreign_sysroot() {
        Ok(sysroot) => sysroot,
        Err(error) => {
            eprintln!("only the dependencies are checked: {error:#}");
            return check();
        }
    };
    let mut command = cargo();
    command.args(["check", "--quiet", "--target", FOREIGN_TARGET]);
    command.args(PORTABLE.map(|name| format!("--package={name}")));
    run(command.env(
        "CARGO_ENCODED_RUSTFLAGS",
        format!("--sysroot={}", sysroot.display()),
    ))
}

fn foreign_sysroot() -> Result<PathBuf> {
    let rustc = |argument| output(Command::new("rustc").arg(argument));
    let own = PathBuf::from(rustc("--print=sysroot")?.trim());
    if own.join("lib/rustlib").join(FOREIGN_TARGET).exists() {
        return Ok(own);
    }
    let version = rustc("--version")?;
    let package = format!(
        "rust-std-{FOREIGN_TARGET}={}",
        version.split(' ').nth(1).unwrap_or_default()
    );
    cache::install_once(&package.replace('=', "-"), |stage| {
        setup::from_conda(&package, stage)
    })
}

fn forbid(package: &str, target: &str, banned: &[&str]) -> Result<()> {
    let tree = output(cargo().args([
        "tree",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--package",
        package,
        "--target",
        target,
    ]))?;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        ensure!(
            !banned.contains(&name),
            "{package} must not depend on {name}; `cargo tree -p {package} -i {name}` shows how it does"
        );
    }
    Ok(())
}
