//! Which probes are in which process.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Weak};

use gputrace_ebpf::record::{FrameRecord, api};
use gputrace_stacks::{Binary, Files, Inode, MappedFile};
use gputrace_trace::Text;
use rustc_hash::FxHashMap;

use super::exports::{self, Exports, Role};
use super::vulkan;
use crate::kernel::{Place, UserLink, UserProbe};
use crate::sources::placing::{self, Placer};

/// Past this many files, what they export is read again.
const MAX_FILES: usize = 8192;
const MAX_PROBES_PER_PROCESS: usize = 64;
const MAX_FAILURES: usize = 8;

/// A function, by its file and its offset there.
type Site = (Inode, u64);
type Links = FxHashMap<Site, UserLink>;

#[derive(Default)]
struct Process {
    links: Links,
    present_slot: Option<u64>,
}

pub struct Probes {
    on_present: UserProbe,
    on_queue: UserProbe,
    files: Arc<Files>,
    /// Once a file is closed, its inode's number may become another file's.
    exports: FxHashMap<Inode, (Weak<Binary>, Exports)>,
    processes: FxHashMap<u32, Process>,
    /// When every process is a target, they share their probes.
    shared: Option<Links>,
    sites: u64,
    failures: BTreeMap<Text, String>,
}

impl Probes {
    pub fn new(
        on_present: UserProbe,
        on_queue: UserProbe,
        files: Arc<Files>,
        system_wide: bool,
    ) -> Self {
        Self {
            on_present,
            on_queue,
            files,
            exports: FxHashMap::default(),
            processes: FxHashMap::default(),
            shared: system_wide.then(Links::default),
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
        for (offset, role) in exports.functions {
            self.attach(file, offset, role);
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
                self.probe_present(file.pid, address);
            }
        }
    }

    /// The address is the process's word, so what is learnt from it holds for that process alone.
    fn probe_present(&mut self, pid: u32, address: u64) {
        if let Some(file) = placing::mapped_files(&self.files, pid, Some(address)).pop() {
            let offset = file.offset_of(address);
            let shared = self.shared.take();
            self.attach(&file, offset, Role::Present(api::VULKAN));
            self.shared = shared;
        }
    }

    fn attach(&mut self, file: &MappedFile, offset: u64, role: Role) {
        let own = &mut self.processes.entry(file.pid).or_default().links;
        let (links, scope) = match &mut self.shared {
            Some(shared) => (shared, None),
            None if own.len() < MAX_PROBES_PER_PROCESS => (own, Some(file.pid)),
            None => return,
        };
        if links.contains_key(&(file.inode, offset)) {
            return;
        }
        self.sites += 1;
        let (program, cookie) = match role {
            Role::Present(api) => (&mut self.on_present, self.sites << api::BITS | api),
            Role::GetQueue => (&mut self.on_queue, 0),
        };
        let place = Place {
            offset,
            cookie,
            semaphore: 0,
        };
        match program.attach(&file.binary.open_path(), scope, &[place]) {
            Ok(link) => {
                log::debug!(
                    "probing {}+{offset:#x} in {}",
                    file.binary.path.display(),
                    file.pid
                );
                links.insert((file.inode, offset), link);
            }
            Err(_) if placing::has_ended(file.pid) => self.exited(file.pid),
            Err(error) if self.failures.len() < MAX_FAILURES => {
                let error = format!("{error:#}");
                self.failures
                    .insert(file.binary.path.to_string_lossy().into(), error);
            }
            Err(_) => {}
        }
    }
}

impl Placer for Probes {
    fn mapped(&mut self, file: &MappedFile) {
        self.probe_file(file);
    }

    fn exited(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    fn follows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// A process has a new Vulkan device.
    fn record(&mut self, bytes: &[u8]) {
        let record: FrameRecord = bytemuck::pod_read_unaligned(bytes);
        let process = self.processes.get(&record.pid);
        if let Some(slot) = process.and_then(|process| process.present_slot)
            && let Ok(memory) = memory(record.pid)
            && let Some(address) = vulkan::present_of(&memory, record.key, slot)
        {
            self.probe_present(record.pid, address);
        }
    }

    fn notes(&self) -> Vec<String> {
        let line = |(path, error)| format!("frames may be missing: cannot probe {path}: {error}");
        self.failures.iter().map(line).collect()
    }
}

fn memory(pid: u32) -> std::io::Result<File> {
    File::open(format!("/proc/{pid}/mem"))
}
