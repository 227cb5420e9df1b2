//! A thread that puts probes into targets as they map files, for the sources that probe user code.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use gputrace_stacks::{Change, Files, MappedFile};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::Start;
use super::process::snapshot;
use crate::kernel::finish_detaching;
use crate::pipeline::Worker;

const IDLE_TICK: Duration = Duration::from_secs(1);
/// Most children run another program sooner than this, and need none of their parent's probes.
const FORK_GRACE: Duration = Duration::from_millis(5);
/// The thread races a program to its first call.
const NICENESS: i32 = -20;

/// Decides which probes are in which process.
pub trait Placer: Send + 'static {
    /// May come more than once for a mapping.
    fn mapped(&mut self, file: &MappedFile);
    fn exited(&mut self, pid: u32);
    /// Whether a child of this process may need probes.
    fn follows(&self, pid: u32) -> bool;
    /// A record from the source's ring.
    fn record(&mut self, bytes: &[u8]);
    /// Lines for the user, as of now.
    fn notes(&self) -> Vec<String>;
}

#[derive(Default)]
pub struct Placing {
    worker: Option<Worker<Box<dyn Placer>>>,
    /// Kept after the thread has stopped, so that detaching does not hold up the trace.
    stopped: Option<Box<dyn Placer>>,
    /// As of the thread's last round of work.
    notes: Arc<Mutex<Vec<String>>>,
}

impl Placing {
    pub fn start(name: &str, start: &mut Start, ring: &str, placer: impl Placer) -> Result<Self> {
        let (mut ring, files) = (start.programs.ring(ring)?, start.files.clone());
        let bell = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?);
        let (sender, changes) = mpsc::channel();
        let rope = bell.clone();
        files.watchers.add(move |change| {
            if sender.send(change).is_ok() {
                let _ = rope.write(1);
            }
        });
        let mut placer: Box<dyn Placer> = Box::new(placer);
        let notes = Arc::<Mutex<_>>::default();
        let board = notes.clone();
        let worker = Worker::spawn(name, move |waiter| {
            // SAFETY: the call takes no pointer. On Linux it affects this thread alone.
            unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
            waiter.watch(bell.as_fd())?;
            waiter.watch(ring.as_fd())?;
            let (mut forks, mut tick) = (Forks::default(), Duration::ZERO);
            while waiter.wait(tick) {
                let mut has_worked = false;
                for change in changes.try_iter() {
                    has_worked = true;
                    match change {
                        Change::Mapped(file) => placer.mapped(&file),
                        Change::Forked { parent, child } => forks.note(parent, child, &*placer),
                        Change::Exited(pid) => placer.exited(pid),
                        Change::Rings { .. } => {}
                    }
                }
                while let Some(record) = ring.next() {
                    has_worked = true;
                    placer.record(&record);
                }
                if has_worked {
                    *board.lock().unwrap_or_else(PoisonError::into_inner) = placer.notes();
                }
                tick = forks.follow(&files);
            }
            // A process may be stopped until its record is read.
            while let Some(record) = ring.next() {
                placer.record(&record);
            }
            Ok(placer)
        })?;
        Ok(Self {
            worker: Some(worker),
            stopped: None,
            notes,
        })
    }

    pub fn stop(&mut self) {
        match self.worker.take().map(|mut worker| worker.finish()) {
            Some(Ok(placer)) => self.stopped = Some(placer),
            Some(Err(error)) => log::warn!("probes may be missing: {error:#}"),
            None => {}
        }
    }

    pub fn notes(&self) -> Vec<String> {
        match &self.stopped {
            Some(placer) => placer.notes(),
            None => (self.notes.lock().unwrap_or_else(PoisonError::into_inner)).clone(),
        }
    }
}

impl Drop for Placing {
    fn drop(&mut self) {
        self.stop();
        if self.stopped.take().is_some() {
            finish_detaching();
        }
    }
}

/// A child has its parent's libraries, but not its probes.
#[derive(Default)]
struct Forks(VecDeque<(Instant, u32)>);

impl Forks {
    fn note(&mut self, parent: u32, child: u32, placer: &dyn Placer) {
        if placer.follows(parent) || self.0.iter().any(|fork| fork.1 == parent) {
            self.0.push_back((Instant::now(), child));
        }
    }

    /// Returns how soon to call again.
    fn follow(&mut self, files: &Files) -> Duration {
        while let Some((_, child)) = self.0.pop_front_if(|fork| fork.0.elapsed() >= FORK_GRACE) {
            for mapping in snapshot::mappings(child, 0) {
                // This announces the mapping.
                files.open(&mapping, &[]);
            }
        }
        match self.0.is_empty() {
            true => IDLE_TICK,
            false => FORK_GRACE,
        }
    }
}

/// The files that a process has code from: the one at an address, or all.
pub fn mapped_files(files: &Files, pid: u32, address: Option<u64>) -> Vec<MappedFile> {
    let mappings = snapshot::mappings(pid, 0).into_iter();
    mappings
        .filter(|mapping| address.is_none_or(|address| mapping.range.contains(&address)))
        .filter_map(|mapping| Some(MappedFile::new(&mapping, files.open(&mapping, &[])?)))
        .collect()
}

/// A process's exit may have been announced before one of its mappings.
pub fn has_ended(pid: u32) -> bool {
    snapshot::mappings(pid, 0).is_empty()
}
