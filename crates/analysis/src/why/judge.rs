//! Takes one window's frames in turn, and explains those that need it.

use gputrace_trace::{FrameApi, Nanos, Presented, Time};

use super::history::History;
use super::lead_up::LeadUps;
use super::pace::{self, AHEAD, AHEAD_NS, BEHIND, Finding, Neighbours, Pace};
use super::path::{self, Outside, Root};
use super::series::Series;
use super::verdict::{Comparison, Culprit, Measured};
use super::words::Teller;
use super::{
    Activities, Bound, Cause, Explanation, Lateness, Options, Usual, Verdict, lockstep, scopes,
};

/// How many normal frames a late one is compared with, and from how long before it.
const COMPARED: usize = 9;
const COMPARED_NS: Nanos = Nanos::secs(5);
/// The walk looks this far past a frame's end, for a job or a sample that ends a spin.
const REACH: Nanos = Nanos::millis(50);
/// One in so many frames stands for the usual one.
const SAMPLED: u64 = 7;
/// A process has frozen if it presents nothing for this long, and for so many usual frames.
const FREEZE: (Nanos, u64) = (Nanos::millis(500), 4);
/// One that exits may have been shutting down, unless it was in one block for this long.
const FATAL_BLOCK: Nanos = Nanos::secs(1);

/// How far from a frame its neighbours are looked for. A step may take any time.
fn within(frame: &Presented, ns: Nanos) -> Nanos {
    if frame.api == FrameApi::Step {
        Nanos::MAX
    } else {
        ns
    }
}

struct Entry {
    frame: Presented,
    held: bool,
    judged: bool,
}

/// One series of frames.
#[derive(Default)]
pub struct Window {
    frames: Series<Entry>,
    /// No frame before this position is still to be judged.
    next: usize,
    /// The normal frames that the last late one was compared with.
    /// With the time that their habits were learned at.
    normal: (Time, Vec<Measured>),
}

impl Window {
    /// Returns whether the frame is held.
    pub fn add(&mut self, frame: Presented, may_hold: bool) -> bool {
        let position = self.frames.ended_by(frame.end);
        let neighbours = || Neighbours {
            before: self.before(position),
            after: Vec::new(),
        };
        let held = may_hold && neighbours().may_be_late(&frame);
        self.next = self.next.min(position);
        self.frames.insert(
            frame.start..frame.end,
            Entry {
                frame,
                held,
                judged: false,
            },
        );
        held
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.frames.0.len()
    }

    pub fn last_end(&self) -> Time {
        self.frames
            .0
            .back()
            .map_or(Time::ZERO, |(time, _)| time.end)
    }

    pub fn oldest_held(&self) -> Option<Time> {
        let mut unjudged = self.frames.0.range(self.next..);
        Some(
            unjudged
                .find(|(_, entry)| entry.held && !entry.judged)?
                .0
                .end,
        )
    }

    /// Returns how many frames are kept beyond those that the next is judged by.
    pub fn forget_until(&mut self, time: Time) -> usize {
        let count = self
            .next
            .min(self.frames.ended_by(time))
            .saturating_sub(BEHIND);
        self.frames.0.drain(..count);
        self.next -= count;
        self.frames.0.len().saturating_sub(BEHIND + 1)
    }

    fn before(&self, position: usize) -> Vec<&Presented> {
        let frames = self
            .frames
            .0
            .range(position.saturating_sub(BEHIND)..position);
        frames
            .rev()
            .map(|(_, entry)| &entry.frame)
            .filter(|frame| !frame.cut)
            .collect()
    }

    /// Also gives the time up to which the items must be complete to judge the frame.
    fn after(&self, position: usize) -> (Vec<&Presented>, Time) {
        let (time, entry) = &self.frames.0[position];
        let horizon = time.end + within(&entry.frame, AHEAD_NS);
        let frames = self
            .frames
            .0
            .range(position + 1..)
            .take(AHEAD)
            .map(|(_, entry)| &entry.frame);
        let mut frames = Vec::from_iter(frames.take_while(|frame| frame.end <= horizon));
        let last = frames.get(AHEAD - 1).map_or(horizon, |frame| frame.end);
        let shown = frames
            .iter()
            .copied()
            .chain([&self.frames.0[position].1.frame])
            .filter_map(Presented::displayed);
        let needed = shown.fold(last, Time::max) + REACH;
        frames.retain(|frame| !frame.cut);
        (frames, needed)
    }
}

