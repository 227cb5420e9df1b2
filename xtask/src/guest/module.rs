//! Building test modules against a guest's kernel.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::kernel::{Image, Kernel};
use crate::apt::{Archive, Suite};
use crate::cache::{self, Key};
use crate::command::{output, quote};
use crate::paths;

/// The parts of the kernel's source that hold the drivers' private headers.
const SOURCE_FOLDERS: &[&str] = &[
    "drivers/gpu/drm/amd",
    "drivers/gpu/drm/i915",
    "drivers/gpu/drm/scheduler",
];

/// Debian 13's compiler, and the libraries that it and the kernel's build tools need.
const TRIXIE_TOOLCHAIN: &[&str] = &[
    "cpp-14-x86-64-linux-gnu",
    "gcc-14-x86-64-linux-gnu",
    "libc6",
    "libelf1t64",
    "libgmp10",
    "libisl23",
    "libmpc3",
    "libmpfr6",
    "libssl3t64",
    "libzstd1",
    "zlib1g",
];

/// Builds the one module that `folder/Kbuild` describes, and returns its `.ko` file.
/// A relative `folder` is taken from the root of the checkout.
pub fn build_module(kernel: Kernel, folder: impl AsRef<Path>) -> Result<PathBuf> {
    let folder = paths::workspace().join(folder);
    let name = folder
        .file_name()
        .context("a module needs a folder")?
        .display();
    let image = kernel.image()?;
    let key = Key::default().path(&folder)?.finish();
    let built = cache::install_once(&format!("built/{name}-{}-{key}", image.release), |stage| {
        let tree = build_tree(kernel, &image)?;
        output(
            Command::new("cp")
                .args(["--recursive", "--dereference"])
                .arg(folder.join("."))
                .arg(stage),
        )?;
        let compiler = match kernel.suite() {
            Suite::Trixie => tree.join("usr/bin/x86_64-linux-gnu-gcc-14"),
            _ => "gcc-12".into(),
        };
        output(
            Command::new("make")
                .args(["--jobs=2", "--directory"])
                .arg(tree.join(format!("usr/src/linux-headers-{}", image.release)))
                .arg(format!("M={}", stage.display()))
                .arg(format!("KSRC={}", tree.join("source").display()))
                .arg(format!("CC={}", compiler.display()))
                // A mock may use a driver's unexported functions, which its loader then binds.
                .args(["KBUILD_MODPOST_WARN=1", "modules"]),
        )?;
        Ok(())
    })?;
    let mut modules = cache::files_under(&built)?;
    modules.retain(|file| file.extension().is_some_and(|extension| extension == "ko"));
    match modules.as_slice() {
        [module] => Ok(module.clone()),
        _ => bail!(
            "{} must build one module, not {}",
            folder.display(),
            modules.len()
        ),
    }
}

/// The kernel's headers and build tools, with the drivers' source under `source/`.
pub fn build_tree(kernel: Kernel, image: &Image) -> Result<PathBuf> {
    let name = format!("build-{}", image.release);
    let installed = cache::dir()?.join(&name);
    cache::install_once(&name, |stage| {
        download(kernel, image, stage).with_context(|| {
            format!(
                "if Debian has retired {}, delete linux-{kernel} in the cache",
                image.release
            )
        })?;
        let makefile = stage.join(format!("usr/src/linux-headers-{}/Makefile", image.release));
        let relocated = format!("{}/usr/src/", installed.display());
        fs::write(
            &makefile,
            fs::read_to_string(&makefile)?.replace("/usr/src/", &relocated),
        )?;
        if kernel.suite() == Suite::Trixie {
            wrap_programs(stage, &installed)?;
        }
        // Given this file, the build would make BTF, which needs a pahole as new as the kernel.
        let vmlinux = makefile.with_file_name("vmlinux");
        if vmlinux.exists() {
            fs::remove_file(vmlinux)?;
        }
        Ok(())
    })
}

fn download(kernel: Kernel, image: &Image, stage: &Path) -> Result<()> {
    let archive = Archive::open(kernel.suite())?;
    let series: Vec<&str> = image.release.split(['.', '+', '-']).take(2).collect();
    let source = format!("linux-source-{}", series.join("."));
    let headers = format!("linux-headers-{}", image.release);
    let mut packages = archive.dependencies(&headers)?;
    packages.retain(|name| {
        ["linux-headers-", "linux-kbuild-", "linux-base-"]
            .iter()
            .any(|kind| name.starts_with(kind))
    });
    packages.extend([headers, source.clone()]);
    for package in &mut packages {
        *package = format!("{package}={}", image.version);
    }
    if kernel.suite() == Suite::Trixie {
        packages.extend(TRIXIE_TOOLCHAIN.iter().map(|name| format!("{name}/trixie")));
    }
    archive.unpack(&packages, stage)?;

    let tarball = stage.join(format!("usr/src/{source}.tar.xz"));
    fs::create_dir(stage.join("source"))?;
    output(
        Command::new("tar")
            .args([
                "--extract",
                "--strip-components=1",
                "--occurrence",
                "--file",
            ])
            .arg(&tarball)
            .args(
                SOURCE_FOLDERS
                    .iter()
                    .map(|folder| format!("{source}/{folder}")),
            )
            .current_dir(stage.join("source")),
    )?;
    Ok(fs::remove_file(tarball)?)
}

/// Replaces each program with a script that starts it on the C library unpacked beside it, which
/// is newer than this machine's. Unlike a chroot, that needs no root.
fn wrap_programs(stage: &Path, installed: &Path) -> Result<()> {
    const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
    let libraries = installed.join(LIBRARIES);
    for file in cache::files_under(stage)? {
        let relative = file.strip_prefix(stage)?;
        if relative.starts_with(LIBRARIES) || !is_program(&file)? {
            continue;
        }
        fs::rename(&file, file.with_added_extension("elf"))?;
        let script = format!(
            "#!/bin/sh\nexec {} --library-path {} --argv0 \"$0\" {} \"$@\"\n",
            quote(libraries.join("ld-linux-x86-64.so.2")),
            quote(&libraries),
            quote(installed.join(relative).with_added_extension("elf")),
        );
        fs::write(&file, script)?;
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

fn is_program(file: &Path) -> Result<bool> {
    let metadata = file.symlink_metadata()?;
    let mut magic = [0; 4];
    Ok(metadata.is_file()
        && metadata.permissions().mode() & 0o100 != 0
        && fs::File::open(file)?.read_exact(&mut magic).is_ok()
        && &magic == b"\x7fELF")
}
