//! A thread that spins for another in frame after frame, as Wine's render thread does for the game's.
//! One frame may have too few samples to show that. The seconds before it have enough.

use std::sync::Arc;

use gputrace_trace::{Nanos, Stack, Text, Tid, Time, breaks};
use rustc_hash::FxHashMap;

use super::sleeps::is_asleep;
use super::spin::MAX_LOOP_FUNCTIONS;
use crate::why::calls::{label, user_frames};
use crate::why::history::{History, Thread};
use crate::why::series::{Interval, common, length};

/// A habit is learned anew at each multiple of this, from the time before. That stays within what
/// the history always keeps, or a recording and its file could disagree.
const PERIOD: Nanos = Nanos::SECOND;
const LOOK_BACK: Nanos = Nanos::secs(3);
/// Both threads must have been awake this long before a hand-over for it to count.
const LEAD: Nanos = Nanos::micros(1500);
/// A spinning thread has left its loop this soon after the other's work has ended.
const REACTION: Nanos = Nanos::micros(600);
/// There must be this many hand-overs and samples, and all but a tenth must agree.
const EVIDENCE: usize = 10;

/// An innermost function, by its name or else its file and address.
type Leaf = (Text, u64);

struct Habit {
    awaited: Tid,
    leaves: Vec<Leaf>,
}

/// Those of the threads that a walk has met since they were last learned.
#[derive(Default)]
pub struct Habits {
    learned_at: Time,
    by_thread: FxHashMap<Tid, Option<Arc<Habit>>>,
}

impl Habits {
    /// A frame and those that it is compared with must be walked with the same habits. Returns the
    /// time that those for a frame at `time` are learned at.
    pub fn choose(&mut self, time: Time) -> Time {
        let time = time - (time - Time::ZERO) % PERIOD;
        if std::mem::replace(&mut self.learned_at, time) != time {
            self.by_thread.clear();
        }
        time
    }
}

fn leaf(stack: &Stack) -> Option<(&str, u64)> {
    let frame = user_frames(stack).next_back()?;
    Some((
        label(frame),
        frame.symbol.as_ref().map_or(frame.address, |_| 0),
    ))
}

fn is_nearly_all(part: usize, whole: usize) -> bool {
    part >= EVIDENCE && part * 10 >= whole * 9
}

impl Thread {
    /// From waking to sleeping, for each time that it goes to sleep in `window`.
    fn stints(&self, window: &Interval) -> impl Iterator<Item = Interval> + use<'_> {
        let mut start = None;
        self.runs.ending_in(window).filter_map(move |(run, how)| {
            let since = *start.get_or_insert(run.start);
            start
                .take_if(|_| is_asleep(how.left_as))
                .map(|_| since..run.end)
        })
    }

    /// The runs that end in `window` with the thread going to sleep.
    fn runs_to_sleep(
        &self,
        window: &Interval,
    ) -> impl DoubleEndedIterator<Item = &Interval> + use<'_> {
        let runs = self.runs.ending_in(window);
        runs.filter_map(|(run, how)| is_asleep(how.left_as).then_some(run))
    }
}

impl Habit {
    fn holds(&self, stack: &Stack) -> bool {
        leaf(stack).is_some_and(|own| self.leaves.iter().any(|leaf| (&*leaf.0, leaf.1) == own))
    }

