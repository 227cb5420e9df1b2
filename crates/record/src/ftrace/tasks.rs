//! Threads, their names and their processes, as far as a capture tells them.

use bytemuck::Zeroable;
use gputrace_correlate::Correlators;
use gputrace_ebpf::record::{TaskRecord, flag, kind};
use gputrace_trace::text::kernel_buffer;
use gputrace_trace::{Pid, ThreadId, Tid};
use rustc_hash::FxHashMap;

use super::event::Task;
use super::line::Header;
use super::survey::{FirstSight, Survey};

/// Past this many threads, they are forgotten and learnt anew.
pub const MAX_THREADS: usize = 1 << 18;

/// A task's `comm`.
pub type Name = [u8; 16];

#[derive(Clone, Copy)]
struct Thread {
    pid: Pid,
    name: Name,
    /// Its last switch is still to come, and must not bring it back.
    has_exited: bool,
}

pub struct Tasks<'a> {
    survey: &'a Survey,
    threads: FxHashMap<Tid, Thread>,
    /// The number of living threads that are known of each process.
    living: FxHashMap<Pid, u32>,
}

impl<'a> Tasks<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        Self {
            survey,
            threads: FxHashMap::default(),
            living: FxHashMap::default(),
        }
    }

    /// A thread whose process the capture does not give is shown as a process of its own.
    pub fn id(&self, tid: Tid) -> ThreadId {
        let known = self.threads.get(&tid).map(|thread| thread.pid);
        let pid = known.or(self.first_sight(tid).pid).unwrap_or(tid.as_pid());
        ThreadId { pid, tid }
    }

    /// Introduces the task that was running. The name in a header gives way to any in an event's fields.
    pub fn current(&mut self, header: &Header, out: &mut Correlators) -> ThreadId {
        let tid = header.tid;
        let known = self.threads.get(&tid);
        if tid != Tid::NONE
            && known.is_none_or(|known| header.pid.is_some_and(|pid| pid != known.pid))
        {
            let printed = header.name.map(|name| kernel_buffer(name.as_bytes()));
            let name = (known.map(|known| known.name))
                .or(self.first_sight(tid).name)
                .or(printed);
            let pid = header.pid.unwrap_or(self.id(tid).pid);
            self.set(
                header,
                kind::SEEN,
                ThreadId { pid, tid },
                name,
                Pid::NONE,
                out,
            );
        }
        self.id(tid)
    }

    /// A task that an event's fields name.
    pub fn named(&mut self, header: &Header, task: Task, out: &mut Correlators) {
        let name = kernel_buffer(task.name.as_bytes());
        let known = self.threads.get(&task.tid);
        if task.tid != Tid::NONE && known.is_none_or(|known| known.name != name) {
            self.set(
                header,
                kind::SEEN,
                self.id(task.tid),
                Some(name),
                Pid::NONE,
                out,
            );
        }
    }

    pub fn fork(
        &mut self,
        header: &Header,
        child: Task,
        is_thread: Option<bool>,
        out: &mut Correlators,
    ) {
        let (parent, tid) = (self.id(header.tid).pid, child.tid);
        let first_life = Some(self.first_sight(tid)).filter(|_| !self.threads.contains_key(&tid));
        let is_thread =
            is_thread.unwrap_or(first_life.is_some_and(|seen| seen.pid == Some(parent)));
        let pid = if is_thread { parent } else { tid.as_pid() };
        let name = Some(kernel_buffer(child.name.as_bytes()));
        self.set(header, kind::FORK, ThreadId { pid, tid }, name, parent, out);
    }

    pub fn exec(&mut self, header: &Header, name: &str, out: &mut Correlators) {
        let name = Some(kernel_buffer(name.as_bytes()));
        self.set(
            header,
            kind::EXEC,
            self.id(header.tid),
            name,
            Pid::NONE,
            out,
        );
    }

    /// Before Linux 6.16, the event does not say whether the thread is its process's last.
    pub fn exit(&mut self, header: &Header, is_last: Option<bool>, out: &mut Correlators) {
        let id = self.id(header.tid);
        let Some(thread) = self
            .threads
            .get_mut(&id.tid)
            .filter(|thread| !thread.has_exited)
        else {
            return;
        };
        thread.has_exited = true;
        let name = thread.name;
        let is_last_known = self.leave(id.pid);
        let leader_has_exited = self
            .threads
            .get(&id.pid.main_thread())
            .is_some_and(|leader| leader.has_exited);
        let mut record = self.record(header, kind::EXIT, id, name);
        // Where each thread stands for a process, the kernel's word is about another one.
        let is_last = (is_last.filter(|&is_last| is_last || self.survey.has_process_ids))
            .unwrap_or(is_last_known && leader_has_exited);
        record.header.flags = u8::from(is_last) * flag::LAST_THREAD;
        out.task(&record, &[]);
    }

    fn first_sight(&self, tid: Tid) -> FirstSight {
        self.survey.threads.get(&tid).copied().unwrap_or_default()
    }

    /// Returns whether no other thread of the process is known to live.
    fn leave(&mut self, pid: Pid) -> bool {
        let others = self.living.remove(&pid).unwrap_or(1) - 1;
        if others > 0 {
            self.living.insert(pid, others);
        }
        others == 0
    }

    fn set(
        &mut self,
        header: &Header,
        kind: u8,
        id: ThreadId,
        name: Option<Name>,
        parent: Pid,
        out: &mut Correlators,
    ) {
        if id.tid == Tid::NONE {
            return;
        }
        if self.threads.len() >= MAX_THREADS {
            *self = Self::new(self.survey);
        }
        let thread = Thread {
            pid: id.pid,
            name: name.unwrap_or_else(|| unnamed(id.tid)),
            has_exited: false,
        };
        if let Some(before) = self.threads.insert(id.tid, thread)
            && !before.has_exited
        {
            self.leave(before.pid);
        }
        *self.living.entry(id.pid).or_default() += 1;
        let mut record = self.record(header, kind, id, thread.name);
        record.parent = parent;
        out.task(&record, &[]);
    }

    fn record(&self, header: &Header, kind: u8, id: ThreadId, name: Name) -> TaskRecord {
        let leader = self
            .threads
            .get(&id.pid.main_thread())
            .map(|leader| leader.name);
        let leader = leader.or(self.first_sight(id.pid.main_thread()).name);
        TaskRecord {
            header: header.record(kind, 0, id.tid),
            pid: id.pid,
            thread_name: name,
            process_name: leader.unwrap_or_else(|| unnamed(id.pid.main_thread())),
            ..TaskRecord::zeroed()
        }
    }
}

fn unnamed(id: Tid) -> Name {
    kernel_buffer(format!("pid {id}").as_bytes())
}
