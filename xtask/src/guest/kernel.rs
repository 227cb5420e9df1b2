//! Debian's kernels, unpacked into the cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};

use crate::apt::{Archive, Suite};
use crate::cache::{self, Key};
use crate::command::output;

/// The modules that mount the guest's file systems.
pub(super) const BOOT_MODULES: &[&str] = &["virtio_pci", "9pnet_virtio", "9p", "overlay"];

/// What `modprobe` can load in a guest, besides the boot modules and the dependencies of both.
const MODULES: &[&str] = &["amdgpu", "gpu-sched", "i915", "vgem", "virtio-gpu", "xe"];

/// A series of Debian's kernels. The point release is the newest when it is first needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "7", alias = "7.x")]
    V7,
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V7 => "7",
        })
    }
}

impl Kernel {
    pub const ALL: [Self; 3] = [Self::V6_1, Self::V6_12, Self::V7];

    pub(super) fn suite(self) -> Suite {
        match self {
            Self::V6_1 | Self::V6_12 => Suite::Bookworm,
            Self::V7 => Suite::Trixie,
        }
    }

    fn meta_package(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-amd64/bookworm-security",
            Self::V6_12 => "linux-image-6.12-amd64",
            Self::V7 => "linux-image-amd64/trixie-backports",
        }
    }

    /// Downloads and unpacks this kernel, unless it is in the cache.
    pub fn image(self) -> Result<Image> {
        let root = cache::install_once(&format!("linux-{self}"), |stage| self.download(stage))?;
        let release = fs::read_to_string(root.join("release"))?;
        let key = Key::default()
            .bytes([BOOT_MODULES, MODULES].concat().join(" "))
            .finish();
        let modules = cache::install_once(&format!("modules-{release}-{key}"), |stage| {
            decompress_modules(&root, &release, stage)
        })?;
        let binary = cache::files_under(&root)?
            .into_iter()
            .find(|file| {
                file.file_name()
                    .is_some_and(|name| name.to_string_lossy().starts_with("vmlinuz"))
            })
            .with_context(|| format!("no vmlinuz under {}", root.display()))?;
        let version = fs::read_to_string(root.join("version"))?;
        Ok(Image {
            release,
            version,
            binary,
            modules,
        })
    }

    fn download(self, stage: &Path) -> Result<()> {
        let archive = Archive::open(self.suite())?;
        let release = archive
            .dependencies(self.meta_package())?
            .iter()
            .find_map(|name| name.strip_prefix("linux-image-").map(str::to_owned))
            .with_context(|| format!("{} depends on no kernel", self.meta_package()))?;
        let image = format!("linux-image-{release}");
        fs::write(stage.join("release"), &release)?;
        fs::write(stage.join("version"), archive.field(&image, "Version")?)?;
        // Newer kernels are split into several packages.
        let mut packages = archive.dependencies(&image)?;
        packages.retain(|name| name.ends_with(&release));
        packages.push(image);
        archive.unpack(&packages, stage)
    }
}

/// An unpacked kernel.
pub struct Image {
    /// As `uname -r` prints it.
    pub release: String,
    /// The version of Debian's packages.
    pub version: String,
    /// The `vmlinuz` file.
    pub binary: PathBuf,
    /// Holds `lib/modules/RELEASE`.
    pub modules: PathBuf,
}

/// Copies the modules that guests use. Decompressing them under emulation would take far longer.
fn decompress_modules(root: &Path, release: &str, stage: &Path) -> Result<()> {
    let destination = stage.join("lib/modules").join(release);
    fs::create_dir_all(&destination)?;
    let files = cache::files_under(root)?;
    let mut wanted: Vec<String> = [BOOT_MODULES, MODULES]
        .concat()
        .into_iter()
        .map(str::to_owned)
        .collect();
    let mut seen = BTreeSet::new();
    while let Some(name) = wanted.pop() {
        let name = name.replace('-', "_");
        // A module without a file is built in, or newer than this kernel.
        let Some(file) = files
            .iter()
            .find(|file| module_name(file).as_ref() == Some(&name))
        else {
            continue;
        };
        let copy = destination.join(format!("{name}.ko"));
        if !seen.insert(name) {
            continue;
        }
        // With these options xz copies a file that is not compressed.
        output(
            Command::new("xz")
                .args(["--decompress", "--stdout", "--force"])
                .arg(file)
                .stdout(fs::File::create(&copy)?),
        )?;
        let dependencies = output(
            Command::new("/sbin/modinfo")
                .arg("--field=depends")
                .arg(&copy),
        )?;
        wanted.extend(dependencies.trim().split_terminator(',').map(str::to_owned));
    }
    for file in &files {
        if let Some(name) = file
            .file_name()
            .filter(|name| name.to_string_lossy().starts_with("modules.builtin"))
        {
            fs::copy(file, destination.join(name))?;
        }
    }
    output(
        Command::new("/sbin/depmod")
            .arg("--basedir")
            .arg(stage)
            .arg(release),
    )?;
    Ok(())
}

fn module_name(file: &Path) -> Option<String> {
    let name = file.file_name()?.to_str()?;
    Some(
        name.trim_end_matches(".xz")
            .strip_suffix(".ko")?
            .replace('-', "_"),
    )
}
