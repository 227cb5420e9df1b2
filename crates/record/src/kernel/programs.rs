//! The eBPF object in the kernel: its programs, their hooks, and the maps that we read and write.

use std::any::Any;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use aya::maps::{Array, HashMap, Map, MapData, PerCpuArray, RingBuf};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy};
use aya::programs::{Program as Loaded, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader};
use gputrace_ebpf::config::{Config, SHARDS, TASK_SCRATCH_SLOTS, call_graph};
use gputrace_ebpf::program::Program;
use gputrace_ebpf::python::Interpreter;
use gputrace_ebpf::record::SchedRecord;
use gputrace_ebpf::tally::Tally;
use rustc_hash::FxHashMap;

use super::{Kallsyms, KernelNames, Lanes, TaskIterator, UserProbe, pins::Pins};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../tracer-ebpf/programs.bpf.o");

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
pub type Link = Rc<dyn Any>;

/// In the order in which an overloaded recording gives them up.
#[derive(Clone, Copy, PartialEq)]
pub enum RingKind {
    Samples,
    Stacks,
    Notes,
    Counts,
    Control,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Shared<T>(T);

// SAFETY: bytemuck's `Pod` asks for all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Shared<T> {}

/// The processes that are traced, as [`gputrace_ebpf::config::target`] states.
#[derive(Clone)]
pub struct Targets(Arc<Mutex<HashMap<MapData, u32, u32>>>);

impl Targets {
    pub fn set(&self, pid: u32, state: u32) -> Result<()> {
        let mut map = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        map.insert(pid, state, 0)
            .with_context(|| format!("cannot follow process {pid}"))
    }

    pub fn state(&self, pid: u32) -> Option<u32> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&pid, 0)
            .ok()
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
    ebpf: Ebpf,
    config: Config,
    /// Objects with an older `config`, whose programs go on running.
    earlier: Vec<Ebpf>,
    /// aya's own reading of the kernel's BTF. It is large, so it goes as the recording starts.
    types: Option<Btf>,
    has_user_probes: bool,
    links: FxHashMap<Hook, Weak<dyn Any>>,
    rings: Vec<(RingKind, String)>,
    /// How many lanes there are, and how many records each holds.
    lanes: (u32, u32),
    pub targets: Targets,
}

