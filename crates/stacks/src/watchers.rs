//! Tells sources of the targets' code as soon as it is seen, ahead of the time order, so that they
//! can put probes in it before it runs.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use gputrace_trace::{Pid, ThreadId, Time};

use super::binary::Binary;
use super::files::Inode;
use super::spaces::Mapping;

#[derive(Clone)]
pub struct MappedFile {
    /// When it was mapped, or else when the process became a target.
    pub time: Time,
    pub pid: Pid,
    pub inode: Inode,
    pub binary: Arc<Binary>,
    pub range: Range<u64>,
    pub offset: u64,
}

impl MappedFile {
    pub fn new(mapping: &Mapping, binary: Arc<Binary>) -> Self {
        Self {
            time: mapping.time,
            pid: mapping.pid,
            inode: mapping.inode,
            binary,
            range: mapping.range.clone(),
            offset: mapping.offset,
        }
    }

    /// Where in the file an address in `range` is.
    pub fn offset_of(&self, address: u64) -> u64 {
        (address - self.range.start).wrapping_add(self.offset)
    }
}

/// A mapping may be announced more than once. Forks and exits are those of every process.
#[derive(Clone)]
pub enum Change {
    Mapped(MappedFile),
    /// A target has mapped a page of the SDK's shared memory.
    Rings {
        time: Time,
        pid: Pid,
        range: Range<u64>,
    },
    Forked {
        time: Time,
        parent: Pid,
        child: Pid,
    },
    Exited {
        time: Time,
        thread: ThreadId,
    },
    /// A watcher drops it once it has dealt with the changes before it.
    Barrier(Arc<()>),
}

type Watcher = Box<dyn Fn(Change) + Send>;

#[derive(Clone, Default)]
pub struct Watchers(Arc<Mutex<Vec<Watcher>>>);

impl Watchers {
    /// `watcher` must not block.
    pub fn add(&self, watcher: impl Fn(Change) + Send + 'static) {
        let mut watchers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        watchers.push(Box::new(watcher));
    }

    pub fn tell(&self, change: Change) {
        let watchers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        watchers.iter().for_each(|watcher| watcher(change.clone()));
    }
}
