//! The file that a trace goes to. It is made beside its destination and moved there only once the
//! recording runs, so bad input leaves an existing file alone and no planted link is followed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::command::invoking_user;
use crate::cli::say;

pub struct Output {
    /// `None` for standard output.
    destination: Option<PathBuf>,
    /// Removed unless it is committed.
    staged: Option<PathBuf>,
}

impl Output {
    pub fn create(path: &Path) -> Result<(Self, File)> {
        let mut output = Self {
            destination: None,
            staged: None,
        };
        if path == Path::new("-") {
            ensure!(
                !io::stdout().is_terminal(),
                "a trace is binary and standard output is a terminal; use a pipe or -o FILE"
            );
            return Ok((output, io::stdout().as_fd().try_clone_to_owned()?.into()));
        }
        output.destination = Some(path.into());
        let file = output
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok((output, file))
    }

    fn open(&mut self, path: &Path) -> Result<File> {
        match path.symlink_metadata().map(|metadata| metadata.file_type()) {
            Ok(kind) if kind.is_symlink() => {
                bail!("it is a symbolic link; name the file itself, or - for standard output")
            }
            Ok(kind) if kind.is_dir() => bail!("it is a folder; name a file in it"),
            // A FIFO or a device.
            Ok(kind) if !kind.is_file() => {
                return Ok(OpenOptions::new()
                    .write(true)
                    .custom_flags(libc::O_NOFOLLOW)
                    .open(path)?);
            }
            _ => ensure!(
                !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
                "there is no such folder; name a file"
            ),
        }
        let staged = path.with_file_name(format!(".gputrace-{}.partial", std::process::id()));
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&staged);
        let file =
            file.map_err(|error| anyhow::anyhow!("{error}; choose another place with -o"))?;
        self.staged = Some(staged);
        // Some file systems, such as FAT, have no owners.
        if let Some((uid, gid)) = invoking_user()
            && let Err(error) = nix::unistd::fchown(&file, Some(uid), Some(gid))
        {
            log::warn!("{} stays root's: {error}", path.display());
        }
        Ok(file)
    }

    pub fn is_standard_output(&self) -> bool {
        self.destination.is_none()
    }

    pub fn commit(&mut self) -> Result<()> {
        let (Some(staged), Some(destination)) = (&self.staged, &self.destination) else {
            return Ok(());
        };
        let old = destination.with_added_extension("old");
        if destination.exists() {
            fs::rename(destination, &old)
                .with_context(|| format!("cannot keep the existing trace as {}", old.display()))?;
        }
        fs::rename(staged, destination)
            .with_context(|| format!("cannot write {}", destination.display()))?;
        self.staged = None;
        Ok(())
    }

    /// As [`Self::commit`], for a file that holds all that the existing one does.
    pub fn replace(&mut self) -> Result<()> {
        if let (Some(staged), Some(destination)) = (&self.staged, &self.destination) {
            fs::rename(staged, destination)
                .with_context(|| format!("cannot write {}", destination.display()))?;
        }
        self.staged = None;
        Ok(())
    }

    /// Fails if `path` is one of `inputs`.
    pub fn refuse_input(path: &Path, inputs: &[PathBuf]) -> Result<()> {
        let real = path.canonicalize().ok();
        ensure!(
            real.is_none() || inputs.iter().all(|input| input.canonicalize().ok() != real),
            "the output, {}, is also an input; choose another file with -o",
            path.display()
        );
        Ok(())
    }

    /// Says how to look at the finished trace.
    pub fn announce(&self) {
        if let Some(path) = self.destination.as_ref().filter(|path| path.is_file()) {
            say(format!(
                "see it with `gputrace open {0}` or `gputrace report {0}`",
                path.display()
            ));
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged {
            let _ = fs::remove_file(staged);
        }
    }
}
