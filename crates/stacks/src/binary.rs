//! A program file that a target has mapped. It is held open, so it can be read after the process
//! has gone or the path has come to mean another file.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use gputrace_trace::Module;
use nix::sys::memfd::{MFdFlags, memfd_create};
use procfs::process::{MMapPath, Process};

use super::access::{Rights, descriptor_path};
use super::image::Image;

pub struct Binary {
    pub path: PathBuf,
    pub file: File,
    /// Those of the first process that mapped it.
    pub rights: Option<Rights>,
    stamp: Option<(SystemTime, u64)>,
    image: OnceLock<Result<Image, Arc<Module>>>,
}

fn stamp(file: &File) -> Option<(SystemTime, u64)> {
    let metadata = file.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

impl Binary {
    pub fn new(path: PathBuf, file: File, rights: Option<Rights>) -> Self {
        Self {
            path,
            stamp: stamp(&file),
            file,
            rights,
            image: OnceLock::new(),
        }
    }

    /// A path that leads to this very file.
    pub fn open_path(&self) -> PathBuf {
        descriptor_path(&self.file)
    }

    /// False once the file has been written over, when it no longer describes the code that ran.
    pub fn is_unchanged(&self) -> bool {
        stamp(&self.file) == self.stamp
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
        let parse = || {
            let path = self.path.to_string_lossy();
            let image = Image::parse(&path, &self.file).filter(|_| self.is_unchanged());
            image.ok_or_else(|| Module::pseudo(&path))
        };
        self.image.get_or_init(parse).as_ref()
    }

    pub fn has_module(&self, module: &Arc<Module>) -> bool {
        matches!(self.image.get(), Some(Ok(image)) if Arc::ptr_eq(&image.module, module))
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
    let mut bytes = vec![0; (end - start) as usize];
    process.mem().ok()?.read_exact_at(&mut bytes, start).ok()?;
    let mut file = memory_file()?;
    file.write_all(&bytes).ok()?;
    Some(file)
}

pub fn memory_file() -> Option<File> {
    Some(memfd_create("gputrace", MFdFlags::MFD_CLOEXEC).ok()?.into())
}
