//! Why a frame was late: a state machine that takes timeline items, live or from a file, and keeps
//! only the last seconds of them. `docs/frames.md` describes the method.

mod breakdown;
mod calls;
mod explanation;
mod history;
mod path;
mod scopes;
mod series;
mod sink;
#[cfg(test)]
mod tests;
mod usual;
mod verdict;
pub mod view;

use std::collections::BTreeMap;

use gputrace_trace::{Item, Presented, ProcessKey};

pub use self::explanation::{Cause, Explanation};
pub use self::sink::Explaining;
pub use self::verdict::Verdict;
use self::verdict::{Comparison, Measured};
use self::{history::History, series::Series, usual::Usual};

/// How far back from the complete time the history reaches, unless it has more entries than this.
const KEEP_NS: u64 = 10_000_000_000;
const MAX_ENTRIES: usize = 400_000;

/// How many normal frames a late one is compared with.
const COMPARED: usize = 9;

/// A process that has presented nothing for this long is forgotten.
const IDLE_NS: u64 = 60_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// A longer frame is late. Without it, each process's own frames set the limit.
    pub budget_ns: Option<u64>,
    /// Explain the frames of this index, late or not, and no others.
    pub only: Option<u64>,
    /// Claim each frame that may be late as it comes, and give it back even if it was not.
    pub hold: bool,
    /// Give the parts of the frames that were not late too.
    pub every: bool,
}

/// Judges frames at each [`Item::Complete`]. A file has the same items before each of those as its
/// recording had, so the two give the same answers.
#[derive(Default)]
pub struct Explainer {
    options: Options,
    history: History,
    processes: BTreeMap<ProcessKey, Process>,
    /// The latest time that the kernel gave an item.
    latest: u64,
    forgotten_until: u64,
    /// What has come out and is yet to be taken.
    pub explained: Vec<Explanation>,
}

struct Entry {
    frame: Presented,
    held: bool,
    judged: bool,
}

#[derive(Default)]
struct Process {
    frames: Series<Entry>,
    /// The normal frames that the last late one was compared with. They outlast the history.
    normal: Vec<Measured>,
}

impl Explainer {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    /// Returns whether the item is a frame that is claimed; see [`Options::hold`].
    #[inline]
    pub fn add(&mut self, item: &Item) -> bool {
        self.history.add(item);
        let mut held = false;
        if let Item::Span(span) = item {
            held = Presented::of(span).is_some_and(|frame| self.add_frame(frame));
        } else if let Item::Complete(complete) = item {
            self.judge_until(complete.time);
            self.forget_until(complete.time.saturating_sub(KEEP_NS));
        } else if let Item::End(_) = item {
            self.finish();
        } else if !matches!(item, Item::Counter(_) | Item::Loss(_)) {
            self.latest = self.latest.max(item.extent().end);
        }
        if self.history.entries > MAX_ENTRIES {
            self.make_room();
        }
        held
    }

    /// Forgets the oldest items in a storm, or in a trace that never says how far it is complete.
    fn make_room(&mut self) {
        self.forget_until(self.forgotten_until.max(self.history.start));
        while self.history.entries > MAX_ENTRIES * 3 / 4 {
            let left = self.latest.saturating_sub(self.forgotten_until);
            let time = if left < 4 {
                u64::MAX
            } else {
                self.forgotten_until + left / 4
            };
            self.judge_until(time.saturating_add(left / 4));
            self.forget_until(time);
        }
        self.forgotten_until = self.forgotten_until.min(self.latest);
    }

    /// Whether a process has frames to be judged by `time`, and too few to know its usual length.
    fn is_warming_up(&self, time: u64) -> bool {
        self.processes.values().any(|process| {
            let last = process.frames.before(time).next();
            process.frames.ended_by(time) < usual::FEWEST
                && last.is_some_and(|(_, entry)| !entry.judged)
        })
    }

    /// Explains what is left. [`Item::End`] does this too, but a file that was cut has none.
    pub fn finish(&mut self) {
        self.judge_until(u64::MAX);
    }

    fn add_frame(&mut self, frame: Presented) -> bool {
        // The history begins at the first frame, so that one must keep its place in the file.
        let is_first = !std::mem::replace(&mut self.history.wanted, true);
        self.latest = self.latest.max(frame.end);
        let key = self.history.tasks.key(frame.thread.pid, frame.end);
        let process = self.processes.entry(key).or_default();
        let position = process.frames.0.len();
        let held = self.options.hold
            && !is_first
            && !frame.cut
            && (position < usual::FEWEST
                || frame.duration() > process.usual(position, position, &self.options).limit_ns);
        let interval = frame.start..frame.end;
        process.frames.insert(
            interval,
            Entry {
                frame,
                held,
                judged: false,
            },
        );
        held
    }