    /// Whether `own` is in a few functions just before `other` stops working, and not just after.
    /// `awake` holds the stints of `own`.
    fn learn(
        own: &Thread,
        awake: &[Interval],
        awaited: Tid,
        other: &Thread,
        window: &Interval,
    ) -> Option<Self> {
        breaks::offer();
        let (mut ends, mut asleep) = (Vec::new(), 0);
        for stint in other.stints(window).filter(|stint| length(stint) >= LEAD) {
            let end = stint.end;
            let next = awake.get(awake.partition_point(|own| own.end <= end));
            if let Some(next) = next.filter(|own| own.start > end - LEAD) {
                // One that wakes just then has been waiting too, though not in its loop.
                asleep += usize::from(next.start.abs_diff(end) > REACTION);
            } else if own.runs.meeting(&(end..end)).next().is_some() {
                ends.push(end);
            }
        }
        // Otherwise it is this thread that usually finishes first, and the other that waits.
        if ends.len() <= asleep {
            return None;
        }

        let mut counts: FxHashMap<_, usize> = FxHashMap::default();
        for &end in &ends {
            let before = own.samples.ending_in(&(end - LEAD..end));
            (before.filter_map(|(_, stack)| leaf(stack)))
                .for_each(|leaf| *counts.entry(leaf).or_default() += 1);
        }
        let all = counts.values().sum();
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by_key(|&(leaf, count)| (std::cmp::Reverse(count), leaf));
        counts.truncate(MAX_LOOP_FUNCTIONS);
        let habit = Self {
            awaited,
            leaves: Vec::from_iter(counts.iter().map(|&((name, at), _)| (name.into(), at))),
        };

        let has_left = |&end: &Time| match own.runs_to_sleep(&(end..end + REACTION)).next() {
            Some(_) => Some(true),
            None => {
                let mut after = own.samples.ending_in(&(end..end + REACTION));
                Some(!habit.holds(&after.next()?.1))
            }
        };
        let seen = Vec::from_iter(ends.iter().filter_map(has_left));
        let is_small = is_nearly_all(counts.iter().map(|leaf| leaf.1).sum(), all);
        let reacts = is_nearly_all(
            seen.iter().filter(|&&has_left| has_left).count(),
            seen.len(),
        );
        (is_small && reacts).then_some(habit)
    }
}

impl History {
    fn habit(&self, tid: Tid) -> Option<Arc<Habit>> {
        let mut habits = self.habits.borrow_mut();
        let end = habits.learned_at;
        let learn = || {
            let others = self.sampled_threads(self.process_of(tid));
            let (own, window) = (self.threads.get(&tid)?, end - LOOK_BACK..end - REACTION);
            let awake = Vec::from_iter(own.stints(&(window.start..end)));
            (others.filter(|other| other.tid != tid)).find_map(|other| {
                Habit::learn(
                    own,
                    &awake,
                    other.tid,
                    self.threads.get(&other.tid)?,
                    &window,
                )
            })
        };
        let known = habits.by_thread.entry(tid);
        known.or_insert_with(|| learn().map(Arc::new)).clone()
    }

    /// The wait for which the thread spun in `window` as it usually does, for whom, and in which code.
    /// It counts only if it too ends as the other thread stops working, which must be by `horizon`.
    pub(super) fn habitual_spin(
        &self,
        tid: Tid,
        window: &Interval,
        horizon: Time,
    ) -> Option<(Interval, Tid, &Stack)> {
        let own = self.threads.get(&tid)?;
        let samples = |time: Interval| own.samples.ending_in(&time).rev();
        samples(window.clone()).next()?;
        let habit = self.habit(tid)?;
        let other = self.threads.get(&habit.awaited)?;
        let (last, stack) = samples(window.clone()).find(|(_, stack)| habit.holds(stack))?;
        let left = samples(last.end..window.end).next_back();
        let until = left.map_or(window.end, |(at, _)| at.end);
        let meanwhile = other
            .runs_to_sleep(&(last.end - REACTION..until + REACTION))
            .next_back();
        // A thread that has spun for long enough goes on waiting asleep.
        let has_waited_for = |run: &&Interval| {
            let rest = until..run.end;
            let runs = own
                .runs
                .meeting(&rest)
                .map(|(run, _)| length(&common(run, &rest)));
            runs.sum::<Nanos>() <= REACTION
        };
        let later = self
            .last_sleep(tid, &(until..until + Nanos(1)))
            .and_then(|_| {
                let ends = other.runs_to_sleep(&(until..horizon + REACTION));
                ends.take_while(has_waited_for).last()
            });
        let end = later.or(meanwhile)?.end;
        let before = samples(window.start..last.end).find(|(_, stack)| !habit.holds(stack));
        let start = before.map_or(window.start, |(at, _)| at.end);
        Some((start..end, habit.awaited, stack))
    }
}