pub struct Judge<'a> {
    pub history: &'a History,
    pub options: &'a Options,
    pub activities: Option<&'a Activities>,
    pub usual: &'a mut Usual,
    pub explained: &'a mut Vec<Explanation>,
}

impl Judge<'_> {
    /// The items are complete up to `time`. With `is_final`, no frame before it waits for more.
    pub fn frames(&mut self, window: &mut Window, time: Time, is_final: bool) {
        let (mut walked_with, mut known) = std::mem::take(&mut window.normal);
        while let Some((interval, entry)) = window.frames.0.get(window.next)
            && interval.end <= time
        {
            let is_wanted = (entry.held || !self.options.hold)
                && self
                    .options
                    .only
                    .is_none_or(|only| only == entry.frame.index);
            if is_wanted && !entry.judged {
                let (after, needed) = window.after(window.next);
                if needed >= time && !is_final {
                    break;
                }
                let learned_at = self.history.habits.borrow_mut().choose(entry.frame.start);
                if std::mem::replace(&mut walked_with, learned_at) != learned_at {
                    known.clear();
                }
                let before = window.before(window.next);
                self.frame(entry, &Neighbours { before, after }, &mut known);
            }
            window.frames.0[window.next].1.judged = true;
            window.next += 1;
        }
        window.normal = (walked_with, known);
    }

    /// Explains the time from the window's last present until the process or the recording ended.
    pub fn freeze(&mut self, window: &mut Window, end: Time, has_exited: bool) {
        let Some((_, Entry { frame: last, .. })) = window.frames.0.back() else {
            return;
        };
        let before = window.before(window.frames.0.len());
        // Other work may follow the last step. It has frozen only if it is still open.
        let (index, start) = match last.api {
            FrameApi::Step if last.cut && end - last.end < FREEZE.0 => (last.index, last.start),
            FrameApi::Step => return,
            _ => (last.index.saturating_add(1), last.end),
        };
        let frame = Presented {
            surface: last.surface,
            ..Presented::new(last.thread, index, start..end, last.api.clone())
        };
        let Some(pace) = Pace::of(before.iter().map(|frame| frame.duration()).collect()) else {
            return;
        };
        let least = FREEZE
            .0
            .max(pace.usual_ns * FREEZE.1)
            .max(self.options.budget_ns.unwrap_or(Nanos::ZERO));
        let pauses = self
            .history
            .threads
            .get(&last.thread.tid)
            .into_iter()
            .flat_map(|log| log.pauses.after(start));
        let was_stuck = pauses
            .map(|(time, _)| time.end - time.start)
            .any(|ns| ns >= FATAL_BLOCK.max(frame.duration() / 2));
        if frame.duration() < least
            || last.api == FrameApi::Timer
            || (has_exited && !was_stuck)
            || self.options.only.is_some_and(|only| only != frame.index)
        {
            return;
        }
        let finding = Finding {
            lateness: Some(Lateness::Freeze),
            pace,
            usual_latency_ns: None,
        };
        self.history.habits.borrow_mut().choose(frame.start);
        // A program that draws only on demand has not frozen.
        let is_idle = |part: &path::Part| part.root == Root::Waiting(Outside::Input);
        if self.measure(&frame).sum(is_idle) < frame.duration() / 2 {
            let neighbours = Neighbours {
                before,
                after: Vec::new(),
            };
            let explanation = self.explain(&frame, &finding, &neighbours, &mut Vec::new());
            self.explained.push(explanation);
        }
    }

    fn frame(&mut self, entry: &Entry, neighbours: &Neighbours, known: &mut Vec<Measured>) {
        let (frame, options) = (&entry.frame, self.options);
        let finding = neighbours.judge(frame, options.budget_ns);
        if finding.lateness.is_some() || options.only.is_some() {
            let explanation = self.explain(frame, &finding, neighbours, known);
            return self.explained.push(explanation);
        }
        if options.limits && !frame.cut && frame.index % SAMPLED == 1 {
            let bound = Bound::of(self.history, frame, &self.measure(frame).parts);
            self.usual.frames += 1;
            self.usual.total_ns += frame.duration();
            bound
                .into_iter()
                .for_each(|bound| self.usual.bounds[bound as usize] += 1);
        }
        if entry.held || options.every {
            let mut explanation = self.plain(frame, &finding);
            if options.every {
                explanation.parts = self.measure(frame).totals;
            }
            self.explained.push(explanation);
        }
    }

    fn measure(&self, frame: &Presented) -> Measured {
        let interval = frame.start..frame.end;
        Measured::new(
            interval.clone(),
            path::of_thread(self.history, frame.thread, interval),
        )
    }

    fn plain(&self, frame: &Presented, finding: &Finding) -> Explanation {
        let tasks = &self.history.tasks;
        Explanation {
            frame: frame.clone(),
            process: tasks
                .name_of(tasks.key(frame.thread.pid, frame.start))
                .unwrap_or_default(),
            usual_ns: finding.pace.usual_ns,
            parts: Default::default(),
            usual_parts: Default::default(),
            lateness: finding.lateness,
            verdict: None,
            usual_latency_ns: finding.usual_latency_ns,
            scopes: Vec::new(),
        }
    }

    /// `known` holds the paths of some normal frames, which need not be walked again.
    fn explain(
        &self,
        frame: &Presented,
        finding: &Finding,
        neighbours: &Neighbours,
        known: &mut Vec<Measured>,
    ) -> Explanation {
        let Pace { usual_ns, limit_ns } = finding.pace;
        let since = frame.start - within(frame, COMPARED_NS);
        let since = since.max(self.history.forgotten_until);
        let is_normal = |own: &&Presented| {
            own.duration() <= limit_ns
                && pace::tolerated(own.duration()) >= usual_ns
                && own.start >= since
        };
        let normal = neighbours
            .before
            .iter()
            .chain(&neighbours.after)
            .copied()
            .filter(is_normal);
        let normal = Vec::from_iter(normal.take(COMPARED));
        let mut earlier = std::mem::take(known);
        known.extend(normal.iter().map(|own| {
            let position = earlier
                .iter()
                .position(|known| known.interval == (own.start..own.end));
            position.map_or_else(
                || self.measure(own),
                |position| earlier.swap_remove(position),
            )
        }));
        let measured = self.measure(frame);
        let comparison = Comparison {
            history: self.history,
            frame: &measured,
            normal: known,
            period_ns: usual_ns,
            blames_work: false,
        };
        let mut explanation = Explanation {
            parts: measured.totals.clone(),
            usual_parts: comparison.usual_parts(),
            ..self.plain(frame, finding)
        };
        let (verdict, walked) = match finding.lateness {
            None => return explanation,
            Some(Lateness::ShownLate | Lateness::Dropped) => {
                let verdict = self.on_screen(frame, finding, neighbours, &normal, &comparison);
                (verdict, None)
            }
            Some(_) => {
                let previous = || {
                    let previous = neighbours.before.first().filter(|own| own.start >= since)?;
                    Some(self.measure(previous))
                };
                let lead_ups = || LeadUps::of(&comparison, &comparison, previous().as_ref());
                let lost_ns = explanation.lost_ns();
                self.blame(&comparison, lead_ups, |comparison, culprit| {
                    let exclusive = |own: &Measured| {
                        (self.history.scopes).exclusive(frame.thread.pid, &own.interval)
                    };
                    let usual = Vec::from_iter(comparison.normal.iter().map(exclusive));
                    explanation.scopes =
                        scopes::grown(&exclusive(comparison.frame), &usual, lost_ns);
                    self.verdict(frame, comparison, culprit)
                })
            }
        };
        // Counters, a look behind a spin, or the frame before may give a cause that no part shows.
        if let Some(walked) = walked.filter(|&walked| walked != verdict.cause) {
            let left = explanation.parts.entry(walked).or_default();
            let moved = verdict.excess_ns.min(*left);
            *left -= moved;
            *explanation.parts.entry(verdict.cause).or_default() += moved;
            explanation.parts.retain(|_, ns| *ns > Nanos::ZERO);
        }
        explanation.verdict = Some(verdict);
        explanation
    }

    fn activities(&self) -> &Activities {
        self.activities.unwrap_or_else(|| Activities::built_in())
    }

    /// Gives `tell` the culprit and the comparison that shows it. Also returns the cause of the parts
    /// that grew.
    fn blame(
        &self,
        comparison: &Comparison,
        lead_ups: impl FnOnce() -> Option<LeadUps>,
        tell: impl FnOnce(&Comparison, Option<Culprit>) -> Verdict,
    ) -> (Verdict, Option<Cause>) {
        let culprit = comparison.culprit(self.activities());
        let walked = culprit.as_ref().map(|culprit| culprit.part.cause());
        if let Some(wait) = culprit.as_ref().filter(|culprit| culprit.is_slack)
            && let Some(LeadUps { late, normal }) = lead_ups()
        {
            let earlier = Comparison {
                frame: &late,
                normal: &normal,
                blames_work: true,
                ..*comparison
            };
            let found = earlier.culprit(self.activities());
            if let Some(found) = found.filter(|found| found.missed.is_some()) {
                let is_inside = found.part.end > comparison.frame.interval.start;
                let walked = if is_inside { found.part } else { wait.part }.cause();
                let mut verdict = tell(&earlier, Some(found));
                if !is_inside {
                    verdict.excess_ns = verdict.excess_ns.min(wait.excess_ns);
                }
                return (verdict, Some(walked));
            }
        }
        (tell(comparison, culprit), walked)
    }

    fn verdict(
        &self,
        frame: &Presented,
        comparison: &Comparison,
        culprit: Option<Culprit>,
    ) -> Verdict {
        let Some(culprit) = culprit else {
            return Verdict::without_root(Cause::Unknown, "no part of it took longer than usual");
        };
        let teller = Teller {
            history: self.history,
            thread: frame.thread,
            time: frame.end,
            start: frame.start,
        };
        let tell = |culprit: &Culprit| teller.verdict(culprit);
        lockstep::look_behind(comparison, &culprit, self.activities(), tell)
            .unwrap_or_else(|| tell(&culprit))
    }

    /// Compares the way from its present to the next picture on the screen with the usual one.
    fn on_screen(
        &self,
        frame: &Presented,
        finding: &Finding,
        neighbours: &Neighbours,
        normal: &[&Presented],
        frames: &Comparison,
    ) -> Verdict {
        let measure = |own: &Presented, shown| {
            Measured::new(own.end..shown, path::to_screen(self.history, own, shown))
        };
        let shown = std::iter::once(&frame)
            .chain(&neighbours.after)
            .find_map(|own| own.displayed());
        let usual = finding.usual_latency_ns.unwrap_or(Nanos::ZERO) + finding.pace.usual_ns;
        let Some(shown) = shown
            .filter(|&shown| !frame.is_dropped() || shown - frame.end > pace::tolerated(usual))
        else {
            return Verdict::without_root(
                Cause::Display,
                "the next frame replaced it before the display took it",
            );
        };
        let normal = Vec::from_iter(
            normal
                .iter()
                .filter_map(|own| Some(measure(own, own.displayed()?))),
        );
        let comparison = Comparison {
            history: self.history,
            frame: &measure(frame, shown),
            normal: &normal,
            period_ns: self
                .history
                .refresh_period(shown)
                .unwrap_or(finding.pace.usual_ns),
            blames_work: false,
        };
        let lead_ups = || LeadUps::of(&comparison, frames, None);
        let tell = |comparison: &Comparison, culprit: Option<Culprit>| {
            self.verdict(frame, comparison, culprit)
        };
        self.blame(&comparison, lead_ups, tell).0
    }
}
