//! `cargo xtask test`: from a fresh machine to a verdict.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use anyhow::Result;

use crate::command::{build_gputrace, cargo, is_root, output, run};
use crate::steps::Steps;
use crate::{cache, ebpf, layers, lint, paths, setup};

/// Runs the tests that a plain `cargo test` skips. They go one at a time, since many compare times.
const SET_UP: [&str; 2] = ["--ignored", "--test-threads=1"];

/// With `quick`, leaves out the guests and the eBPF toolchain.
pub fn test(quick: bool) -> Result<()> {
    let mut steps = Steps::default();
    let install = if quick { setup::quick } else { setup::full };
    if !steps.run("set-up and build", || setup::together(&[&install, &build])) {
        return steps.finish();
    }
    lint::sources_only(&mut steps);
    steps.run("clippy", lint::clippy);
    steps.run("portable crates", layers::check_portable);
    steps.run("unit tests", || run(&mut unit_tests()));
    steps.run("library tests", || run(crate_tests().arg("--test=*")));
    steps.run("doc tests", || run(crate_tests().arg("--doc")));
    steps.run("file tests", || run(end_to_end_tests("host").arg("--lib")));
    steps.run("host tests", || {
        as_root(&mut end_to_end_tests("host"), &SET_UP)
    });
    if !quick {
        steps.run("eBPF clippy", ebpf::lint);
        steps.run("eBPF object", ebpf::verify);
        // They compare with LLVM, which comes with the eBPF toolchain.
        steps.run(
            "DWARF tests",
            || run(unit_tests().args(["--", "--ignored"])),
        );
        steps.run("guest tests", || {
            run(end_to_end_tests("guest").arg("--").args(SET_UP))
        });
        steps.run("benchmarks, once", benchmarks);
    }
    steps.finish()
}

fn build() -> Result<()> {
    eprintln!("building gputrace and its unit tests");
    build_gputrace()?;
    output(unit_tests().arg("--no-run")).map(drop)
}

fn unit_tests() -> Command {
    let mut command = crate_tests();
    command.arg("--lib");
    command
}

fn crate_tests() -> Command {
    let mut command = cargo();
    command.args([
        "test",
        "--no-fail-fast",
        "--workspace",
        "--exclude",
        "gputrace-tests",
        "--exclude",
        "gputrace-fuzz",
    ]);
    command
}

fn end_to_end_tests(binary: &str) -> Command {
    let mut command = cargo();
    command.args([
        "test",
        "--no-fail-fast",
        "--package",
        "gputrace-tests",
        "--test",
        binary,
    ]);
    command
}

fn benchmarks() -> Result<()> {
    as_root(
        cargo().args(["run", "--quiet", "--package", "xtask"]),
        &["bench", "--once"],
    )
}

/// Tracing needs root, so for any other user cargo runs its programs through sudo.
fn as_root(cargo: &mut Command, arguments: &[&str]) -> Result<()> {
    if is_root()? {
        return run(cargo.arg("--").args(arguments));
    }
    // Without sudo's variables, the tests behave as they do in a root shell.
    let runner = "sudo --preserve-env env -u SUDO_UID -u SUDO_GID -u SUDO_USER";
    let runner = runner.split(' ').map(str::to_owned);
    let kept =
        ["HOME", "PATH"].map(|name| format!("{name}={}", std::env::var(name).unwrap_or_default()));
    let runner = serde_json::to_string(&runner.chain(kept).collect::<Vec<_>>())?;
    let result = run(cargo
        .arg("--config")
        .arg(format!("target.'cfg(unix)'.runner={runner}"))
        .arg("--")
        .args(arguments));
    // What the tests built and cached must not stay root's.
    let user = std::fs::metadata("/proc/self")?;
    run(Command::new("sudo")
        .args([
            "chown",
            "--recursive",
            "--from=0",
            &format!("{}:{}", user.uid(), user.gid()),
        ])
        .args([paths::target(), cache::dir()?]))?;
    result
}
