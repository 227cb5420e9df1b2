//! The time that threads wait for a CPU without having blocked: after a preemption, or before their
//! first run. The wait after a wake-up is part of the block.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Run, Switch, Wakeup};
use crate::{Nanos, Tid, Time};

/// Twice as many as one chunk of a trace holds, within which changes are out of order.
const MAX_WAITING: usize = 1 << 17;
/// Only lost switches and threads that never run can fill the tables.
const MAX_THREADS: usize = 1 << 17;
/// `kernel_clone` wakes a new thread right after the tracepoint that names it.
const BIRTH: Nanos = Nanos::millis(1);

/// A thread may run next on another CPU, and a trace orders only each CPU's own switches. So
/// changes wait here until they can be sorted.
#[derive(Default)]
pub struct Preemptions {
    waiting: Vec<(Time, Change)>,
    /// Since when each preempted thread has been so.
    preempted: FxHashMap<Tid, Time>,
    /// Threads that have not run since they appeared. Unless they are woken first, they were ready.
    appeared: FxHashMap<Tid, Appearance>,
    /// The same threads, and those whose appearance is still waiting.
    watched: FxHashSet<Tid>,
    lost_until: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Appearance {
    time: Time,
    /// An earlier wake-up is that of its birth.
    asleep_from: Time,
}

/// Changes at one time apply in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Appeared { tid: Tid, is_new: bool },
    Woken(Tid),
    Preempted(Tid),
    Ran(Tid),
    LostUntil(Time),
}

impl Preemptions {
    /// A thread is first named: it is new, or the recording has just begun.
    pub fn appear(&mut self, tid: Tid, time: Time, is_new: bool) {
        if self.watched.len() < MAX_THREADS && self.watched.insert(tid) {
            self.waiting.push((time, Change::Appeared { tid, is_new }));
        }
    }

    #[inline]
    pub fn wakeup(&mut self, wakeup: &Wakeup) {
        if self.watched.contains(&wakeup.tid) {
            self.waiting.push((wakeup.time, Change::Woken(wakeup.tid)));
        }
    }

    /// `ended` is the run that the switch ends.
    #[inline]
    pub fn switch(&mut self, switch: &Switch, ended: Option<&Run>) {
        if let (Some(run), Switch::RUNNABLE | Switch::PREEMPTED) = (ended, switch.previous_state) {
            self.waiting.push((switch.time, Change::Preempted(run.tid)));
        }
        if switch.next != Tid::NONE {
            self.waiting.push((switch.time, Change::Ran(switch.next)));
        }
    }

    /// No stretch reaches into lost switches, as the thread may have run there.
    pub fn lose(&mut self, time: &Range<Time>) {
        self.waiting.push((time.start, Change::LostUntil(time.end)));
    }

    /// Once too many changes wait, the time up to which to [`Self::settle`].
    #[inline]
    pub fn overdue(&mut self) -> Option<Time> {
        (self.waiting.len() >= MAX_WAITING).then(|| {
            self.waiting.sort();
            self.waiting[MAX_WAITING / 2].0
        })
    }

    /// No change up to `time` is still to come. Returns the stretches that have ended by then.
    pub fn settle(&mut self, time: Time) -> Vec<(Tid, Range<Time>)> {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort();
        let due = waiting.partition_point(|change| change.0 <= time);
        let changes = waiting.drain(..due);
        let ended = (changes.filter_map(|(time, change)| self.apply(time, change))).collect();
        self.waiting = waiting;
        ended
    }

    /// The stretches that have not ended, as if they did at `time`.
    pub fn open(&self, time: Time) -> impl Iterator<Item = (Tid, Range<Time>)> {
        (self.preempted.iter()).map(move |(&tid, &since)| (tid, since..time))
    }

    fn apply(&mut self, time: Time, change: Change) -> Option<(Tid, Range<Time>)> {
        match change {
            Change::Appeared { tid, is_new } if time >= self.lost_until => {
                let asleep_from = time + if is_new { BIRTH } else { Nanos::ZERO };
                self.appeared.insert(tid, Appearance { time, asleep_from });
            }
            Change::Woken(tid) if self.appeared.get(&tid)?.asleep_from <= time => {
                self.appeared.remove(&tid);
            }
            Change::Preempted(tid) if time >= self.lost_until => {
                self.appeared.remove(&tid);
                if self.preempted.len() < MAX_THREADS {
                    self.preempted.insert(tid, time);
                }
            }
            Change::Ran(tid) => {
                self.watched.remove(&tid);
                let appeared = self.appeared.remove(&tid).map(|appeared| appeared.time);
                return Some((tid, self.preempted.remove(&tid).or(appeared)?..time));
            }
            Change::LostUntil(end) => {
                self.lost_until = self.lost_until.max(end);
                // New tables, as emptying large ones for every loss would be slow.
                (self.preempted, self.appeared) = Default::default();
            }
            Change::Appeared { .. } | Change::Woken(_) | Change::Preempted(_) => {}
        }
        None
    }
}
