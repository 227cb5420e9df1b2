//! What earlier items leave in force: names, running threads, jobs in flight and counter values.
//! A trace that begins in the middle of a recording starts with these.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputrace_trace::{
    Counter, CounterTrack, Device, Exit, Item, Job, JobId, Owner, Process, Submission, Switch,
    Thread,
};
use rustc_hash::FxHashMap;

/// Only lost exits and lost jobs can fill a table.
const MAX_TASKS: usize = 1 << 17;
const MAX_JOBS: usize = 1 << 12;
const MAX_COUNTERS: usize = 1 << 14;
/// Roughly what an entry of any table costs.
const ENTRY_BYTES: usize = 96;

#[derive(Clone, Default)]
pub struct State {
    devices: BTreeSet<Arc<Device>>,
    processes: BTreeMap<u32, Arc<Process>>,
    threads: BTreeMap<u32, Thread>,
    /// Each CPU's last switch.
    running: Vec<Option<Switch>>,
    submitted: BTreeMap<JobId, Submission>,
    /// Jobs that overtook their submissions.
    early: BTreeSet<JobId>,
    begun: BTreeMap<JobId, Job>,
    counters: FxHashMap<Arc<CounterTrack>, f64>,
}

impl State {
    #[inline]
    pub fn add(&mut self, item: &Item) {
        match item {
            Item::Switch(switch) => {
                let cpu = usize::from(switch.cpu);
                if self.running.len() <= cpu {
                    self.running.resize(cpu + 1, None);
                }
                self.running[cpu] = Some(*switch);
            }
            Item::Device(device) => drop(self.devices.insert(device.clone())),
            Item::Process(process) if self.processes.len() < MAX_TASKS => {
                self.processes.insert(process.pid, process.clone().into());
            }
            Item::Thread(thread) if self.threads.len() < MAX_TASKS => {
                self.threads.insert(thread.id.tid, thread.clone());
            }
            Item::Exit(exit) => self.exit(exit),
            Item::Submission(submission) if !self.early.remove(&submission.job) => {
                insert_job(&mut self.submitted, submission.job, submission);
            }
            Item::JobBegun(job) => insert_job(&mut self.begun, job.id, job),
            Item::Job(job) => {
                self.begun.remove(&job.id);
                if job.submitted.is_some() && self.submitted.remove(&job.id).is_none() {
                    self.early.insert(job.id);
                }
                if self.early.len() > MAX_JOBS {
                    self.early.pop_first();
                }
            }
            // A thread's counters are amounts since their last value, which must not count twice.
            Item::Counter(Counter { track, value, .. })
                if !matches!(track.owner, Owner::Thread(_))
                    && self.counters.len() < MAX_COUNTERS =>
            {
                self.counters.insert(track.clone(), *value);
            }
            _ => {}
        }
    }

    /// In a file an exit may follow the task that took over its id.
    fn exit(&mut self, exit: &Exit) {
        let (pid, tid) = (exit.thread.pid, exit.thread.tid);
        if (self.threads.get(&tid)).is_some_and(|thread| thread.time <= exit.time) {
            self.threads.remove(&tid);
        }
        if exit.last_thread && (self.processes.get(&pid)).is_some_and(|p| p.time <= exit.time) {
            self.processes.remove(&pid);
            (self.counters).retain(|track, _| track.owner != Owner::Process(pid));
        }
    }

    pub fn bytes(&self) -> usize {
        let tasks = self.processes.len() + self.threads.len();
        let jobs = self.submitted.len() + self.early.len() + self.begun.len();
        (tasks + jobs + self.counters.len()) * ENTRY_BYTES
    }

    /// The items that say all this at `time`. Submissions and begun jobs keep their own times.
    pub fn restate(&self, time: u64) -> Vec<Item> {
        let mut items: Vec<_> = self.devices.iter().cloned().map(Item::Device).collect();
        items.extend(self.processes.values().map(|process| {
            let process = (**process).clone();
            Item::Process(Box::new(Process { time, ..process }))
        }));
        items.extend(self.threads.values().map(|thread| {
            let thread = thread.clone();
            Item::Thread(Thread { time, ..thread })
        }));
        items.extend(self.busy_cpus().map(|switch| {
            Item::Switch(Switch {
                time,
                previous_state: Switch::RUNNABLE,
                ..*switch
            })
        }));
        let submitted = self.submitted.values().cloned();
        items.extend(submitted.map(|submission| Item::Submission(Box::new(submission))));
        items.extend((self.begun.values()).map(|job| Item::JobBegun(Box::new(job.clone()))));
        items.extend(self.counters.iter().map(|(track, &value)| {
            let track = track.clone();
            Item::Counter(Counter { time, track, value })
        }));
        items
    }

    pub fn busy_cpus(&self) -> impl Iterator<Item = &Switch> {
        let switches = self.running.iter().flatten();
        switches.filter(|switch| switch.next != 0)
    }

    pub fn begun_jobs(&self) -> impl Iterator<Item = &Job> {
        self.begun.values()
    }
}

fn insert_job<T: Clone>(table: &mut BTreeMap<JobId, T>, id: JobId, value: &T) {
    table.insert(id, value.clone());
    if table.len() > MAX_JOBS {
        table.pop_first();
    }
}
