//! A thread that puts probes into targets as they map files, for the sources that probe user code.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeBounds;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use gputrace_correlate::{Subject, Unwatched};
use gputrace_stacks::{Change, Files, MappedFile, Mapping, live_thread};
use gputrace_trace::{Nanos, Pid, ThreadId, Time, lock};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::Start;
use super::placed::Placed;
use crate::event::Event;
use crate::kernel::{clock, finish_detaching};
use crate::pipeline::{Feed, Worker};

/// Most children run another program sooner than this, and need none of their parent's probes.
const FORK_GRACE: Duration = Duration::from_millis(5);
/// The thread races a program to its first call.
const NICENESS: i32 = -20;

/// Decides which probes are in which process, and marks the stretches in which they were not.
pub trait Placer: Send + 'static {
    /// What is lost while probes that were in place do not work.
    const SUBJECT: Subject;

    /// May come more than once for a mapping.
    fn mapped(&mut self, file: &MappedFile);
    fn exited(&mut self, pid: Pid);
    /// Whether this process has needed probes.
    fn follows(&self, pid: Pid) -> bool;
    /// What a child of this process may do unseen before it has probes of its own.
    fn missed_in_child(&self, parent: Pid) -> Option<Subject>;
    fn placed(&mut self, pid: Pid) -> impl Iterator<Item = &mut Placed>;
    fn gaps(&self) -> &Gaps;
    /// A record from the source's ring.
    fn record(&mut self, bytes: &[u8]);
    /// Lines for the user, as of now.
    fn notes(&self) -> Vec<String>;
}

/// Reports the stretches in which a process ran without its probes.
pub struct Gaps {
    feed: Feed,
    /// By process: what could not be probed in it, and since when.
    lasting: RefCell<BTreeMap<Pid, (Subject, Time)>>,
    stopped_at: Arc<AtomicU64>,
}

impl Gaps {
    pub fn new(feed: Feed) -> Self {
        let stopped_at = Arc::new(AtomicU64::new(u64::MAX));
        Self {
            feed,
            lasting: RefCell::default(),
            stopped_at,
        }
    }

    /// The stretch ends with the process or the recording.
    pub fn mark_lasting(&self, subject: Subject, pid: Pid, start: Time) {
        self.lasting
            .borrow_mut()
            .entry(pid)
            .or_insert((subject, start));
    }

    fn end_lasting(&self, pids: impl RangeBounds<Pid>) {
        for (pid, (subject, start)) in self.lasting.borrow_mut().extract_if(pids, |_, _| true) {
            self.mark(subject, pid, start);
        }
    }

    /// The stretch ends now, or with the recording.
    pub fn mark(&self, subject: Subject, pid: Pid, start: Time) {
        let end = clock::now().min(Time(self.stopped_at.load(Relaxed)));
        let stretch = Unwatched {
            subject,
            pid,
            start,
            end,
        };
        let events = vec![Event::Unwatched(Box::new(stretch))];
        self.feed.producer().send(events, None);
    }
}

enum Message<P> {
    Change(Change),
    Work(Box<dyn FnOnce(&mut P) + Send>),
}

/// Sends to the thread, and wakes it.
pub struct Mailbox<P> {
    sender: mpsc::Sender<Message<P>>,
    eventfd: Arc<EventFd>,
}

impl<P> Mailbox<P> {
    /// Has the thread do this, or drops it if the thread has stopped.
    pub fn ask(&self, work: impl FnOnce(&mut P) + Send + 'static) {
        self.send(Message::Work(Box::new(work)));
    }

    fn send(&self, message: Message<P>) {
        if self.sender.send(message).is_ok() {
            let _ = self.eventfd.write(1);
        }
    }
}

pub struct Placing<P> {
    pub mailbox: Arc<Mailbox<P>>,
    worker: Option<Worker<P>>,
    /// Kept after the thread has stopped, so that detaching does not hold up the trace.
    stopped: Option<P>,
    stopped_at: Arc<AtomicU64>,
    /// There will be no trace, so the thread leaves its remaining work undone.
    is_abandoned: Arc<AtomicBool>,
    /// As of the thread's last round of work.
    notes: Arc<Mutex<Vec<String>>>,
}