impl Programs {
    /// `ring_bytes` is a power of two. No program is verified until it is attached.
    pub fn load(mut config: Config, ring_bytes: u32) -> Result<Self> {
        let possible = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let present = std::fs::read_to_string("/sys/devices/system/cpu/present")?;
        let cpus = buffered_cpus(&present, possible);
        let task_slots = match config.call_graph {
            call_graph::NONE => 1,
            _ => cpus * TASK_SCRATCH_SLOTS,
        };
        let shards = cpus.next_power_of_two().min(SHARDS);
        config.shard_mask = shards - 1;
        config.wake_mark = ring_bytes / 4;
        // Together the lanes are as large as a set of sharded rings.
        let lane_bytes = u64::from(ring_bytes) * u64::from(shards) / u64::from(cpus);
        let lane_records = 1
            << (lane_bytes / size_of::<SchedRecord>() as u64)
                .max(64)
                .ilog2();
        config.lane_records = lane_records;
        let mut rings = vec![
            (RingKind::Control, "CONTROL_RING".to_owned()),
            (RingKind::Stacks, "STACK_RING".to_owned()),
            (RingKind::Notes, "NOTE_RING".to_owned()),
        ];
        let count_shards = if config.cpu_counters.events > 0 {
            shards
        } else {
            0
        };
        rings.extend(
            (0..count_shards).map(|shard| (RingKind::Counts, format!("COUNT_RING_{shard}"))),
        );
        rings.extend((0..shards).map(|shard| (RingKind::Samples, format!("SAMPLE_RING_{shard}"))));

        let (config, log_level) = (Shared(config), log::max_level() as u8);
        let mut loader = EbpfLoader::new();
        loader
            .btf(None)
            .override_global("CONFIG", &config, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("TASK_SCRATCH", task_slots)
            .map_max_entries("SAMPLE_SCRATCH", cpus)
            .map_max_entries("LANE_ENDS", cpus)
            .map_max_entries("LANE_RECORDS", cpus * lane_records);
        for (_, name) in &rings {
            loader.map_max_entries(name, ring_bytes);
        }
        let mut ebpf = loader
            .load(OBJECT)
            .context("cannot load the eBPF object; gputrace needs Linux 6.1 or later")?;
        let targets = Targets(Arc::new(Mutex::new(duplicate(
            &mut ebpf,
            "TARGETS",
            Map::HashMap,
        )?)));
        Ok(Self {
            ebpf,
            config: config.0,
            earlier: Vec::new(),
            types: None,
            has_user_probes: false,
            links: FxHashMap::default(),
            rings,
            lanes: (cpus, lane_records),
            targets,
        })
    }

    pub fn config(&self) -> Config {
        self.config
    }

    /// Loads the object again, on the same maps, for the programs that are attached from now on.
    pub fn reconfigure(&mut self, config: Config) -> Result<()> {
        let pins = Pins::new().context("a driver that is loaded late needs CAP_SYS_ADMIN")?;
        let (constants, mut loader) = (Shared(config), EbpfLoader::new());
        loader.btf(None).override_global("CONFIG", &constants, true);
        // The other maps are sections of constants.
        for (name, map) in self.ebpf.maps().filter(|(name, _)| !name.starts_with('.')) {
            map.pin(pins.path(name))?;
            loader.map_pin_path(name, pins.path(name));
        }
        let ebpf = loader.load(OBJECT)?;
        self.earlier.push(std::mem::replace(&mut self.ebpf, ebpf));
        self.config = config;
        Ok(())
    }

    pub fn has_user_probes(&self) -> bool {
        self.has_user_probes
    }

    pub fn attach(&mut self, hook: &Hook) -> Result<Link> {
        if let Some(link) = self.links.get(hook).and_then(Weak::upgrade) {
            return Ok(link);
        }
        let link: Result<Link, ProgramError> =
            match (self.verified(hook.program, hook.name())?, &hook.point) {
                (Loaded::RawTracePoint(program), Point::Tracepoint(name)) => program
                    .attach(name)
                    .and_then(|id| program.take_link(id))
                    .map(|link| Rc::new(link) as Link),
                (Loaded::BtfTracePoint(program), Point::Tracepoint(_)) => program
                    .attach()
                    .and_then(|id| program.take_link(id))
                    .map(|link| Rc::new(link) as Link),
                (Loaded::FEntry(program), Point::Function(_)) => program
                    .attach()
                    .and_then(|id| program.take_link(id))
                    .map(|link| Rc::new(link) as Link),
                (Loaded::KProbe(program), Point::Function(name) | Point::AnyCopy(name)) => program
                    .attach(name, 0)
                    .or_else(|error| {
                        let any_copy = matches!(hook.point, Point::AnyCopy(_));
                        program.attach(Kallsyms::open().renamed(name, any_copy).ok_or(error)?, 0)
                    })
                    .and_then(|id| program.take_link(id))
                    .map(|link| Rc::new(link) as Link),
                _ => bail!("{} is not written for {}", hook.program.name(), hook.name()),
            };
        let link = link.with_context(|| format!("cannot attach to {}", hook.name()))?;
        log::debug!("attached {} to {}", hook.program.name(), hook.name());
        self.links.insert(hook.clone(), Rc::downgrade(&link));
        Ok(link)
    }

    /// Runs a program at each sample of an event on one CPU.
    pub fn attach_sampler(
        &mut self,
        program: Program,
        event: PerfEventConfig,
        cpu: u32,
        policy: SamplePolicy,
    ) -> Result<Link> {
        let Loaded::PerfEvent(sampler) = self.verified(program, "")? else {
            bail!("{} is not written for a perf event", program.name());
        };
        let id = sampler.attach(
            event,
            PerfEventScope::AllProcessesOneCpu { cpu },
            policy,
            false,
        )?;
        Ok(Rc::new(sampler.take_link(id)?))
    }

    /// A handle with which any thread can attach a program to user code.
    pub fn user_probe(&mut self, program: Program) -> Result<UserProbe> {
        self.has_user_probes = true;
        let mut maps = FxHashMap::default();
        for (name, map) in self.ebpf.maps() {
            if let Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::RingBuf(data) = map
            {
                maps.insert(name.into(), data.fd().as_fd().try_clone_to_owned()?);
            }
        }
        Ok(UserProbe::new(OBJECT, program, maps))
    }

    /// Tells the programs which Python interpreter a process runs.
    pub fn interpreters(&mut self) -> Result<impl FnMut(u32, Interpreter) -> Result<()> + use<>> {
        let mut map: HashMap<_, u32, Shared<Interpreter>> =
            duplicate(&mut self.ebpf, "INTERPRETERS", Map::HashMap)?;
        Ok(move |pid: u32, python| Ok(map.insert(pid, Shared(python), 0)?))
    }

    /// A ring that its source drains itself.
    pub fn ring(&mut self, name: &str) -> Result<RingBuf<MapData>> {
        duplicate(&mut self.ebpf, name, Map::RingBuf)
    }

    /// Gives the programs that count by thread the perf event to read for one slot on one CPU.
    pub fn set_cpu_event(&mut self, slot: usize, cpu: u32, event: &impl AsRawFd) -> Result<()> {
        // aya's own type for this map can hold only the output buffers that it opens.
        let mut events: Array<_, i32> =
            duplicate(&mut self.ebpf, &format!("CPU_EVENTS_{slot}"), Map::Array)?;
        Ok(events.set(cpu, event.as_raw_fd(), 0)?)
    }

    /// The hooks that are attached.
    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.links
            .iter()
            .filter(|(_, link)| link.strong_count() > 0)
            .map(|(hook, _)| hook)
    }

