//! Which functions are probed in which process.

use std::sync::Arc;

use gputrace_correlate::Kind;
use gputrace_ebpf::call::{Caller, RUNTIME_ALLOWANCE, Request, request, role};
use gputrace_stacks::{Binary, Files, Inode, MappedFile};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Notes;
use super::options::Options;
use super::plan::{Planner, Probes};
use crate::event::Event;
use crate::kernel::{Place, UserLink, UserProbe, clock};
use crate::pipeline::Feed;
use crate::sources::placing::{self, Placer};

/// Past this many files, those without probes are read again.
const MAX_FILES: usize = 8192;
/// Of one process. Calls from further places are cut if they leave by a jump.
const MAX_RETURN_ADDRESSES: usize = 4096;

struct Plan {
    /// Tells a file from one that has been written over it.
    binary: std::sync::Weak<Binary>,
    functions: Vec<Arc<Probes>>,
}

#[derive(Default)]
struct Process {
    /// The functions that have been tried, whether or not they have probes now.
    tried: FxHashSet<u16>,
    functions: FxHashMap<u16, Probed>,
    return_addresses: usize,
}

struct Probed {
    probes: Arc<Probes>,
    _link: UserLink,
    /// By file and offset.
    return_addresses: FxHashMap<(Inode, u64), UserLink>,
}

pub struct Prober {
    program: UserProbe,
    files: Arc<Files>,
    feed: Feed,
    planner: Planner,
    limit: u32,
    plans: FxHashMap<Inode, Plan>,
    processes: FxHashMap<u32, Process>,
    notes: Notes,
}

impl Prober {
    pub fn new(
        program: UserProbe,
        files: Arc<Files>,
        feed: Feed,
        options: &Options,
        rocm: bool,
    ) -> Self {
        Self {
            program,
            files,
            feed,
            planner: Planner::new(options.clone(), rocm),
            limit: options.probe_limit,
            plans: FxHashMap::default(),
            processes: FxHashMap::default(),
            notes: Notes::default(),
        }
    }

    fn plan(&mut self, file: &MappedFile) -> Vec<Arc<Probes>> {
        let binary = Arc::downgrade(&file.binary);
        if let Some(plan) = (self.plans.get(&file.inode)).filter(|plan| plan.binary.ptr_eq(&binary))
        {
            return plan.functions.clone();
        }
        if self.plans.len() >= MAX_FILES {
            self.plans.retain(|_, plan| !plan.functions.is_empty());
        }
        let planned = self.planner.plan(&file.binary, &mut self.notes);
        let functions: Vec<_> = planned.into_iter().map(Arc::new).collect();
        if !functions.is_empty() {
            let time = clock::now();
            let define = |probes: &Arc<Probes>| Event::Function {
                time,
                function: probes.function.clone(),
            };
            let definitions = functions.iter().map(define).collect();
            self.feed.producer().send(definitions, None);
        }
        let plan = Plan {
            binary,
            functions: functions.clone(),
        };
        // Probes stay with the file, where they would now be inside other instructions.
        if let Some(stale) = self.plans.insert(file.inode, plan) {
            for process in self.processes.values_mut() {
                for probes in &stale.functions {
                    process.functions.remove(&probes.function.id);
                }
            }
        }
        functions
    }

    fn attach(&mut self, file: &MappedFile, probes: &Probes, at: &[Place]) -> Option<UserLink> {
        let mut attach = || {
            anyhow::ensure!(file.binary.is_unchanged(), "the file has been written over");
            if let Some(operands) = &probes.operands {
                let index = u32::from(probes.site.operands);
                self.program.set("OPERANDS", &index, operands)?;
            }
            (self.program).attach(&file.binary.open_path(), Some(file.pid), at)
        };
        let (name, path) = (&probes.function.name, file.binary.path.display());
        match attach() {
            Ok(link) => {
                log::debug!("{} probes for {name} in {path} in {}", at.len(), file.pid);
                return Some(link);
            }
            Err(_) if placing::has_ended(file.pid) => self.exited(file.pid),
            Err(error) => (self.notes).add(format!("cannot probe {name} in {path}: {error:#}")),
        }
        None
    }

    fn probe_return_address(&mut self, caller: &Caller) -> Option<()> {
        let (pid, id) = (caller.pid, caller.function as u16);
        let process = self.processes.get(&pid)?;
        (process.return_addresses < MAX_RETURN_ADDRESSES).then_some(())?;
        let probed = process.functions.get(&id)?;
        let file = placing::mapped_files(&self.files, pid, Some(caller.address)).pop()?;
        let offset = file.binary.after_call(file.offset_of(caller.address))?;
        if !probed.return_addresses.contains_key(&(file.inode, offset)) {
            let probes = probed.probes.clone();
            let place = probes.place(offset, role::RETURN_ADDRESS);
            let link = self.attach(&file, &probes, &[place])?;
            let process = self.processes.get_mut(&pid)?;
            process.return_addresses += 1;
            (process.functions.get_mut(&id)?.return_addresses).insert((file.inode, offset), link);
        }
        self.program.set("CALLERS", caller, &1u32).ok()
    }

    fn drop_function(&mut self, caller: &Caller) -> Option<()> {
        let process = self.processes.get_mut(&caller.pid)?;
        let probed = process.functions.remove(&(caller.function as u16))?;
        let function = &probed.probes.function;
        let limit = match function.kind {
            Kind::Runtime(_) => self.limit * RUNTIME_ALLOWANCE,
            _ => self.limit,
        };
        self.notes.add(format!(
            "dropped {}: over {limit} calls in a second would distort the program; --probe-limit allows more",
            function.name
        ));
        Some(())
    }
}

/// Continues a stopped process, whatever happens meanwhile.
struct Held(u32);

impl Drop for Held {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0 as i32), Signal::SIGCONT);
    }
}

impl Placer for Prober {
    fn mapped(&mut self, file: &MappedFile) {
        for probes in self.plan(file) {
            let id = probes.function.id;
            if !(self.processes.entry(file.pid).or_default().tried).insert(id) {
                continue;
            }
            let link = self.attach(file, &probes, &probes.places);
            let Some(process) = self.processes.get_mut(&file.pid) else {
                return;
            };
            process.functions.extend(link.map(|_link| {
                let probed = Probed {
                    probes,
                    _link,
                    return_addresses: FxHashMap::default(),
                };
                (id, probed)
            }));
        }
    }

    fn exited(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    fn follows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    fn record(&mut self, bytes: &[u8]) {
        let Request { kind, about } = bytemuck::pod_read_unaligned(bytes);
        match kind {
            request::PROBE_RETURN_ADDRESS => drop(self.probe_return_address(&about)),
            request::DROP => drop(self.drop_function(&about)),
            _ => {
                let _held = Held(about.pid);
                let address = Some(about.address).filter(|&address| address != 0);
                for file in placing::mapped_files(&self.files, about.pid, address) {
                    self.mapped(&file);
                }
            }
        }
    }

    fn notes(&self) -> Vec<String> {
        self.planner.unmatched().chain(self.notes.lines()).collect()
    }
}