impl<P: Placer> Placing<P> {
    pub fn start(name: &str, start: &mut Start, ring: &str, mut placer: P) -> Result<Self> {
        let (mut ring, files) = (start.programs.ring(ring)?, start.files.clone());
        let eventfd = Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?);
        let (sender, messages) = mpsc::channel();
        let mailbox = Arc::new(Mailbox {
            sender,
            eventfd: eventfd.clone(),
        });
        let watcher = mailbox.clone();
        (files.watchers).add(move |change| watcher.send(Message::Change(change)));
        let stopped_at = placer.gaps().stopped_at.clone();
        let (notes, is_abandoned) = (Arc::<Mutex<_>>::default(), Arc::<AtomicBool>::default());
        let (shared_notes, abandoned) = (notes.clone(), is_abandoned.clone());
        let worker = Worker::spawn(name, move |waiter| {
            crate::process::set_niceness(NICENESS);
            waiter.watch(eventfd.as_fd())?;
            waiter.watch(ring.as_fd())?;
            let (mut forks, mut tick) = (Forks::default(), Duration::ZERO);
            loop {
                // The last round finds what ran without probes just before the end.
                let is_last = !waiter.wait(tick);
                forks.follow(&files, &placer, is_last);
                while !abandoned.load(Relaxed) {
                    // A held thread goes on only when its earlier requests have been met too.
                    let message = messages.try_recv();
                    while let Some(record) = ring.next() {
                        placer.record(&record);
                    }
                    match message {
                        Ok(Message::Change(change)) => follow(change, &mut placer, &mut forks),
                        Ok(Message::Work(work)) => work(&mut placer),
                        Err(_) => break,
                    }
                }
                if is_last {
                    forks.follow(&files, &placer, true);
                    placer.gaps().end_lasting(..);
                    return Ok(placer);
                }
                *lock(&shared_notes) = placer.notes();
                tick = match forks.0.is_empty() {
                    true => Duration::MAX,
                    false => FORK_GRACE,
                };
            }
        })?;
        Ok(Self {
            mailbox,
            worker: Some(worker),
            stopped: None,
            stopped_at,
            is_abandoned,
            notes,
        })
    }

    pub fn notes(&self) -> Vec<String> {
        match &self.stopped {
            Some(placer) => placer.notes(),
            None => lock(&self.notes).clone(),
        }
    }
}

impl<P> Placing<P> {
    pub fn stop(&mut self) {
        self.stopped_at.fetch_min(clock::now().0, Relaxed);
        match self.worker.take().map(|mut worker| worker.finish()) {
            Some(Ok(placer)) => self.stopped = Some(placer),
            Some(Err(error)) => log::warn!("probes may be missing: {error:#}"),
            None => {}
        }
    }
}

impl<P> Drop for Placing<P> {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Relaxed);
        self.stop();
        if self.stopped.take().is_some() {
            finish_detaching();
        }
    }
}

fn follow<P: Placer>(change: Change, placer: &mut P, forks: &mut Forks) {
    match change {
        Change::Mapped(file) => placer.mapped(&file),
        Change::Forked {
            time,
            parent,
            child,
        } => forks.note(time, parent, child, placer),
        Change::Exited { time, thread } if placer.follows(thread.pid) => {
            let pid = thread.pid;
            let Some(tid) = live_thread(pid) else {
                placer.gaps().end_lasting(pid..=pid);
                return placer.exited(pid);
            };
            let (mut kept_working, mut has_failed) = (true, false);
            for placed in placer.placed(pid).filter(|p| p.depends_on(thread.tid)) {
                match placed.hand_over(ThreadId { pid, tid }) {
                    Ok(worked) => kept_working &= worked,
                    Err(error) => {
                        log::debug!("probes in {pid}: {error:#}");
                        has_failed = true;
                    }
                }
            }
            if has_failed && live_thread(pid) == Some(tid) {
                placer.gaps().mark_lasting(P::SUBJECT, pid, time);
            } else if has_failed || !kept_working {
                placer.gaps().mark(P::SUBJECT, pid, time);
            }
        }
        Change::Exited { .. } | Change::Rings { .. } | Change::Barrier(_) => {}
    }
}

struct Fork {
    time: Time,
    child: Pid,
    missed: Option<Subject>,
}

/// A child has its parent's libraries, but not its probes.
#[derive(Default)]
struct Forks(VecDeque<Fork>);

impl Forks {
    fn note(&mut self, time: Time, parent: Pid, child: Pid, placer: &impl Placer) {
        let missed = match self.0.iter().find(|fork| fork.child == parent) {
            Some(earlier) => earlier.missed,
            None if placer.follows(parent) => placer.missed_in_child(parent),
            None => return,
        };
        self.0.push_back(Fork {
            time,
            child,
            missed,
        });
    }

    fn follow(&mut self, files: &Files, placer: &impl Placer, is_last: bool) {
        let due = clock::now() - Nanos::from(FORK_GRACE);
        while let Some(fork) = self.0.pop_front_if(|fork| is_last || fork.time <= due) {
            // This announces the mappings. The child may have run its parent's code and be gone.
            mapped_files(files, fork.child, None, fork.time);
            if let Some(subject) = fork.missed {
                placer.gaps().mark(subject, fork.child, fork.time);
            }
        }
    }
}

/// The files that a process has had code from since `time`: the one at an address, or all.
pub fn mapped_files(files: &Files, pid: Pid, address: Option<u64>, time: Time) -> Vec<MappedFile> {
    let mappings = Mapping::executable(pid, time).into_iter();
    mappings
        .filter(|mapping| address.is_none_or(|address| mapping.range.contains(&address)))
        .filter_map(|mapping| Some(MappedFile::new(&mapping, files.open(&mapping, &[])?)))
        .collect()
}
