//! Jobs that one interrupt ends together. The kernel sees only when the last of them had ended, so
//! their time is shared out by how long each context's jobs usually take.

use std::collections::VecDeque;

use gputrace_trace::{Job, JobId, Nanos, Time, Timing};
use rustc_hash::FxHashMap;

/// A longer run of finishes starts a new batch.
const MAX_JOBS: usize = 64;
/// Past this many, what is known of a queue's contexts is learnt afresh.
const MAX_CONTEXTS: usize = 256;

/// One queue's latest finishes.
#[derive(Default)]
pub struct Batch {
    jobs: Vec<JobId>,
    end: Time,
    /// The context and the length of its first job, which is true if no other joins it.
    first: Option<(u64, Nanos)>,
    /// By context, the moving mean of the jobs that ended alone.
    usual_ns: FxHashMap<u64, Nanos>,
}

impl Batch {
    /// Takes the last of `held`, which has just finished on this queue.
    pub fn add(&mut self, held: &mut VecDeque<Box<Job>>, interrupt_ns: Nanos) {
        let Some(job) = held.back().filter(|job| job.error == 0 && !job.cut.any()) else {
            self.jobs.clear();
            return;
        };
        let was_waiting = job.start >= self.end && earliest_start(job) < self.end;
        let joins = was_waiting
            && job.end - self.end <= interrupt_ns
            && (1..MAX_JOBS).contains(&self.jobs.len());
        let first = self.first.take();
        if !joins {
            if let Some((context, ns)) = first {
                self.learn(context, ns);
            }
            self.jobs.clear();
            self.first =
                (job.timing == Timing::Estimated).then(|| (job.fence.context, job.run_ns()));
        }
        self.jobs.push(job.id);
        self.end = job.end;
        if joins {
            let members = held
                .iter_mut()
                .rev()
                .filter(|job| self.jobs.contains(&job.id));
            let mut members: Vec<&mut Job> = members
                .take(self.jobs.len())
                .map(|job| &mut **job)
                .collect();
            members.reverse();
            self.share(&mut members);
        }
    }

    fn learn(&mut self, context: u64, ns: Nanos) {
        if self.usual_ns.len() >= MAX_CONTEXTS {
            self.usual_ns.clear();
        }
        let usual = self.usual_ns.entry(context).or_insert(ns);
        *usual = *usual - *usual / 4 + ns / 4;
    }

    /// Contexts that have not been seen alone get equal parts of what the others leave.
    fn share(&self, jobs: &mut [&mut Job]) {
        let (mut start, total) = (jobs[0].start, self.end - jobs[0].start);
        let usual = Vec::from_iter(
            jobs.iter()
                .map(|job| self.usual_ns.get(&job.fence.context).copied()),
        );
        let unknown = usual.iter().filter(|ns| ns.is_none()).count() as u64;
        let left = total - usual.iter().flatten().sum();
        let weights = Vec::from_iter(
            usual
                .iter()
                .map(|ns| ns.unwrap_or_else(|| left / unknown).max(Nanos(1))),
        );
        let sum: Nanos = weights.iter().sum();
        let mut due = start;
        for position in 0..jobs.len() {
            due += total.share(weights[position], sum);
            // The engine was busy until the next job could start.
            let next = jobs
                .get(position + 1)
                .map_or(self.end, |next| earliest_start(next));
            let job = &mut *jobs[position];
            (job.start, job.end) = (start, due.max(next).clamp(start, self.end));
            start = job.end;
            if job.timing == Timing::Estimated {
                job.timing = Timing::SharedEnd;
            }
        }
    }
}

/// A job whose hand-over was not seen cannot be moved.
fn earliest_start(job: &Job) -> Time {
    let submitted = job.submitted.map(|(_, time)| time + Nanos(1));
    job.handed.map_or(job.start, |handed| {
        handed.max(job.ready.max(submitted).unwrap_or(Time::ZERO))
    })
}
