//! What earlier items leave in force: names, running threads, jobs in flight and counter values.
//! A trace that begins in the middle of a recording starts with these.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputrace_trace::{
    Counter, CounterTrack, Device, Item, Job, JobId, Join, Owner, Runs, Submission, Switch, Tasks,
    Tid, Time,
};
use rustc_hash::FxHashMap;

/// Only lost jobs can fill their tables.
const MAX_JOBS: usize = 1 << 12;
const MAX_COUNTERS: usize = 1 << 14;
/// Roughly what an entry of any table costs.
const ENTRY_BYTES: usize = 96;

#[derive(Clone, Default)]
pub struct State {
    devices: BTreeSet<Arc<Device>>,
    tasks: Tasks<0>,
    runs: Runs,
    join: Join<Box<Submission>, (), MAX_JOBS>,
    begun: BTreeMap<JobId, Job>,
    counters: FxHashMap<Arc<CounterTrack>, f64>,
}

impl State {
    #[inline]
    pub fn add(&mut self, item: &Item) {
        match item {
            Item::Switch(switch) => _ = self.runs.switch(switch),
            Item::Device(device) => _ = self.devices.insert(device.clone()),
            Item::Process(_) | Item::Thread(_) => self.tasks.add(item),
            Item::Exit(exit) => {
                self.tasks.add(item);
                if exit.last_thread && self.tasks.process(exit.thread.pid).is_none() {
                    let owner = Owner::Process(exit.thread.pid);
                    self.counters.retain(|track, _| track.owner != owner);
                }
            }
            Item::Submission(submission) => {
                _ = self.join.submission(submission.job, submission.clone())
            }
            Item::JobBegun(job) => {
                self.begun.insert(job.id, (**job).clone());
                if self.begun.len() > MAX_JOBS {
                    self.begun.pop_first();
                }
            }
            Item::Job(job) => {
                self.begun.remove(&job.id);
                if job.submitted.is_some() {
                    self.join.job(job.id, ());
                }
            }
            // A thread's counters are amounts since their last value, which must not count twice.
            Item::Counter(Counter { track, value, .. }) => {
                if !matches!(track.owner, Owner::Thread(_)) && self.counters.len() < MAX_COUNTERS {
                    self.counters.insert(track.clone(), *value);
                }
            }
            Item::Session(_) | Item::Complete(_) | Item::End(_) | Item::Loss(_) => {}
            Item::Wakeup(_) | Item::Sample(_) | Item::Span(_) => {}
            Item::Block(_) | Item::ShortBlocks(_) | Item::Wait(_) => {}
        }
    }

    pub fn bytes(&self) -> usize {
        let jobs = self.join.submissions.len() + self.join.jobs.len() + self.begun.len();
        (self.tasks.count() + jobs + self.counters.len()) * ENTRY_BYTES
    }

    /// The items that say all this at `time`. Submissions and begun jobs keep their own times.
    pub fn restate(&self, time: Time) -> Vec<Item> {
        let mut items: Vec<_> = self.devices.iter().cloned().map(Item::Device).collect();
        items.extend(self.tasks.restate(time));
        items.extend(self.busy_cpus().map(|switch| {
            Item::Switch(Switch {
                time,
                previous_state: Switch::RUNNABLE,
                ..*switch
            })
        }));
        items.extend(
            self.join
                .submissions
                .values()
                .cloned()
                .map(Item::Submission),
        );
        items.extend((self.begun.values()).map(|job| Item::JobBegun(Box::new(job.clone()))));
        items.extend(self.counters.iter().map(|(track, &value)| {
            let track = track.clone();
            Item::Counter(Counter { time, track, value })
        }));
        items
    }

    pub fn busy_cpus(&self) -> impl Iterator<Item = &Switch> {
        self.runs
            .last_switches()
            .filter(|switch| switch.next != Tid::NONE)
    }

    pub fn begun_jobs(&self) -> impl Iterator<Item = &Job> {
        self.begun.values()
    }
}
