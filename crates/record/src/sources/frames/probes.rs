//! Which probes are in which process.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::sync::{Arc, Weak};

use gputrace_correlate::Subject;
use gputrace_ebpf::record::{PresentRecord, api};
use gputrace_stacks::{Binary, Files, Inode, MappedFile, Return, live_thread, process_folder};
use gputrace_trace::{Nanos, Pid, Text, Time};
use rustc_hash::FxHashMap;

use super::exports::{self, Exports, Role};
use super::vulkan;
use crate::kernel::{Place, UserProbe, clock};
use crate::sources::placed::{Destination, Placed};
use crate::sources::placing::{self, Gaps, Placer};

/// Past this many files, what they export is read again.
const MAX_FILES: usize = 8192;
const MAX_PROBES_PER_PROCESS: usize = 128;
const MAX_FAILURES: usize = 8;
/// No program gets sooner than this from loading a graphics library, or from fetching a queue, to
/// a present: it has to make a context or a swapchain first.
const SET_UP: Nanos = Nanos::millis(5);

/// A function, by its file and its offset there.
type Site = (Inode, u64);
type Links = FxHashMap<Site, Placed>;

#[derive(Default)]
struct Process {
    links: Links,
    present_slot: Option<u64>,
}

pub struct Programs {
    pub present: UserProbe,
    pub present_return: UserProbe,
    pub queue: UserProbe,
}

pub struct Probes {
    programs: Programs,
    files: Arc<Files>,
    gaps: Gaps,
    /// Once a file is closed, its inode's number may become another file's.
    exports: FxHashMap<Inode, (Weak<Binary>, Exports)>,
    processes: FxHashMap<Pid, Process>,
    /// When every process is a target, they share their probes.
    shared: Option<Links>,
    /// Functions whose entry alone has a probe so far, and whether that is in every process.
    without_returns: Vec<(MappedFile, u64, bool)>,
    sites: u64,
    failures: BTreeMap<Text, String>,
}

impl Probes {
    pub fn new(programs: Programs, files: Arc<Files>, gaps: Gaps, system_wide: bool) -> Self {
        Self {
            programs,
            files,
            gaps,
            exports: FxHashMap::default(),
            processes: FxHashMap::default(),
            shared: system_wide.then(Links::default),
            without_returns: Vec::new(),
            sites: 0,
            failures: BTreeMap::new(),
        }
    }

    fn probe_file(&mut self, file: &MappedFile) {
        if self.exports.len() >= MAX_FILES {
            self.exports.clear();
        }
        let binary = Arc::downgrade(&file.binary);
        let known = (self.exports.get(&file.inode)).filter(|(own, _)| own.ptr_eq(&binary));
        let exports =
            known.map_or_else(|| exports::read(&file.binary.file), |known| known.1.clone());
        self.exports.insert(file.inode, (binary, exports.clone()));
        let mut is_new = false;
        for (offset, role) in exports.functions {
            is_new |= self.attach(file, offset, role);
        }
        // A device that is made from here on comes through the probes just attached.
        if let Some(loader) = exports.loader {
            self.processes.entry(file.pid).or_default().present_slot = Some(loader.present_slot);
            let base = file.range.start.wrapping_sub(file.offset);
            let variables =
                base.wrapping_add(loader.variables.start)..base.wrapping_add(loader.variables.end);
            let presents = memory(file.pid)
                .map(|memory| vulkan::existing_presents(&memory, variables, loader.present_slot));
            for address in presents.unwrap_or_default() {
                is_new |= self.probe_present(file.pid, address);
            }
        }
        if is_new {
            self.mark_gap(file.pid, file.time);
        }
    }

    /// Entries come first, since a frame is lost without them.
    fn probe_returns(&mut self) {
        for (file, offset, is_shared) in std::mem::take(&mut self.without_returns) {
            self.attach_returns(&file, offset, is_shared);
        }
    }

    /// A function that ends by jumping to the vendor's has no return of its own, but the vendor's
    /// is probed too. A frame whose return is not seen lacks only that time.
    fn attach_returns(&mut self, file: &MappedFile, offset: u64, is_shared: bool) {
        let returns = file.binary.returns_at(offset);
        let Some(first) = returns.first().map(|first| first.offset) else {
            return;
        };
        let own = &mut self.processes.entry(file.pid).or_default().links;
        let destination = match is_shared {
            true => Some(Destination::everywhere(file)),
            false => Destination::in_process(file),
        };
        let links = self.shared.as_mut().filter(|_| is_shared).unwrap_or(own);
        let place = |own: &Return| Place {
            offset: own.offset,
            cookie: own.slot.0,
            semaphore: 0,
        };
        let places = Vec::from_iter(returns.iter().map(place));
        // The entry may be the return itself, so the two have different keys.
        if let Entry::Vacant(entry) = links.entry((file.inode, !first))
            && let Some(destination) = destination
            && let Ok(link) = destination.place(&mut self.programs.present_return, &places)
        {
            entry.insert(link);
        }
    }

