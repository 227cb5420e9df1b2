//! Waits that no wake-up ends. A thread that spins or polls is waiting for the job or the thread
//! that finishes just as it stops. A spin is a small loop that it hardly ever leaves at another time.

use std::ops::{Range, RangeInclusive};

use gputrace_trace::{Frame, Job, Nanos, Stack, Tid, Time};
use rustc_hash::FxHashSet;

use super::sleeps::is_asleep;
use super::{Walk, Way};
use crate::why::calls::{label, user_frames};
use crate::why::history::Thread;
use crate::why::series::{Interval, length};

/// A thread can see a result in memory this long before the interrupt or the sleep that shows it,
/// or after.
pub const SLACK: Nanos = Nanos::micros(300);
/// The loop is what this many samples before the job's end have in common.
const LOOP_SAMPLES: RangeInclusive<usize> = 3..=6;
pub const MAX_LOOP_FUNCTIONS: usize = 8;
/// A thread is waited for only if it has been at work for this share of the wait.
const AT_WORK: f64 = 0.6;
/// How many earlier samples are searched for the loop's other ends, and from how long before. That
/// stays within what the history always keeps, or a recording and its file could disagree.
const NEIGHBOURHOOD: (usize, Nanos) = (2000, Nanos::secs(4));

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

/// How many different functions are innermost.
fn leaves<'a>(stacks: impl Iterator<Item = &'a Stack>) -> usize {
    let leaves = stacks.filter_map(|stack| user_frames(stack).next_back());
    leaves.map(label).collect::<FxHashSet<_>>().len()
}

pub fn is_small_loop<'a>(stacks: impl Iterator<Item = &'a Stack>) -> bool {
    leaves(stacks) <= MAX_LOOP_FUNCTIONS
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

    fn time(&self, sample: usize) -> Time {
        self.log
            .samples
            .0
            .get(sample)
            .map_or(Time::MAX, |(at, _)| at.end)
    }
}

/// Something that finished without waking anyone.
pub struct Finisher<'a> {
    pub end: Time,
    /// No wait for it begins before this.
    since: Time,
    what: Finished<'a>,
}

#[derive(Clone, Copy)]
enum Finished<'a> {
    Job(&'a Job),
    Thread(Tid),
}