    fn judge_until(&mut self, time: u64) {
        for process in self.processes.values_mut() {
            let count = process.frames.ended_by(time);
            for position in 0..count {
                if !std::mem::replace(&mut process.frames.0[position].1.judged, true) {
                    let explanation = process.explain(
                        position,
                        count,
                        &self.history,
                        &self.options,
                        self.forgotten_until,
                    );
                    self.explained.extend(explanation);
                }
            }
        }
    }

    fn forget_until(&mut self, time: u64) {
        self.forgotten_until = self.forgotten_until.max(time);
        self.history.forget_until(time);
        self.processes.retain(|_, process| {
            let frames = &mut process.frames.0;
            while frames.len() > usual::WINDOW
                && frames[usual::WINDOW].0.end <= time
                && frames.pop_front_if(|(_, entry)| entry.judged).is_some()
            {}
            self.history.entries += frames.len().saturating_sub(usual::WINDOW + 1);
            let idle = |last: u64| time.saturating_sub(last) >= IDLE_NS;
            !(frames.back()).is_some_and(|(last, entry)| idle(last.end) && entry.judged)
        });
    }
}

impl Process {
    /// From the frames before `position`, and for an early one from more of the first `known`.
    fn usual(&self, position: usize, known: usize, options: &Options) -> Usual {
        let end = position.max(usual::FEWEST).min(known);
        let recent = self.frames.0.range(end.saturating_sub(usual::WINDOW)..end);
        let whole = recent.filter(|(_, entry)| !entry.frame.cut);
        Usual::of(
            whole.map(|(_, entry)| entry.frame.duration()).collect(),
            options.budget_ns,
        )
    }

    /// The history is complete for the first `complete` frames, back to `since`.
    fn explain(
        &mut self,
        position: usize,
        complete: usize,
        history: &History,
        options: &Options,
        since: u64,
    ) -> Option<Explanation> {
        let Entry { frame, held, .. } = &self.frames.0[position].1;
        if (options.hold && !held) || options.only.is_some_and(|index| index != frame.index) {
            return None;
        }
        let usual = self.usual(position, complete, options);
        let late = !frame.cut && frame.duration() > usual.limit_ns;
        if !late && !held && options.only.is_none() && !options.every {
            return None;
        }
        let process = history.tasks.key(frame.thread.pid, frame.end);
        let mut explanation = Explanation {
            frame: frame.clone(),
            process: history.tasks.name_of(process).unwrap_or_default(),
            usual_ns: usual.ns,
            parts: BTreeMap::new(),
            usual_parts: BTreeMap::new(),
            verdict: None,
            scopes: Vec::new(),
        };
        if !late && *held {
            return Some(explanation);
        }

        let measure = |frame: &Presented| Measured {
            interval: frame.start..frame.end,
            breakdown: path::of_frame(history, frame),
            scopes: (history.scopes).exclusive(frame.thread.pid, &(frame.start..frame.end)),
        };
        // Without a comparison, so that the late frames' verdicts are the same either way.
        if !late && options.every {
            let alone = Comparison {
                history,
                frame: &measure(frame),
                normal: &[],
            };
            explanation.parts = alone.judge(usual.ns).0;
            return Some(explanation);
        }
        let earlier = self
            .frames
            .0
            .range(position.saturating_sub(usual::WINDOW)..position)
            .rev();
        // Once frames have been compared, later ones are no standard: they may be as slow as this.
        let later = self
            .frames
            .0
            .range(position + 1..complete)
            .take(if self.normal.is_empty() {
                usual::WINDOW
            } else {
                0
            });
        let normal = earlier
            .chain(later)
            .map(|(_, entry)| &entry.frame)
            .filter(|frame| {
                !frame.cut && frame.duration() <= usual.limit_ns && frame.start >= since
            });
        let normal: Vec<_> = normal.take(COMPARED).collect();
        if !normal.is_empty() {
            let mut known = std::mem::take(&mut self.normal);
            for frame in normal {
                let found = known
                    .iter()
                    .position(|known| known.interval == (frame.start..frame.end));
                self.normal
                    .push(found.map_or_else(|| measure(frame), |index| known.swap_remove(index)));
            }
        }
        let comparison = Comparison {
            history,
            frame: &measure(frame),
            normal: &self.normal,
        };
        let (parts, verdict) = comparison.judge(usual.ns);
        (explanation.parts, explanation.usual_parts) = (parts, comparison.usual_parts());
        if late {
            explanation.scopes = scopes::grown(comparison.frame, &self.normal, usual.ns);
        }
        explanation.verdict = late.then_some(verdict);
        Some(explanation)
    }
}
