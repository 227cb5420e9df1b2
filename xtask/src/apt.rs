//! Debian packages: installed on this machine, or only unpacked into a folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::command::{is_root, output, run};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Installs those of `packages` that are missing, through sudo unless we are root.
pub fn install(packages: &[&str]) -> Result<()> {
    let _lock = cache::lock(&cache::dir()?.join("apt-install.lock"))?;
    let known = output(Command::new("dpkg-query").args([
        "--show",
        "--showformat=${db:Status-Status} ${Package}, ${Provides}\n",
    ]))
    .context("set-up needs Debian's package tools")?;
    let installed: Vec<&str> = known
        .lines()
        .filter_map(|line| line.strip_prefix("installed "))
        .flat_map(|names| names.split(','))
        .filter_map(|name| name.split_whitespace().next())
        .collect();
    let missing: Vec<&str> = packages
        .iter()
        .copied()
        .filter(|name| !installed.contains(name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing {}", missing.join(" "));
    run(apt_get_as_root()?.arg("update"))?;
    output(
        apt_get_as_root()?
            .args(["install", "--yes", "--no-install-recommends"])
            .args(missing),
    )?;
    Ok(())
}

fn apt_get_as_root() -> Result<Command> {
    let mut command = Command::new(if is_root()? { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    command.args(["-o", "DPkg::Lock::Timeout=600", "-o", "Acquire::Retries=3"]);
    Ok(command)
}

/// A Debian release to download from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// Debian 12, through this machine's own sources.
    Bookworm,
    /// Debian 12's backports, from the same mirror.
    Backports,
    /// Debian 13 and its backports, from the same mirror.
    Trixie,
}

/// Up-to-date package lists of our own, so that downloading needs no root and leaves the
/// machine's apt state alone.
pub struct Archive {
    suite: Suite,
    state: PathBuf,
    _lock: fs::File,
}

impl Archive {
    pub fn open(suite: Suite) -> Result<Self> {
        let state = cache::dir()?.join(format!("apt-{suite:?}").to_lowercase());
        let _lock = cache::lock(&state.with_added_extension("lock"))?;
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::create_dir_all(state.join("empty"))?;
        let own_sources: &[&str] = match suite {
            Suite::Bookworm => &[],
            Suite::Backports => &["bookworm-backports main"],
            Suite::Trixie => &["trixie main", "trixie-backports main"],
        };
        let line = |source| {
            Ok(format!(
                "deb [signed-by={KEYRING}] {} {source}\n",
                mirror()?
            ))
        };
        let lines: Result<String> = own_sources.iter().map(line).collect();
        fs::write(state.join("sources.list"), lines?)?;
        let archive = Self {
            suite,
            state,
            _lock,
        };
        output(archive.tool("apt-get").arg("update"))?;
        Ok(archive)
    }

    /// The names of the packages that `package` (`NAME` or `NAME=VERSION`) depends on.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        Ok(self
            .field(package, "Depends")?
            .split(',')
            .filter_map(|entry| entry.split_whitespace().next())
            .map(str::to_owned)
            .collect())
    }

    /// One field of the record of the version that apt would choose.
    pub fn field(&self, package: &str, name: &str) -> Result<String> {
        let record = output(
            self.tool("apt-cache")
                .args(["show", "--no-all-versions", package]),
        )?;
        record
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
            .map(str::to_owned)
            .with_context(|| format!("the package {package} has no {name} field"))
    }

    /// Downloads `packages` and unpacks their files under `root`. None of their scripts run.
    pub fn unpack(self, packages: &[String], root: &Path) -> Result<()> {
        let downloads = tempfile::tempdir_in(root)?;
        output(
            self.tool("apt-get")
                .arg("download")
                .args(packages)
                .current_dir(&downloads),
        )?;
        drop(self); // Others may download while we unpack.
        for package in cache::files_under(downloads.path())? {
            output(
                Command::new("dpkg-deb")
                    .arg("--extract")
                    .arg(package)
                    .arg(root),
            )?;
        }
        Ok(())
    }

    fn tool(&self, program: &str) -> Command {
        let mut paths = vec![("Dir::State::Lists", "lists"), ("Dir::Cache", "")];
        if self.suite != Suite::Bookworm {
            paths.extend([
                ("Dir::Etc::SourceList", "sources.list"),
                ("Dir::Etc::SourceParts", "empty"),
            ]);
        }
        let mut command = Command::new(program);
        command.args(["-o", "Acquire::Retries=3", "-o", "Acquire::Languages=none"]);
        command.args([
            "-o",
            "Dir::State::Status=/dev/null",
            "-o",
            "Dir::Cache::PkgCache=packages.bin",
        ]);
        for (option, path) in paths {
            command
                .arg("-o")
                .arg(format!("{option}={}", self.state.join(path).display()));
        }
        command
    }
}

/// The mirror that this machine takes Debian 12 from.
fn mirror() -> Result<String> {
    let sources = output(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format=$(RELEASE) $(COMPONENT) $(REPO_URI)",
    ]))?;
    sources
        .lines()
        .find_map(|line| line.strip_prefix("bookworm main "))
        .map(str::to_owned)
        .context("apt has no source for bookworm main; the guests need Debian 12")
}