impl<'a> Walk<'a> {
    /// The jobs of the thread's process, and its other threads' stretches of work, that end in
    /// `window`, in order. Each has been going on for most of the time since `from`.
    pub(super) fn finishers(&self, tid: Tid, from: Time, window: &Interval) -> Vec<Finisher<'a>> {
        let mut found = self.finishers_in(tid, window);
        found.retain(|found| {
            (found.end - found.since.max(from).min(found.end)).as_f64()
                >= AT_WORK * (found.end - from).as_f64()
        });
        found
    }

    fn finishers_in(&self, tid: Tid, window: &Interval) -> Vec<Finisher<'a>> {
        let (history, pid) = (self.history, self.history.process_of(tid));
        let jobs = history.jobs_ending_in(pid, window).filter_map(|job| {
            Some(Finisher {
                end: job.end,
                since: job.submitted?.1,
                what: Finished::Job(job),
            })
        });
        let mut found = Vec::from_iter(jobs);
        for other in history
            .sampled_threads(pid)
            .map(|thread| thread.tid)
            .filter(|&other| other != tid)
        {
            let Some(log) = history.threads.get(&other) else {
                continue;
            };
            for (run, how) in log.runs.ending_in(window) {
                // The thread that sees its result may take its CPU before it gets to sleep.
                let mut left = SLACK;
                let rest = log.runs.after(run.end).take_while(|(later, _)| {
                    left -= length(later);
                    left > Nanos::ZERO && later.end > window.end
                });
                let mut runs = [(run, how)]
                    .into_iter()
                    .chain(rest.map(|(run, how)| (run, how)));
                let Some((last, _)) = runs.find(|(_, how)| is_asleep(how.left_as)) else {
                    continue;
                };
                let next = history.last_sleep(other, &(last.end..last.end + Nanos(1)));
                if next.is_none_or(|sleep| !sleep.is_work()) {
                    found.push(Finisher {
                        end: run.end,
                        since: self.at_work_since(other, run.end),
                        what: Finished::Thread(other),
                    });
                }
            }
        }
        found.sort_by_key(|found| found.end);
        found
    }

    /// When the thread last woke from waiting for something to do.
    fn at_work_since(&self, tid: Tid, mut time: Time) -> Time {
        while let Some(sleep) = self.history.last_sleep(tid, &(Time::ZERO..time)) {
            if !sleep.is_work() {
                return sleep.woken;
            }
            time = sleep.since;
        }
        Time::ZERO
    }

    pub(super) fn await_finisher(
        &mut self,
        tid: Tid,
        awaited: &Finisher,
        window: Interval,
        way: &Way,
    ) {
        match awaited.what {
            Finished::Job(job) => self.wait_for_job(tid, job, window, way),
            // Who held the other up shows only from where it ended, which may be after the window.
            Finished::Thread(other) => {
                let counted_until = self.counted_until;
                self.counted_until = counted_until.min(window.end);
                self.follow(
                    other,
                    window.start..awaited.end.max(window.end),
                    way.clone(),
                );
                self.counted_until = counted_until;
            }
        }
    }

    /// In order, each with what it waits for and one of its stacks.
    pub(super) fn spins(
        &self,
        tid: Tid,
        window: &Interval,
        way: &Way,
    ) -> Vec<(Interval, (Finisher<'a>, &'a Stack))> {
        if let Some((time, other, stack)) = self.history.habitual_spin(tid, window, self.window.end)
            && way.chain.leading_to(other).is_none()
        {
            let awaited = Finisher {
                end: time.end,
                since: time.start,
                what: Finished::Thread(other),
            };
            return vec![(time, (awaited, stack))];
        }
        let log = self.history.threads.get(&tid);
        let Some(log) = log.filter(|log| {
            log.samples
                .ending_in(window)
                .nth(LOOP_SAMPLES.start() - 1)
                .is_some()
        }) else {
            return Vec::new();
        };
        let (mut spins, mut free) = (Vec::new(), window.start);
        for awaited in self.finishers_in(tid, &(window.start..window.end + SLACK)) {
            let is_circle = matches!(awaited.what, Finished::Thread(other) if way.chain.leading_to(other).is_some());
            let ends_frame = way.chain.len() == 0;
            if !is_circle
                && let Some((start, stack)) =
                    self.spin_start(tid, log, &awaited, free..window.end, ends_frame)
            {
                free = awaited.end.min(window.end);
                spins.push((start..free, (awaited, stack)));
            }
        }
        spins
    }

    fn spin_start(
        &self,
        tid: Tid,
        log: &'a Thread,
        awaited: &Finisher,
        window: Interval,
        ends_frame: bool,
    ) -> Option<(Time, &'a Stack)> {
        let lately = awaited.end - SLACK..awaited.end;
        let earliest = window.start.max(awaited.since);
        let (first, end) = (
            log.samples.ended_by(earliest),
            log.samples.ended_by(lately.start),
        );
        if end < first + LOOP_SAMPLES.start() || log.pauses.meeting(&lately).next().is_some() {
            return None;
        }
        let stacks = |from: usize| log.samples.0.range(from..end).map(|(_, stack)| stack);
        let last = &log.samples.0[end - 1].1;
        let mut root: Vec<_> = user_frames(last).collect();
        for stack in stacks(first.max(end.saturating_sub(*LOOP_SAMPLES.end()))) {
            root.truncate(shared_depth(&root, stack));
        }
        let mut found = Some(Loop { log, root }).filter(|found| !found.root.is_empty())?;
        let start = found.extend_back(first..end);

        // Little may lie between one frame's spin and the next's, so a present also ends one.
        let after = log.samples.ended_by(awaited.end + SLACK);
        let period = self.history.sample_period?;
        let presents = ends_frame && window.end <= awaited.end + period.max(SLACK);
        if found.holds(after) && found.holds(after + 1) && !presents {
            return None;
        }
        // A thread that was in the loop long before the other set to work is at work of its own.
        let is_thread = matches!(awaited.what, Finished::Thread(_));
        let whole = end - found.extend_back(log.samples.ended_by(window.start)..end);
        if is_thread && ((end - start) as f64) < AT_WORK * whole as f64 {
            return None;
        }
        // A few samples have few functions whatever they are of, so those of a spin must repeat.
        let small = leaves(stacks(start)) <= ((end - start) / 3).clamp(3, MAX_LOOP_FUNCTIONS);
        let since = if start == first {
            earliest
        } else {
            found.time(start - 1)
        };
        (small && self.ends_with_finishers(tid, &found, start, awaited.what))
            .then_some((since, last))
    }

    /// Whether at least two in three of the loop's streaks of samples end as something finishes,
    /// counting the one from the sample `start`. Ordinary work does that only now and then, by chance.
    fn ends_with_finishers(&self, tid: Tid, found: &Loop, start: usize, awaited: Finished) -> bool {
        let is_thread = matches!(awaited, Finished::Thread(_));
        let oldest = found
            .log
            .samples
            .ended_by(found.time(start) - NEIGHBOURHOOD.1);
        let (mut streak, mut ends, mut with_finisher) = (0, 1, 1);
        for sample in oldest.max(start.saturating_sub(NEIGHBOURHOOD.0))..start {
            if found.holds(sample) {
                streak += 1;
            } else if !found.holds(sample + 1)
                && std::mem::take(&mut streak) >= *LOOP_SAMPLES.start()
            {
                let around = found.time(sample - 2)..found.time(sample) + SLACK;
                let is_alike =
                    |other: &Finisher| matches!(other.what, Finished::Thread(_)) == is_thread;
                ends += 1;
                with_finisher += usize::from(self.finishers_in(tid, &around).iter().any(is_alike));
            }
        }
        // Jobs end all the time, so one such end says little of a thread that did not submit it.
        let is_stranger =
            matches!(awaited, Finished::Job(job) if job.thread().is_none_or(|own| own.tid != tid));
        with_finisher * 3 >= ends * 2 && with_finisher > usize::from(is_stranger)
    }
}
