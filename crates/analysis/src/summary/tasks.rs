//! What is known of processes and threads, whichever window it was learnt in.

use std::collections::VecDeque;

use gputrace_trace::{Exit, Text, ThreadId};
use rustc_hash::FxHashMap;

/// A thread's items go on arriving after its exit, so this many are remembered.
const MAX_EXITED: usize = 1 << 14;
/// A bystander's exit may go unseen. Past this many, the older half is forgotten.
const MAX_TASKS: usize = 1 << 18;

#[derive(Clone, Default)]
pub struct Process {
    pub name: Option<Text>,
    /// Its samples and blocks are recorded. No item says so; only having one shows it.
    pub is_target: bool,
    /// Its switches are recorded, which `--sched target` denies a bystander.
    pub has_run: bool,
    named_at: u64,
    exited_at: Option<u64>,
}

impl Process {
    /// Whether `other`, which has its id, is a later process.
    pub fn is_replaced_by(&self, other: &gputrace_trace::Process) -> bool {
        self.exited_at.is_some_and(|time| time < other.time)
    }
}

#[derive(Default)]
pub struct Tasks {
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, gputrace_trace::Thread>,
    exited: VecDeque<Exit>,
}

impl Tasks {
    pub fn name_process(&mut self, process: &gputrace_trace::Process) {
        let known = self.process_mut(process.pid);
        if known.is_replaced_by(process) {
            *known = Process::default();
        }
        (known.name, known.named_at) = (Some(process.name.clone()), process.time);
    }

    pub fn name_thread(&mut self, thread: &gputrace_trace::Thread) {
        bound(&mut self.threads, |thread| thread.time);
        self.threads.insert(thread.id.tid, thread.clone());
    }

    pub fn exit(&mut self, exit: Exit) {
        if let Some(process) = self.processes.get_mut(&exit.thread.pid)
            && exit.last_thread
            && process.named_at <= exit.time
        {
            process.exited_at = Some(exit.time);
        }
        self.exited.push_back(exit);
        if self.exited.len() > MAX_EXITED
            && let Some(Exit {
                time,
                thread,
                last_thread,
                ..
            }) = self.exited.pop_front()
        {
            // The id may have a new owner by now.
            if self
                .threads
                .get(&thread.tid)
                .is_some_and(|known| known.time <= time)
            {
                self.threads.remove(&thread.tid);
            }
            if last_thread
                && self
                    .process(thread.pid)
                    .is_some_and(|known| known.named_at <= time)
            {
                self.processes.remove(&thread.pid);
            }
        }
    }

    pub fn process(&self, pid: u32) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub fn process_mut(&mut self, pid: u32) -> &mut Process {
        bound(&mut self.processes, |process| process.named_at);
        self.processes.entry(pid).or_default()
    }

    pub fn process_name(&self, pid: u32) -> Option<Text> {
        self.process(pid)?.name.clone()
    }

    pub fn thread_name(&self, tid: u32) -> Option<Text> {
        self.threads.get(&tid).map(|thread| thread.name.clone())
    }

    /// A thread that was never described stands for a process of its own.
    pub fn thread_id(&self, tid: u32) -> ThreadId {
        self.threads
            .get(&tid)
            .map_or(ThreadId { pid: tid, tid }, |thread| thread.id)
    }
}

fn bound<T>(tasks: &mut FxHashMap<u32, T>, time: impl Fn(&T) -> u64) {
    if tasks.len() >= MAX_TASKS {
        let mut ages: Vec<_> = tasks.iter().map(|(&id, task)| (time(task), id)).collect();
        ages.sort_unstable();
        for (_, id) in &ages[..MAX_TASKS / 2] {
            tasks.remove(id);
        }
    }
}
