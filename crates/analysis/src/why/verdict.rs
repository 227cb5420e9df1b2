//! The verdict: compares a frame's path with those of normal frames, and finds the part that grew.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputrace_trace::{Nanos, Pid, Stack, Time, breaks};
use rustc_hash::{FxHashMap, FxHashSet};

use super::activities::{Activities, Activity};
use super::calls::{self, Call};
use super::growth::{Growth, Profile};
use super::history::History;
use super::pace::median;
use super::path::{Part, Root};
use super::series::{Interval, length};
use super::{Cause, reasons::Reason};

/// Less work than this cannot be told from noise, unless the frame's work alone overran.
const LEAST_GROWTH: Nanos = Nanos::millis(1);

pub type Parts = BTreeMap<Cause, Nanos>;

/// A stretch of time with its path.
pub struct Measured {
    pub interval: Interval,
    pub parts: Vec<Part>,
    pub totals: Parts,
}

impl Measured {
    pub fn new(interval: Interval, parts: Vec<Part>) -> Self {
        let mut totals = Parts::new();
        for part in parts.iter().filter(|part| part.ns > Nanos::ZERO) {
            *totals.entry(part.cause()).or_default() += part.ns;
        }
        Self {
            interval,
            parts,
            totals,
        }
    }

    pub fn sum(&self, wanted: impl Fn(&Part) -> bool) -> Nanos {
        breaks::offer();
        self.parts
            .iter()
            .filter(|part| wanted(part))
            .map(|part| part.ns)
            .sum()
    }

    /// When its last sizeable wait for a tick or a refresh ended.
    pub fn release(&self, is_slack: impl Fn(&Part) -> bool) -> Option<Time> {
        let waits = self.parts.iter().filter(|part| is_slack(part));
        let longest = waits.clone().map(|part| part.ns).max()?;
        let sizeable = waits.filter(|part| part.ns * 4 >= longest);
        sizeable.map(|part| part.end).max()
    }
}

/// The verdict as data.
pub struct Culprit<'a> {
    pub cause: Cause,
    /// How much of the excess it accounts for.
    pub excess_ns: Nanos,
    /// A typical one of the parts that grew.
    pub part: &'a Part,
    /// That part's subject, such as the task that had the CPU, has less than half of the excess.
    pub is_shared: bool,
    pub growth: Option<Growth<'a>>,
    /// The first of the program's calls on that part's stack that no normal frame makes.
    pub new_call: Option<Call>,
    pub activity: Option<Arc<Activity>>,
    /// What the counters and the other jobs add to the root.
    pub reason: Option<Reason>,
    /// What the frame then had to wait for, having missed the last one.
    pub missed: Option<Root>,
    /// Nothing grew as much as the wait for a tick or a refresh.
    pub is_slack: bool,
}

pub struct Comparison<'a> {
    pub history: &'a History,
    pub frame: &'a Measured,
    pub normal: &'a [Measured],
    /// The usual time from one frame to the next.
    pub period_ns: Nanos,
    /// Whether work that grew is blamed for a wait that grew by more. That holds only for work which
    /// comes before the wait.
    pub blames_work: bool,
}

/// Parts of one cause are told apart by this. The threads of a pool take turns, so those that the
/// frame's own waits for count as one.
fn subject(part: &Part) -> (&Root, Pid, bool) {
    match part.root {
        Root::Displaced(_) => (&part.root, Pid::NONE, false),
        _ => (&part.root, part.thread.pid, part.chain.len() > 0),
    }
}

impl<'a> Comparison<'a> {
    pub fn usually(&self, measure: impl Fn(&Measured) -> Nanos) -> Nanos {
        median(&mut Vec::from_iter(self.normal.iter().map(measure)))
    }

    pub fn excess(&self, measure: impl Fn(&Measured) -> Nanos) -> Nanos {
        measure(self.frame) - self.usually(measure)
    }

    pub fn usual_parts(&self) -> Parts {
        let part = |cause| {
            (
                cause,
                self.usually(|frame| frame.totals.get(&cause).copied().unwrap_or(Nanos::ZERO)),
            )
        };
        let causes = self
            .normal
            .iter()
            .flat_map(|frame| frame.totals.keys().copied());
        BTreeSet::from_iter(causes)
            .into_iter()
            .map(part)
            .filter(|part| part.1 > Nanos::ZERO)
            .collect()
    }

