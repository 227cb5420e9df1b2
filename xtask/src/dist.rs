//! `cargo xtask dist`: a tarball and a Debian package in `target/dist`.
//!
//! The binary is linked against an old glibc, by zig. A static one could load no vendor library.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{cargo, output, quote, run};
use crate::{apt, cache, paths};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Debian 10's and RHEL 8's. SteamOS 3 began with 2.33.
const GLIBC: [u32; 2] = [2, 28];
const ZIG: &str = "ziglang==0.15.2 --hash=sha256:806316453d1ede7174ed3fefb8e5348154629089c3bb5fe812dfd0e172fac130";
const LIBRARIES: [&str; 6] = [
    "ld-linux-x86-64",
    "libc",
    "libdl",
    "libm",
    "libpthread",
    "librt",
];
/// From the checkout, and where each goes under the prefix.
const FILES: &[(&str, &str)] = &[
    ("sdk/gputrace.h", "include"),
    ("packaging/gputrace-exporter.service", "lib/systemd/system"),
    ("README.md", "share/doc/gputrace"),
    ("LICENSE-APACHE", "share/doc/gputrace"),
    ("LICENSE-MIT", "share/doc/gputrace"),
    ("docs", "share/doc/gputrace/docs"),
];

pub fn build(profile: &str) -> Result<()> {
    apt::install(&["binutils", "python3-pip", "xz-utils"])?;
    let dist = paths::target().join("dist");
    cache::recreate(&dist)?;
    let root = dist.join("root");
    let (prefix, binary) = (root.join("usr"), root.join("usr/bin/gputrace"));
    fs::create_dir_all(prefix.join("bin"))?;
    link(profile, &binary)?;
    check_needs(&binary)?;

    output(
        Command::new(&binary)
            .arg("manuals")
            .arg(prefix.join("share")),
    )?;
    output(
        Command::new("gzip")
            .arg("-9nr")
            .arg(prefix.join("share/man")),
    )?;
    for (from, to) in FILES {
        copy(&paths::workspace().join(from), &prefix.join(to))?;
    }
    output(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root))?;

    let name = format!("gputrace-{VERSION}-x86_64-linux");
    let tarball = dist.join(format!("{name}.tar.gz"));
    output(
        Command::new("tar")
            .args([
                "--create",
                "--gzip",
                "--sort=name",
                "--owner=0",
                "--group=0",
            ])
            .arg(format!("--transform=s/^usr/{name}/"))
            .arg("--file")
            .args([&tarball, Path::new("usr")])
            .current_dir(&root),
    )?;
    let package = dist.join(format!("gputrace_{VERSION}_amd64.deb"));
    debian_package(&root, &package)?;
    fs::remove_dir_all(root)?;
    println!("{}\n{}", tarball.display(), package.display());
    Ok(())
}

/// Only the last link differs from an ordinary build's, so the profile's libraries are reused.
fn link(profile: &str, binary: &Path) -> Result<()> {
    run(cargo()
        .args([
            "rustc",
            "--locked",
            "--package",
            "gputrace",
            "--bin",
            "gputrace",
        ])
        .args(["--profile", profile, "--", "-C"])
        .arg(format!("linker={}", linker()?.display())))?;
    let folder = if profile == "dev" { "debug" } else { profile };
    let built = paths::target().join(folder).join("gputrace");
    output(
        Command::new("strip")
            .arg("--strip-debug")
            .arg(built)
            .arg("-o")
            .arg(binary),
    )
    .map(drop)
}

fn linker() -> Result<PathBuf> {
    let [major, minor] = GLIBC;
    let name = format!("zig-{}", cache::Key::default().bytes(ZIG).finish());
    let zig = cache::install_once(&name, |stage| {
        fs::write(stage.join("requirements.txt"), ZIG)?;
        let script = "python3 -m pip download --disable-pip-version-check --no-deps --only-binary=:all: -r requirements.txt
                      python3 -m zipfile -e ziglang-*.whl .
                      rm ziglang-*.whl
                      chmod +x ziglang/zig";
        output(Command::new("sh").args(["-ec", script]).current_dir(stage)).map(drop)
    })?;
    let script = zig.join(format!("glibc-{major}.{minor}-cc"));
    let command = format!(
        "ZIG_GLOBAL_CACHE_DIR={0}/cache exec {0}/ziglang/zig cc -target x86_64-linux-gnu.{major}.{minor}",
        quote(&zig)
    );
    fs::write(&script, format!("#!/bin/sh\n{command} \"$@\"\n"))?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
    Ok(script)
}

/// Fails if the binary needs a library or a version that an older system may lack.
fn check_needs(binary: &Path) -> Result<()> {
    let headers = output(Command::new("objdump").arg("--private-headers").arg(binary))?;
    for line in headers.lines().map(str::trim) {
        if let Some(library) = line.strip_prefix("NEEDED") {
            let name = library.trim().split('.').next().unwrap_or_default();
            ensure!(LIBRARIES.contains(&name), "the binary needs {name}");
        } else if let Some((_, version)) = line.split_once(" GLIBC_") {
            let numbers: Result<Vec<u32>, _> = version.split('.').map(str::parse).collect();
            let is_old = numbers.is_ok_and(|numbers| numbers[..] <= GLIBC[..]);
            ensure!(is_old, "the binary needs glibc {version}");
        }
    }
    Ok(())
}

/// Copies a file, or a folder's files, into `folder`.
fn copy(from: &Path, folder: &Path) -> Result<()> {
    let base = if from.is_dir() {
        Some(from)
    } else {
        from.parent()
    };
    for file in cache::files_under(from)? {
        let to = folder.join(file.strip_prefix(base.context("no parent")?)?);
        fs::create_dir_all(to.parent().context("no parent")?)?;
        fs::copy(&file, to).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    Ok(())
}

/// It has no scripts, so installing it starts no service.
fn debian_package(root: &Path, package: &Path) -> Result<()> {
    let [major, minor] = GLIBC;
    let sizes = cache::files_under(root)?.into_iter().map(fs::metadata);
    let bytes: u64 = sizes.flatten().map(|file| file.len()).sum();
    let control = format!(
        "Package: gputrace
Version: {VERSION}
Architecture: amd64
Maintainer: The gputrace project
Installed-Size: {}
Depends: libc6 (>= {major}.{minor})
Recommends: sudo, pci.ids
Suggests: libdebuginfod1
Section: devel
Priority: optional
Description: eBPF GPU and CPU tracer
 Shows which call stack submitted each GPU job, how long the job queued and
 ran, and which thread was blocked on it. It needs Linux 6.1 or later.
",
        bytes.div_ceil(1024)
    );
    let folder = root.join("DEBIAN");
    fs::create_dir(&folder)?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
    fs::write(folder.join("control"), control)?;
    // Older dpkg has no zstd.
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", "-Zxz", "--build"]);
    output(dpkg.args([root, package])).map(drop)
}
