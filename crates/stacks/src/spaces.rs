//! Each target's executable mappings, as they stand at the time that the pipeline has reached.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use gputrace_ebpf::record::{TaskRecord, flag, kind};
use gputrace_trace::{Frame, Module, Nanos, Pid, Time, Unresolved};
use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::files::{self, Files, Inode};
use super::image::Image;
use super::maps;
use super::ranges::Ranges;

/// A process can be sampled for a moment after its exit is reported.
const LINGER: Nanos = Nanos::millis(100);

#[derive(Clone)]
pub struct Mapping {
    pub time: Time,
    pub pid: Pid,
    pub range: Range<u64>,
    pub offset: u64,
    /// Zeros for memory that is no file's.
    pub inode: Inode,
    pub path: Vec<u8>,
    /// Set by [`Files::attach`].
    pub backing: Option<Backing>,
}

impl Mapping {
    pub fn file(&self) -> &Path {
        let path = self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path);
        Path::new(OsStr::from_bytes(path))
    }

    /// Whether it is no file's, or that of a file which stands for memory. Some compilers at run
    /// time map one twice, to write and to run.
    pub(crate) fn is_memory(&self) -> bool {
        const FILES: [&[u8]; 5] = [
            b"/memfd:",
            b"/dev/zero",
            b"/dev/shm/",
            b"/SYSV",
            b"/anon_hugepage",
        ];
        self.inode.number == 0 || FILES.iter().any(|name| self.path.starts_with(name))
    }
}

#[derive(Clone)]
pub enum Backing {
    File(Arc<Binary>),
    /// A whole PE image, laid out as it asks.
    Loaded(Arc<Binary>),
    Unreadable(Arc<Module>),
    /// The module is the process's own, and leads to its perf map.
    Generated(Arc<Module>),
}

#[derive(Clone)]
struct Region {
    /// Where offset zero would be.
    base: u64,
    backing: Backing,
}

/// What is at an address.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// With the address as the file gives them.
    File(&'a Binary, &'a Image, u64),
    /// With the offset in the file.
    Unreadable(&'a Arc<Module>, u64),
    Generated(&'a Arc<Module>, u64),
}

impl Code<'_> {
    pub fn frame(self) -> Frame {
        let (module, address, reason) = match self {
            Self::File(_, image, address) => (&image.module, address, Unresolved::NotLookedUp),
            Self::Unreadable(module, offset) => (module, offset, Unresolved::NoFile),
            Self::Generated(module, address) => (module, address, Unresolved::NotLookedUp),
        };
        Frame {
            module: module.clone(),
            address,
            symbol: Err(reason),
            instruction: None,
        }
    }
}

/// A forked child shares its parent's until either changes.
#[derive(Clone, Default)]
pub struct Space(Arc<Ranges<Region>>);

/// Tells whether a space is still as it was: `Arc::make_mut` moves what is weakly held.
pub(crate) struct Version(Weak<Ranges<Region>>);

impl Version {
    pub fn is_of(&self, space: &Space) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&space.0)
    }
}

impl Space {
    pub(crate) fn version(&self) -> Version {
        Version(Arc::downgrade(&self.0))
    }

