//! Finds out what is behind a mapping, while its process is still there to ask.

mod find;

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, Once};

use gputrace_ebpf::record::PAGE;
use gputrace_trace::{Module, Nanos, Pid, Time, lock};
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;

pub use self::find::is_unloaded;
use self::find::{find, jitdump, mapped_file};
use super::access::{self, Rights};
use super::binary::{self, Binary};
use super::spaces::{Backing, Mapping};
use super::symbols::{GeneratedCode, LateNames};
use super::threads::process_folder;
use super::watchers::{Change, MappedFile, Watchers};

/// Names an address in the kernel.
pub type KernelNames = Box<dyn FnMut(u64) -> Option<String> + Send>;

/// Past this many files, or processes with generated code, those that are out of use are dropped.
const MAX_ENTRIES: usize = 2048;
/// How long a file stays open after its last process has gone. A build runs the same programs again
/// and again, and reading their symbols anew is slow.
const KEEP_UNUSED: Nanos = Nanos::secs(10);
/// The same for a deleted file, whose disk space is not freed until it is closed.
const KEEP_DELETED: Nanos = Nanos::millis(250);
/// Mapped files leave this many descriptors for outputs, probes and `/proc`.
const SPARE_DESCRIPTORS: u64 = 32;
const VDSO: &[u8] = b"[vdso]";
const SDK_RINGS: &[u8] = b"/memfd:gputrace-sdk";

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

/// Something that holds descriptors for as long as it is in a table.
struct Held<T> {
    value: Arc<T>,
    /// The time at which no process was found to have it mapped.
    unused_since: Option<Time>,
}

impl<T> Held<T> {
    fn new(value: Arc<T>) -> Self {
        Self {
            value,
            unused_since: None,
        }
    }

    fn take_up(&mut self) -> Arc<T> {
        self.unused_since = None;
        self.value.clone()
    }

    fn is_used(&self) -> bool {
        Arc::strong_count(&self.value) > 1
    }

    fn unused_for(&self, time: Time) -> Nanos {
        time - self.unused_since.unwrap_or(time)
    }
}

#[derive(Default)]
struct Tables {
    binaries: FxHashMap<Inode, Held<Binary>>,
    /// By process id and start time.
    generated: FxHashMap<(Pid, u64), Held<GeneratedCode>>,
}

#[derive(Default)]
pub struct Files {
    tables: Mutex<Tables>,
    pub watchers: Watchers,
    pub(super) late_names: Mutex<LateNames>,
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
    pub fn attach(&self, mapping: &mut Mapping, witnesses: &[Pid]) {
        if mapping.path.starts_with(SDK_RINGS) {
            let (time, pid, range) = (mapping.time, mapping.pid, mapping.range.clone());
            return self.watchers.tell(Change::Rings { time, pid, range });
        }
        if let Some(dump) = jitdump(mapping) {
            self.generated_code(mapping.pid)
                .inspect(|code| code.set_dump(dump));
        }
        mapping.backing = if mapping.path == VDSO {
            self.vdso(mapping).map(Backing::File)
        } else if mapping.inode.number == 0 {
            self.windows_image(mapping)
                .or_else(|| self.generated(mapping))
        } else {
            match self.announce(mapping, witnesses) {
                None if mapping.is_memory() => self.generated(mapping),
                binary => binary.map(Backing::File),
            }
        };
    }

    /// Opens a mapping's file, if it is a program, and tells the watchers.
    pub fn open(&self, mapping: &Mapping, witnesses: &[Pid]) -> Option<Arc<Binary>> {
        self.announce(mapping, witnesses)
            .filter(|binary| binary.is_whole())
    }

    /// The watchers are told once the file can be read.
    fn announce(&self, mapping: &Mapping, witnesses: &[Pid]) -> Option<Arc<Binary>> {
        let binary = self.find(mapping, witnesses)?;
        let (file, watchers) = (
            MappedFile::new(mapping, binary.clone()),
            self.watchers.clone(),
        );
        let tell = move || watchers.tell(Change::Mapped(file));
        match &binary.copying {
            Some(copying) => copying.when_whole(tell),
            None => tell(),
        }
        Some(binary)
    }

    pub(super) fn find(&self, mapping: &Mapping, witnesses: &[Pid]) -> Option<Arc<Binary>> {
        (mapping.inode.number != 0)
            .then(|| self.binary(mapping.inode, || find(mapping, witnesses)))?
    }

    /// A 32-bit process has another vDSO than ours. It could have changed it, so its copy serves no other.
    fn vdso(&self, mapping: &Mapping) -> Option<Arc<Binary>> {
        let binary = |file| Binary::new(mapping.file().into(), file, None);
        if mapping.range.start >> 32 != 0 {
            return self.binary(mapping.inode, || binary::copy_vdso().map(binary));
        }
        let key = Inode {
            device: (u32::MAX, mapping.pid.0),
            number: mapping.range.start,
        };
        self.binary(key, || {
            let memory = File::open(process_folder(mapping.pid).join("mem")).ok()?;
            binary::copy_memory(&memory, mapping.range.clone()).map(binary)
        })
    }

