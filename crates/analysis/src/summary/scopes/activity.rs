//! What the threads that have scopes were doing at any moment, and the jobs that they submitted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use gputrace_trace::{Job, JobId, Nanos, Submission, Switch, Tid, Time, Waker, Wakeup};
use rustc_hash::FxHashMap;

use super::figures::Times;

/// A thread's first scope comes after its switches, so everyone's latest are kept.
const MAX_RECENT: usize = 1 << 16;
const MAX_THREADS: usize = 1 << 12;
/// For all threads together. Past it, older points are thinned and the times between interpolated.
const MAX_POINTS: usize = 1 << 19;
const MAX_JOBS: usize = 1 << 17;
/// A helper thread submits within this time of being woken.
const HAND_OFF: Nanos = Nanos::millis(100);

/// The first three are places in [`Times`].
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    Running = 1,
    Runnable = 2,
    Blocked = 3,
    #[default]
    Unknown,
}

#[derive(Clone, Copy)]
enum Change {
    Left(State),
    Woken(Waker),
    Ran,
    /// A job with this run time.
    Submitted(Nanos),
}

#[derive(Default)]
struct Thread {
    /// In any order.
    fresh: Vec<(Time, Change)>,
    state: State,
    /// The sums up to each time. Between two, they are linear.
    points: Vec<(Time, Times)>,
}

#[derive(Default)]
pub struct Activity {
    recent: VecDeque<(Tid, Time, Change)>,
    threads: FxHashMap<Tid, Thread>,
    /// Each job's thread, time of submission and run time.
    jobs: BTreeMap<JobId, (Tid, Time, Nanos)>,
    /// The jobs that a driver's helper thread submitted for the thread that woke it.
    handed_off: BTreeSet<JobId>,
}

impl Activity {
    #[inline]
    fn note(&mut self, tid: Tid, time: Time, change: Change) {
        match self.threads.get_mut(&tid) {
            Some(thread) => thread.fresh.push((time, change)),
            None if tid == Tid::NONE => {}
            None => {
                if self.recent.len() == MAX_RECENT {
                    self.recent.pop_front();
                }
                self.recent.push_back((tid, time, change));
            }
        }
    }

    /// `previous` is the thread that had the CPU, or 0.
    #[inline]
    pub fn switch(&mut self, previous: Tid, switch: &Switch) {
        let state = match switch.previous_state {
            Switch::RUNNABLE | Switch::PREEMPTED => State::Runnable,
            Switch::UNKNOWN => State::Unknown,
            _ => State::Blocked,
        };
        self.note(previous, switch.time, Change::Left(state));
        self.note(switch.next, switch.time, Change::Ran);
    }

    #[inline]
    pub fn wakeup(&mut self, wakeup: &Wakeup) {
        self.note(wakeup.tid, wakeup.time, Change::Woken(wakeup.waker));
    }

    pub fn submission(&mut self, submission: &Submission) {
        if submission.origin.is_some() {
            self.handed_off.insert(submission.job);
            if self.handed_off.len() > MAX_JOBS {
                self.handed_off.pop_first();
            }
        }
    }

    pub fn job(&mut self, job: &Job) {
        if let Some((thread, time)) = job.submitted.filter(|_| !job.internal) {
            // No helper thread launches a kernel, and there are too many of them to keep.
            if job.imported.is_some() {
                return self.submit(thread.tid, time, job.run_ns());
            }
            self.jobs.insert(job.id, (thread.tid, time, job.run_ns()));
            if self.jobs.len() > MAX_JOBS {
                self.jobs.pop_first();
            }
        }
    }

    /// A job counts in the calls that begin at its time and not in those that end then, so it goes
    /// into the sums just after that time.
    fn submit(&mut self, tid: Tid, time: Time, run_ns: Nanos) {
        self.note(tid, time + Nanos(1), Change::Submitted(run_ns));
    }

