//! Which functions are probed in which process.

use std::sync::Arc;

use gputrace_correlate::{Kind, Subject};
use gputrace_ebpf::call::{Caller, RUNTIME_ALLOWANCE, Request, request, role};
use gputrace_stacks::{Binary, Files, Inode, MappedFile, live_thread};
use gputrace_trace::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Notes;
use super::hold::Hold;
use super::options::Options;
use super::plan::{Planner, Probes};
use crate::event::Event;
use crate::kernel::{Place, UserProbe, clock};
use crate::pipeline::Feed;
use crate::sources::placed::{Destination, Placed};
use crate::sources::placing::{self, Gaps, Placer};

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
    placed: Placed,
    /// By file and offset.
    return_addresses: FxHashMap<(Inode, u64), Placed>,
}

pub struct Prober {
    program: UserProbe,
    files: Arc<Files>,
    feed: Feed,
    planner: Planner,
    limit: u32,
    /// Whether every piece of new code also comes as a [`Hold`], which knows if it ran unwatched.
    holds: bool,
    gaps: Gaps,
    plans: FxHashMap<Inode, Plan>,
    processes: FxHashMap<Pid, Process>,
    notes: Notes,
}

impl Prober {
    pub fn new(
        program: UserProbe,
        files: Arc<Files>,
        feed: Feed,
        options: &Options,
        rocm: bool,
        holds: bool,
    ) -> Self {
        Self {
            program,
            files,
            holds,
            gaps: Gaps::new(feed.clone()),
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

    /// Puts a file's probes into its process, unless that has been tried. Returns whether calls
    /// made until now have gone unseen.
    fn probe_file(&mut self, file: &MappedFile) -> bool {
        let mut functions = self.plan(file);
        if let Some(process) = self.processes.get(&file.pid) {
            functions.retain(|probes| !process.tried.contains(&probes.function.id));
        }
        let has_calls = functions.iter().any(|probes| probes.has_calls());
        if !functions.is_empty()
            && let Some(destination) = Destination::in_process(file)
        {
            for probes in functions {
                let (id, placed) = (
                    probes.function.id,
                    self.attach(&destination, &probes, &probes.places),
                );
                let process = self.processes.entry(file.pid).or_default();
                process.tried.insert(id);
                process.functions.extend(placed.map(|placed| {
                    let return_addresses = FxHashMap::default();
                    (
                        id,
                        Probed {
                            probes,
                            placed,
                            return_addresses,
                        },
                    )
                }));
            }
        }
        has_calls
    }

    pub fn held(&mut self, hold: Hold) {
        let code = hold.code;
        let address = Some(code.result).filter(|&address| address != 0);
        let files = placing::mapped_files(&self.files, code.pid, address, code.time);
        // If the code has gone again, nothing says what it was.
        let mut has_calls = files.is_empty();
        for file in &files {
            self.probe_file(file);
            has_calls |= self.plan(file).iter().any(|probes| probes.has_calls());
        }
        if !hold.release() && has_calls {
            self.gaps.mark(Subject::FirstCalls, code.pid, code.time);
        }
    }

    fn attach(&mut self, to: &Destination, probes: &Probes, at: &[Place]) -> Option<Placed> {
        let file = to.file;
        let mut attach = || {
            anyhow::ensure!(file.binary.is_unchanged(), "the file has been written over");
            if let Some(operands) = &probes.operands {
                let index = u32::from(probes.site.operands);
                self.program.set("OPERANDS", &index, operands)?;
            }
            to.place(&mut self.program, at)
        };
        let (name, path) = (&probes.function.name, file.binary.path.display());
        match attach() {
            Ok(placed) => {
                log::debug!("{} probes for {name} in {path} in {}", at.len(), file.pid);
                return Some(placed);
            }
            Err(_) if live_thread(file.pid).is_none() => {}
            Err(error) => {
                self.notes
                    .add(format!("cannot probe {name} in {path}: {error:#}"));
                if probes.has_calls() {
                    self.gaps
                        .mark_lasting(Subject::FirstCalls, file.pid, file.time);
                }
            }
        }
        None
    }

    fn probe_return_address(&mut self, caller: &Caller) -> Option<()> {
        let (pid, id) = (caller.pid, caller.function as u16);
        let process = self.processes.get(&pid)?;
        (process.return_addresses < MAX_RETURN_ADDRESSES).then_some(())?;
        let probed = process.functions.get(&id)?;
        let file =
            placing::mapped_files(&self.files, pid, Some(caller.address), clock::now()).pop()?;
        let offset = file.binary.after_call(file.offset_of(caller.address))?;
        if !probed.return_addresses.contains_key(&(file.inode, offset)) {
            let probes = probed.probes.clone();
            let place = probes.place(offset, role::RETURN_ADDRESS);
            let placed = self.attach(&Destination::in_process(&file)?, &probes, &[place])?;
            let process = self.processes.get_mut(&pid)?;
            process.return_addresses += 1;
            (process.functions.get_mut(&id)?.return_addresses).insert((file.inode, offset), placed);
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

impl Placer for Prober {
    const SUBJECT: Subject = Subject::Calls;

    fn mapped(&mut self, file: &MappedFile) {
        if self.probe_file(file) && !self.holds {
            self.gaps.mark(Subject::FirstCalls, file.pid, file.time);
        }
    }

    fn exited(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    fn follows(&self, pid: Pid) -> bool {
        self.processes.contains_key(&pid)
    }

    fn missed_in_child(&self, parent: Pid) -> Option<Subject> {
        let mut functions = self.processes.get(&parent)?.functions.values();
        let has_calls = functions.any(|probed| probed.probes.has_calls());
        (has_calls && !self.holds).then_some(Subject::FirstCalls)
    }

    fn placed(&mut self, pid: Pid) -> impl Iterator<Item = &mut Placed> {
        let process = self.processes.get_mut(&pid).into_iter();
        let functions = process.flat_map(|process| process.functions.values_mut());
        functions.flat_map(|probed| {
            probed
                .return_addresses
                .values_mut()
                .chain([&mut probed.placed])
        })
    }

    fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    fn record(&mut self, bytes: &[u8]) {
        let Request { kind, about } = bytemuck::pod_read_unaligned(bytes);
        match kind {
            request::PROBE_RETURN_ADDRESS => drop(self.probe_return_address(&about)),
            _ => drop(self.drop_function(&about)),
        }
    }

    fn notes(&self) -> Vec<String> {
        self.planner.unmatched().chain(self.notes.lines()).collect()
    }
}
