//! Which probes are in which process.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::num::NonZeroU32;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use gputrace_ebpf::record::{FrameRecord, api};
use rustc_hash::FxHashMap;

use super::exports::{self, Exports, Role};
use super::vulkan;
use crate::sources::process::snapshot;
use crate::stacks::{Change, Files, Inode, MappedFile};
use crate::timeline::Text;

/// Past this many files, what they export is read again.
const MAX_FILES: usize = 8192;
const MAX_PROBES_PER_PROCESS: usize = 64;
const MAX_FAILURES: usize = 8;

/// A function, by its file and its offset there.
type Site = (Inode, u64);
type Links = FxHashMap<Site, UProbeLink>;

#[derive(Default)]
struct Process {
    links: Links,
    present_slot: Option<u64>,
}

pub struct Probes {
    on_present: UProbe,
    on_queue: UProbe,
    files: Arc<Files>,
    exports: FxHashMap<Inode, Exports>,
    processes: FxHashMap<u32, Process>,
    /// When every process is a target, they share their probes.
    shared: Option<Links>,
    sites: u64,
    forks: VecDeque<(Instant, u32)>,
    /// Detaching waits for the kernel, while another process may be about to present.
    detach: mpsc::Sender<Process>,
    failures: BTreeMap<Text, String>,
}

impl Probes {
    pub fn new(on_present: UProbe, on_queue: UProbe, files: Arc<Files>, system_wide: bool) -> Self {
        let (detach, ended) = mpsc::channel();
        std::thread::spawn(move || ended.into_iter().for_each(drop));
        Self {
            on_present,
            on_queue,
            files,
            exports: FxHashMap::default(),
            processes: FxHashMap::default(),
            shared: system_wide.then(Links::default),
            sites: 0,
            forks: VecDeque::new(),
            detach,
            failures: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, change: Change) {
        match change {
            Change::Mapped(file) => self.probe_file(&file),
            Change::Forked { parent, child }
                if self.processes.contains_key(&parent)
                    || self.forks.iter().any(|fork| fork.1 == parent) =>
            {
                self.forks.push_back((Instant::now(), child));
            }
            Change::Forked { .. } | Change::Rings { .. } => {}
            Change::Exited(pid) => {
                if let Some(process) = self.processes.remove(&pid) {
                    let _ = self.detach.send(process);
                }
            }
        }
    }

    pub fn note_device(&mut self, record: &FrameRecord) {
        let process = self.processes.get(&record.pid);
        if let Some(slot) = process.and_then(|process| process.present_slot)
            && let Ok(memory) = memory(record.pid)
            && let Some(address) = vulkan::present_of(&memory, record.key, slot)
        {
            self.probe_present(record.pid, address);
        }
    }

    /// A child has its parent's libraries, but not its probes. Returns whether any is still to do.
    pub fn follow_forks(&mut self, grace: Duration) -> bool {
        while let Some((_, child)) = self.forks.pop_front_if(|fork| fork.0.elapsed() >= grace) {
            for mapping in snapshot::mappings(child, 0) {
                // This announces the mapping.
                self.files.open(&mapping, &[]);
            }
        }
        !self.forks.is_empty()
    }

    pub fn failures(&self) -> Vec<String> {
        let line = |(path, error)| format!("frames may be missing: cannot probe {path}: {error}");
        self.failures.iter().map(line).collect()
    }

    fn probe_file(&mut self, file: &MappedFile) {
        if self.exports.len() >= MAX_FILES {
            self.exports.clear();
        }
        let exports = (self.exports.entry(file.inode))
            .or_insert_with(|| exports::read(&file.binary.file))
            .clone();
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
        let mappings = snapshot::mappings(pid, 0);
        if let Some(mapping) = mappings.iter().find(|map| map.range.contains(&address))
            && let Some(binary) = self.files.open(mapping, &[])
        {
            let file = MappedFile {
                pid,
                inode: mapping.inode,
                binary,
                range: mapping.range.clone(),
                offset: mapping.offset,
            };
            let offset = address - mapping.range.start + mapping.offset;
            let shared = self.shared.take();
            self.attach(&file, offset, Role::Present(api::VULKAN));
            self.shared = shared;
        }
    }

    fn attach(&mut self, file: &MappedFile, offset: u64, role: Role) {
        let own = &mut self.processes.entry(file.pid).or_default().links;
        let (links, scope) = match (&mut self.shared, NonZeroU32::new(file.pid)) {
            (Some(shared), _) => (shared, UProbeScope::AllProcesses),
            (None, Some(pid)) if own.len() < MAX_PROBES_PER_PROCESS => {
                (own, UProbeScope::OneProcess(pid))
            }
            (None, _) => return,
        };
        if links.contains_key(&(file.inode, offset)) {
            return;
        }
        self.sites += 1;
        let (program, cookie) = match role {
            Role::Present(api) => (&mut self.on_present, Some(self.sites << api::BITS | api)),
            Role::GetQueue => (&mut self.on_queue, None),
        };
        let point = UProbeAttachPoint {
            location: offset.into(),
            cookie,
        };
        let attached = program.attach(point, file.binary.open_path(), scope);
        match attached.and_then(|id| program.take_link(id)) {
            Ok(link) => {
                log::debug!(
                    "probing {}+{offset:#x} in {}",
                    file.binary.path.display(),
                    file.pid
                );
                links.insert((file.inode, offset), link);
            }
            // Its exit may have been announced before this mapping.
            Err(_) if snapshot::arguments(file.pid).is_empty() => {
                self.note(Change::Exited(file.pid));
            }
            Err(error) if self.failures.len() < MAX_FAILURES => {
                let error = format!("{:#}", anyhow::Error::from(error));
                self.failures
                    .insert(file.binary.path.to_string_lossy().into(), error);
            }
            Err(_) => {}
        }
    }
}

fn memory(pid: u32) -> std::io::Result<File> {
    File::open(format!("/proc/{pid}/mem"))
}
