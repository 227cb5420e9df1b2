//! The rows of one profiled process, joined by their ids.

use std::sync::Arc;

use gputrace_trace::{Device, Text, ThreadId};
use rustc_hash::FxHashMap;

use super::rows::{Agent, AgentId, Call, Row, Work};

#[derive(Default)]
pub struct Run {
    /// From the files' names, which begin with it by default.
    pub named_pid: Option<u32>,
    pub agents: Vec<Agent>,
    pub works: Vec<Work>,
    /// By start, once linked.
    pub calls: Vec<Call>,
    counted: FxHashMap<DispatchKey, Work>,
}

/// More than the dispatch's id, so that files of different runs do not join by chance.
type DispatchKey = (u64, u32, Text);

fn key(work: &Work) -> DispatchKey {
    (work.dispatch, work.thread.tid, work.name.clone())
}

impl Run {
    pub fn add(&mut self, row: Row) {
        match row {
            Row::Agent(agent) => self.agents.push(agent),
            Row::Work(work) => self.works.push(work),
            Row::Call(call) => self.calls.push(call),
            Row::Count(work, name, value) => {
                let counters = &mut self.counted.entry(key(&work)).or_insert(work).counters;
                counters.push((name, value));
            }
        }
    }

    /// Gives each dispatch its counters, its launch and its process.
    pub fn link(&mut self) {
        for work in &mut self.works {
            if let Some(counted) = self.counted.remove(&key(work)) {
                (work.counters, work.thread) = (counted.counters, counted.thread);
            }
        }
        self.works
            .extend(self.counted.drain().map(|(_, work)| work));
        self.works
            .sort_by_key(|work| (work.time.as_ref().map(|time| time.start), key(work)));
        self.calls
            .sort_by_key(|call| (call.time.start, std::cmp::Reverse(call.time.end)));
        self.find_launches();
        self.find_processes();
    }

    pub fn find_launches(&mut self) {
        self.works.iter_mut().for_each(|work| work.launch = None);
        let launches = self.calls.iter().enumerate();
        let mut launches: Vec<_> = (launches.filter(|(_, call)| call.can_launch))
            .map(|(position, call)| (call.correlation, position))
            .collect();
        launches.sort_unstable();
        for work in self.works.iter_mut().filter(|work| work.correlation != 0) {
            let Some(time) = &work.time else { continue };
            let before = launches.partition_point(|&(correlation, position)| {
                let start = self.calls[position].time.start;
                (correlation, start) <= (work.correlation, time.start)
            });
            let Some(&(_, position)) = launches[..before].last() else {
                continue;
            };
            let call = &self.calls[position];
            if call.correlation == work.correlation
                && [0, call.thread.tid].contains(&work.thread.tid)
            {
                (work.launch, work.thread) = (Some(position), call.thread);
            }
        }
    }

    /// The table of kernels names only the thread, and that of copies not even that.
    fn find_processes(&mut self) {
        let pids: FxHashMap<u32, u32> = (self.threads().filter(|thread| thread.pid != 0))
            .map(|thread| (thread.tid, thread.pid))
            .collect();
        let first = pids.values().next().copied();
        let only = first.filter(|first| pids.values().all(|pid| pid == first));
        for thread in self.works.iter_mut().map(|work| &mut work.thread) {
            if thread.pid == 0 {
                let known = pids.get(&thread.tid).copied().or(only).or(self.named_pid);
                thread.pid = known.unwrap_or(thread.tid);
            }
        }
    }

    /// With repeats.
    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        let works = self.works.iter().map(|work| work.thread);
        works.chain(self.calls.iter().map(|call| call.thread))
    }

    pub fn rename_threads(&mut self, rename: impl Fn(ThreadId) -> ThreadId) {
        let works = self.works.iter_mut().map(|work| &mut work.thread);
        for thread in works.chain(self.calls.iter_mut().map(|call| &mut call.thread)) {
            *thread = rename(*thread);
        }
    }

    pub fn device(&self, id: AgentId) -> Option<Arc<Device>> {
        let mut gpus = self.agents.iter().filter(|agent| agent.device.is_some());
        let agent = match id {
            // The logical number is rocprofv3's default.
            AgentId::Node(node) => (gpus.clone().find(|agent| agent.logical_node == node))
                .or_else(|| gpus.find(|agent| agent.node == node)),
            AgentId::Gpu(index) => gpus.nth(index as usize),
            AgentId::Cpu => None,
        };
        agent?.device.clone()
    }
}

/// Moves the ids of a run out of the way of other processes': 238 becomes 10000238, 20000238 and so
/// on, skipping the range that a recording gives to processes outside its namespace.
pub fn set_apart(thread: ThreadId, run: usize) -> ThreadId {
    const STEP: u32 = 10_000_000;
    let step = match (run % 200) as u32 {
        run @ ..9 => run + 1,
        run => run + 2,
    };
    let shift = |id| if id == 0 { 0 } else { id % STEP + step * STEP };
    ThreadId {
        pid: shift(thread.pid),
        tid: shift(thread.tid),
    }
}
