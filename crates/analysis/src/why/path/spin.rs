//! Finds where a thread spins on the GPU: in a small loop that it leaves just as one of its
//! process's jobs finishes, and that it hardly ever leaves at another time.

use std::ops::{Range, RangeInclusive};

use gputrace_trace::{Frame, Job, Stack};
use rustc_hash::FxHashSet;

use super::Walk;
use crate::why::calls::{label, user_frames};
use crate::why::history::Thread;
use crate::why::series::Interval;

/// A thread can see a job's end in memory this long before the interrupt, or after it.
const SLACK_NS: u64 = 300_000;
/// The loop is what this many samples before the job's end have in common.
const LOOP_SAMPLES: RangeInclusive<usize> = 3..=6;
const MAX_LOOP_FUNCTIONS: usize = 8;
/// How many samples to each side are searched for the loop's other ends.
const NEIGHBOURHOOD: usize = 2000;

fn same_call(a: &Frame, b: &Frame) -> bool {
    match (&a.symbol, &b.symbol) {
        (Ok(a), Ok(b)) => a.function == b.function,
        _ => a.address == b.address && a.module == b.module,
    }
}

fn shared_depth(root: &[&Frame], stack: &Stack) -> usize {
    let pairs = root.iter().zip(user_frames(stack));
    pairs.take_while(|(a, b)| same_call(a, b)).count()
}

struct Loop<'a> {
    log: &'a Thread,
    root: Vec<&'a Frame>,
}

impl Loop<'_> {
    fn holds(&self, sample: usize) -> bool {
        let sample = self.log.samples.0.get(sample);
        sample.is_some_and(|(_, stack)| shared_depth(&self.root, stack) == self.root.len())
    }

    /// Returns the first sample of the stay that lasts until the end of `samples`. What is sampled
    /// between two of the loop's samples is its outer part, which the last few may have missed.
    fn extend_back(&mut self, samples: Range<usize>) -> usize {
        for sample in samples.clone().rev() {
            if self.holds(sample) {
                continue;
            }
            let before = samples
                .start
                .max(sample.saturating_sub(*LOOP_SAMPLES.start()));
            if !(before..sample).any(|earlier| self.holds(earlier)) {
                return sample + 1;
            }
            // A stack that shares nothing was cut short.
            if let depth @ 1.. = shared_depth(&self.root, &self.log.samples.0[sample].1) {
                self.root.truncate(depth);
            }
        }
        samples.start
    }

    fn time(&self, sample: usize) -> u64 {
        self.log
            .samples
            .0
            .get(sample)
            .map_or(u64::MAX, |(at, _)| at.end)
    }
}

impl<'a> Walk<'a> {
    /// In order, each with the job that it waits for.
    pub(super) fn spins(self, tid: u32, window: &Interval) -> Vec<(Interval, &'a Job)> {
        let (Some(log), Some(own)) = (self.log(tid), self.history.jobs_of.get(&self.pid)) else {
            return Vec::new();
        };
        let (mut spins, mut free) = (Vec::new(), window.start);
        let reach = window.start..window.end.saturating_add(SLACK_NS);
        for job in own
            .ending_in(&reach)
            .filter_map(|(_, id)| self.history.jobs.get(id))
        {
            if let Some(start) = self.spin_start(log, job, free..window.end) {
                free = job.end.min(window.end);
                spins.push((start..free, job));
            }
        }
        spins
    }

    fn spin_start(self, log: &'a Thread, job: &Job, window: Interval) -> Option<u64> {
        let asleep = log
            .pauses
            .meeting(&(job.end.saturating_sub(SLACK_NS)..job.end))
            .next()
            .is_some();
        let earliest = window.start.max(job.submitted.filter(|_| !asleep)?.1);
        let first = log.samples.ended_by(earliest);
        let end = log.samples.ended_by(job.end.saturating_sub(SLACK_NS));
        if end < first + LOOP_SAMPLES.start() {
            return None;
        }
        let stacks = |from: usize| log.samples.0.range(from..end).map(|(_, stack)| stack);
        let mut root: Vec<_> = user_frames(&log.samples.0[end - 1].1).collect();
        for stack in stacks(first.max(end.saturating_sub(*LOOP_SAMPLES.end()))) {
            root.truncate(shared_depth(&root, stack));
        }
        let mut found = Some(Loop { log, root }).filter(|found| !found.root.is_empty())?;
        let start = found.extend_back(first..end);

        // Little may lie between one frame's spin and the next's, so a present also ends one.
        let after = log.samples.ended_by(job.end.saturating_add(SLACK_NS));
        let period = self.history.sample_period?;
        let presents =
            window.end <= job.end.saturating_add(period.max(SLACK_NS)) && self.depth == 0;
        if found.holds(after) && found.holds(after + 1) && !presents {
            return None;
        }
        let leaves = stacks(start).filter_map(|stack| user_frames(stack).next_back());
        let small = leaves.map(label).collect::<FxHashSet<_>>().len() <= MAX_LOOP_FUNCTIONS;
        (small && self.ends_with_jobs(&found, end)).then(|| {
            if start == first {
                earliest
            } else {
                found.time(start - 1)
            }
        })
    }

    /// Whether at least two in three of the loop's nearby streaks of samples end as a job does.
    /// Ordinary work does that only now and then, by chance.
    fn ends_with_jobs(self, found: &Loop, near: usize) -> bool {
        let last = (near + NEIGHBOURHOOD).min(found.log.samples.0.len());
        let (mut streak, mut ends, mut with_job) = (0, 0, 0);
        for sample in near.saturating_sub(NEIGHBOURHOOD)..last {
            if found.holds(sample) {
                streak += 1;
            } else if !found.holds(sample + 1)
                && std::mem::take(&mut streak) >= *LOOP_SAMPLES.start()
            {
                let around = found.time(sample - 2)..found.time(sample).saturating_add(SLACK_NS);
                let mut own = self.history.jobs_of.get(&self.pid).into_iter();
                ends += 1;
                with_job += usize::from(own.any(|jobs| jobs.ending_in(&around).next().is_some()));
            }
        }
        with_job * 3 >= ends * 2
    }
}
