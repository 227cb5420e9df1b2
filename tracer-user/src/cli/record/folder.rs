//! Finds the folder that root is to write in, through no link that another user planted.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use gputrace_record::process::invoking_user;
use nix::fcntl::{AT_FDCWD, OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::geteuid;

/// As the kernel's limit.
const MAX_LINKS: usize = 40;

/// Whether a file is neither root's nor the invoking user's, while we have root's rights.
pub fn is_planted(file: &Metadata) -> bool {
    let is_ours =
        file.uid() == 0 || invoking_user().is_some_and(|user| user.0 == file.uid().into());
    geteuid().is_root() && !is_ours
}

/// A handle that goes on leading to this folder, whatever becomes of its path.
pub fn open(path: &Path) -> Result<File> {
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let steps = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
    let handle = |opened: nix::Result<_>| opened.map(File::from).map_err(std::io::Error::from);
    let first = if path.is_absolute() { "/" } else { "." };
    let mut folder = handle(openat(AT_FDCWD, first, flags, Mode::empty()))?;
    let (mut rest, mut links) = (steps(path), 0);
    while let Some(name) = rest.pop() {
        let step = |more| handle(openat(&folder, &*name, flags | more, Mode::empty()));
        let next = step(OFlag::O_NOFOLLOW)?;
        let found = next.metadata()?;
        if !found.is_symlink() {
            folder = next;
            continue;
        }
        links += 1;
        ensure!(links <= MAX_LINKS, "its path has a loop of links");
        ensure!(
            !is_planted(&found),
            "{} is another user's symbolic link",
            name.display()
        );
        // The text of a link such as /proc/PID/root does not say where it leads.
        if fstatfs(&next)?.filesystem_type() == PROC_SUPER_MAGIC {
            folder = step(OFlag::empty())?;
        } else {
            rest.extend(steps(readlinkat(&next, "")?.as_ref()));
        }
    }
    Ok(folder)
}
