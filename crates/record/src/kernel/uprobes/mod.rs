//! Programs on probes in user code.
//!
//! They are loaded and attached here and not by aya, which has neither the links that hold many
//! probes at once (Linux 6.6) nor the semaphores of static probes.

mod detach;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aya_obj::generated::{
    BPF_F_SLEEPABLE, bpf_attach_type, bpf_attr, bpf_cmd, bpf_func_info, bpf_prog_type,
};
use aya_obj::{Function, Object, ProgramSection};
use bytemuck::Pod;
use gputrace_ebpf::program::Program;
use gputrace_trace::ThreadId;
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;

pub use self::detach::{UserLink, finish_detaching};
use super::{Unavailable, perf, privileges};

const PMU: &str = "/sys/bus/event_source/devices/uprobe/type";
const MULTI: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
const LOG_BYTES: usize = 1 << 20;

/// An instruction, by its offset in a file. Any other offset corrupts the program.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub offset: u64,
    pub cookie: u64,
    /// The offset of a counter that the kernel raises while the probe is in, or 0.
    pub semaphore: u64,
}

pub fn check_uprobes() -> Result<(), Unavailable> {
    match Path::new(PMU).exists() {
        true => Ok(()),
        false => Err(Unavailable::new(
            "the kernel has no uprobes",
            "use a kernel built with CONFIG_UPROBE_EVENTS",
        )),
    }
}

/// A handle with which any thread can attach a program to user code.
pub struct UserProbe {
    object: &'static [u8],
    program: Program,
    maps: FxHashMap<String, OwnedFd>,
    loaded: Option<Arc<LoadedProbe>>,
}

pub struct LoadedProbe {
    fd: OwnedFd,
    /// Whether it is for links of many probes. Otherwise each probe is a perf event.
    multi: bool,
}

impl LoadedProbe {
    /// In the order given, in a thread's process or in all. Either every place gets a probe or none
    /// does.
    pub fn attach(
        &self,
        file: &Path,
        thread: Option<ThreadId>,
        places: &[Place],
    ) -> Result<UserLink> {
        let path = CString::new(file.as_os_str().as_bytes())?;
        let mut link = UserLink::new(self.multi);
        if self.multi {
            let pid = thread.map_or(0, |thread| thread.pid);
            link.push(link_many(&self.fd, &path, pid, places)?);
        } else {
            for place in places {
                let event = open_event(&path, thread.map(|thread| thread.tid), place)?;
                link.push(link_one(&self.fd, &event, place)?);
            }
        }
        Ok(link)
    }

    /// A link of many probes runs its program in every thread, but has breakpoints written only
    /// while the main thread lives (`uprobe_multi_link_filter`). These perf events, which run
    /// nothing, have them written for another thread. Other links need none.
    pub fn keep(&self, file: &Path, tid: u32, places: &[Place]) -> Result<Option<UserLink>> {
        if !self.multi {
            return Ok(None);
        }
        let path = CString::new(file.as_os_str().as_bytes())?;
        let mut link = UserLink::new(false);
        for place in places {
            link.push(open_event(&path, Some(tid), place)?);
        }
        Ok(Some(link))
    }
}

impl UserProbe {
    pub(super) fn new(
        object: &'static [u8],
        program: Program,
        maps: FxHashMap<String, OwnedFd>,
    ) -> Self {
        Self {
            object,
            program,
            maps,
            loaded: None,
        }
    }

    /// Has the kernel verify the program now, and not at its first use.
    pub fn verified(mut self) -> Result<Self> {
        self.loaded()?;
        Ok(self)
    }

    pub fn loaded(&mut self) -> Result<Arc<LoadedProbe>> {
        match &self.loaded {
            Some(loaded) => Ok(loaded.clone()),
            None => Ok(self.loaded.insert(Arc::new(self.load()?)).clone()),
        }
    }

