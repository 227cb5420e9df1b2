//! Finding the profilers' files, and telling which belong together.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gputrace_trace::Pid;

use super::Import;
use super::kinds::Foreign;

/// What rocprofv3 and `rocpd` put after a run's prefix.
const ENDINGS: [&str; 5] = [
    "kernel_trace",
    "memory_copy_trace",
    "counter_collection",
    "agent_info",
    "regions_trace",
];

/// A folder is searched for files with these endings, which may be followed by a packer's.
const SEARCHED: [&str; 3] = ["csv", "json", "db"];
const PACKED: [&str; 3] = ["gz", "xz", "zst"];

impl Import {
    /// The files that `paths` name, each once. A folder stands for the profilers' files under it.
    pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in paths {
            match path.is_dir() {
                true => find(path, &mut files)
                    .with_context(|| format!("cannot list {}", path.display()))?,
                false => files.push(path.clone()),
            }
        }
        let mut seen = BTreeSet::new();
        // A pipe has no canonical path.
        files.retain(|path| seen.insert(path.canonicalize().unwrap_or(path.clone())));
        Ok(files)
    }

    /// Reads the CSV files under a folder, and no other format.
    pub fn tables_in(folder: &Path) -> Result<Self> {
        let mut import = Self::default();
        for path in Self::files(&[folder.into()])? {
            if has_ending(&path, &["csv"]) {
                let file = File::open(&path).map_err(Into::into);
                let read = file.and_then(|file| import.read_table(&path, BufReader::new(file)));
                import.skip_if_foreign(&path, read)?;
            }
        }
        Ok(import)
    }

    /// Takes the result of reading one of several files, where one of another kind is no failure.
    pub fn skip_if_foreign(&mut self, path: &Path, read: Result<()>) -> Result<()> {
        match read {
            Err(error) if error.is::<Foreign>() => {
                (self.notes).push(format!("skipping {}: {error}", path.display()));
                Ok(())
            }
            read => read.with_context(|| path.display().to_string()),
        }
    }
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    (path.extension()).is_some_and(|own| {
        endings
            .iter()
            .any(|ending| own.eq_ignore_ascii_case(ending))
    })
}

/// The path without a packer's ending.
fn unpacked(path: &Path) -> PathBuf {
    match has_ending(path, &PACKED) {
        true => path.with_extension(""),
        false => path.into(),
    }
}

/// Whether rocprofv3 gives this name to a table that gputrace does not read. Its tables change from
/// release to release, and a new one may have some of a known one's columns.
pub fn is_other_table(path: &Path) -> bool {
    let path = unpacked(path);
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_read = name.ends_with("_api_trace") || ENDINGS.iter().any(|own| name.ends_with(own));
    !is_read
        && ["_trace", "_stats", "_summary"]
            .iter()
            .any(|own| name.ends_with(own))
}

/// Follows no links.
fn find(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, kind) = (entry.path(), entry.file_type()?);
        if kind.is_dir() {
            find(&path, files)?;
        } else if kind.is_file() && has_ending(&unpacked(&path), &SEARCHED) {
            files.push(path);
        }
    }
    Ok(())
}

/// What a run's files have in common, and the pid if that is their prefix. Files that were renamed
/// are taken as one run for each folder.
pub fn run_of(path: &Path) -> (PathBuf, Option<Pid>) {
    let path = &*unpacked(path);
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let of_calls = || {
        let with_runtime = name.strip_suffix("_api_trace")?;
        Some(with_runtime.rsplit_once('_').map_or("", |parts| parts.0))
    };
    let prefix = ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
    let prefix = prefix.or_else(of_calls).unwrap_or("").trim_end_matches('_');
    let pid = prefix
        .parse()
        .ok()
        .filter(|pid: &Pid| pid.0 <= super::rows::LARGEST_TASK);
    let whole = std::path::absolute(path).unwrap_or(path.into());
    (whole.with_file_name(format!("{prefix}_")), pid)
}
