//! Processes and threads, which each segment names again when it first mentions them.

use gputrace_proto::{ProcessTree, process_tree, trace_packet::Data};
use rustc_hash::FxHashMap;

use super::Chunk;
use crate::timeline::{Exit, Process, Thread, ThreadId};
use crate::{Pid, Tid};

struct Known<T> {
    task: T,
    named_in_segment: bool,
    /// Kept for one more segment, since a task's last switch follows its exit.
    exited: bool,
}

impl<T> Known<T> {
    fn new(task: T) -> Self {
        Self {
            task,
            named_in_segment: true,
            exited: false,
        }
    }

    /// Returns whether to keep it.
    fn end_segment(&mut self) -> bool {
        std::mem::take(&mut self.named_in_segment) || !self.exited
    }
}

#[derive(Default)]
pub struct Tasks {
    processes: FxHashMap<Pid, Known<Process>>,
    threads: FxHashMap<Tid, Known<Thread>>,
    /// A bit for each id whose owner has gone, however long ago, in words of 64.
    vacated: FxHashMap<u32, u64>,
}

impl Tasks {
    pub fn set_process(&mut self, chunk: &mut Chunk, process: &Process) {
        write_process(chunk, process, None);
        self.processes
            .insert(process.pid, Known::new(process.clone()));
    }

    pub fn set_thread(&mut self, chunk: &mut Chunk, thread: &Thread) {
        write_thread(chunk, thread, None);
        self.threads
            .insert(thread.id.tid, Known::new(thread.clone()));
    }

    pub fn exit(&mut self, exit: &Exit) {
        if let Some(thread) = self.threads.get_mut(&exit.thread.tid) {
            thread.exited = true;
        }
        if let Some(process) = self.processes.get_mut(&exit.thread.pid) {
            process.exited |= exit.last_thread;
        }
        // A main thread's id stays its process's, and passes to a thread that calls exec.
        let ThreadId { pid, tid } = exit.thread;
        let main = pid.main_thread();
        for Tid(id) in [
            (tid != main).then_some(tid),
            exit.last_thread.then_some(main),
        ]
        .into_iter()
        .flatten()
        {
            *self.vacated.entry(id / 64).or_default() |= 1 << (id % 64);
        }
    }

    pub fn take_vacated(&mut self, Tid(id): Tid) -> bool {
        let bit = 1 << (id % 64);
        let word = self.vacated.get_mut(&(id / 64));
        word.is_some_and(|word| std::mem::replace(word, *word & !bit) & bit != 0)
    }

    pub fn has_exited(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.exited)
    }

    /// Returns the thread's name, which is empty if it is not known.
    pub fn mention(&mut self, chunk: &mut Chunk, tid: Tid) -> &str {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return if tid == Tid::NONE { "swapper" } else { "" };
        };
        if !std::mem::replace(&mut thread.named_in_segment, true) {
            if let Some(process) = self.processes.get_mut(&thread.task.id.pid)
                && !std::mem::replace(&mut process.named_in_segment, true)
            {
                write_process(chunk, &process.task, Some(true));
            }
            write_thread(chunk, &thread.task, Some(true));
        }
        &thread.task.name
    }

    pub fn end_segment(&mut self) {
        self.processes.retain(|_, process| process.end_segment());
        self.threads.retain(|_, thread| thread.end_segment());
    }
}

fn write_process(chunk: &mut Chunk, process: &Process, repeat: Option<bool>) {
    // Perfetto names a process by its first argument.
    let name = [process.name.to_string()];
    let processes = vec![process_tree::Process {
        pid: Some(process.pid.0 as i32),
        ppid: Some(process.parent.0 as i32),
        cmdline: name
            .into_iter()
            .chain(process.arguments.iter().cloned())
            .collect(),
    }];
    let tree = ProcessTree {
        processes,
        threads: Vec::new(),
        repeat,
    };
    chunk.push(Some(process.time), Data::ProcessTree(tree));
}

fn write_thread(chunk: &mut Chunk, thread: &Thread, repeat: Option<bool>) {
    let threads = vec![process_tree::Thread {
        tid: Some(thread.id.tid.0 as i32),
        name: Some(thread.name.to_string()),
        tgid: Some(thread.id.pid.0 as i32),
    }];
    let tree = ProcessTree {
        processes: Vec::new(),
        threads,
        repeat,
    };
    chunk.push(Some(thread.time), Data::ProcessTree(tree));
}
