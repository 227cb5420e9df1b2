//! The processes and threads that a stream has named so far. Linux gives an id to a new task once
//! its last owner has exited, so the two are kept apart.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Exit, Item, Process, Text, Thread, ThreadId};
use crate::{Pid, Tid, Time};

/// A bystander's exit may go unseen. Past this many, the older half is forgotten.
const MAX_TASKS: usize = 1 << 18;

/// Tells apart the processes that had one id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey {
    pub pid: Pid,
    born: Time,
}

#[derive(Clone, Default)]
pub struct KnownProcess {
    named: Option<Arc<Process>>,
    /// Its samples and blocks are recorded. No item says so; only having one shows it.
    pub is_target: bool,
    /// Its switches are recorded, which `--sched target` denies a bystander.
    pub has_run: bool,
    /// When it was first named, or 0 if no other process can have had its id.
    born: Time,
    exited_at: Option<Time>,
    /// The id's previous owner, whose last items may be still to come.
    previous: Option<Arc<Self>>,
}

impl KnownProcess {
    pub fn name(&self) -> Option<Text> {
        Some(self.named.as_ref()?.name.clone())
    }

    /// `kthreadd` starts them all.
    pub fn is_kernel_thread(&self) -> bool {
        (self.named.as_ref()).is_some_and(|process| process.parent == Pid(2))
    }

    /// Whether `other`, which has its id, is a later process.
    pub fn is_replaced_by(&self, other: &Process) -> bool {
        self.exited_at.is_some_and(|time| time < other.time)
    }

    fn named_at(&self) -> Time {
        self.named
            .as_ref()
            .map_or(Time::ZERO, |process| process.time)
    }
}

/// A thread's items go on arriving after its exit, so the last `EXITED` are remembered.
#[derive(Clone, Default)]
pub struct Tasks<const EXITED: usize = { 1 << 14 }> {
    processes: FxHashMap<Pid, KnownProcess>,
    threads: FxHashMap<Tid, Thread>,
    exited: VecDeque<Exit>,
    has_forgotten: bool,
}

impl<const EXITED: usize> Tasks<EXITED> {
    /// Takes up a name or an exit, and ignores any other item.
    pub fn add(&mut self, item: &Item) {
        if let Item::Process(process) = item {
            self.name_process(process);
        } else if let Item::Thread(thread) = item {
            bound(&mut self.threads, |thread| thread.time);
            self.threads.insert(thread.id.tid, thread.clone());
        } else if let Item::Exit(exit) = item {
            self.exit(*exit);
        }
    }

    fn name_process(&mut self, process: &Process) {
        let has_forgotten = self.has_forgotten;
        let known = self.process_mut(process.pid);
        if known.is_replaced_by(process) {
            known.previous = None;
            known.previous = Some(Arc::new(std::mem::take(known)));
        }
        if known.named.is_none() && (has_forgotten || known.previous.is_some()) {
            known.born = process.time;
        }
        known.named = Some(Arc::new(process.clone()));
    }

    /// In a file, an exit may follow the task that took over its id.
    fn exit(&mut self, exit: Exit) {
        if let Some(process) = self.processes.get_mut(&exit.thread.pid)
            && exit.last_thread
            && process.named_at() <= exit.time
        {
            process.exited_at = Some(exit.time);
        }
        self.exited.push_back(exit);
        if self.exited.len() > EXITED
            && let Some(exit) = self.exited.pop_front()
        {
            let (ThreadId { pid, tid }, time) = (exit.thread, exit.time);
            if self.thread(tid).is_some_and(|known| known.time <= time) {
                self.threads.remove(&tid);
            }
            if exit.last_thread && self.process(pid).is_some_and(|p| p.named_at() <= time) {
                self.has_forgotten = true;
                self.processes.remove(&pid);
            }
        }
    }

    /// The latest process with this id.
    pub fn process(&self, pid: Pid) -> Option<&KnownProcess> {
        self.processes.get(&pid)
    }

    pub fn process_mut(&mut self, pid: Pid) -> &mut KnownProcess {
        bound(&mut self.processes, KnownProcess::named_at);
        self.processes.entry(pid).or_default()
    }

    pub fn process_name(&self, pid: Pid) -> Option<Text> {
        self.process(pid)?.name()
    }

    /// The process that had the id at `time`.
    #[inline]
    pub fn key(&self, pid: Pid, time: Time) -> ProcessKey {
        let born = self
            .process(pid)
            .map_or(Time::ZERO, |known| match &known.previous {
                Some(previous) if time < known.born => previous.born,
                _ => known.born,
            });
        ProcessKey { pid, born }
    }

    pub fn name_of(&self, key: ProcessKey) -> Option<Text> {
        let mut owners =
            std::iter::successors(self.process(key.pid), |known| known.previous.as_deref());
        owners.find(|known| known.born == key.born)?.name()
    }

    pub fn thread(&self, tid: Tid) -> Option<&Thread> {
        self.threads.get(&tid)
    }

    pub fn thread_name(&self, tid: Tid) -> Option<Text> {
        Some(self.thread(tid)?.name.clone())
    }

    /// A thread that was never described stands for a process of its own.
    pub fn thread_id(&self, tid: Tid) -> ThreadId {
        self.thread(tid)
            .map_or(ThreadId::main(tid.as_pid()), |thread| thread.id)
    }

    pub fn count(&self) -> usize {
        self.processes.len() + self.threads.len()
    }

    /// The items that name every task anew at `time`.
    pub fn restate(&self, time: Time) -> impl Iterator<Item = Item> {
        let named = self
            .processes
            .values()
            .filter_map(|known| known.named.as_deref());
        let processes = named.map(move |process| {
            Item::Process(Box::new(Process {
                time,
                ..process.clone()
            }))
        });
        let threads = self.threads.values().cloned();
        processes.chain(threads.map(move |thread| Item::Thread(Thread { time, ..thread })))
    }
}

fn bound<Id: Copy + Ord + Hash, T>(tasks: &mut FxHashMap<Id, T>, time: impl Fn(&T) -> Time) {
    if tasks.len() >= MAX_TASKS {
        let mut ages: Vec<_> = tasks.iter().map(|(&id, task)| (time(task), id)).collect();
        ages.sort_unstable();
        for (_, id) in &ages[..MAX_TASKS / 2] {
            tasks.remove(id);
        }
    }
}
