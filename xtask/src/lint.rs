//! Formatters, linters and type checkers, for every language in the checkout.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::bench::scopes_cargo;
use crate::command::{cargo, run};
use crate::steps::Steps;
use crate::{cache, layers, paths, perfetto, setup};

const C_FILES: &[&str] = &["c", "h", "cc", "cpp", "hpp", "hip"];

/// Rewrites the Rust and C sources in the project's style.
pub fn format() -> Result<()> {
    run(cargo().args(["fmt", "--all"]))?;
    run(&mut scopes_cargo("fmt"))?;
    run(tool("clang-format-22").arg("-i").args(sources(C_FILES)?))
}

/// The checks of everything but Rust's semantics, which take seconds.
pub fn sources_only(steps: &mut Steps) {
    steps.run("rustfmt", || {
        run(cargo().args(["fmt", "--all", "--check"]))?;
        run(scopes_cargo("fmt").arg("--check"))
    });
    steps.run("layers", layers::check);
    steps.run("cargo-deny", || {
        run(tool(setup::cargo_deny()?).args([
            "--log-level=error",
            "check",
            "--hide-inclusion-graph",
            "licenses",
            "bans",
            "sources",
        ]))
    });
    steps.run("clang-format", || {
        run(tool("clang-format-22")
            .args(["--dry-run", "--Werror"])
            .args(sources(C_FILES)?))
    });
    steps.run("cppcheck", || {
        run(tool("cppcheck")
            .args([
                "--quiet",
                "--error-exitcode=1",
                "--inline-suppr",
                "--enable=warning,portability",
            ])
            // The kernel's headers are not at hand, so this stands in for their macros.
            .arg("--include=tests/guest/cppcheck.h")
            // The kernel is written in GNU C, which defines this.
            .arg("--suppress=arithOperationsOnVoidPointer:tests/mocks/*")
            // Mistakes a designated initialiser's field for the variable of the same name.
            .arg("--suppress=legacyUninitvar")
            // A linker section's start and stop symbols do bound one array.
            .arg("--suppress=comparePointers:tests/workloads/gpu/gpu.c")
            .args(sources(&["c", "cc", "cpp"])?))
    });
    steps.run("shellcheck", || {
        run(tool("shellcheck").arg(".ci/run").args(sources(&["sh"])?))
    });
    steps.run("checkstyle", || {
        run(tool("checkstyle")
            .args(["-c", "tests/workloads/stutters/checkstyle.xml"])
            .args(sources(&["java"])?))
    });
    steps.run("gdlint", || {
        run(tool("python3")
            .env("PYTHONPATH", setup::gdtoolkit()?)
            .args(["-m", "gdtoolkit.linter"])
            .args(sources(&["gd"])?))
    });
    steps.run(
        "pyflakes",
        || run(tool("pyflakes3").args(sources(&["py"])?)),
    );
    steps.run("mypy", || {
        run(tool("mypy")
            .args(["--strict", "--cache-dir=target/mypy"])
            .args(sources(&["py"])?))
    });
    steps.run("eslint", || {
        run(node_tool("eslint")?
            .arg("--max-warnings=0")
            .args(sources(&["js", "cjs", "mjs"])?))
    });
    steps.run("tsc", || run(&mut node_tool("tsc")?));
}

pub fn clippy() -> Result<()> {
    run(cargo().args([
        "clippy",
        "--quiet",
        "--workspace",
        "--all-targets",
        "--",
        "-D",
        "warnings",
    ]))?;
    run(scopes_cargo("clippy").args(["--", "-D", "warnings"]))
}

fn tool(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(paths::workspace());
    command
}

/// Links the cached packages into the checkout, which is where these tools and editors look.
fn node_tool(name: &str) -> Result<Command> {
    let link = paths::workspace().join("node_modules");
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    std::os::unix::fs::symlink(perfetto::node_modules()?, &link)?;
    Ok(tool(link.join(".bin").join(name)))
}

/// The checkout's files with one of `extensions`, relative to its root.
fn sources(extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(paths::workspace())? {
        let entry = entry?;
        if [".git", "node_modules", "target"]
            .iter()
            .any(|name| entry.file_name() == *name)
        {
            continue;
        }
        for file in cache::files_under(&entry.path())? {
            if !file.is_symlink()
                && extensions
                    .iter()
                    .any(|wanted| file.extension() == Some(wanted.as_ref()))
            {
                sources.push(file.strip_prefix(paths::workspace())?.to_owned());
            }
        }
    }
    Ok(sources)
}
