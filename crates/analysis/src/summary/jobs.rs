//! Tallies of GPU jobs.

use std::cmp::Reverse;
use std::ops::Range;

use gputrace_trace::{Engine, Job, JobRef, Nanos, Pid, Tasks, Text, Time, Timing};

use super::coverage::Coverage;
use super::distribution::Distribution;
use super::snapshot::{self, Cause};

/// Further processes in a list of causes count as unknown.
const MAX_CAUSES: usize = 64;

#[derive(Default)]
pub struct EngineTally {
    pub busy: Coverage,
    pub jobs: u64,
    /// Not only those that the driver queued.
    pub has_own_jobs: bool,
    pub queue: Distribution,
    pub run: Distribution,
    estimated: u64,
    upper_bounds: u64,
    shared_ends: u64,
    failed: u64,
}

/// Whether the job is a program's own, and was seen to queue and then start.
fn has_queue_time(job: &Job) -> bool {
    !job.internal && !job.cut.start && (!job.cut.end || job.run_ns() > Nanos::ZERO)
}

/// A job's queue time and run time, where each belongs in a distribution.
pub fn queue_and_run_ns(job: &Job) -> [Option<Nanos>; 2] {
    [
        job.queue_ns().filter(|_| has_queue_time(job)),
        (!job.internal && !job.cut.any()).then(|| job.run_ns()),
    ]
}

impl EngineTally {
    /// `ran` is the job's part of the window.
    pub fn add(&mut self, job: &Job, ran: Range<Time>, ends_here: bool) {
        self.busy.add(ran);
        self.has_own_jobs |= !job.internal;
        if !ends_here {
            return;
        }
        self.jobs += 1;
        self.estimated += u64::from(job.timing != Timing::Measured);
        self.upper_bounds += u64::from(job.timing == Timing::UpperBound);
        self.shared_ends += u64::from(job.timing == Timing::SharedEnd);
        self.failed += u64::from(job.error != 0);
        let [queue, run] = queue_and_run_ns(job);
        queue.into_iter().for_each(|ns| self.queue.add(ns));
        run.into_iter().for_each(|ns| self.run.add(ns));
    }

    pub fn finish(self, engine: &Engine) -> snapshot::Engine {
        snapshot::Engine {
            device: engine.device.bus_id.clone(),
            name: engine.name.to_string(),
            jobs: Some(self.jobs),
            busy_ns: Some(self.busy.total()),
            queue: self.queue.percentiles(),
            run: self.run.percentiles(),
            estimated_jobs: Some(self.estimated),
            upper_bound_jobs: Some(self.upper_bounds),
            shared_end_jobs: Some(self.shared_ends),
            failed_jobs: Some(self.failed),
        }
    }
}

#[derive(Default)]
pub struct Queueing {
    dependency: Delay,
    engine: Delay,
}

impl Queueing {
    pub fn add(&mut self, job: &Job, tasks: &Tasks) {
        if let Some((queue, dependency)) = job.queue_ns().zip(job.dependency_ns())
            && has_queue_time(job)
        {
            self.dependency
                .add(dependency.min(queue), job.depends_on, tasks);
            self.engine.add(queue - dependency, job.behind, tasks);
        }
    }

    pub fn finish(self) -> snapshot::Queueing {
        snapshot::Queueing {
            dependency_ns: self.dependency.ns,
            engine_ns: self.engine.ns,
            depended_on: self.dependency.causes(),
            behind: self.engine.causes(),
        }
    }
}

#[derive(Default)]
struct Delay {
    ns: Nanos,
    causes: Vec<(Option<Pid>, Option<Text>, Nanos)>,
}

impl Delay {
    fn add(&mut self, ns: Nanos, cause: Option<JobRef>, tasks: &Tasks) {
        self.ns += ns;
        let Some(JobRef { pid, .. }) = cause.filter(|_| ns > Nanos::ZERO) else {
            return;
        };
        let find = |pid| self.causes.iter().position(|cause| cause.0 == pid);
        let pid = pid.filter(|_| self.causes.len() < MAX_CAUSES || find(pid).is_some());
        match find(pid) {
            Some(index) => self.causes[index].2 += ns,
            None => self
                .causes
                .push((pid, pid.and_then(|pid| tasks.process_name(pid)), ns)),
        }
    }

    fn causes(mut self) -> Vec<Cause> {
        self.causes.sort_by_key(|&(pid, _, ns)| (Reverse(ns), pid));
        (self.causes.into_iter())
            .map(|(pid, name, ns)| Cause {
                pid,
                name: super::name_or_unknown(name),
                ns,
            })
            .collect()
    }
}

/// The longest jobs, longest first.
#[derive(Default)]
pub struct Longest(Vec<Job>);

impl Longest {
    pub fn add(&mut self, job: &Job, limit: usize) {
        let rank = self
            .0
            .partition_point(|other| other.run_ns() >= job.run_ns());
        if rank < limit && job.run_ns() > Nanos::ZERO {
            self.0.insert(rank, job.clone());
            self.0.truncate(limit);
        }
    }

    pub fn finish(self, recording_start: Time) -> Vec<snapshot::Job> {
        (self.0.into_iter())
            .map(|job| snapshot::Job {
                id: job.id.0,
                device: job.engine.device.bus_id.clone(),
                engine: job.engine.name.to_string(),
                pid: job.pid(),
                name: job.name.to_string(),
                start_ns: job.start - recording_start,
                run_ns: job.run_ns(),
                queue_ns: job.queue_ns().filter(|_| !job.cut.start),
                cut: job.cut.any(),
                error: job.error,
            })
            .collect()
    }
}
