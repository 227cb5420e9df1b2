//! Programs on probes in user code.

mod detach;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use aya_obj::generated::{bpf_attach_type, bpf_cmd};
use bytemuck::Pod;
use gputrace_ebpf::program::Program;
use gputrace_trace::{Pid, ThreadId, Tid};
use perf_event_open_sys::bindings::perf_event_attr;

pub use self::detach::{UserLink, finish_detaching};
use super::object::{Object, Verified};
use super::{Unavailable, perf, privileges, syscall};

const PMU: &str = "/sys/bus/event_source/devices/uprobe/type";
const MULTI: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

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
    object: Arc<Object>,
    program: Program,
}

impl Verified {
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
            let pid = thread.map_or(Pid::NONE, |thread| thread.pid);
            link.push(link_many(&self.fd, &path, pid, places)?);
        } else {
            for place in places {
                let event = open_event(&path, thread.map(|thread| thread.tid), place)?;
                link.push(syscall::link_event(&self.fd, &event, place.cookie)?);
            }
        }
        Ok(link)
    }

    /// A link of many probes runs its program in every thread, but has breakpoints written only
    /// while the main thread lives (`uprobe_multi_link_filter`). These perf events, which run
    /// nothing, have them written for another thread. Other links need none.
    pub fn keep(&self, file: &Path, tid: Tid, places: &[Place]) -> Result<Option<UserLink>> {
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
    pub(super) fn new(object: Arc<Object>, program: Program) -> Self {
        Self { object, program }
    }

    /// Has the kernel verify the program now, and not at its first use.
    pub fn verified(self) -> Result<Self> {
        self.loaded()?;
        Ok(self)
    }

    pub fn loaded(&self) -> Result<Arc<Verified>> {
        self.object.verified(self.program)
    }

    /// Sets an entry of one of the object's maps, whose key and value must be of these sizes.
    pub fn set<K: Pod, V: Pod>(&self, map: &str, key: &K, value: &V) -> Result<()> {
        self.object.set(map, key, value)
    }
}

/// Loads a program for links of many probes (Linux 6.6) if they work here, and says whether they
/// do. `load` takes the type of attachment, which a kernel that does not know it ignores.
pub(super) fn load(load: impl Fn(u32) -> Result<OwnedFd>) -> Result<(OwnedFd, bool)> {
    let program = load(MULTI)?;
    if has_sound_links(&program) {
        Ok((program, true))
    } else if privileges::has(caps::Capability::CAP_SYS_ADMIN) {
        Ok((load(0)?, false))
    } else {
        let reason = "on this kernel, probes in user code need CAP_SYS_ADMIN";
        Err(Unavailable::new(reason, "run it with sudo").into())
    }
}

/// Before Linux 6.10, a multi-uprobe link for a pid fired on only one of its threads. The fix also
/// made `bpf_uprobe_multi_link_attach` refuse a negative pid before it looks at the file.
fn has_sound_links(program: &OwnedFd) -> bool {
    let error = |pid| {
        let result = link_many(program, c"/", pid, &[Place::default()]);
        result.err().and_then(|error| error.raw_os_error())
    };
    error(Pid::NONE) == Some(libc::EBADF) && error(Pid(u32::MAX)) == Some(libc::EINVAL)
}

fn link_many(
    program: &OwnedFd,
    path: &std::ffi::CStr,
    pid: Pid,
    places: &[Place],
) -> io::Result<OwnedFd> {
    let column = |field: fn(&Place) -> u64| places.iter().map(field).collect::<Vec<_>>();
    let (offsets, cookies) = (column(|p| p.offset), column(|p| p.cookie));
    let semaphores = column(|place| place.semaphore);
    syscall::create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: all zeros are valid for each member of the union.
        let link = unsafe { &mut attributes.link_create };
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        link.attach_type = MULTI;
        // SAFETY: as above.
        let many = unsafe { &mut link.__bindgen_anon_3.uprobe_multi };
        (many.path, many.pid, many.cnt) = (path.as_ptr() as u64, pid.0, places.len() as u32);
        (many.offsets, many.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        many.ref_ctr_offsets = semaphores.as_ptr() as u64;
    })
}

fn open_event(path: &CString, tid: Option<Tid>, place: &Place) -> Result<OwnedFd> {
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
