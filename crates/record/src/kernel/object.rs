//! The eBPF object, bound to its maps and constants. Any thread can have a program verified.
//!
//! aya reads the file and makes the maps. Its loader is not used: that parses the kernel's BTF twice
//! more, verifies on one thread, and has no links of many uprobes.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::MapData;
use aya_obj::generated::{BPF_F_SLEEPABLE, bpf_attach_type, bpf_cmd, bpf_func_info, bpf_prog_type};
use aya_obj::{EbpfSectionKind, Function};
use bytemuck::{Pod, bytes_of, cast_slice};
use gputrace_ebpf::config::Config;
use gputrace_ebpf::program::Program;
use gputrace_trace::lock;
use object::{Object as _, ObjectSection, SectionIndex};
use rustc_hash::FxHashMap;

use super::btf_section::kind;
use super::specialize::{Specialized, specialize};
use super::{Types, kprobes, syscall, uprobes};

static FILE: &[u8] = aya::include_bytes_aligned!("../../../../tracer-ebpf/programs.bpf.o");

const MISSING: &str = "the eBPF object does not match the loader; run `cargo xtask ebpf`";
const LOG_BYTES: usize = 1 << 20;

pub type Maps = FxHashMap<String, Arc<MapData>>;

/// What a program is written for. The name of its section tells, as with libbpf.
#[derive(Clone, Copy)]
pub enum Kind {
    RawTracepoint,
    /// A tracepoint, a function or an iterator with typed arguments, and the id of its type.
    Typed(bpf_attach_type, Option<u32>),
    Kprobe {
        at_return: bool,
    },
    Uprobe,
    PerfEvent,
}

struct Code {
    function: Function,
    kind: Kind,
    is_sleepable: bool,
    /// For a kprobe: whether it is to run on the shared links.
    is_shared: AtomicBool,
    verified: Mutex<Option<Arc<Verified>>>,
}

/// A program in the kernel.
pub struct Verified {
    pub fd: OwnedFd,
    pub kind: Kind,
    /// For a probe: whether it is for links of many probes. Otherwise each probe is a perf event.
    pub multi: bool,
}

pub struct Object {
    pub maps: Maps,
    programs: FxHashMap<Program, Code>,
    config: Config,
    /// The object's own BTF.
    types: OwnedFd,
}

/// The part of the work that needs nothing from the kernel's types.
pub struct Unbound {
    object: aya_obj::Object,
    maps: Maps,
    types: OwnedFd,
}

fn is_constant(map: &aya_obj::Map) -> bool {
    map.section_kind() == EbpfSectionKind::Rodata
}

impl Unbound {
    /// Uses the maps in `shared` and makes the others, with as many entries as `size` says.
    pub fn new(shared: &Maps, size: impl Fn(&str) -> Option<u32>) -> Result<Self> {
        let mut object = aya_obj::Object::parse(FILE)?;
        let features = aya::features().btf().context("the kernel takes no BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?;
        let types = types.context(MISSING)?.to_bytes();
        let types = syscall::create(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
            attributes.__bindgen_anon_7.btf_size = types.len() as u32;
        })?;
        let mut maps = shared.clone();
        for (name, definition) in &mut object.maps {
            if is_constant(definition) || !maps.contains_key(name) {
                definition.set_max_entries(size(name).unwrap_or(definition.max_entries()));
                let map = MapData::create(definition.clone(), name, None)?;
                maps.insert(name.clone(), Arc::new(map));
            }
        }
        Ok(Self {
            object,
            maps,
            types,
        })
    }
}

impl Object {
    pub fn new(unbound: Unbound, config: &Config, kernel: Types) -> Result<Self> {
        let Unbound {
            mut object,
            maps,
            types,
        } = unbound;
        let definitions = std::mem::take(&mut object.maps);
        for (name, constants) in definitions.iter().filter(|(_, map)| is_constant(map)) {
            syscall::update(&maps[name].fd().as_fd(), &[0; 4], constants.data())?;
            syscall::freeze(&maps[name].fd().as_fd())?;
        }
        let fd = |name: &str| maps[name].fd().as_fd().as_raw_fd();
        let fds = (definitions.iter()).map(|(name, map)| (name.as_str(), fd(name), map));
        let code = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(fds, &code)?;
        object.relocate_calls(&code)?;

        let (file, mut programs) = (object::File::parse(FILE)?, FxHashMap::default());
        for &program in Program::ALL {
            let key = object.programs.get(program.name()).context(MISSING)?;
            let key = key.function_key();
            let section = file.section_by_index(SectionIndex(key.0))?.name()?;
            let (kind, is_sleepable) = Kind::of(section, kernel).context(MISSING)?;
            let code = Code {
                function: object.functions.remove(&key).context(MISSING)?,
                kind,
                is_sleepable,
                is_shared: (program == Program::Function).into(),
                verified: Mutex::default(),
            };
            programs.insert(program, code);
        }
        Ok(Self {
            maps,
            programs,
            config: *config,
            types,
        })
    }

    pub fn map(&self, name: &str) -> Result<&MapData> {
        Ok(self.maps.get(name).context(MISSING)?)
    }

