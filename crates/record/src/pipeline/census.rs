//! The census of blocked threads. A block is reported as it ends, so those that have not are looked
//! up: at the end of a recording, and whenever a sink asks. Nothing is spent on them in between.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use gputrace_ebpf::config::{blocks, call_graph};
use gputrace_ebpf::program::Program;
use gputrace_trace::{Loss, LossClass, Time};

use super::{Feed, MAX_QUEUED_BYTES};
use crate::event::Event;
use crate::kernel::{Programs, Targets, TaskIterator, clock};

/// Reading a stack takes the lock on its address space, which a hung thread may hold for good.
const PATIENCE: Duration = Duration::from_secs(2);

/// The default finds nothing, for a recording without blocks.
#[derive(Clone, Default)]
pub struct Census {
    /// `None` if every process is one.
    targets: Option<Targets>,
    times: Option<Arc<TaskIterator>>,
    stacks: Option<Arc<Stacks>>,
}

struct Stacks {
    iterator: TaskIterator,
    ring: Mutex<RingBuf<MapData>>,
}

impl Census {
    pub fn new(programs: &Programs) -> Result<Self> {
        let config = programs.config();
        if config.blocks == 0 {
            return Ok(Self::default());
        }
        let mut census = Self {
            targets: (config.system_wide == 0).then(|| programs.targets.clone()),
            times: Some(Arc::new(programs.task_iterator(Program::Census))),
            stacks: None,
        };
        if config.blocks != blocks::GPU && config.call_graph != call_graph::NONE {
            census.stacks = Some(Arc::new(Stacks {
                iterator: programs.task_iterator(Program::CensusWithStacks),
                ring: Mutex::new(programs.ring("CENSUS_RING")?),
            }));
        }
        Ok(census)
    }

    pub fn programs(&self) -> Vec<Program> {
        let times = self.times.as_ref().map(|_| Program::Census);
        let stacks = self.stacks.as_ref().map(|_| Program::CensusWithStacks);
        stacks.into_iter().chain(times).collect()
    }

    /// Then no program need be verified.
    fn is_needless(&self) -> bool {
        self.targets.as_ref().is_some_and(Targets::have_all_exited)
    }

    /// Takes one on another thread, and then sends [`Event::CensusTaken`].
    pub(super) fn request(&self, feed: &Feed) -> std::io::Result<()> {
        let (census, feed) = (self.clone(), feed.clone());
        let take = move || {
            // Reading a stack takes a lock that the target needs.
            super::placement::leave_background();
            census.take(&feed);
            send(&feed, Event::CensusTaken { time: clock::now() });
        };
        thread::Builder::new().name("census".into()).spawn(take)?;
        Ok(())
    }

    pub fn take(&self, feed: &Feed) {
        if self.is_needless() {
            return;
        }
        let start = clock::now();
        let has_stacks = (self.stacks.clone()).map(|stacks| take_stacks(stacks, feed.clone()));
        if has_stacks != Some(true) {
            self.take_times(feed);
        }
        if has_stacks == Some(false) {
            lose(feed, LossClass::BlockedStacks, start);
        }
    }

    /// Never waits for the target.
    pub fn take_times(&self, feed: &Feed) {
        let start = clock::now();
        let run = |times: &Arc<TaskIterator>| {
            times.run(|record| send(feed, Event::Census(Box::new(record), None)))
        };
        if let Some(Err(error)) = (self.times.as_ref().filter(|_| !self.is_needless())).map(run) {
            log::warn!("cannot list the blocked threads: {error}");
            lose(feed, LossClass::BlockedThreads, start);
        }
    }
}

/// Returns whether it got to every thread. If not, the thread that reads is left behind.
fn take_stacks(stacks: Arc<Stacks>, feed: Feed) -> bool {
    // This can take longer than a thread's stack is waited for.
    if let Err(error) = stacks.iterator.verify() {
        log::warn!("cannot read the stacks of blocked threads: {error}");
        return false;
    }
    let (progress, steps) = mpsc::channel();
    let read = move || {
        // An earlier census that is stuck still has the lock.
        let mut ring = stacks.ring.try_lock().ok()?;
        let visit = |record| {
            let stack = match ring.next().and_then(|bytes| Event::decode(&bytes)) {
                Some(Event::Stack(stack)) => Some(stack),
                _ => None,
            };
            send(&feed, Event::Census(Box::new(record), stack));
            let _ = progress.send(());
            // The pause is bounded, as a pipeline that has failed takes nothing more.
            let deadline = Instant::now() + PATIENCE * 2;
            while feed.queued_bytes() > MAX_QUEUED_BYTES * 3 / 4 && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(10));
            }
        };
        stacks.iterator.run(visit).ok()
    };
    let Ok(reader) = thread::Builder::new().name("census".into()).spawn(read) else {
        return false;
    };
    let ending = std::iter::repeat_with(|| steps.recv_timeout(PATIENCE)).find_map(Result::err);
    ending == Some(RecvTimeoutError::Disconnected) && matches!(reader.join(), Ok(Some(())))
}

/// A producer that lasted would hold back the order for as long as a census is stuck.
fn send(feed: &Feed, event: Event) {
    feed.producer().send(vec![event], None);
}

fn lose(feed: &Feed, class: LossClass, start: Time) {
    send(feed, Event::Loss(Loss::new(class, 1, start..clock::now())));
}