    /// Tells the waits for the next tick or refresh: the display's, and the sleeps that most normal
    /// frames have too.
    pub fn slack(&self) -> impl Fn(&Part) -> bool + use<> {
        let is_sleep = |part: &&Part| matches!(part.root, Root::Sleeping | Root::Polling);
        let place = |part: &Part| (part.thread.pid, part.stack.as_ref().map(calls::path));
        let mut counts = BTreeMap::new();
        for frame in self.normal {
            let places = BTreeSet::from_iter(frame.parts.iter().filter(is_sleep).map(place));
            places
                .into_iter()
                .for_each(|place| *counts.entry(place).or_insert(0) += 2);
        }
        let all = self
            .normal
            .iter()
            .chain([self.frame])
            .flat_map(|frame| &frame.parts);
        let mut is_habit = FxHashMap::default();
        for part in all.filter(is_sleep) {
            let is_common = || {
                counts
                    .get(&place(part))
                    .is_some_and(|&count| count >= self.normal.len())
            };
            is_habit
                .entry((part.thread.pid, part.stack.clone()))
                .or_insert_with(is_common);
        }
        move |part| match part.root {
            Root::Refresh => true,
            Root::Sleeping | Root::Polling => {
                is_habit.get(&(part.thread.pid, part.stack.clone())) == Some(&true)
            }
            _ => false,
        }
    }

