//! Finding rocprofv3's files, and telling which belong together.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Import;

/// What rocprofv3 and `rocpd` put after a run's prefix.
const ENDINGS: [&str; 5] = [
    "kernel_trace",
    "memory_copy_trace",
    "counter_collection",
    "agent_info",
    "regions_trace",
];

impl Import {
    /// The files that `paths` name. A folder stands for the `.csv` files anywhere under it.
    pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in paths {
            match path.is_dir() {
                true => find(path, &mut files)
                    .with_context(|| format!("cannot list {}", path.display()))?,
                false => files.push(path.clone()),
            }
        }
        Ok(files)
    }

    /// Reads each of [`Self::files`] once.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let (mut import, mut seen) = (Self::default(), BTreeSet::new());
        for path in Self::files(paths)? {
            // A pipe has no canonical path.
            let canonical = path.canonicalize().unwrap_or(path.clone());
            if seen.insert(canonical) {
                let file = File::open(&path).map_err(Into::into);
                file.and_then(|file| import.read(&path, BufReader::new(file)))
                    .with_context(|| path.display().to_string())?;
            }
        }
        Ok(import)
    }
}

/// Follows no links.
fn find(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, kind) = (entry.path(), entry.file_type()?);
        let is_csv = (path.extension()).is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
        if kind.is_dir() {
            find(&path, files)?;
        } else if kind.is_file() && is_csv {
            files.push(path);
        }
    }
    Ok(())
}

/// What a run's files have in common, and the pid if that is their prefix. Files that were renamed
/// are taken as one run for each folder.
pub fn run_of(path: &Path) -> (PathBuf, Option<u32>) {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let of_calls = || {
        let with_runtime = name.strip_suffix("_api_trace")?;
        Some(with_runtime.rsplit_once('_').map_or("", |parts| parts.0))
    };
    let prefix = ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
    let prefix = prefix.or_else(of_calls).unwrap_or("").trim_end_matches('_');
    let pid = prefix.parse().ok().filter(|&pid| pid <= 1 << 22);
    let whole = std::path::absolute(path).unwrap_or(path.into());
    (whole.with_file_name(format!("{prefix}_")), pid)
}
