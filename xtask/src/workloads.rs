//! The programs that tests run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::cache::{Key, create_once};
use crate::command::output;
use crate::paths;
use anyhow::Result;

/// The dev profile's `gputrace`, brought up to date by the first call. Guests see it at the same
/// path.
pub fn gputrace() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        crate::command::build_gputrace().unwrap_or_else(|error| panic!("{error:#}"))
    });
    &BINARY
}

/// Compiles a program or library called `name`, unless the same one has been compiled before.
/// Guests see it at the same path.
///
/// `sources` are C, C++ or assembly files under `tests/workloads/`; a folder stands for the C files
/// directly in it. The compiler runs in the root of the checkout, and `flags` come after
/// `-O2 -g -pthread -Wall -Wextra -Werror` and the sources.
#[track_caller]
pub fn compile(name: &str, sources: &[&str], flags: &[&str]) -> PathBuf {
    match try_compile(name, sources, flags) {
        Ok(program) => program,
        Err(error) => panic!("cannot compile {name}: {error:#}"),
    }
}

/// One of `tests/workloads/gpu/programs/`, with the library of drivers beside that folder.
#[track_caller]
pub fn gpu_program(name: &str) -> PathBuf {
    let flags = [
        "-I/usr/include/libdrm",
        "-Itests/workloads/gpu",
        "-fomit-frame-pointer",
    ];
    compile(name, &[&format!("gpu/programs/{name}.c"), "gpu"], &flags)
}

fn try_compile(name: &str, sources: &[&str], flags: &[&str]) -> Result<PathBuf> {
    let files = source_files(sources)?;
    let is_cpp = files
        .iter()
        .any(|file| has_extension(file, "cpp") || has_extension(file, "cc"));
    let compiler = || {
        let mut command = Command::new(if is_cpp { "c++" } else { "cc" });
        command
            .args(["-O2", "-g", "-pthread", "-Wall", "-Wextra", "-Werror"])
            .args(&files)
            .args(flags)
            .current_dir(paths::workspace());
        command
    };
    // The preprocessed text covers every header, wherever it is. It leaves out plain assembly.
    let key = Key::default()
        .bytes(output(compiler().arg("-E"))?)
        .bytes(flags.join("\0"));
    let key = files
        .iter()
        .try_fold(key, |key, file| key.path(file))?
        .finish();
    let folder = create_once(
        paths::target().join(format!("workloads/{name}-{key}")),
        |stage| output(compiler().arg("-o").arg(stage.join(name))).map(drop),
    )?;
    Ok(folder.join(name))
}

fn source_files(sources: &[&str]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for source in sources {
        let path = paths::workspace().join("tests/workloads").join(source);
        if path.is_dir() {
            let inside = crate::cache::files_under(&path)?.into_iter();
            files.extend(
                inside.filter(|file| file.parent() == Some(&path) && has_extension(file, "c")),
            );
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|found| found == extension)
}
