//! The eBPF object in the kernel: its programs, their hooks, and the maps that we read and write.

use std::any::Any;
use std::cmp::Reverse;
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData, RingBuf};
use gputrace_ebpf::config::Config;
use gputrace_ebpf::program::Program;
use gputrace_ebpf::python::Interpreter;
use gputrace_trace::{Pid, lock};
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;

use super::buffers::{Buffers, RingKind, UNLOADABLE};
use super::handles::{SkippedRuns, Tallies, Targets};
use super::kprobes::{self, SharedKprobes};
use super::object::{Kind, Object, Unbound, Verified};
use super::{
    Kallsyms, KernelNames, Lanes, TaskIterator, Types, UserProbe, perf, run_queue, syscall,
};

/// More threads than this would hardly shorten the start, which the largest program bounds.
const MAX_VERIFIERS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Point {
    Tracepoint(&'static str),
    /// A function's entry or its return, as the program is written for.
    Function(String),
    /// The same, for a program that reads no argument. So a copy that the compiler made will do.
    AnyCopy(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Hook {
    pub program: Program,
    pub point: Point,
}

impl Hook {
    pub fn name(&self) -> &str {
        match &self.point {
            Point::Tracepoint(name) => name,
            Point::Function(name) | Point::AnyCopy(name) => name,
        }
    }

    /// The symbol of a function that is not listed under its own name.
    pub(super) fn renamed(&self) -> Option<String> {
        Kallsyms::open().renamed(self.name(), matches!(self.point, Point::AnyCopy(_)))
    }
}

/// Keeps a hook attached. Sources that need the same hook share it.
pub type Link = Rc<dyn Any>;

pub struct Programs {
    object: Arc<Object>,
    config: Config,
    /// Also those with an older `config`, whose programs go on running.
    all_objects: Arc<Mutex<Vec<Arc<Object>>>>,
    has_user_probes: bool,
    links: FxHashMap<Hook, Weak<dyn Any>>,
    can_share_kprobes: bool,
    shared_kprobes: Weak<SharedKprobes>,
    rings: Vec<(RingKind, String)>,
    /// How many lanes there are, and how many records each holds.
    lanes: (u32, u32),
    pub targets: Targets,
}

impl Programs {
    /// No program is verified until it is needed.
    pub fn new(buffers: Buffers, mut config: Config, kernel: Types) -> Result<Self> {
        let Buffers {
            object,
            rings,
            lanes,
            shards,
            ring_bytes,
        } = buffers;
        (config.shard_mask, config.wake_mark) = (shards - 1, ring_bytes / 4);
        config.lane_records = lanes.1;
        config.run_queue = run_queue::layout(kernel).unwrap_or_default();
        let object = Arc::new(Object::new(object, &config, kernel).context(UNLOADABLE)?);
        run_queue::watch(&object, kernel)?;
        let targets = duplicate(&object, "TARGETS", Map::HashMap)?;
        Ok(Self {
            all_objects: Arc::new(Mutex::new(vec![object.clone()])),
            object,
            config,
            has_user_probes: false,
            links: FxHashMap::default(),
            can_share_kprobes: kprobes::are_usable(kernel),
            shared_kprobes: Weak::new(),
            rings,
            lanes,
            targets: Targets(Arc::new(Mutex::new(targets))),
        })
    }

    pub fn config(&self) -> Config {
        self.config
    }

    /// Loads the object again, on the same maps, for the programs that are attached from now on.
    pub fn reconfigure(&mut self, config: Config, kernel: Types) -> Result<()> {
        let object = Unbound::new(&self.object.maps, |_| None)?;
        self.object = Arc::new(Object::new(object, &config, kernel)?);
        lock(&self.all_objects).push(self.object.clone());
        self.config = config;
        Ok(())
    }

    /// Readies all that sources are about to attach. Keep the result until they have.
    pub fn prepare(&mut self, hooks: Vec<Hook>, mut others: Vec<Program>) -> Option<Link> {
        let mut shared = Vec::new();
        for hook in hooks {
            if !self.can_share_kprobes || !kprobes::can_share(&self.object, hook.program) {
                others.push(hook.program);
            } else if !shared.contains(&hook) {
                shared.push(hook);
            }
        }
        self.verify_ahead(others);
        if shared.is_empty() {
            return None;
        }
        let programs = shared.iter().map(|hook| hook.program).collect();
        let links = SharedKprobes::link(&self.object, shared).map(Rc::new);
        self.verify_ahead(programs);
        let links = links
            .inspect_err(|error| log::debug!("kprobes share no link: {error:#}"))
            .ok()?;
        self.shared_kprobes = Rc::downgrade(&links);
        Some(links)
    }

    /// Has other threads verify these, the largest first. Whoever needs one meanwhile waits for it,
    /// and meets any error itself.
    fn verify_ahead(&self, mut queue: Vec<Program>) {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        queue.sort_by_key(|&program| Reverse(self.object.instructions(program)));
        let shared = Arc::new((self.object.clone(), queue, AtomicUsize::new(0)));
        for shared in std::iter::repeat_n(shared, threads.min(MAX_VERIFIERS)) {
            let verify = move || {
                let (object, queue, next) = &*shared;
                while let Some(&program) = queue.get(next.fetch_add(1, Relaxed)) {
                    let _ = object.verified(program);
                }
            };
            let _ = std::thread::Builder::new()
                .name("verifier".into())
                .spawn(verify);
        }
    }

    pub fn has_user_probes(&self) -> bool {
        self.has_user_probes
    }

    pub fn attach(&mut self, hook: &Hook) -> Result<Link> {
        if let Some(link) = self.links.get(hook).and_then(Weak::upgrade) {
            return Ok(link);
        }
        let program = self.object.verified(hook.program)?;
        let link = (self.link(hook, &program))
            .with_context(|| format!("cannot attach to {}", hook.name()))?;
        log::debug!("attached {} to {}", hook.program.name(), hook.name());
        self.links.insert(hook.clone(), Rc::downgrade(&link));
        Ok(link)
    }

    fn link(&self, hook: &Hook, program: &Verified) -> Result<Link> {
        if let Some(shared) = self.shared_kprobes.upgrade().filter(|_| program.multi) {
            return Ok(Rc::new(shared.connect(hook, program)?));
        }
        Ok(Rc::new(match (program.kind, &hook.point) {
            (Kind::RawTracepoint, &Point::Tracepoint(name)) => {
                syscall::link_tracepoint(&program.fd, Some(&CString::new(name)?))?
            }
            (Kind::Typed(..), Point::Tracepoint(_) | Point::Function(_)) => {
                syscall::link_tracepoint(&program.fd, None)?
            }
            (Kind::Kprobe { at_return }, Point::Function(name) | Point::AnyCopy(name)) => {
                let event = perf::open_kprobe(name, at_return)
                    .or_else(|error| perf::open_kprobe(&hook.renamed().ok_or(error)?, at_return))?;
                syscall::link_event(&program.fd, &event, 0)?
            }
            _ => bail!("{} is not written for it", hook.program.name()),
        }))
    }

    /// Runs a program at each sample of an event on one CPU. A stack that it takes gets `flags`.
    pub fn attach_sampler(
        &self,
        program: Program,
        event: perf_event_attr,
        cpu: u32,
        flags: u8,
    ) -> Result<perf::Sampler> {
        let program = self.object.verified(program)?;
        let event = perf::open_on_cpu(event, cpu)?;
        let _link = syscall::link_event(&program.fd, &event, flags.into())?;
        Ok(perf::Sampler { _link, event })
    }

    /// A handle with which any thread can attach a program to user code.
    pub fn user_probe(&mut self, program: Program) -> UserProbe {
        self.has_user_probes = true;
        UserProbe::new(self.object.clone(), program)
    }

    /// Tells the programs which Python interpreter a process runs.
    pub fn interpreters(&self) -> impl Fn(Pid, Interpreter) -> Result<()> + use<> {
        let object = self.object.clone();
        move |pid, python| object.set("INTERPRETERS", &pid, &python)
    }

    /// A ring that its source drains itself.
    pub fn ring(&self, name: &str) -> Result<RingBuf<MapData>> {
        duplicate(&self.object, name, Map::RingBuf)
    }

    /// Gives the programs that count by thread the perf event to read for one slot on one CPU.
    pub fn set_cpu_event(&self, slot: usize, cpu: u32, event: &impl AsRawFd) -> Result<()> {
        (self.object).set(&format!("CPU_EVENTS_{slot}"), &cpu, &event.as_raw_fd())
    }

    /// The hooks that are attached.
    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.links
            .iter()
            .filter(|(_, link)| link.strong_count() > 0)
            .map(|(hook, _)| hook)
    }

    pub fn set_recording(&self, recording: bool) -> Result<()> {
        self.object.set("RECORDING", &0u32, &u32::from(recording))
    }

    pub fn rings(&self) -> Result<Vec<(RingKind, RingBuf<MapData>)>> {
        let open = |(kind, name): &(RingKind, String)| Ok((*kind, self.ring(name)?));
        self.rings.iter().map(open).collect()
    }

    pub fn lanes(&self) -> Result<Lanes> {
        let map = |name| self.object.map(name).map(|data| data.fd().as_fd());
        Lanes::open(
            map("LANE_ENDS")?,
            map("LANE_RECORDS")?,
            self.lanes.0,
            self.lanes.1,
        )
    }

    pub fn kernel_names(&self) -> Result<KernelNames> {
        Ok(KernelNames::new(
            self.object.verified(Program::NameAddress)?,
            duplicate(&self.object, "SYMBOL_TEXT", Map::Array)?,
        ))
    }

    pub fn task_iterator(&self, program: Program) -> TaskIterator {
        TaskIterator {
            object: self.object.clone(),
            program,
        }
    }

    pub fn tallies(&self) -> Result<Tallies> {
        duplicate(&self.object, "TALLY", Map::PerCpuArray).map(Tallies)
    }

    pub fn skipped_runs(&self) -> SkippedRuns {
        SkippedRuns(self.all_objects.clone())
    }
}

/// A second handle on a map, as each of aya's typed maps owns one.
fn duplicate<T: TryFrom<Map, Error = aya::maps::MapError>>(
    object: &Object,
    name: &str,
    kind: fn(MapData) -> Map,
) -> Result<T> {
    let fd = object.map(name)?.fd().as_fd().try_clone_to_owned()?;
    Ok(kind(MapData::from_fd(fd)?).try_into()?)
}