    /// Frees what only loading needs, which takes some milliseconds.
    pub fn forget_types(&mut self) {
        if self.types.take().is_some() {
            // Its many small pieces would stay resident.
            // SAFETY: the call has no preconditions.
            unsafe { libc::malloc_trim(0) };
        }
    }

    pub fn set_recording(&mut self, recording: bool) -> Result<()> {
        let mut gate: Array<_, u32> = self
            .ebpf
            .map_mut("RECORDING")
            .context(MISSING)?
            .try_into()?;
        Ok(gate.set(0, u32::from(recording), 0)?)
    }

    pub fn rings(&mut self) -> Result<Vec<(RingKind, RingBuf<MapData>)>> {
        let open = |(kind, name): &(RingKind, String)| {
            Ok((*kind, duplicate(&mut self.ebpf, name, Map::RingBuf)?))
        };
        self.rings.iter().map(open).collect()
    }

    pub fn lanes(&self) -> Result<Lanes> {
        let map = |name| map_data(&self.ebpf, name).map(|data| data.fd().as_fd());
        Lanes::open(
            map("LANE_ENDS")?,
            map("LANE_RECORDS")?,
            self.lanes.0,
            self.lanes.1,
        )
    }

    pub fn kernel_names(&mut self) -> Result<KernelNames> {
        let program = self.verified(Program::NameAddress, "")?.fd()?;
        Ok(KernelNames {
            program: program.as_fd().try_clone_to_owned()?,
            text: duplicate(&mut self.ebpf, "SYMBOL_TEXT", Map::Array)?,
        })
    }

    pub fn task_iterator(&mut self, program: Program) -> Result<TaskIterator> {
        let program = self.verified(program, "task")?.fd()?;
        Ok(TaskIterator::new(&program.as_fd())?)
    }

    pub fn tallies(&mut self) -> Result<Tallies> {
        duplicate(&mut self.ebpf, "TALLY", Map::PerCpuArray).map(Tallies)
    }

