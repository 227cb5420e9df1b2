//! The files that targets have mapped. They are held open, so they can be read after the process
//! has gone or the path has come to mean another file.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use nix::sys::memfd::{MFdFlags, memfd_create};
use procfs::process::{MMapPath, Process};
use rustc_hash::FxHashMap;

use super::watchers::{Change, MappedFile, Watchers};
use super::{image::Image, spaces::Mapping};
use crate::timeline::{Module, Text};

/// Past this many, files that no process maps any more are closed.
const MAX_FILES: usize = 2048;
const VDSO: &str = "[vdso]";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inode {
    pub device: (u32, u32),
    pub number: u64,
}

pub struct Binary {
    pub path: Text,
    pub file: File,
    image: OnceLock<Option<Image>>,
}

impl Binary {
    /// Parsed when a frame first falls in it. `None` if it is not a program.
    pub fn image(&self) -> Option<&Image> {
        self.image
            .get_or_init(|| Image::parse(&self.path, &self.file))
            .as_ref()
    }

    /// A path that leads to this very file, for libraries that take no descriptor.
    pub fn open_path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }
}

#[derive(Default)]
pub struct Files {
    table: Mutex<FxHashMap<Inode, Arc<Binary>>>,
    pub watchers: Watchers,
}

impl Files {
    /// Opens a mapping's file. `witnesses` are processes that may share its view of the file system.
    pub fn open(&self, mapping: &Mapping, witnesses: &[u32]) -> Option<Arc<Binary>> {
        let binary = self.get_or_open(mapping, witnesses)?;
        self.watchers.tell(Change::Mapped(MappedFile {
            pid: mapping.pid,
            inode: mapping.inode,
            binary: binary.clone(),
            range: mapping.range.clone(),
            offset: mapping.offset,
        }));
        Some(binary)
    }

    fn get_or_open(&self, mapping: &Mapping, witnesses: &[u32]) -> Option<Arc<Binary>> {
        // A 32-bit process has another vDSO than ours.
        let is_our_vdso = mapping.path == VDSO.as_bytes() && mapping.range.start >> 32 != 0;
        if mapping.inode.number == 0 && !is_our_vdso {
            return None;
        }
        if let Some(binary) = self.table().get(&mapping.inode) {
            return Some(binary.clone());
        }
        let file = if is_our_vdso {
            copy_vdso()
        } else {
            find(mapping, witnesses)
        }?;
        let binary = Arc::new(Binary {
            path: mapping.name(),
            file,
            image: OnceLock::new(),
        });
        let mut table = self.table();
        if table.len() >= MAX_FILES {
            table.retain(|_, binary| Arc::strong_count(binary) > 1);
        }
        Some(table.entry(mapping.inode).or_insert(binary).clone())
    }

    pub fn of_module(&self, module: &Arc<Module>) -> Option<Arc<Binary>> {
        let owns = |binary: &&Arc<Binary>| {
            binary
                .image
                .get()
                .and_then(Option::as_ref)
                .is_some_and(|image| Arc::ptr_eq(&image.module, module))
        };
        self.table().values().find(owns).cloned()
    }

    fn table(&self) -> MutexGuard<'_, FxHashMap<Inode, Arc<Binary>>> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find(mapping: &Mapping, witnesses: &[u32]) -> Option<File> {
    let (pid, range) = (mapping.pid, &mapping.range);
    let mapped = PathBuf::from(format!(
        "/proc/{pid}/map_files/{:x}-{:x}",
        range.start, range.end
    ));
    let path = Path::new(OsStr::from_bytes(mapping.path.strip_prefix(b"/")?));
    let roots = [pid]
        .into_iter()
        .chain(witnesses.iter().copied())
        .map(|pid| format!("/proc/{pid}/root"));
    let by_path = roots
        .chain(["/".to_owned()])
        .map(|root| Path::new(&root).join(path));
    [mapped]
        .into_iter()
        .chain(by_path)
        .find_map(|path| open_if_same(&path, mapping.inode).ok()?)
}

/// Looks before it opens, since opening a device or a FIFO has effects. Device numbers are not
/// compared: btrfs and overlayfs report other ones for a mapping than for a file.
fn open_if_same(path: &Path, inode: Inode) -> io::Result<Option<File>> {
    let handle = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)?;
    let metadata = handle.metadata()?;
    (metadata.is_file() && metadata.ino() == inode.number)
        .then(|| File::open(descriptor_path(&handle)))
        .transpose()
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn copy_vdso() -> Option<File> {
    let process = Process::myself().ok()?;
    let (start, end) = process
        .maps()
        .ok()?
        .into_iter()
        .find(|map| map.pathname == MMapPath::Vdso)?
        .address;
    let mut bytes = vec![0; (end - start) as usize];
    process.mem().ok()?.read_exact_at(&mut bytes, start).ok()?;
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(&bytes).ok()?;
    Some(file)
}