    /// Sets an entry of a map, whose key and value must be of these sizes.
    pub fn set<K: Pod, V: Pod>(&self, map: &str, key: &K, value: &V) -> Result<()> {
        let map = self.map(map)?.fd().as_fd();
        Ok(syscall::update(&map, bytes_of(key), bytes_of(value))?)
    }

    /// Has the kernel verify the program, or waits for the thread that is doing so.
    pub fn verified(&self, program: Program) -> Result<Arc<Verified>> {
        let code = &self.programs[&program];
        let mut verified = lock(&code.verified);
        if let Some(verified) = &*verified {
            return Ok(verified.clone());
        }
        let load = |attach_type| self.load(program, attach_type);
        let (fd, multi) = match code.kind {
            Kind::Uprobe => uprobes::load(load)?,
            Kind::Kprobe { .. } if code.is_shared.load(Relaxed) => (load(kprobes::MULTI)?, true),
            Kind::Typed(_, None) => bail!("the kernel has no hook for {}", program.name()),
            Kind::Typed(attach_type, _) => (load(attach_type as u32)?, false),
            _ => (load(0)?, false),
        };
        let kind = code.kind;
        Ok(verified
            .insert(Arc::new(Verified { fd, kind, multi }))
            .clone())
    }

    pub fn kind(&self, program: Program) -> Kind {
        self.programs[&program].kind
    }

    /// Call it before they are verified.
    pub fn share_kprobes(&self, programs: impl Iterator<Item = Program>) {
        programs.for_each(|program| self.programs[&program].is_shared.store(true, Relaxed));
    }

    pub fn instructions(&self, program: Program) -> usize {
        self.programs[&program].function.instructions.len()
    }

    /// Those that have been verified. It does not wait for one that is being.
    pub fn in_kernel(&self) -> impl Iterator<Item = Arc<Verified>> {
        (self.programs.values()).filter_map(|code| code.verified.try_lock().ok()?.clone())
    }

    fn load(&self, program: Program, attach_type: u32) -> Result<OwnedFd> {
        self.try_load(program, attach_type, &mut [])
            .map_err(|error| {
                if log::log_enabled!(log::Level::Debug) {
                    let mut log = vec![0; LOG_BYTES];
                    let _ = self.try_load(program, attach_type, &mut log);
                    log::debug!("{}", gputrace_trace::text::kernel_text(&log));
                }
                let name = program.name();
                anyhow!("the kernel refuses the program {name} ({error}); -v shows why")
            })
    }

    fn try_load(&self, program: Program, attach_type: u32, log: &mut [u8]) -> io::Result<OwnedFd> {
        let code = &self.programs[&program];
        let Specialized {
            instructions,
            functions,
        } = specialize(
            &code.function.instructions,
            &code.function.func_info.func_info,
            cast_slice(bytes_of(&self.config)),
        );
        let (program_type, target) = match code.kind {
            Kind::RawTracepoint => (bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, None),
            Kind::Typed(_, target) => (bpf_prog_type::BPF_PROG_TYPE_TRACING, target),
            Kind::Kprobe { .. } | Kind::Uprobe => (bpf_prog_type::BPF_PROG_TYPE_KPROBE, None),
            Kind::PerfEvent => (bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT, None),
        };
        syscall::load_program(|load| {
            load.prog_type = program_type as u32;
            load.expected_attach_type = attach_type;
            load.attach_btf_id = target.unwrap_or(0);
            load.prog_flags = u32::from(code.is_sleepable) * BPF_F_SLEEPABLE;
            (load.insns, load.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
            // The kernel takes a callback only if it is told the type of each function.
            load.prog_btf_fd = self.types.as_raw_fd() as u32;
            (load.func_info, load.func_info_cnt) =
                (functions.as_ptr() as u64, functions.len() as u32);
            load.func_info_rec_size = size_of::<bpf_func_info>() as u32;
            let name = program.name().bytes().take(15);
            (load.prog_name.iter_mut().zip(name)).for_each(|(to, from)| *to = from as _);
            if !log.is_empty() {
                (load.log_level, load.log_size) = (1, log.len() as u32);
                load.log_buf = log.as_mut_ptr() as u64;
            }
        })
    }
}

impl Kind {
    /// With whether the program may sleep.
    fn of(section: &str, kernel: Types) -> Option<(Self, bool)> {
        use bpf_attach_type::{BPF_TRACE_FENTRY, BPF_TRACE_ITER, BPF_TRACE_RAW_TP};
        let (family, target) = section.split_once('/').unwrap_or((section, ""));
        let typed = |attach_type, prefix, kind| {
            Self::Typed(attach_type, kernel.id(&format!("{prefix}{target}"), kind))
        };
        let kind = match family.trim_end_matches(".s") {
            "raw_tp" => Self::RawTracepoint,
            "tp_btf" => typed(BPF_TRACE_RAW_TP, "btf_trace_", kind::TYPEDEF),
            "fentry" => typed(BPF_TRACE_FENTRY, "", kind::FUNCTION),
            "iter" => typed(BPF_TRACE_ITER, "bpf_iter_", kind::FUNCTION),
            "kprobe" => Self::Kprobe { at_return: false },
            "kretprobe" => Self::Kprobe { at_return: true },
            "uprobe" => Self::Uprobe,
            "perf_event" => Self::PerfEvent,
            _ => return None,
        };
        Some((kind, family.ends_with(".s")))
    }
}