    /// Sets an entry of one of the object's maps, whose key and value must be of these sizes.
    pub fn set<K: Pod, V: Pod>(&self, map: &str, key: &K, value: &V) -> Result<()> {
        let fd = self.maps.get(map).context("no such map")?;
        let result = bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attributes| {
            // SAFETY: all zeros are valid for each member of the union.
            let update = unsafe { &mut attributes.__bindgen_anon_2 };
            update.map_fd = fd.as_raw_fd() as u32;
            update.key = std::ptr::from_ref(key) as u64;
            update.__bindgen_anon_1.value = std::ptr::from_ref(value) as u64;
        });
        Ok(result.map(drop)?)
    }

    fn load(&self) -> Result<LoadedProbe> {
        let name = self.program.name();
        let (function, types, sleepable) = self.relocated()?;
        let (instructions, functions) = (&function.instructions, &function.func_info.func_info);
        let load = |attach_type, log: &mut [u8]| {
            new_object(bpf_cmd::BPF_PROG_LOAD, |attributes| {
                // SAFETY: all zeros are valid for each member of the union.
                let load = unsafe { &mut attributes.__bindgen_anon_3 };
                load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
                load.expected_attach_type = attach_type;
                load.prog_flags = if sleepable { BPF_F_SLEEPABLE } else { 0 };
                (load.insns, load.insn_cnt) =
                    (instructions.as_ptr() as u64, instructions.len() as u32);
                // The kernel takes a callback only if it is told the type of each function.
                load.prog_btf_fd = types.as_raw_fd() as u32;
                (load.func_info, load.func_info_cnt) =
                    (functions.as_ptr() as u64, functions.len() as u32);
                load.func_info_rec_size = size_of::<bpf_func_info>() as u32;
                load.license = c"Dual MIT/GPL".as_ptr() as u64;
                for (to, from) in load.prog_name.iter_mut().zip(name.bytes().take(15)) {
                    *to = from as _;
                }
                if !log.is_empty() {
                    (load.log_level, load.log_size) = (1, log.len() as u32);
                    load.log_buf = log.as_mut_ptr() as u64;
                }
            })
        };
        // A kernel that does not know this type of attachment ignores it here.
        match load(MULTI, &mut []) {
            Ok(fd) if has_sound_links(&fd) => Ok(LoadedProbe { fd, multi: true }),
            Ok(_) if !privileges::has(caps::Capability::CAP_SYS_ADMIN) => {
                let reason = "on this kernel, probes in user code need CAP_SYS_ADMIN";
                Err(Unavailable::new(reason, "run it with sudo").into())
            }
            Ok(_) => Ok(LoadedProbe {
                fd: load(0, &mut [])?,
                multi: false,
            }),
            Err(error) => {
                let mut log = vec![0; LOG_BYTES];
                let _ = load(MULTI, &mut log);
                log::debug!("{}", gputrace_trace::text::kernel_text(&log));
                bail!("the kernel refuses the program {name} ({error}); -v shows why")
            }
        }
    }

    /// The program's code, referring to the maps that are loaded; its BTF; and whether it may sleep.
    fn relocated(&self) -> Result<(Function, OwnedFd, bool)> {
        let (mut object, name) = (Object::parse(self.object)?, self.program.name());
        let features = aya::features().btf().context("the kernel takes no BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?;
        let types = types.context("the object has no BTF")?.to_bytes();
        let types = new_object(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            // SAFETY: all zeros are valid for each member of the union.
            let load = unsafe { &mut attributes.__bindgen_anon_7 };
            (load.btf, load.btf_size) = (types.as_ptr() as u64, types.len() as u32);
        })?;
        for (_, other) in object.programs.extract_if(|known, _| known != name) {
            object.functions.remove(&other.function_key());
        }
        let maps = std::mem::take(&mut object.maps);
        let fds = maps
            .iter()
            .filter_map(|(name, map)| Some((name.as_str(), self.maps.get(name)?.as_raw_fd(), map)));
        let code = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(fds, &code)?;
        object.relocate_calls(&code)?;
        let program = object.programs.get(name).context("no such program")?;
        let function = object.functions.remove(&program.function_key());
        Ok((
            function.context("no such program")?,
            types,
            matches!(program.section, ProgramSection::UProbe { sleepable: true }),
        ))
    }
}

/// Before Linux 6.10, a multi-uprobe link for a pid fired on only one of its threads. The fix also
/// made `bpf_uprobe_multi_link_attach` refuse a negative pid before it looks at the file.
fn has_sound_links(program: &OwnedFd) -> bool {
    let error = |pid| {
        let result = link_many(program, c"/", pid, &[Place::default()]);
        result.err().and_then(|error| error.raw_os_error())
    };
    error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

fn link_many(
    program: &OwnedFd,
    path: &std::ffi::CStr,
    pid: u32,
    places: &[Place],
) -> io::Result<OwnedFd> {
    let column = |field: fn(&Place) -> u64| places.iter().map(field).collect::<Vec<_>>();
    let (offsets, cookies) = (column(|p| p.offset), column(|p| p.cookie));
    let semaphores = column(|place| place.semaphore);
    new_object(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: all zeros are valid for each member of the union.
        let link = unsafe { &mut attributes.link_create };
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        link.attach_type = MULTI;
        // SAFETY: as above.
        let many = unsafe { &mut link.__bindgen_anon_3.uprobe_multi };
        (many.path, many.pid, many.cnt) = (path.as_ptr() as u64, pid, places.len() as u32);
        (many.offsets, many.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        many.ref_ctr_offsets = semaphores.as_ptr() as u64;
    })
}

fn open_event(path: &CString, tid: Option<u32>, place: &Place) -> Result<OwnedFd> {
    let mut event = perf_event_attr {
        type_: std::fs::read_to_string(PMU)?.trim().parse()?,
        config: u64::from(u32::try_from(place.semaphore)?) << 32,
        ..perf_event_attr::default()
    };
    event.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    event.__bindgen_anon_4.probe_offset = place.offset;
    let event = match tid {
        Some(tid) => perf::open_for_process(event, tid),
        None => perf::open_on_cpu(event, 0),
    }?;
    Ok(event.into())
}

/// The link keeps the event.
fn link_one(program: &OwnedFd, event: &OwnedFd, place: &Place) -> Result<OwnedFd> {
    Ok(new_object(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: all zeros are valid for each member of the union.
        let link = unsafe { &mut attributes.link_create };
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        link.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
        link.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        link.__bindgen_anon_3.perf_event.bpf_cookie = place.cookie;
    })?)
}

fn new_object(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: these commands return a new descriptor, which nothing else owns.
    bpf(command, fill).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<i32> {
    // SAFETY: the union holds only integers.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    let (address, size) = (&raw mut attributes, size_of::<bpf_attr>());
    // SAFETY: the attributes are as large as stated, and each caller's buffers outlive the call.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as u32, address, size) };
    Ok(nix::errno::Errno::result(result)? as i32)
}