    /// `None` if no part took longer than usual.
    pub fn culprit(&self, activities: &Activities) -> Option<Culprit<'a>> {
        self.culprit_among(|_| true, activities)
    }

    pub fn culprit_among(
        &self,
        is_wanted: impl Fn(&Part) -> bool,
        activities: &Activities,
    ) -> Option<Culprit<'a>> {
        let is_slack = self.slack();
        let work = |frame: &Measured| {
            let release = frame.release(&is_slack).unwrap_or(Time::MAX);
            frame.sum(|part| !is_slack(part) && part.end <= release)
        };
        let most = self.normal.iter().map(work).max();
        // Work that grows can miss a tick, and the wait for the next is then the cost of the miss.
        // Work after the wait has no part in that.
        let has_missed = most.is_some_and(|most| {
            work(self.frame) > most
                && (self.excess(work) >= LEAST_GROWTH || work(self.frame) > self.period_ns)
        });
        let grown = |cause: Cause, slack: bool| {
            let is_counted = |part: &Part| is_slack(part) == slack && part.cause() == cause;
            let excess = self.excess(|frame| frame.sum(|part| is_wanted(part) && is_counted(part)));
            let forgiven = if slack && has_missed && self.blames_work {
                self.period_ns
            } else {
                Nanos::ZERO
            };
            (excess - forgiven, cause, slack)
        };
        let candidates = self
            .frame
            .totals
            .keys()
            .flat_map(|&cause| [grown(cause, false), grown(cause, true)]);
        let (excess_ns, cause, slack) = candidates.max().filter(|found| found.0 > Nanos::ZERO)?;

        let is_of_cause = |part: &Part| {
            part.ns > Nanos::ZERO
                && part.cause() == cause
                && is_slack(part) == slack
                && is_wanted(part)
        };
        let subjects = BTreeSet::from_iter(
            self.frame
                .parts
                .iter()
                .filter(|part| is_of_cause(part))
                .map(subject),
        );
        let share =
            |own| self.excess(|frame| frame.sum(|part| subject(part) == own && is_of_cause(part)));
        let chosen = (subjects.into_iter()).max_by_key(|&own| share(own))?;
        let parts_of = |frame: &'a Measured| {
            frame
                .parts
                .iter()
                .filter(move |part| subject(part) == chosen)
                .filter(|part| is_of_cause(part))
        };
        let normal = Vec::from_iter(
            self.normal
                .iter()
                .map(|frame| Profile::new(parts_of(frame))),
        );
        // The few samples there are may be of the usual work, if most of what grew has none.
        let is_unsampled = |part: &Part| part.root == Root::Running && part.stack.is_none();
        let unsampled = |frame: &Measured| {
            frame.sum(|part| subject(part) == chosen && is_of_cause(part) && is_unsampled(part))
        };
        let is_blind = self.excess(unsampled) * 3 > share(chosen) * 2;
        let growth = (Profile::new(parts_of(self.frame)).growth(&normal)).filter(|_| !is_blind);
        let part = match &growth {
            Some(growth) => typical(&growth.parts)?,
            None => (parts_of(self.frame))
                .max_by_key(|part| (is_blind && is_unsampled(part), part.ns))?,
        };
        let reason = self.reason(part, excess_ns);
        let waited = self
            .frame
            .parts
            .iter()
            .filter(|part| is_slack(part))
            .max_by_key(|part| part.ns);
        let has_waited =
            self.excess(|frame| frame.sum(&is_slack)) >= LEAST_GROWTH.max(excess_ns / 4);
        // Other parts may have shrunk, as a wait does when the work before it grows.
        let whole = self.excess(|frame| length(&frame.interval));
        let is_before_wait = self.frame.release(&is_slack) >= Some(part.end);
        Some(Culprit {
            cause: reason.as_ref().map_or(cause, Reason::cause),
            excess_ns: if whole > Nanos::ZERO {
                excess_ns.min(whole)
            } else {
                excess_ns
            },
            is_shared: share(chosen) * 2 < excess_ns,
            new_call: self.new_call(part),
            activity: self.activity(part, growth.as_ref(), activities),
            missed: waited
                .filter(|_| has_missed && has_waited && is_before_wait && !slack)
                .map(|part| part.root.clone()),
            is_slack: slack,
            part,
            growth,
            reason,
        })
    }

    /// `None` also on a thread that no normal frame waits for, where every call is new.
    fn new_call(&self, part: &Part) -> Option<Call> {
        let parts = self.normal.iter().flat_map(|frame| &frame.parts);
        let stacks = FxHashSet::from_iter(parts.filter_map(|part| part.stack.as_ref()));
        let seen = BTreeSet::from_iter(stacks.into_iter().flat_map(calls::path));
        let mut own = calls::path(part.stack.as_ref()?)
            .into_iter()
            .filter(|call| call.is_own);
        own.next().filter(|first| seen.contains(first))?;
        own.find(|call| call.is_named && !seen.contains(call))
    }

    /// From the root's stacks, or else from that of a thread that waited for it.
    fn activity(
        &self,
        part: &Part,
        growth: Option<&Growth>,
        activities: &Activities,
    ) -> Option<Arc<Activity>> {
        let name = |tid| self.history.tasks.thread_name(tid).unwrap_or_default();
        let is_at_work = matches!(
            part.root,
            Root::Running | Root::Memory(_) | Root::Waiting(_) | Root::OwnJob(_)
        );
        // A data loader that sleeps, as between two tries, is still loading.
        let is_in_step =
            self.history.has_steps && matches!(part.root, Root::Sleeping | Root::Polling);
        let is_at_work = is_at_work || is_in_step || part.cause() == Cause::CpuSide;
        if !is_at_work || part.server.is_some() {
            return None;
        }
        let parts = growth.into_iter().flat_map(|growth| &growth.parts);
        let stacks = Vec::from_iter(parts.filter_map(|part| Some((part.stack.as_ref()?, part.ns))));
        let is_running = matches!(part.root, Root::Running | Root::Memory(_));
        let of_root = activities.of(&name(part.thread.tid), &stacks, is_running);
        of_root.or_else(|| {
            part.chain
                .waiters()
                .find_map(|(_, _, stack)| activities.of("", &[(stack?, Nanos(1))], false))
        })
    }
}

/// Among the parts of the call path that grew most, which come first, one with its commonest stack.
fn typical<'a>(parts: &[&'a Part]) -> Option<&'a Part> {
    let path = calls::path(parts.first()?.stack.as_ref()?);
    let mut times: FxHashMap<Option<&Stack>, Nanos> = FxHashMap::default();
    for part in parts {
        *times.entry(part.stack.as_ref()).or_default() += part.ns;
    }
    let alike = parts
        .iter()
        .take_while(|part| part.stack.as_ref().map(calls::path).as_ref() == Some(&path));
    alike
        .max_by_key(|part| (times[&part.stack.as_ref()], part.ns))
        .copied()
}
