//! The file that a trace goes to. It is made beside its destination and moved there only once the
//! recording runs, so bad input leaves an existing file alone and no planted link is followed.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gputrace_record::process::{invoking_user, say};
use gputrace_stacks::descriptor_path;
use gputrace_trace::lock;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::folder;

/// The files that are staged. It is locked while one is made or moved.
static PARTIALS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn partials() -> MutexGuard<'static, Vec<PathBuf>> {
    lock(&PARTIALS)
}

/// Removes every staged file, for a process that is about to die. No other is made or moved for as
/// long as the result is kept.
pub fn discard_all() -> MutexGuard<'static, Vec<PathBuf>> {
    let partials = partials();
    for partial in partials.iter() {
        let _ = fs::remove_file(partial);
    }
    partials
}

pub struct Output {
    /// `None` for standard output.
    destination: Option<PathBuf>,
    staged: Option<Staged>,
}

/// Removed unless it is committed. Its paths lead through the folder's descriptor.
struct Staged {
    _folder: File,
    partial: PathBuf,
    finished: PathBuf,
}

impl Output {
    /// `inputs` are all the files that the command reads.
    pub fn create(path: &Path, inputs: &[PathBuf]) -> Result<(Self, File)> {
        Self::check(path, inputs)?;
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
        const ELSEWHERE: &str = "choose another place with -o";
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            bail!("it is a folder; name a file in it");
        };
        let folder = folder::open(parent).map_err(|error| anyhow!("{error}; {ELSEWHERE}"))?;
        let finished = descriptor_path(&folder).join(name);
        match finished.symlink_metadata() {
            Ok(found) if found.is_symlink() => {
                bail!("it is a symbolic link; name the file itself, or - for standard output")
            }
            Ok(found) if found.is_dir() => bail!("it is a folder; name a file in it"),
            Ok(found) if !found.is_file() => return open_special(&finished),
            _ => ensure!(
                !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
                "there is no such folder; name a file"
            ),
        }
        // A killed recording may have left one, and in a container each has the same id.
        let partial = finished.with_file_name(format!(
            ".gputrace-{}-{}.partial",
            std::process::id(),
            gputrace_record::kernel::clock::now()
        ));
        let mut partials = partials();
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&partial);
        let file = file.map_err(|error| anyhow!("{error}; {ELSEWHERE}"))?;
        partials.push(partial.clone());
        self.staged = Some(Staged {
            _folder: folder,
            partial,
            finished,
        });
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

    /// Whether nothing has reached the destination yet.
    pub fn is_staged(&self) -> bool {
        self.staged.is_some()
    }

    pub fn commit(&mut self) -> Result<()> {
        let (Some(staged), Some(destination)) = (&self.staged, &self.destination) else {
            return Ok(());
        };
        let locked = partials();
        if staged.finished.exists() {
            fs::rename(&staged.finished, old(&staged.finished)).with_context(|| {
                format!(
                    "cannot keep the existing file as {}",
                    old(destination).display()
                )
            })?;
        }
        fs::rename(&staged.partial, &staged.finished)
            .with_context(|| format!("cannot write {}", destination.display()))?;
        drop(locked);
        self.staged = None;
        Ok(())
    }

    /// As [`Self::commit`], for a file that holds all that the existing one does.
    pub fn replace(&mut self) -> Result<()> {
        if let (Some(staged), Some(destination)) = (&self.staged, &self.destination) {
            fs::rename(&staged.partial, &staged.finished)
                .with_context(|| format!("cannot write {}", destination.display()))?;
        }
        self.staged = None;
        Ok(())
    }

    /// Fails if writing `path` would change or replace one of `inputs`, under any of its names.
    /// `-` is standard output for the one, and standard input for the others.
    pub fn check(path: &Path, inputs: &[PathBuf]) -> Result<()> {
        let input_at = |file| {
            let is_it = |input: &&PathBuf| identity(input, "/dev/stdin") == Some(file);
            inputs.iter().find(is_it).map(|input| input.display())
        };
        let Some(existing) = identity(path, "/dev/stdout") else {
            return Ok(());
        };
        if let Some(input) = input_at(existing) {
            bail!("the output is the input {input} itself; choose another file with -o");
        }
        if path != "-"
            && let Some(input) = identity(&old(path), "").and_then(input_at)
        {
            bail!(
                "keeping {} as {} would destroy the input {input}; choose another file with -o",
                path.display(),
                old(path).display()
            );
        }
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

fn old(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

/// The device and inode of a regular file. `dash` is what the path `-` stands for.
pub fn identity(path: &Path, dash: &str) -> Option<(u64, u64)> {
    let path = if path == "-" { Path::new(dash) } else { path };
    let file = path.metadata().ok().filter(fs::Metadata::is_file)?;
    Some((file.dev(), file.ino()))
}

/// Opens a FIFO or a device. Whoever owns a FIFO can read it.
fn open_special(path: &Path) -> Result<File> {
    /// For a reader that is started at the same time. Ctrl-C could not end a blocking open.
    const PATIENCE: Duration = Duration::from_secs(5);
    let deadline = Instant::now() + PATIENCE;
    let mut options = OpenOptions::new();
    options
        .write(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = loop {
        match options.open(path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => {
                ensure!(
                    Instant::now() < deadline,
                    "nothing reads it; start its reader first"
                );
                std::thread::sleep(Duration::from_millis(20));
            }
            opened => break opened?,
        }
    };
    let found = file.metadata()?;
    // A file here was put in its place meanwhile, and may be a hard link to any other.
    ensure!(
        !(found.is_file() || found.file_type().is_fifo() && folder::is_planted(&found)),
        "it is another user's; choose another place with -o"
    );
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(file)
}

impl Drop for Staged {
    fn drop(&mut self) {
        let mut partials = partials();
        let _ = fs::remove_file(&self.partial);
        partials.retain(|partial| *partial != self.partial);
    }
}
