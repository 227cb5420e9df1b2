//! The archive that a guest boots from: busybox, `tests/guest/` and this run's scripts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::kernel::{BOOT_MODULES, Image};
use crate::command::output;
use crate::paths;

/// Builds the archive in `scratch`. Each of `files`, a name and a text, appears under `/rig`.
pub(super) fn build(image: &Image, files: &[(&str, &str)], scratch: &Path) -> Result<PathBuf> {
    let root = scratch.join("initramfs");
    let rig = root.join("rig");
    fs::create_dir_all(&rig)?;
    fs::copy("/bin/busybox", root.join("busybox"))
        .context("cannot copy /bin/busybox; `cargo xtask setup` installs it")?;
    let scripts = paths::workspace().join("tests/guest");
    fs::copy(scripts.join("init.sh"), root.join("init"))?;
    fs::copy(scripts.join("main.sh"), rig.join("main.sh"))?;
    for (name, text) in files {
        fs::write(rig.join(name), text)?;
    }

    let plan = output(
        Command::new("/sbin/modprobe")
            .args([
                "--all",
                "--show-depends",
                "--config=/dev/null",
                "--set-version",
                &image.release,
                "--dirname",
            ])
            .arg(&image.modules)
            .args(BOOT_MODULES),
    )?;
    let mut copied = Vec::new();
    for module in plan
        .lines()
        .filter_map(|line| line.trim().strip_prefix("insmod "))
    {
        if !copied.contains(&module) {
            // The numbers keep each module after those that it needs.
            fs::copy(module, root.join(format!("{:02}.ko", copied.len())))?;
            copied.push(module);
        }
    }

    output(
        Command::new("sh")
            .args([
                "-c",
                "find . | ./busybox cpio -o -H newc -R 0:0 > ../initramfs.cpio",
            ])
            .current_dir(&root),
    )?;
    Ok(scratch.join("initramfs.cpio"))
}