    /// Forwards the programs' messages to the `log` crate. Must outlive the loading of programs.
    pub fn logger(&mut self) -> Result<aya_log::EbpfLogger<&'static dyn log::Log>> {
        Ok(aya_log::EbpfLogger::init(&mut self.ebpf)?)
    }

    /// How often the kernel skipped a program because it, or a kprobe's, was already running there.
    pub fn skipped_runs(&self) -> u64 {
        let skipped = |(_, program): (&str, &Loaded)| {
            let fd = program.fd().ok()?.as_fd().as_raw_fd();
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
            info.lines().find_map(|line| {
                line.strip_prefix("recursion_misses:")?
                    .trim()
                    .parse::<u64>()
                    .ok()
            })
        };
        let objects = self.earlier.iter().chain([&self.ebpf]);
        objects.flat_map(Ebpf::programs).filter_map(skipped).sum()
    }

    /// A program with typed arguments is verified for the one `tracepoint` or function.
    fn verified(&mut self, name: Program, tracepoint: &str) -> Result<&mut Loaded> {
        let program = self.ebpf.program_mut(name.name()).context(MISSING)?;
        let result = match program {
            _ if program.fd().is_ok() => Ok(()),
            Loaded::RawTracePoint(program) => program.load(),
            Loaded::BtfTracePoint(program) => {
                let types = self.types.take().map_or_else(Btf::from_sys_fs, Ok)?;
                program.load(tracepoint, self.types.insert(types))
            }
            Loaded::FEntry(program) => {
                let types = self.types.take().map_or_else(Btf::from_sys_fs, Ok)?;
                program.load(tracepoint, self.types.insert(types))
            }
            Loaded::Iter(program) => {
                let types = self.types.take().map_or_else(Btf::from_sys_fs, Ok)?;
                program.load(tracepoint, self.types.insert(types))
            }
            Loaded::KProbe(program) => program.load(),
            Loaded::PerfEvent(program) => program.load(),
            _ => Err(ProgramError::UnexpectedProgramType),
        };
        if let Err(ProgramError::LoadError {
            io_error,
            verifier_log,
        }) = &result
        {
            log::debug!("{verifier_log}");
            bail!(
                "the kernel refuses the program {} ({io_error}); -v shows why",
                name.name()
            );
        }
        result?;
        Ok(program)
    }
}

const MISSING: &str = "the eBPF object does not match the loader; run `cargo xtask ebpf`";

/// A second handle on a map. The object keeps the first, which its programs refer to as they load.
fn duplicate<T: TryFrom<Map, Error = aya::maps::MapError>>(
    ebpf: &mut Ebpf,
    name: &str,
    kind: fn(MapData) -> Map,
) -> Result<T> {
    let fd = map_data(ebpf, name)?.fd().as_fd().try_clone_to_owned()?;
    Ok(kind(MapData::from_fd(fd)?).try_into()?)
}

fn map_data<'a>(ebpf: &'a Ebpf, name: &str) -> Result<&'a MapData> {
    match ebpf.map(name).context(MISSING)? {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::RingBuf(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data) => Ok(data),
        _ => bail!(MISSING),
    }
}

/// How many CPUs get buffers, from a list such as `0-3,8`. Firmware may declare hundreds of sockets
/// that stay empty. The events of a CPU that is added beyond the spare ones are counted as lost.
fn buffered_cpus(present: &str, possible: u32) -> u32 {
    const SPARE: u32 = 4;
    let last = present.trim().rsplit(['-', ',']).next();
    let last = last.and_then(|cpu| cpu.parse::<u32>().ok());
    last.map_or(possible, |last| possible.min(last + 1 + SPARE))
}

#[cfg(test)]
mod tests {
    #[test]
    fn buffers_follow_the_cpus_that_are_there() {
        let lists = [
            ("0-15\n", 256),
            ("0-15\n", 16),
            ("0\n", 2),
            ("0-3,64\n", 128),
        ];
        let cpus = lists.map(|(present, possible)| super::buffered_cpus(present, possible));
        assert_eq!(cpus, [20, 16, 2, 69]);
    }
}