    /// Call it after [`crate::Symbolizer::finish`].
    pub fn take_late_names(&self) -> LateNames {
        std::mem::take(&mut lock(&self.late_names))
    }

    pub fn origin(&self, module: &Arc<Module>) -> Option<Origin> {
        let tables = self.tables();
        let mut binaries = tables.binaries.values().map(|held| &held.value);
        let mut generated = tables.generated.values().map(|held| &held.value);
        let binary = binaries.find(|binary| binary.has_module(module));
        binary.cloned().map(Origin::File).or_else(|| {
            let code = generated.find(|code| Arc::ptr_eq(&code.module, module));
            code.cloned().map(Origin::Generated)
        })
    }

    /// Notes what no process uses any more, once every stack up to `time` has been unwound.
    pub fn mark_unused(&self, time: Time) {
        let mut tables = self.tables();
        for held in tables.binaries.values_mut().filter(|held| !held.is_used()) {
            held.unused_since.get_or_insert(time);
        }
        for held in tables.generated.values_mut() {
            if held.unused_since.is_none() && held.value.has_ended() {
                held.unused_since = Some(time);
            }
        }
        // If no frame has fallen in a file, none waits for its names.
        Self::close(tables, |held| {
            !held.is_used() && !held.value.is_parsed() && held.value.is_deleted()
        });
    }

    /// Closes what has been unused for long enough, once every frame up to `time` has been named.
    pub fn close_unused(&self, time: Time) {
        let mut tables = self.tables();
        let open = (tables.binaries.len() + tables.generated.len()) as u64;
        let keep = match open > descriptor_limit() / 4 {
            true => KEEP_DELETED,
            false => KEEP_UNUSED,
        };
        (tables.generated).retain(|_, held| held.unused_for(time) < keep);
        Self::close(tables, |held| match held.unused_for(time) {
            unused if unused < KEEP_DELETED => false,
            unused => unused >= keep || held.value.is_deleted(),
        });
    }

    /// Closing a deleted file frees its blocks, which is too slow to do under the lock.
    fn close(mut tables: MutexGuard<Tables>, is_due: impl Fn(&Held<Binary>) -> bool) {
        let closed = Vec::from_iter(tables.binaries.extract_if(|_, held| is_due(held)));
        drop(tables);
        drop(closed);
    }

    fn binary(&self, inode: Inode, open: impl FnOnce() -> Option<Binary>) -> Option<Arc<Binary>> {
        let known = self.tables().binaries.get_mut(&inode).map(Held::take_up);
        if let Some(binary) = known.filter(|binary| binary.is_unchanged()) {
            return Some(binary);
        }
        let binary = Arc::new(open().filter(|binary| leaves_enough(&binary.file))?);
        let binaries = &mut self.tables().binaries;
        if binaries.len() >= MAX_ENTRIES {
            binaries.retain(|_, held| held.is_used());
        }
        // Another thread may have opened it meanwhile.
        let held = (binaries.entry(inode)).or_insert_with(|| Held::new(binary.clone()));
        if !held.value.is_unchanged() {
            *held = Held::new(binary);
        }
        Some(held.take_up())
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
        let code = self.generated_code(mapping.pid)?;
        code.add_mapping(mapping.range.clone());
        Some(Backing::Generated(code.module.clone()))
    }

    fn generated_code(&self, pid: Pid) -> Option<Arc<GeneratedCode>> {
        let process = procfs::process::Process::new(pid.0 as i32).ok()?;
        let key = (pid, process.stat().ok()?.starttime);
        let known = self.tables().generated.get_mut(&key).map(Held::take_up);
        known.or_else(|| {
            let code = Arc::new(GeneratedCode::new(Rights::of(pid)?, key.0, key.1));
            let generated = &mut self.tables().generated;
            if generated.len() >= MAX_ENTRIES {
                generated.retain(|_, held| Arc::strong_count(&held.value.module) > 1);
            }
            Some(generated.entry(key).or_insert(Held::new(code)).take_up())
        })
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }
}

fn descriptor_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft)
}

/// A new descriptor is the lowest free one, so its number tells how many are open.
fn leaves_enough(file: &File) -> bool {
    static WARNING: Once = Once::new();
    let is_enough = file.as_raw_fd() as u64 + SPARE_DESCRIPTORS < descriptor_limit();
    if !is_enough {
        WARNING.call_once(|| {
            log::warn!(
                "too many open files, so some code gets no names or probes; \
                 raise the limit with `ulimit -n`"
            )
        });
    }
    is_enough
}
