//! Tallies of processes and their threads.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use gputrace_trace::{Engine, Tasks, Text, ThreadId};
use gputrace_trace::{KnownProcess, Nanos, Pid, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::distribution::Distribution;
use super::frames::FrameTally;
use super::jobs::{EngineTally, Queueing};
use super::{OTHERS, Recorded, name_or_unknown, snapshot};

/// Further processes count as process 0, and further threads as their process's thread 0.
const MAX_PROCESSES: usize = 1 << 15;
const MAX_THREADS: usize = 1 << 17;

#[derive(Default)]
pub struct ThreadTally {
    name: Option<Text>,
    pub cpu_ns: Nanos,
    pub samples: u64,
    pub jobs: u64,
    pub wait_ns: Nanos,
    pub blocked_ns: Nanos,
    pub short_blocks_ns: Nanos,
    pub preempted_ns: Nanos,
    pub still_blocked: Option<snapshot::StillBlocked>,
}

impl ThreadTally {
    /// A sum that crosses the window's edge is shared out by time, which may give it more than
    /// the thread's exact figures leave room for.
    fn add_short_blocks(&mut self, duration_ns: Nanos) {
        let exact = [
            self.cpu_ns,
            self.preempted_ns,
            self.wait_ns,
            self.blocked_ns,
        ];
        let room = exact.into_iter().fold(duration_ns, |room, ns| room - ns);
        self.blocked_ns += self.short_blocks_ns.min(room);
    }
}

#[derive(Default)]
pub struct ProcessTally {
    /// A copy, for when [`Tasks`] has forgotten the process.
    task: KnownProcess,
    key: Pid,
    /// It stands for the processes that did not fit.
    is_others: bool,
    threads: FxHashMap<Tid, ThreadTally>,
    pub engines: FxHashMap<Arc<Engine>, EngineTally>,
    pub queueing: Queueing,
    pub frames: FrameTally,
    /// Its GPU work goes to user-mode queues, where only rocprofv3 sees it.
    pub computes: bool,
}

#[derive(Default)]
pub struct Processes {
    tallies: FxHashMap<Pid, ProcessTally>,
    /// Processes whose id has a new owner, and those ids.
    replaced: Vec<(Pid, ProcessTally)>,
    reused: FxHashSet<Pid>,
    threads: usize,
}

impl Processes {
    /// The [`snapshot::Process::key`] of the process that `pid` counts as.
    pub fn admit(&mut self, pid: Pid, tasks: &Tasks) -> Pid {
        self.process(pid, tasks).key
    }

    /// Closes the tally of an earlier process with the same id.
    pub fn make_way(&mut self, process: &gputrace_trace::Process) {
        if let Entry::Occupied(tally) = self.tallies.entry(process.pid)
            && tally.get().task.is_replaced_by(process)
        {
            self.replaced.push(tally.remove_entry());
            self.reused.insert(process.pid);
        }
    }

    pub fn process(&mut self, pid: Pid, tasks: &Tasks) -> &mut ProcessTally {
        self.entry(pid, tasks).1
    }

    fn entry(&mut self, pid: Pid, tasks: &Tasks) -> (Pid, &mut ProcessTally) {
        let count = self.tallies.len() + self.replaced.len();
        let fits = count < MAX_PROCESSES || self.tallies.contains_key(&pid);
        let pid = if fits { pid } else { Pid::NONE };
        let tally = self.tallies.entry(pid).or_insert_with(|| {
            let is_reused = self.reused.contains(&pid);
            ProcessTally {
                task: tasks.process(pid).cloned().unwrap_or_default(),
                is_others: !fits,
                key: if is_reused { Pid(!(count as u32)) } else { pid },
                ..ProcessTally::default()
            }
        });
        (pid, tally)
    }

    pub fn thread(&mut self, id: ThreadId, tasks: &Tasks) -> &mut ThreadTally {
        let pid = self.entry(id.pid, tasks).0;
        let threads = &mut self.tallies.entry(pid).or_default().threads;
        let fits = pid == id.pid && (self.threads < MAX_THREADS || threads.contains_key(&id.tid));
        threads
            .entry(if fits { id.tid } else { Tid::NONE })
            .or_insert_with(|| {
                self.threads += 1;
                let name = if fits {
                    tasks.thread_name(id.tid)
                } else {
                    Some(OTHERS.into())
                };
                ThreadTally {
                    name,
                    ..ThreadTally::default()
                }
            })
    }

    /// Takes up what [`Tasks`] now knows of a thread and its process.
    pub fn refresh(&mut self, id: ThreadId, tasks: &Tasks) {
        if let Some(tally) = self.tallies.get_mut(&id.pid) {
            if let Some(task) = tasks.process(id.pid) {
                tally.task = task.clone();
            }
            if let Some(thread) = tally.threads.get_mut(&id.tid) {
                thread.name = tasks.thread_name(id.tid).or(thread.name.take());
            }
        }
    }

    pub fn finish(self, recorded: Recorded, duration_ns: Nanos) -> Vec<snapshot::Process> {
        let replaced = self.replaced.into_iter().map(|tally| (tally, true));
        (replaced.chain(self.tallies.into_iter().map(|tally| (tally, false))))
            .map(|((pid, mut tally), is_replaced)| {
                for (&tid, thread) in &mut tally.threads {
                    // Thread 0 stands for any number of others.
                    thread.add_short_blocks(if tid == Tid::NONE {
                        Nanos::MAX
                    } else {
                        duration_ns
                    });
                }
                snapshot::Process {
                    is_replaced,
                    ..tally.finish(pid, recorded)
                }
            })
            .collect()
    }
}

impl ProcessTally {
    fn finish(self, pid: Pid, recorded: Recorded) -> snapshot::Process {
        let is_target = self.task.is_target;
        let threads = &self.threads;
        let cpu_ns = known(
            threads,
            recorded.sched && (is_target || self.task.has_run),
            |t| t.cpu_ns,
        );
        let samples = known(threads, recorded.samples && is_target, |t| t.samples);
        let has_own_jobs = self.engines.values().any(|engine| engine.has_own_jobs);
        let gpu_jobs = known(threads, recorded.jobs || !self.engines.is_empty(), |t| {
            t.jobs
        })
        .filter(|_| has_own_jobs || !self.computes);
        let gpu_wait_ns = known(threads, recorded.waits && is_target, |t| t.wait_ns);
        let blocked_ns = known(threads, recorded.blocks && is_target, |t| t.blocked_ns);

        let mut threads: Vec<_> = (self.threads.into_iter())
            .map(|(tid, thread)| snapshot::Thread {
                tid,
                name: name_or_unknown(thread.name),
                cpu_ns: cpu_ns.and(Some(thread.cpu_ns)),
                preempted_ns: cpu_ns.and(Some(thread.preempted_ns)),
                samples: samples.and(Some(thread.samples)),
                gpu_jobs: gpu_jobs.and(Some(thread.jobs)),
                gpu_wait_ns: gpu_wait_ns.and(Some(thread.wait_ns)),
                blocked_ns: blocked_ns.and(Some(thread.blocked_ns)),
                still_blocked: thread.still_blocked,
            })
            .collect();
        threads.sort_by_key(|thread| {
            (
                std::cmp::Reverse((thread.cpu_ns, thread.samples)),
                thread.tid,
            )
        });

        let (mut queue, mut run) = (Distribution::default(), Distribution::default());
        let engines: Vec<_> = (BTreeMap::from_iter(self.engines).into_iter())
            .map(|(engine, tally)| {
                queue.merge(&tally.queue);
                run.merge(&tally.run);
                tally.finish(&engine)
            })
            .collect();
        let gpu_ns = engines
            .iter()
            .filter_map(|engine| engine.busy_ns)
            .sum::<Nanos>();
        let queue = queue.percentiles();
        snapshot::Process {
            pid,
            key: self.key,
            name: name_or_unknown(self.is_others.then(|| OTHERS.into()).or(self.task.name())),
            cpu_ns,
            samples,
            gpu_jobs,
            gpu_ns: gpu_jobs.and(Some(gpu_ns)),
            frames: self.frames.finish(),
            gpu_wait_ns,
            blocked_ns,
            queue,
            run: run.percentiles(),
            queueing: queue.map(|_| self.queueing.finish()),
            engines,
            threads,
            ..snapshot::Process::default()
        }
    }
}

/// A figure's sum over threads. It is known if it was being recorded, which anything but zero proves.
fn known<T: std::iter::Sum + Default + PartialEq>(
    threads: &FxHashMap<Tid, ThreadTally>,
    is_recorded: bool,
    figure: fn(&ThreadTally) -> T,
) -> Option<T> {
    Some(threads.values().map(figure).sum()).filter(|sum| is_recorded || *sum != T::default())
}
