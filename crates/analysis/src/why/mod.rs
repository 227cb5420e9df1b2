//! Why a frame was late: a state machine that takes timeline items, live or from a file, and keeps
//! only the last seconds of them. `docs/why.md` describes the method.
//!
//! It has four steps: the facts (`history`), the walk over them (`path`), the comparison with
//! normal frames (`verdict`), and the sentence (`words`). `pace` says which frames need them.

mod activities;
mod calls;
mod cause;
mod explanation;
mod growth;
mod history;
mod judge;
mod lead_up;
mod limits;
mod lockstep;
pub(crate) mod nesting;
mod pace;
mod path;
mod reasons;
mod scopes;
mod series;
mod sink;
mod stretches;
mod tally;
#[cfg(test)]
mod tests;
mod verdict;
pub mod view;
mod words;

use std::collections::BTreeMap;

use gputrace_trace::{FrameApi, Item, Nanos, Presented, ProcessKey, Time};

pub use self::activities::Activities;
pub use self::cause::Cause;
pub use self::explanation::{Explanation, Link, Verdict};
use self::history::History;
use self::judge::{Judge, Window};
pub use self::limits::{Bound, Limits};
pub use self::pace::Lateness;
pub use self::sink::Explaining;
pub(crate) use self::stretches::Stretches;
pub use self::tally::Tally;

/// How far back from the complete time the history reaches, unless it is full before that.
const KEEP: Nanos = Nanos::secs(12);
/// A window that has presented nothing for this long is forgotten, unless it is its process's last.
const IDLE: Nanos = Nanos::secs(60);
/// Only exits that were lost can fill the table.
const MAX_PROCESSES: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// A longer frame is late. Without it, the frames around each one set the limit.
    pub budget_ns: Option<Nanos>,
    /// Explain the frames of this index, late or not, and no others.
    pub only: Option<u64>,
    /// Claim each frame that may be late as it comes, and give it back even if it was not.
    pub hold: bool,
    /// Give the parts of the frames that were not late too.
    pub every: bool,
    /// Find out what limits the frames that were not late, for [`Explainer::usual`].
    pub limits: bool,
    /// The frames are steps, of which the first is whole too.
    pub steps: bool,
}

/// A sample of the frames that were not late.
#[derive(Clone, Copy, Default)]
pub struct Usual {
    pub frames: u64,
    pub total_ns: Nanos,
    /// By [`Bound`].
    pub bounds: [u64; 4],
}

/// Judges a frame once the items are complete for the frames after it too. What it says does not
/// depend on when it is told so, and so a file gives the same answers as its recording.
#[derive(Default)]
pub struct Explainer {
    options: Options,
    /// `None` for the built-in table.
    pub activities: Option<Activities>,
    history: History,
    processes: BTreeMap<ProcessKey, Process>,
    pub usual: Usual,
    /// What has come out and is yet to be taken.
    pub explained: Vec<Explanation>,
}

#[derive(Default)]
struct Process {
    windows: BTreeMap<u32, Window>,
    exited: Option<Time>,
}

impl Explainer {
    pub fn new(options: Options) -> Self {
        let mut explainer = Self {
            options,
            ..Self::default()
        };
        (explainer.history.wanted, explainer.history.has_steps) = (options.steps, options.steps);
        explainer
    }

    /// Returns whether the item is a frame that is claimed; see [`Options::hold`].
    #[inline]
    pub fn add(&mut self, item: &Item) -> bool {
        self.history.add(item);
        let mut held = false;
        if let Item::Span(span) = item {
            held = Presented::of(span).is_some_and(|frame| self.add_frame(frame));
        } else if let Item::Complete(complete) = item {
            self.judge_until(complete.time, false);
            if !self.history.has_steps {
                self.forget_until(complete.time - KEEP);
            }
        } else if let Item::End(end) = item {
            self.finish();
            self.end_processes(Some(end.time), Time::MAX);
        } else if let Item::Exit(exit) = item
            && exit.last_thread
            && self.history.wanted
        {
            // Its last frames may be still to come.
            let key = self.history.tasks.key(exit.thread.pid, exit.time);
            self.processes.entry(key).or_default().exited = Some(exit.time);
        }
        if self.history.is_full() {
            while let Some((judged, forgotten)) = self.history.next_to_forget() {
                self.judge_until(judged, true);
                self.forget_until(forgotten);
            }
        }
        held
    }

    /// Explains what is left. [`Item::End`] does this too, but a file that was cut has none.
    pub fn finish(&mut self) {
        self.judge_until(Time::MAX, true);
    }

    /// The end of the oldest frame that is claimed and not yet given back.
    fn oldest_held(&self) -> Option<Time> {
        let windows = self
            .processes
            .values()
            .flat_map(|process| process.windows.values());
        windows.filter_map(Window::oldest_held).min()
    }

    fn add_frame(&mut self, frame: Presented) -> bool {
        // The history begins at the first frame, so that one must keep its place in the file.
        let is_first = !std::mem::replace(&mut self.history.wanted, true);
        self.history.count(frame.end);
        let key = self.history.tasks.key(frame.thread.pid, frame.end);
        let windows = &mut self.processes.entry(key).or_default().windows;
        let may_hold = self.options.hold && !is_first && frame.api != FrameApi::Timer;
        windows
            .entry(frame.surface)
            .or_default()
            .add(frame, may_hold)
    }

    fn judge(&mut self) -> (Judge<'_>, &mut BTreeMap<ProcessKey, Process>) {
        let judge = Judge {
            history: &self.history,
            options: &self.options,
            activities: self.activities.as_ref(),
            usual: &mut self.usual,
            explained: &mut self.explained,
        };
        (judge, &mut self.processes)
    }

    /// The items are complete up to `time`. With `is_final`, no frame before it waits for more.
    fn judge_until(&mut self, time: Time, is_final: bool) {
        let (mut judge, processes) = self.judge();
        for process in processes.values_mut() {
            let is_final = is_final || process.exited.is_some_and(|exit| exit < time);
            (process.windows.values_mut()).for_each(|window| judge.frames(window, time, is_final));
        }
        self.end_processes(None, time);
    }

    /// Looks for a freeze in each process that exited before `time`, and in the others at the `end`.
    fn end_processes(&mut self, end: Option<Time>, time: Time) {
        let (mut judge, processes) = self.judge();
        processes.retain(|_, process| {
            let Some(until) = process.exited.filter(|&exit| exit < time).or(end) else {
                return true;
            };
            let latest = process
                .windows
                .values_mut()
                .max_by_key(|window| window.last_end());
            latest
                .into_iter()
                .for_each(|window| judge.freeze(window, until, process.exited.is_some()));
            false
        });
    }

    fn forget_until(&mut self, time: Time) {
        self.history.forget_until(time);
        let is_crowded = self.processes.len() > MAX_PROCESSES;
        self.processes.retain(|_, process| {
            let last = process.windows.values().map(Window::last_end).max();
            process.windows.retain(|_, window| {
                self.history.entries += window.forget_until(time);
                let is_idle = time - window.last_end() >= IDLE;
                !is_idle
                    || window.oldest_held().is_some()
                    || (!is_crowded && Some(window.last_end()) == last)
            });
            !process.windows.is_empty() || process.exited.is_some()
        });
    }
}
