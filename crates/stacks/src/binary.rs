//! A program file that a target has mapped. It is held open, so it can be read after the process
//! has gone or the path has come to mean another file.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use gputrace_trace::Module;
use nix::sys::memfd::{MFdFlags, memfd_create};
use procfs::process::{MMapPath, Process};

use super::access::{Rights, descriptor_path};
use super::fuse::Copying;
use super::image::Image;
use super::imports::{self, Import, Imports};
use super::symbols::debug_file;
use super::unwind::CallFrames;

pub struct Binary {
    pub path: PathBuf,
    pub file: File,
    /// Those of the first process that mapped it.
    pub rights: Option<Rights>,
    stamp: Option<Stamp>,
    image: OnceLock<Option<Image>>,
    /// A module that has only the path.
    unreadable: Arc<Module>,
    debug_frames: OnceLock<Option<CallFrames>>,
    imports: OnceLock<Imports>,
    /// Set if `file` is a copy, which may not be whole yet.
    pub(crate) copying: Option<Arc<Copying>>,
}

/// What changes when a file is written over.
pub type Stamp = (SystemTime, u64);

pub fn stamp(file: &File) -> Option<Stamp> {
    let metadata = file.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

impl Binary {
    pub fn new(path: PathBuf, file: File, rights: Option<Rights>) -> Self {
        Self {
            unreadable: Module::pseudo(&path.to_string_lossy()),
            path,
            stamp: stamp(&file),
            file,
            rights,
            image: OnceLock::new(),
            debug_frames: OnceLock::new(),
            imports: OnceLock::new(),
            copying: None,
        }
    }

    /// For a file on a FUSE mount, of which `original` is a handle.
    pub(crate) fn copy_of(path: PathBuf, original: File, rights: Rights) -> Option<Self> {
        let copy = memory_file()?;
        let copying = Copying::start(original, copy.try_clone().ok()?, &rights).ok()?;
        Some(Self {
            copying: Some(copying),
            ..Self::new(path, copy, Some(rights))
        })
    }

    /// A path that leads to the very file that is mapped.
    pub fn open_path(&self) -> PathBuf {
        descriptor_path(
            self.copying
                .as_ref()
                .map_or(&self.file, |copying| &copying.original),
        )
    }

    /// Whether `file` can be read. It may wait a moment for that.
    pub(crate) fn is_whole(&self) -> bool {
        self.copying
            .as_ref()
            .is_none_or(|copying| copying.await_whole())
    }

    /// False once the file has been written over, when it no longer describes the code that ran.
    pub fn is_unchanged(&self) -> bool {
        self.copying.is_some() || stamp(&self.file) == self.stamp
    }

    /// The vDSO's copy has no name either, but takes no disk space.
    pub fn is_deleted(&self) -> bool {
        self.path.is_absolute() && self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    pub fn is_parsed(&self) -> bool {
        self.image.get().is_some()
    }

    /// Parsed when a frame first falls in it. The error is a module that has only the path.
    pub fn image(&self) -> Result<&Image, &Arc<Module>> {
        let parse =
            || Image::parse(&self.unreadable.path, &self.file).filter(|_| self.is_unchanged());
        let is_ready = self.is_parsed() || self.is_whole();
        let image = is_ready.then(|| self.image.get_or_init(parse).as_ref());
        image.flatten().ok_or(&self.unreadable)
    }

    /// `.debug_frame`, from the file or its debug file. It is read when the usual tables first fail.
    pub(crate) fn debug_frames(&self) -> Option<&CallFrames> {
        // A copy's debug file would be looked for on a mount that may hang.
        let split = || debug_file(Some(self).filter(|binary| binary.copying.is_none())?);
        let read =
            || CallFrames::of_debug(&self.file).or_else(|| CallFrames::of_debug(&split()?.0));
        self.debug_frames.get_or_init(read).as_ref()
    }

    /// What the dynamic linker puts into the pointer at an address.
    pub(crate) fn import(&self, pointer: u64) -> Option<Import> {
        let imports = self
            .imports
            .get_or_init(|| imports::read(self).unwrap_or_default());
        imports.get(&pointer).copied()
    }

    pub fn has_module(&self, module: &Arc<Module>) -> bool {
        matches!(self.image.get(), Some(Some(image)) if Arc::ptr_eq(&image.module, module))
    }

    /// The bytes at one of the image's addresses, with zeros past the end of the file.
    pub fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        let offset = self.image().ok()?.offset_of(address)?;
        self.file.read_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }
}

pub fn is_program(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && matches!(&magic, b"\x7fELF" | [b'M', b'Z', ..])
}

/// How much memory a PE file takes once loaded: `SizeOfImage`, read without parsing the rest.
pub fn loaded_size(file: &File) -> Option<u64> {
    const HEADER_POINTER: u64 = 0x3c;
    const SIZE_OF_IMAGE: u64 = 0x50;
    let word = |offset| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let header = u32::from_le_bytes(word(HEADER_POINTER)?).into();
    (word(0)?.starts_with(b"MZ") && &word(header)? == b"PE\0\0").then_some(())?;
    Some(u32::from_le_bytes(word(header + SIZE_OF_IMAGE)?).into())
}

/// Every 64-bit process has the same vDSO as ours.
pub fn copy_vdso() -> Option<File> {
    let process = Process::myself().ok()?;
    let mut maps = process.maps().ok()?.into_iter();
    let (start, end) = maps.find(|map| map.pathname == MMapPath::Vdso)?.address;
    copy_memory(&process.mem().ok()?, start..end)
}

/// `memory` is a process's `mem`.
pub fn copy_memory(memory: &File, range: Range<u64>) -> Option<File> {
    const MAX_BYTES: u64 = 1 << 20;
    let mut bytes = vec![0; (range.end - range.start).min(MAX_BYTES) as usize];
    memory.read_exact_at(&mut bytes, range.start).ok()?;
    let mut file = memory_file()?;
    file.write_all(&bytes).ok()?;
    Some(file)
}

pub fn memory_file() -> Option<File> {
    Some(memfd_create("gputrace", MFdFlags::MFD_CLOEXEC).ok()?.into())
}
