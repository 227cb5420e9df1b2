//! Reading one-value kernel files. A file that cannot be read is an absent value.

use std::path::{Path, PathBuf};
use std::str::FromStr;

/// The file's text, without surrounding whitespace or the NUL padding that some drivers add.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let contents = std::fs::read_to_string(path).ok()?;
    Some(trim(&contents).to_owned())
}

pub fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

pub fn trim(contents: &str) -> &str {
    contents.trim_matches(|c: char| c == '\0' || c.is_whitespace())
}

/// The entries of `folder` named `PREFIX<number>SUFFIX`, in numeric order.
pub fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries
        .filter_map(|entry| {
            let name = entry.file_name();
            let digits = name.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?;
            Some((digits.parse().ok()?, entry.path()))
        })
        .collect();
    found.sort();
    found
}
