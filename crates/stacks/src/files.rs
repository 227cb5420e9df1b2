//! Finds out what is behind a mapping, while its process is still there to ask.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gputrace_ebpf::record::PAGE;
use gputrace_trace::Module;
use rustc_hash::FxHashMap;

use super::access::{self, Links, Rights, Root};
use super::binary::{self, Binary};
use super::spaces::{Backing, Mapping};
use super::symbols::GeneratedCode;
use super::watchers::{Change, MappedFile, Watchers};

/// Names an address in the kernel.
pub type KernelNames = Box<dyn FnMut(u64) -> Option<String> + Send>;

/// Past this many files, or processes with generated code, those that are out of use are dropped.
const MAX_ENTRIES: usize = 2048;
const VDSO: &[u8] = b"[vdso]";
const SDK_RINGS: &[u8] = b"/memfd:gputrace-sdk";
/// Files that stand for memory. Some compilers at run time map one twice, to write and to run.
const MEMORY_FILES: [&[u8]; 4] = [b"/memfd:", b"/dev/zero", b"/dev/shm/", b"/SYSV"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inode {
    pub device: (u32, u32),
    pub number: u64,
}

/// Where a module's names come from.
pub enum Origin {
    File(Arc<Binary>),
    Generated(Arc<GeneratedCode>),
}

#[derive(Default)]
struct Tables {
    binaries: FxHashMap<Inode, Arc<Binary>>,
    /// By process id and start time.
    generated: FxHashMap<(u32, u64), Arc<GeneratedCode>>,
}

#[derive(Default)]
pub struct Files {
    tables: Mutex<Tables>,
    pub watchers: Watchers,
    /// Without it, kernel frames get no names.
    kernel: Mutex<Option<KernelNames>>,
}

impl Files {
    pub fn with_kernel(names: KernelNames) -> Self {
        Self {
            kernel: Mutex::new(Some(names)),
            ..Self::default()
        }
    }

    pub(super) fn kernel_name(&self, address: u64) -> Option<String> {
        self.kernel.lock().ok()?.as_mut()?(address)
    }

    /// Sets a mapping's backing, if that can be found. `witnesses` are processes that may share its
    /// view of the file system.
    pub fn attach(&self, mapping: &mut Mapping, witnesses: &[u32]) {
        if mapping.path.starts_with(SDK_RINGS) {
            let (pid, range) = (mapping.pid, mapping.range.clone());
            return self.watchers.tell(Change::Rings { pid, range });
        }
        let is_memory = MEMORY_FILES
            .iter()
            .any(|name| mapping.path.starts_with(name));
        mapping.backing = if mapping.path == VDSO {
            // A 32-bit process has another vDSO than ours.
            let open = || {
                Some(Binary::new(
                    mapping.file().into(),
                    binary::copy_vdso()?,
                    None,
                ))
            };
            let is_ours = mapping.range.start >> 32 != 0;
            is_ours
                .then(|| self.binary(mapping.inode, open).map(Backing::File))
                .flatten()
        } else if mapping.inode.number == 0 {
            self.windows_image(mapping)
                .or_else(|| self.generated(mapping))
        } else {
            match self.open(mapping, witnesses) {
                None if is_memory => self.generated(mapping),
                binary => binary.map(Backing::File),
            }
        };
    }

    /// Opens a mapping's file, if it is a program, and tells the watchers.
    pub fn open(&self, mapping: &Mapping, witnesses: &[u32]) -> Option<Arc<Binary>> {
        if mapping.inode.number == 0 {
            return None;
        }
        let binary = self.binary(mapping.inode, || find(mapping, witnesses))?;
        let file = MappedFile::new(mapping, binary.clone());
        self.watchers.tell(Change::Mapped(file));
        Some(binary)
    }

    pub fn origin(&self, module: &Arc<Module>) -> Option<Origin> {
        let tables = self.tables();
        let binary = tables
            .binaries
            .values()
            .find(|binary| binary.has_module(module));
        binary.cloned().map(Origin::File).or_else(|| {
            let owns = |code: &&Arc<GeneratedCode>| Arc::ptr_eq(&code.module, module);
            tables
                .generated
                .values()
                .find(owns)
                .cloned()
                .map(Origin::Generated)
        })
    }

    fn binary(&self, inode: Inode, open: impl FnOnce() -> Option<Binary>) -> Option<Arc<Binary>> {
        let known = self.tables().binaries.get(&inode).cloned();
        if let Some(binary) = known.filter(|binary| binary.is_unchanged()) {
            return Some(binary);
        }
        let binary = Arc::new(open()?);
        let binaries = &mut self.tables().binaries;
        if binaries.len() >= MAX_ENTRIES {
            binaries.retain(|_, binary| Arc::strong_count(binary) > 1);
        }
        // Another thread may have opened it meanwhile.
        let entry = binaries.entry(inode).or_insert_with(|| binary.clone());
        if !entry.is_unchanged() {
            *entry = binary;
        }
        Some(entry.clone())
    }

    /// Wine copies a PE file's code into anonymous memory unless it is page-aligned in the file, but
    /// maps the header in the page before. Widens the mapping to the whole image.
    fn windows_image(&self, mapping: &mut Mapping) -> Option<Backing> {
        let base = mapping.range.start.checked_sub(PAGE)?;
        let link = mapped_file(mapping.pid, &(base..mapping.range.start));
        let file = access::open_regular(&access::handle(&link)?)?;
        let (size, metadata) = (binary::loaded_size(&file)?, file.metadata().ok()?);
        let inode = Inode {
            device: (libc::major(metadata.dev()), libc::minor(metadata.dev())),
            number: metadata.ino(),
        };
        let open = || {
            Some(Binary::new(
                fs::read_link(link).ok()?,
                file,
                Rights::of(mapping.pid),
            ))
        };
        let binary = self.binary(inode, open)?;
        (mapping.range, mapping.offset) = (base..base + size, 0);
        Some(Backing::Loaded(binary))
    }

    fn generated(&self, mapping: &Mapping) -> Option<Backing> {
        let process = procfs::process::Process::new(mapping.pid as i32).ok()?;
        let key = (mapping.pid, process.stat().ok()?.starttime);
        let known = self.tables().generated.get(&key).cloned();
        let code = known.or_else(|| {
            let code = Arc::new(GeneratedCode::new(Rights::of(mapping.pid)?, key.1));
            let generated = &mut self.tables().generated;
            if generated.len() >= MAX_ENTRIES {
                generated.retain(|_, code| Arc::strong_count(&code.module) > 1);
            }
            Some(generated.entry(key).or_insert(code).clone())
        })?;
        code.add_mapping(mapping.range.clone());
        Some(Backing::Generated(code.module.clone()))
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn mapped_file(pid: u32, range: &Range<u64>) -> String {
    format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end)
}

/// Whether a live process has unloaded the PE file that it had at `base`.
pub fn is_unloaded(pid: u32, base: u64) -> bool {
    let header = mapped_file(pid, &(base..base + PAGE));
    fs::read_link(header).is_err() && fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

/// Device numbers are not compared: btrfs and overlayfs report other ones for a mapping than for a
/// file. The kernel's paths hold no links, so one that is there now was planted.
fn find(mapping: &Mapping, witnesses: &[u32]) -> Option<Binary> {
    let is_same = |file: &File| {
        file.metadata()
            .is_ok_and(|found| found.ino() == mapping.inode.number)
            && binary::is_program(file)
    };
    let roots = || {
        let pids = [mapping.pid].into_iter().chain(witnesses.iter().copied());
        pids.filter_map(Root::of).chain(Root::own())
    };
    let path: &Path = mapping.file();
    let rights = Rights::of(mapping.pid);
    let mapped = access::handle(mapped_file(mapping.pid, &mapping.range));
    let (file, root) = match mapped
        .and_then(|handle| access::open_regular(&handle))
        .filter(is_same)
    {
        Some(file) => (file, None),
        None => roots()
            .find_map(|root| Some((root.open(path, Links::None).filter(is_same)?, Some(root))))?,
    };
    let rights = rights.or_else(|| root.or_else(Root::own).map(Rights::of_nobody));
    Some(Binary::new(path.into(), file, rights))
}
