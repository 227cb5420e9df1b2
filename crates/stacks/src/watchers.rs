//! Tells sources of the targets' code as soon as it is seen, ahead of the time order, so that they
//! can put probes in it before it runs.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use gputrace_trace::{Pid, ThreadId, Time, lock};
use rustc_hash::FxHashSet;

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

/// A mapping may be announced more than once. Forks and exits may be those of any process.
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
pub struct Watchers(Arc<Mutex<Audience>>);

#[derive(Default)]
struct Audience {
    watchers: Vec<Watcher>,
    /// The low bits of each pid that they have heard of. Nothing is forgotten, as a pid that is here
    /// by mistake costs only a wake-up.
    known: FxHashSet<u16>,
}

impl Watchers {
    /// `watcher` must not block.
    pub fn add(&self, watcher: impl Fn(Change) + Send + 'static) {
        let mut audience = lock(&self.0);
        audience.watchers.push(Box::new(watcher));
    }

    /// Their threads preempt the target, so they are not woken for a stranger's fork or exit.
    pub fn tell(&self, change: Change) {
        let mut audience = lock(&self.0);
        let Audience { watchers, known } = &mut *audience;
        match change {
            Change::Mapped(MappedFile { pid, .. }) | Change::Rings { pid, .. } => {
                known.insert(pid.0 as u16);
            }
            Change::Forked { parent, child, .. } if known.contains(&(parent.0 as u16)) => {
                known.insert(child.0 as u16);
            }
            Change::Exited { thread, .. } if known.contains(&(thread.pid.0 as u16)) => {}
            Change::Forked { .. } | Change::Exited { .. } => return,
            Change::Barrier(_) => {}
        }
        watchers.iter().for_each(|watcher| watcher(change.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_process_and_its_descendants_are_heard_to_end() {
        let (watchers, (sender, heard)) = (Watchers::default(), std::sync::mpsc::channel());
        watchers.add(move |change| {
            if let Change::Exited { thread, .. } = change {
                sender.send(thread.pid.0).unwrap();
            }
        });
        let (time, pid, range) = (Time::ZERO, Pid(10), 0..1);
        watchers.tell(Change::Rings { time, pid, range });
        for (parent, child) in [(10, 11), (11, 12), (20, 21)] {
            let (parent, child) = (Pid(parent), Pid(child));
            watchers.tell(Change::Forked {
                time,
                parent,
                child,
            });
        }
        for pid in [10, 11, 12, 20, 21].map(Pid) {
            let thread = ThreadId {
                pid,
                tid: pid.main_thread(),
            };
            watchers.tell(Change::Exited { time, thread });
        }
        assert_eq!(Vec::from_iter(heard.try_iter()), [10, 11, 12]);
    }
}
