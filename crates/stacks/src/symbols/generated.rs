//! Names for generated code. A runtime may write them long after the code ran, or only as it exits.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use gputrace_trace::{Frame, Item, Module, Pid, Text, demangle, lock};
use rustc_hash::{FxHashMap, FxHashSet};

use super::jitdump::Jitdump;
use super::perf_map::PerfMap;
use super::{named_frames, plain, rename};
use crate::access::{Links, Rights};
use crate::files::Files;
use crate::ranges::Ranges;
use crate::untrusted::guarded;

/// Less than frames wait to be put in order, so an entry that was written in time is seen.
const REFRESH: Duration = Duration::from_millis(20);
/// Covers the coarse clocks behind a file's time and a process's.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// So many addresses of a process wait for a late name, and so many late names are kept in all.
const MAX_LATE: usize = 1 << 18;

/// Each function's start and name.
pub type Functions = Ranges<(u64, Text)>;

/// One process's executable memory that is no file's.
pub struct GeneratedCode {
    pub module: Arc<Module>,
    rights: Rights,
    pid: Pid,
    /// In clock ticks since boot.
    started: u64,
    /// Each mapping's start.
    mappings: Mutex<Ranges<u64>>,
    dump: OnceLock<File>,
}

impl GeneratedCode {
    pub fn new(rights: Rights, pid: Pid, started: u64) -> Self {
        Self {
            module: Arc::new(Module {
                path: Module::GENERATED.into(),
                build_id: [&pid.0.to_be_bytes()[..], &started.to_be_bytes()].concat(),
            }),
            dump: OnceLock::new(),
            rights,
            pid,
            started,
            mappings: Mutex::default(),
        }
    }

    pub fn has_ended(&self) -> bool {
        let process = procfs::process::Process::new(self.pid.0 as i32);
        (process.and_then(|process| process.stat())).map_or_else(
            |error| matches!(error, procfs::ProcError::NotFound(_)),
            |stat| stat.starttime != self.started,
        )
    }

    pub fn set_dump(&self, file: File) {
        let _ = self.dump.set(file);
    }

    pub fn add_mapping(&self, range: Range<u64>) {
        self.mappings().insert(range.clone(), range.start);
    }

    pub fn mapping_start(&self, address: u64) -> Option<u64> {
        self.mappings().find(address).copied()
    }

    fn mappings(&self) -> MutexGuard<'_, Ranges<u64>> {
        lock(&self.mappings)
    }

    /// Refuses a link, another user's file, and one left by an earlier process with the same id.
    fn open_map(&self) -> Option<File> {
        let path = format!("/tmp/perf-{}.map", self.rights.own_pid);
        let file = self
            .rights
            .exercise(|| self.rights.root.open(Path::new(&path), Links::NotLast))?;
        let metadata = file.metadata().ok()?;
        let started = Duration::from_millis(self.started * 1000 / procfs::ticks_per_second());
        let now = nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?;
        let age = Duration::from(now).saturating_sub(started);
        let is_fresh = metadata.modified().ok()? >= SystemTime::now() - age - CLOCK_SLACK;
        (is_fresh && metadata.nlink() <= 1 && [self.rights.user, 0].contains(&metadata.uid()))
            .then_some(file)
    }
}

/// What one process has written so far. As it is dropped, it looks once more for what it had missed.
pub struct GeneratedNames {
    pub code: Arc<GeneratedCode>,
    files: Arc<Files>,
    map_file: Option<File>,
    map: PerfMap,
    dump: Jitdump,
    refreshed: Option<Instant>,
    functions: Functions,
    missed: FxHashSet<u64>,
}

impl GeneratedNames {
    pub fn new(code: Arc<GeneratedCode>, files: Arc<Files>) -> Self {
        Self {
            code,
            files,
            map_file: None,
            map: PerfMap::default(),
            dump: Jitdump::default(),
            refreshed: None,
            functions: Functions::default(),
            missed: FxHashSet::default(),
        }
    }

    /// The function's start and name.
    pub fn find(&mut self, address: u64) -> Option<(u64, Text)> {
        if self.refreshed.is_none_or(|time| time.elapsed() >= REFRESH) {
            self.map_file = self.map_file.take().or_else(|| self.code.open_map());
            self.refresh();
        }
        let found = self.known(address);
        if found.is_none() && self.missed.len() < MAX_LATE {
            self.missed.insert(address);
        }
        found
    }

    fn refresh(&mut self) {
        self.refreshed = Some(Instant::now());
        if let Some(file) = &self.map_file {
            self.map.follow(file, &mut self.functions);
        }
        if let Some(file) = self.code.dump.get() {
            self.dump.follow(file, &mut self.functions);
        }
    }

    fn known(&self, address: u64) -> Option<(u64, Text)> {
        let (start, name) = self.functions.find(address)?;
        Some((*start, guarded(|| Some(demangle(name)))?))
    }
}

impl Drop for GeneratedNames {
    fn drop(&mut self) {
        if self.missed.is_empty() {
            return;
        }
        // Another file may have taken the map's place.
        self.map_file = self.code.open_map().or(self.map_file.take());
        self.refresh();
        let found = (self.missed.iter()).filter_map(|&at| Some((at, self.known(at)?)));
        let mut late = lock(&self.files.late_names);
        let room = MAX_LATE.saturating_sub(late.0.values().map(FxHashMap::len).sum());
        let found = Vec::from_iter(found.take(room));
        if !found.is_empty() {
            let own = late.0.entry(self.code.module.clone());
            own.or_default().extend(found);
        }
    }
}

/// The functions, by process and address, whose names came after frames in them had been given out.
#[derive(Default)]
pub struct LateNames(FxHashMap<Arc<Module>, FxHashMap<u64, (u64, Text)>>);

impl LateNames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name_stacks(&self, item: &mut Item) {
        rename(item, |frame: &Arc<Frame>| {
            frame.symbol.as_ref().err()?;
            let address = frame.instruction.unwrap_or(frame.address);
            let (start, name) = self.0.get(&frame.module)?.get(&address)?;
            Some(named_frames(frame, address, *start, plain(name.clone())))
        });
    }
}
