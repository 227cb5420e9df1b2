//! Probes in one mapped file, which last for as long as any thread of its process does.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use gputrace_stacks::{Binary, MappedFile, live_thread};
use gputrace_trace::{ThreadId, Tid, lock};

use crate::kernel::{LoadedProbe, Place, UserLink, UserProbe};

const INT3: u8 = 0xcc;

/// The inode numbers and offsets that have had a probe of ours, in any process. A forked child has
/// its parent's breakpoint instructions there.
static PROBED: Mutex<BTreeSet<(u64, u64)>> = Mutex::new(BTreeSet::new());

/// Where probes are about to go.
pub struct Destination<'a> {
    pub file: &'a MappedFile,
    /// `None` for every process.
    thread: Option<ThreadId>,
    /// The process's memory, if a debugger is attached to it.
    debugged: Option<File>,
}

impl<'a> Destination<'a> {
    /// `None` if the process has ended.
    pub fn in_process(file: &'a MappedFile) -> Option<Self> {
        let (pid, tid) = (file.pid, live_thread(file.pid)?);
        let memory = || File::open(format!("/proc/{tid}/mem")).ok();
        Some(Self {
            file,
            thread: Some(ThreadId { pid, tid }),
            debugged: is_debugged(tid).then(memory).flatten(),
        })
    }

    pub fn everywhere(file: &'a MappedFile) -> Self {
        Self {
            file,
            thread: None,
            debugged: None,
        }
    }

    pub fn place(&self, program: &mut UserProbe, places: &[Place]) -> Result<Placed> {
        let mut probed = lock(&PROBED);
        let key = |place: &Place| (self.file.inode.number, place.offset);
        // A probe would swallow the breakpoint's traps, and erase it as it is taken out.
        let is_taken = |place| self.has_int3(place) && !probed.contains(&key(place));
        ensure!(
            !places.iter().any(is_taken),
            "a debugger has a breakpoint there"
        );
        probed.extend(places.iter().map(key));
        drop(probed);

        let (program, binary) = (program.loaded()?, self.file.binary.clone());
        let link = program.attach(&binary.open_path(), self.thread, places)?;
        let mut placed = Placed {
            program,
            binary,
            places: places.to_vec(),
            thread: self.thread,
            link,
            keeper: None,
        };
        if let Some(thread) = self
            .thread
            .filter(|thread| thread.tid != thread.pid.main_thread())
        {
            placed.keep_through(thread)?;
        }
        Ok(placed)
    }

    fn has_int3(&self, place: &Place) -> bool {
        let (file, mut byte) = (self.file, [0]);
        let address = (file.range.start).wrapping_add(place.offset.wrapping_sub(file.offset));
        (self.debugged.as_ref()).is_some_and(|memory| {
            file.range.contains(&address)
                && memory.read_exact_at(&mut byte, address).is_ok()
                && byte == [INT3]
        })
    }
}

/// Whether it has a tracer other than a thread of ours that is holding it.
fn is_debugged(tid: Tid) -> bool {
    let status = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mut tracers = status
        .lines()
        .filter_map(|l| l.strip_prefix("TracerPid:\t"));
    tracers.any(|tid| tid != "0" && !Path::new("/proc/self/task").join(tid).exists())
}

/// Dropping it takes the probes out.
///
/// The kernel keeps a probe in a process while one chosen thread has that process's memory
/// (`uprobe_perf_filter`, `uprobe_multi_link_filter`), so another must take over when it exits.
pub struct Placed {
    program: Arc<LoadedProbe>,
    binary: Arc<Binary>,
    places: Vec<Place>,
    thread: Option<ThreadId>,
    link: UserLink,
    /// See [`LoadedProbe::keep`].
    keeper: Option<UserLink>,
}

impl Placed {
    pub fn depends_on(&self, tid: Tid) -> bool {
        self.thread.is_some_and(|thread| thread.tid == tid)
    }

    /// Follows its thread's exit. Returns whether the probes went on working meanwhile.
    pub fn hand_over(&mut self, thread: ThreadId) -> Result<bool> {
        // On failure too, so that the exit of `thread`, which may be the cause, brings another try.
        self.thread = Some(thread);
        self.keep_through(thread)?;
        if self.keeper.is_none() {
            let path = self.binary.open_path();
            self.link = self.program.attach(&path, Some(thread), &self.places)?;
        }
        Ok(self.keeper.is_some())
    }

    fn keep_through(&mut self, thread: ThreadId) -> Result<()> {
        let path = self.binary.open_path();
        self.keeper = (self.program.keep(&path, thread.tid, &self.places))
            .context("its main thread has exited, and no other takes probes")?;
        Ok(())
    }
}
