//! Downloads and build products, shared by every checkout of one user.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// `$XDG_CACHE_HOME/gputrace`, by default `~/.cache/gputrace`. It is safe to delete.
pub fn dir() -> Result<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?;
    Ok(base.join("gputrace"))
}

/// Returns the cache's folder `name`, first having `fill` make it if it is not there.
pub fn install_once(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    create_once(dir()?.join(name), |stage| {
        eprintln!("preparing {name}");
        fill(stage).with_context(|| format!("cannot prepare {name}"))
    })
}

/// Makes `folder` unless it exists. `fill` works in an empty folder that is renamed once it
/// succeeds, so an interrupted run leaves nothing half done. Concurrent callers wait for the first.
pub fn create_once(folder: PathBuf, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    if folder.exists() {
        return Ok(folder);
    }
    let _lock = lock(&folder.with_added_extension("lock"))?;
    if !folder.exists() {
        let stage = folder.with_added_extension("partial");
        recreate(&stage)?;
        fill(&stage)?;
        fs::rename(&stage, &folder)?;
    }
    Ok(folder)
}

/// Waits for an exclusive lock, which lasts until the result is dropped.
pub fn lock(path: &Path) -> Result<File> {
    let open = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::create(path)?;
        file.lock().map(|()| file)
    };
    open().with_context(|| format!("cannot lock {}", path.display()))
}

/// Leaves an empty folder at `path`.
pub fn recreate(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// A short name for everything that a cached product was made from.
#[derive(Default)]
pub struct Key(Sha256);

impl Key {
    pub fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.update(bytes.as_ref().len().to_le_bytes());
        self.0.update(bytes);
        self
    }

    /// Adds a file's content, or the names and contents of all the files under a folder and its links.
    pub fn path(mut self, path: &Path) -> Result<Self> {
        for file in walk(path, true)? {
            let content =
                fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            self = self
                .bytes(file.strip_prefix(path)?.as_os_str().as_encoded_bytes())
                .bytes(content);
        }
        Ok(self)
    }

    pub fn finish(self) -> String {
        format!("{:.16x}", self.0.finalize())
    }
}

/// Every file at or under `path`, sorted. Links to folders are not entered.
pub fn files_under(path: &Path) -> Result<Vec<PathBuf>> {
    walk(path, false)
}

fn walk(path: &Path, enters_links: bool) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() || (enters_links && entry.path().is_dir()) {
            files.extend(walk(&entry.path(), enters_links)?);
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn a_failed_attempt_leaves_nothing_for_the_next() -> Result<()> {
        let root = tempfile::tempdir()?;
        let folder = root.path().join("linux-6.1");
        let failed = create_once(folder.clone(), |stage| {
            fs::write(stage.join("half"), "")?;
            anyhow::bail!("interrupted")
        });
        assert!(failed.is_err() && !folder.exists());
        create_once(folder.clone(), |stage| {
            Ok(fs::write(stage.join("whole"), "")?)
        })?;
        assert_eq!(files_under(&folder)?, [folder.join("whole")]);
        Ok(())
    }

    #[test]
    fn concurrent_callers_fill_a_folder_once() -> Result<()> {
        let root = tempfile::tempdir()?;
        let fills = AtomicU32::new(0);
        let job = || {
            let folder = create_once(root.path().join("tool"), |stage| {
                fills.fetch_add(1, Ordering::Relaxed);
                std::thread::sleep(std::time::Duration::from_millis(50));
                Ok(fs::write(stage.join("file"), "")?)
            })?;
            Ok(fs::read(folder.join("file")).map(drop)?)
        };
        crate::setup::together(&[&job, &job, &job])?;
        assert_eq!(fills.into_inner(), 1);
        Ok(())
    }

    #[test]
    fn a_key_follows_names_and_contents_but_not_the_folder() -> Result<()> {
        let key = |name: &str, content: &str| {
            let root = tempfile::tempdir()?;
            fs::write(root.path().join(name), content)?;
            Key::default().path(root.path()).map(Key::finish)
        };
        assert_eq!(key("a", "bc")?, key("a", "bc")?);
        for (name, content) in [("a", "bd"), ("b", "bc"), ("ab", "c")] {
            assert_ne!(key("a", "bc")?, key(name, content)?);
        }
        Ok(())
    }

    #[test]
    fn a_key_follows_what_a_linked_folder_holds() -> Result<()> {
        let (root, common) = (tempfile::tempdir()?, tempfile::tempdir()?);
        std::os::unix::fs::symlink(common.path(), root.path().join("common"))?;
        let key = |content: &str| {
            fs::write(common.path().join("engine.c"), content)?;
            Key::default().path(root.path()).map(Key::finish)
        };
        assert_ne!(key("old")?, key("new")?);
        Ok(())
    }
}