    fn mark_gap(&self, pid: Pid, since: Time) {
        if clock::now() > since + SET_UP {
            self.gaps.mark(Subject::Frames, pid, since);
        }
    }

    /// The process supplied the address and cannot be trusted, so the probe goes into no other.
    fn probe_present(&mut self, pid: Pid, address: u64) -> bool {
        let file = placing::mapped_files(&self.files, pid, Some(address), clock::now()).pop();
        file.is_some_and(|file| {
            let shared = self.shared.take();
            let is_new = self.attach(&file, file.offset_of(address), Role::Present(api::VULKAN));
            self.shared = shared;
            is_new
        })
    }

    /// Returns whether the function has had no probe until now.
    fn attach(&mut self, file: &MappedFile, offset: u64, role: Role) -> bool {
        let own = &mut self.processes.entry(file.pid).or_default().links;
        let is_shared = self.shared.is_some();
        let links = self.shared.as_mut().unwrap_or(own);
        if links.contains_key(&(file.inode, offset))
            || (!is_shared && links.len() >= MAX_PROBES_PER_PROCESS)
        {
            return false;
        }
        let destination = match is_shared {
            true => Some(Destination::everywhere(file)),
            false => Destination::in_process(file),
        };
        let Some(destination) = destination else {
            self.exited(file.pid);
            return true;
        };
        self.sites += 1;
        let (program, cookie) = match role {
            Role::Present(api) => (&mut self.programs.present, self.sites << api::BITS | api),
            Role::GetQueue => (&mut self.programs.queue, 0),
        };
        let place = Place {
            offset,
            cookie,
            semaphore: 0,
        };
        match destination.place(program, &[place]) {
            Ok(link) => {
                log::debug!(
                    "probing {}+{offset:#x} in {}",
                    file.binary.path.display(),
                    file.pid
                );
                links.insert((file.inode, offset), link);
                if role != Role::GetQueue {
                    self.without_returns.push((file.clone(), offset, is_shared));
                }
            }
            Err(_) if live_thread(file.pid).is_none() => self.exited(file.pid),
            Err(error) => {
                self.gaps.mark_lasting(Subject::Frames, file.pid, file.time);
                if self.failures.len() < MAX_FAILURES {
                    let path = file.binary.path.to_string_lossy();
                    self.failures.insert(path.into(), format!("{error:#}"));
                }
            }
        }
        true
    }
}

impl Placer for Probes {
    const SUBJECT: Subject = Subject::Frames;

    fn mapped(&mut self, file: &MappedFile) {
        self.probe_file(file);
        self.probe_returns();
    }

    fn exited(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    fn follows(&self, pid: Pid) -> bool {
        self.processes.contains_key(&pid)
    }

    /// A context does not survive a fork.
    fn missed_in_child(&self, _parent: Pid) -> Option<Subject> {
        None
    }

    fn placed(&mut self, pid: Pid) -> impl Iterator<Item = &mut Placed> {
        let process = self.processes.get_mut(&pid).into_iter();
        process.flat_map(|process| process.links.values_mut())
    }

    fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    /// A process has a new Vulkan device.
    fn record(&mut self, bytes: &[u8]) {
        let record: PresentRecord = bytemuck::pod_read_unaligned(bytes);
        let process = self.processes.get(&record.pid);
        if let Some(slot) = process.and_then(|process| process.present_slot)
            && let Ok(memory) = memory(record.pid)
            && let Some(address) = vulkan::present_of(&memory, record.handle, slot)
            && self.probe_present(record.pid, address)
        {
            self.mark_gap(record.pid, record.header.time);
            self.probe_returns();
        }
    }

    fn notes(&self) -> Vec<String> {
        let line = |(path, error)| format!("frames may be missing: cannot probe {path}: {error}");
        self.failures.iter().map(line).collect()
    }
}

fn memory(pid: Pid) -> std::io::Result<File> {
    File::open(process_folder(pid).join("mem"))
}