    pub fn find(&self, address: u64) -> Option<Code<'_>> {
        let region = self.0.find(address)?;
        let offset = address.wrapping_sub(region.base);
        Some(match &region.backing {
            Backing::Generated(module) => Code::Generated(module, address),
            Backing::Unreadable(module) => Code::Unreadable(module, offset),
            Backing::File(binary) | Backing::Loaded(binary) => match binary.image() {
                Ok(image) if matches!(region.backing, Backing::Loaded(_)) => {
                    Code::File(binary, image, offset)
                }
                Ok(image) => Code::File(binary, image, image.address_of(offset)?),
                Err(module) => Code::Unreadable(module, offset),
            },
        })
    }

    /// The file whose code or data an address would be in, and the address as that file gives them.
    pub fn file_before(&self, address: u64) -> Option<(&Binary, u64)> {
        let (start, _) = self.0.before(address)?;
        match self.find(start)? {
            Code::File(binary, _, own) => Some((binary, own.wrapping_add(address - start))),
            _ => None,
        }
    }

    /// Whether a mapping only puts a file's code into other memory, as is done to get huge pages.
    fn is_moved_code(&self, mapping: &Mapping) -> bool {
        let (start, last) = (mapping.range.start, mapping.range.end.saturating_sub(1));
        let Some(Region {
            base,
            backing: Backing::File(binary),
        }) = self.0.find(start)
        else {
            return false;
        };
        // A library may instead have been unloaded, which the kernel does not report.
        maps::is_copy(mapping, binary, start.wrapping_sub(*base))
            .unwrap_or_else(|| self.0.find(last).is_some_and(|region| region.base == *base))
    }

    /// Whether anonymous memory is a part of a PE image that only had its protection changed.
    fn is_in_loaded_image(&self, mapping: &Mapping) -> bool {
        self.0.find(mapping.range.start).is_some_and(|region| {
            matches!(region.backing, Backing::Loaded(_))
                && !files::is_unloaded(mapping.pid, region.base)
        })
    }
}

struct Target {
    space: Space,
    parent: Pid,
    exited: bool,
}

pub struct Spaces {
    files: Arc<Files>,
    targets: FxHashMap<Pid, Target>,
    exits: VecDeque<(Time, Pid)>,
}

impl Spaces {
    pub fn new(files: Arc<Files>) -> Self {
        Self {
            files,
            targets: FxHashMap::default(),
            exits: VecDeque::new(),
        }
    }

    pub fn get(&self, pid: Pid) -> Space {
        self.targets
            .get(&pid)
            .map(|target| target.space.clone())
            .unwrap_or_default()
    }

    /// Forgets the processes that had gone by `time`.
    pub fn advance(&mut self, time: Time) {
        while let Some((_, pid)) = self.exits.pop_front_if(|exit| exit.0 + LINGER < time) {
            if self.targets.get(&pid).is_some_and(|target| target.exited) {
                self.targets.remove(&pid);
            }
        }
    }

    pub fn task(&mut self, record: &TaskRecord) {
        let (header, pid, parent) = (record.header, record.pid, record.parent);
        self.advance(header.time);
        if header.flags & flag::TARGET == 0 {
            return;
        }
        let new = |space| Target {
            space,
            parent,
            exited: false,
        };
        if header.kind == kind::FORK && header.tid == pid.main_thread() {
            self.targets.insert(pid, new(self.get(parent)));
        }
        let target = (self.targets.entry(pid)).or_insert_with(|| new(Space::default()));
        if header.flags & flag::LAST_THREAD != 0 {
            target.exited = true;
            self.exits.push_back((header.time, pid));
        }
    }

    pub fn clear(&mut self, pid: Pid) {
        if let Some(target) = self.targets.get_mut(&pid) {
            target.space = Space::default();
        }
    }

    pub fn map(&mut self, mut mapping: Mapping) {
        let Some(target) = self.targets.get_mut(&mapping.pid) else {
            return;
        };
        if mapping.backing.is_none() {
            self.files.attach(&mut mapping, &[target.parent]);
        }
        let backing = match mapping.backing.take() {
            Some(backing) => backing,
            None if mapping.inode.number == 0 && !mapping.path.starts_with(b"[v") => {
                Backing::Generated(Module::pseudo(Module::GENERATED))
            }
            None => Backing::Unreadable(Module::pseudo(&mapping.file().to_string_lossy())),
        };
        if matches!(backing, Backing::Generated(_)) && target.space.is_in_loaded_image(&mapping) {
            return;
        }
        let is_program = matches!(backing, Backing::File(_) | Backing::Loaded(_));
        let is_memory = mapping.is_memory() || mapping.path.ends_with(b" (deleted)");
        if !is_program && is_memory && target.space.is_moved_code(&mapping) {
            return;
        }
        let base = mapping.range.start.wrapping_sub(mapping.offset);
        Arc::make_mut(&mut target.space.0).insert(mapping.range, Region { base, backing });
    }
}
