//! The eBPF object in the kernel: its programs, their hooks, and the maps that we read and write.

use std::cmp::Reverse;
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};
use aya::maps::{HashMap, Map, MapData, PerCpuArray, RingBuf};
use gputrace_ebpf::config::{Config, target};
use gputrace_ebpf::program::Program;
use gputrace_ebpf::python::Interpreter;
use gputrace_ebpf::tally::Tally;
use gputrace_trace::Pid;
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;

use super::buffers::{Buffers, RingKind, UNLOADABLE};
use super::object::{Kind, Object, Unbound};
use super::{Kallsyms, KernelNames, Lanes, TaskIterator, Types, UserProbe, perf, syscall};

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
}

/// Keeps a hook attached. Sources that need the same hook share it.
pub type Link = Rc<OwnedFd>;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Shared<T>(T);

// SAFETY: bytemuck's `Pod` asks for all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Shared<T> {}

/// The processes that are traced, as [`gputrace_ebpf::config::target`] states.
#[derive(Clone)]
pub struct Targets(Arc<Mutex<HashMap<MapData, u32, u32>>>);

impl Targets {
    pub fn set(&self, pid: Pid, state: u32) -> Result<()> {
        (self.lock().insert(pid.0, state, 0))
            .with_context(|| format!("cannot follow process {pid}"))
    }

    pub fn state(&self, pid: Pid) -> Option<u32> {
        self.lock().get(&pid.0, 0).ok()
    }

    pub fn have_all_exited(&self) -> bool {
        let map = self.lock();
        (map.iter()).all(|entry| entry.is_ok_and(|(_, state)| state != target::TRACED))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<MapData, u32, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Tallies(PerCpuArray<MapData, Shared<Tally>>);

impl Tallies {
    /// One for each CPU.
    pub fn read(&self) -> Result<Vec<Tally>> {
        Ok(self.0.get(&0, 0)?.iter().map(|tally| tally.0).collect())
    }
}

pub struct Programs {
    object: Arc<Object>,
    config: Config,
    /// Objects with an older `config`, whose programs go on running.
    earlier: Vec<Arc<Object>>,
    has_user_probes: bool,
    links: FxHashMap<Hook, Weak<OwnedFd>>,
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
        let object = Object::new(object, &config, kernel).context(UNLOADABLE)?;
        let targets = duplicate(&object, "TARGETS", Map::HashMap)?;
        Ok(Self {
            object: Arc::new(object),
            config,
            earlier: Vec::new(),
            has_user_probes: false,
            links: FxHashMap::default(),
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
        let object = Arc::new(Object::new(object, &config, kernel)?);
        (self.earlier).push(std::mem::replace(&mut self.object, object));
        self.config = config;
        Ok(())
    }

    /// Has other threads verify these, the largest first. Whoever needs one meanwhile waits for it,
    /// and meets any error itself.
    pub fn verify_ahead(&self, mut queue: Vec<Program>) {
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
        let link = match (program.kind, &hook.point) {
            (Kind::RawTracepoint, &Point::Tracepoint(name)) => {
                syscall::link_tracepoint(&program.fd, Some(&CString::new(name)?))
            }
            (Kind::Typed(..), Point::Tracepoint(_) | Point::Function(_)) => {
                syscall::link_tracepoint(&program.fd, None)
            }
            (Kind::Kprobe { at_return }, Point::Function(name) | Point::AnyCopy(name)) => {
                let event = perf::open_kprobe(name, at_return).or_else(|error| {
                    let any_copy = matches!(hook.point, Point::AnyCopy(_));
                    let name = Kallsyms::open().renamed(name, any_copy).ok_or(error)?;
                    perf::open_kprobe(&name, at_return)
                });
                event.and_then(|event| syscall::link_event(&program.fd, &event, 0))
            }
            _ => bail!("{} is not written for {}", hook.program.name(), hook.name()),
        };
        let link = Rc::new(link.with_context(|| format!("cannot attach to {}", hook.name()))?);
        log::debug!("attached {} to {}", hook.program.name(), hook.name());
        self.links.insert(hook.clone(), Rc::downgrade(&link));
        Ok(link)
    }

    /// Runs a program at each sample of an event on one CPU.
    pub fn attach_sampler(
        &self,
        program: Program,
        event: perf_event_attr,
        cpu: u32,
    ) -> Result<Link> {
        let program = self.object.verified(program)?;
        let event = perf::open_on_cpu(event, cpu)?;
        Ok(Rc::new(syscall::link_event(&program.fd, &event, 0)?))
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
        Ok(KernelNames {
            program: self.object.verified(Program::NameAddress)?,
            text: duplicate(&self.object, "SYMBOL_TEXT", Map::Array)?,
        })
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

    /// How often the kernel skipped a program because it, or a kprobe's, was already running there.
    pub fn skipped_runs(&self) -> u64 {
        let objects = self.earlier.iter().chain([&self.object]);
        let programs = objects.flat_map(|object| object.in_kernel());
        programs
            .filter_map(|program| syscall::recursion_misses(&program.fd).ok())
            .sum()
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
