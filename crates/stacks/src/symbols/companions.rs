//! Finds the files that hold a program's debug information, with the rights of its process.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::pdb;
use crate::access::{Links, Rights, Root};
use crate::binary::Binary;
use crate::{image, untrusted};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A debug file that only a checksum identifies is read whole.
const MAX_CHECKED_BYTES: u64 = 4 << 30;

/// Of an ELF file, a PE file or a PDB.
pub fn build_id(file: &File) -> Option<Vec<u8>> {
    let id = untrusted::parse(file, |parsed| Some(image::build_id(parsed)));
    id.or_else(|| pdb::build_id(file))
        .filter(|id| !id.is_empty())
}

/// The path and build id of the file that dwz moved a part of this one's DWARF to.
pub fn shared_part(file: &File) -> Option<(PathBuf, Vec<u8>)> {
    untrusted::parse(file, |parsed| {
        let (path, id) = parsed.gnu_debugaltlink().ok()??;
        Some((OsStr::from_bytes(path).into(), id.to_vec()))
    })
}

/// A split debug file or a PDB, and where it is.
pub fn debug_file(binary: &Binary) -> Option<(File, PathBuf)> {
    let (rights, folder) = (binary.rights.as_ref()?, binary.path.parent()?);
    let id = &binary.image().ok()?.module.build_id;
    let mut paths: Vec<PathBuf> = by_build_id(id).into_iter().collect();
    let mut checksum = None;
    untrusted::parse(&binary.file, |parsed| {
        if let Ok(Some(pdb)) = parsed.pdb_info() {
            paths.push(folder.join(file_name(pdb.path())));
        }
        let (name, sum) = parsed.gnu_debuglink().ok()??;
        let global = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
        paths.extend(
            [folder, &folder.join(".debug"), &global].map(|folder| folder.join(file_name(name))),
        );
        checksum = Some(sum);
        Some(())
    });
    paths.retain(|path| *path != binary.path);
    let is_right = |file: &File| match checksum {
        Some(sum) if id.is_empty() => crc(file).is_ok_and(|found| found == sum),
        _ => build_id(file).as_ref() == Some(id),
    };
    open_all(rights, paths)
        .into_iter()
        .find(|(file, _)| is_right(file))
}

/// The file that [`shared_part`] names. `path` is where `file` was found.
pub fn shared_file(rights: &Rights, file: &File, path: &Path) -> Option<File> {
    let (link, id) = shared_part(file)?;
    let paths = [path.parent()?.join(link)]
        .into_iter()
        .chain(by_build_id(&id));
    let mut files = open_all(rights, paths.collect()).into_iter();
    let (file, _) = files.find(|(file, _)| build_id(file).as_ref() == Some(&id))?;
    Some(file)
}

/// Each path in the process's view, and then in ours.
fn open_all(rights: &Rights, paths: Vec<PathBuf>) -> Vec<(File, PathBuf)> {
    let own = Root::own().filter(|own| !std::sync::Arc::ptr_eq(own, &rights.root));
    let open = || {
        let in_root = |root: &Root| -> Vec<_> {
            let open = |path: &PathBuf| Some((root.open(path, Links::Follow)?, path.clone()));
            paths.iter().filter_map(open).collect()
        };
        Some(
            [&rights.root]
                .into_iter()
                .chain(&own)
                .flat_map(|root| in_root(root))
                .collect(),
        )
    };
    rights.exercise(open).unwrap_or_default()
}

pub fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest = hex::encode(rest);
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into())
}

/// The last part of a Unix or Windows path.
fn file_name(path: &[u8]) -> &OsStr {
    let mut parts = path.rsplit(|byte| b"/\\".contains(byte));
    OsStr::from_bytes(parts.next().unwrap_or_default())
}

fn crc(file: &File) -> io::Result<u32> {
    let content = untrusted::Cursor::at(file, 0).take(MAX_CHECKED_BYTES);
    let (mut reader, mut hasher) = (
        BufReader::with_capacity(1 << 16, content),
        crc32fast::Hasher::new(),
    );
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.update(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Ok(hasher.finalize())
}
