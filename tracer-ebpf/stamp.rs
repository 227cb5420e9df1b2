//! Ties the checked-in object to its sources. Shared by the loader's build script and xtask.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

pub const OBJECT: &str = "programs.bpf.o";
pub const STAMP: &str = "programs.bpf.sha256";

/// The folders that the programs are built from, relative to their package.
pub const SOURCES: [&str; 2] = ["src", "../crates/primitives/src"];

/// A hash of the sources, as the stamp file holds it.
pub fn of_sources(package: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    for folder in SOURCES {
        add(&mut hash, &package.join(folder))?;
    }
    Ok(format!("{:x}\n", hash.finalize()))
}

fn add(hash: &mut Sha256, path: &Path) -> io::Result<()> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<PathBuf>>>()?;
        entries.sort();
        entries.iter().try_for_each(|entry| add(hash, entry))?;
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        hash.update(fs::read(path)?);
    }
    Ok(())
}