    pub fn follow(&mut self, tid: Tid) {
        if !self.threads.contains_key(&tid) && self.threads.len() < MAX_THREADS {
            let own = self.recent.iter().filter(|change| change.0 == tid);
            let thread = Thread {
                fresh: own.map(|&(_, time, change)| (time, change)).collect(),
                ..Thread::default()
            };
            self.threads.insert(tid, thread);
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        self.threads.remove(&tid);
    }

    /// How many changes wait for [`Self::settle`].
    pub fn waiting(&self) -> usize {
        self.threads.values().map(|thread| thread.fresh.len()).sum()
    }

    /// Nothing before `time` is still to come.
    pub fn settle(&mut self, time: Time) {
        if self.threads.is_empty() {
            return;
        }
        self.charge_jobs(time);
        for thread in self.threads.values_mut() {
            let mut fresh = std::mem::take(&mut thread.fresh);
            fresh.sort_by_key(|change| change.0);
            let due = fresh.partition_point(|change| change.0 <= time);
            (fresh.drain(..due)).for_each(|(time, change)| thread.apply(time, change));
            thread.fresh = fresh;
            thread.extend_to(time);
        }
    }

    /// Call it once the scopes that are settled have been measured.
    pub fn thin(&mut self) {
        let share = MAX_POINTS / self.threads.len().max(1);
        for points in self.threads.values_mut().map(|thread| &mut thread.points) {
            while points.len() > share {
                let (older, mut index) = (points.len() - share / 2, 0);
                points.retain(|_| {
                    index += 1;
                    index > older || index % 2 == 1
                });
            }
        }
    }

    /// A job counts where its thread submitted it, or where the helper that did so was woken.
    fn charge_jobs(&mut self, until: Time) {
        let is_due = |_: &JobId, job: &mut (Tid, Time, Nanos)| job.1 <= until + HAND_OFF;
        let mut wakeups: FxHashMap<Tid, Vec<(Time, Tid)>> = FxHashMap::default();
        for (id, (tid, time, ns)) in Vec::from_iter(self.jobs.extract_if(.., is_due)) {
            let (mut author, mut at) = (tid, time);
            if self.handed_off.remove(&id) && !self.threads.contains_key(&tid) {
                let own = wakeups.entry(tid).or_insert_with(|| {
                    let woken = self.recent.iter().filter_map(|change| match *change {
                        (own, time, Change::Woken(Waker::Thread(by))) if own == tid => {
                            Some((time, by))
                        }
                        _ => None,
                    });
                    let mut woken = Vec::from_iter(woken);
                    woken.sort_unstable();
                    woken
                });
                let before = &own[..own.partition_point(|wakeup| wakeup.0 <= time)];
                (at, author) = before.last().copied().unwrap_or((time, tid));
            }
            self.submit(author, at, ns);
        }
    }

    /// For a span that is settled.
    pub fn measure(&self, tid: Tid, span: &Range<Time>) -> Times {
        let wall = Times::wall(span.end - span.start);
        (self.threads.get(&tid)).map_or(wall, |thread| {
            wall.plus(thread.at(span.end).minus(thread.at(span.start)))
        })
    }
}

impl Thread {
    fn extend_to(&mut self, time: Time) {
        let (last, mut sums) = self
            .points
            .last()
            .copied()
            .unwrap_or((time, Times::default()));
        if self.state != State::Unknown {
            let sum = &mut sums.0[self.state as usize];
            *sum += time - last;
        }
        self.points.push((time.max(last), sums));
    }

    fn apply(&mut self, time: Time, change: Change) {
        // A job that comes after its time has passed cannot be placed.
        if matches!(change, Change::Submitted(_))
            && self.points.last().is_some_and(|last| last.0 > time)
        {
            return;
        }
        self.extend_to(time);
        match change {
            Change::Left(state) => self.state = state,
            Change::Woken(_) if self.state == State::Running => {}
            Change::Woken(_) => self.state = State::Runnable,
            Change::Ran => self.state = State::Running,
            Change::Submitted(ns) => {
                let (time, sums) = self.points[self.points.len() - 1];
                self.points.push((
                    time,
                    sums.plus(Times([
                        Nanos::ZERO,
                        Nanos::ZERO,
                        Nanos::ZERO,
                        Nanos::ZERO,
                        ns,
                    ])),
                ));
            }
        }
    }

    fn at(&self, time: Time) -> Times {
        let next = self.points.partition_point(|point| point.0 <= time);
        match (self.points[..next].last(), self.points.get(next)) {
            (Some(&(from, before)), Some(&(to, after))) => {
                before.plus(after.minus(before).share(time - from, to - from))
            }
            (Some(last), None) => last.1,
            (None, _) => Times::default(),
        }
    }
}
