//! Waits for the display, and for the server that drives it.

use gputrace_trace::{Nanos, Presented, Stack, Tid, Time};

use super::sleeps::Sleep;
use super::{Hop, Manner, Outside, Root, Walk, Way, place};
use crate::why::series::{Interval, length, split};

/// How long before a wake-up a flip or a vblank may be, and still be its reason.
const DISPLAY_LATENCY: Nanos = Nanos::millis(3);

impl Walk<'_> {
    /// From a frame's present to the end of its flip.
    pub(super) fn flip(&mut self, frame: &Presented, displayed: Time, window: Interval) {
        let tid = frame.thread.tid;
        let flip = self
            .history
            .flips
            .before(displayed)
            .next()
            .filter(|(time, _)| time.end == displayed);
        let Some((requested, flipper)) =
            flip.and_then(|(time, flip)| Some((time.start, flip.thread?)))
        else {
            return self.unknown("the flip was not recorded", tid, &window, &Way::default());
        };
        let requested = requested.clamp(window.start, window.end);
        let way = Way {
            server: Some(flipper.pid).filter(|&pid| pid != self.pid),
            ..Way::default()
        };
        self.refresh(tid, requested..window.end, None, &way);
        // The picture leaves the program somewhere in its present call.
        let left = frame
            .returned
            .unwrap_or(Time::ZERO)
            .clamp(window.start, requested);
        self.thread(flipper.tid, left..requested, &way);
        self.thread(tid, window.start..left, &Way::default());
    }

    /// Timing alone would blame the display for one in five wake-ups at 60 Hz, so it takes the
    /// process's own flip, or a stack that presents.
    pub(super) fn ends_with_display(&self, sleep: &Sleep) -> bool {
        let period = self
            .history
            .refresh_period(sleep.woken)
            .unwrap_or(Nanos::MAX);
        let latency = DISPLAY_LATENCY.min(period / 4);
        // A vblank's timestamp can lie a little after its interrupt.
        let lately = ((sleep.woken - latency).max(sleep.since))..sleep.woken + latency / 3;
        let mut flips = self.history.flips.ending_in(&lately).peekable();
        let refreshed =
            flips.peek().is_some() || self.history.vblanks.ending_in(&lately).next().is_some();
        let is_own =
            flips.any(|(_, flip)| flip.thread.is_some_and(|thread| thread.pid == self.pid));
        let has_server = sleep.stack.and_then(place::at_server).is_some();
        (refreshed && !has_server && sleep.stack.is_some_and(place::awaits_flip))
            || (is_own && !sleep.stack.is_some_and(place::has_only_timers))
    }

    /// A picture cannot be shown before the jobs that draw and compose it have finished.
    pub(super) fn refresh(&mut self, tid: Tid, window: Interval, stack: Option<&Stack>, way: &Way) {
        let history = self.history;
        let last_of = |pid| {
            let mut jobs = history.jobs_ending_in(pid, &window).rev();
            jobs.find(|job| job.submitted.is_some_and(|(_, at)| at <= window.start))
        };
        let drawing = (way.server.into_iter().chain([self.pid]).filter_map(last_of))
            .max_by_key(|job| job.end);
        for (piece, job) in split(
            window.clone(),
            drawing.map(|job| (window.start..job.end, job)),
        ) {
            match job {
                Some(job) => self.job(job, piece, false, way),
                None => self.add(Root::Refresh, tid, &piece, stack, way),
            }
        }
    }

    /// A compositor sleeps until its flip completes, and then until it is time for the next. For any
    /// longer, it is holding its client back, or has nothing to tell it.
    pub(super) fn idle_server(&mut self, tid: Tid, sleep: &Sleep, window: Interval, way: &Way) {
        let flips = self
            .history
            .flips
            .meeting(&window)
            .map(|(time, _)| (time.clone(), ()));
        let is_for_input = |hop: &Hop| {
            matches!(
                hop,
                Hop::Thread {
                    how: Manner::Server { for_input: true },
                    ..
                }
            )
        };
        let root = match way.chain.hops().any(is_for_input) {
            true => Root::Waiting(Outside::Input),
            false => Root::Server,
        };
        let usual = self
            .history
            .refresh_period(window.end)
            .map_or(Nanos::ZERO, |period| period * 2);
        for (piece, flip) in split(window.clone(), flips) {
            if flip.is_some() || length(&piece) <= usual {
                self.refresh(tid, piece, None, way);
            } else {
                self.add(root.clone(), tid, &piece, sleep.stack, way);
            }
        }
    }

    /// A client waits for a server whose threads are not recorded. Its last refresh or so is slack.
    pub(super) fn unseen_server(
        &mut self,
        tid: Tid,
        sleep: &Sleep,
        window: Interval,
        for_input: bool,
        way: &Way,
    ) {
        let slack = self
            .history
            .refresh_period(window.end)
            .map_or(Nanos::ZERO, |period| period * 3 / 2);
        let since = (sleep.woken - slack).clamp(window.start, window.end);
        let mut flippers = self
            .history
            .flips
            .before(window.end)
            .filter_map(|(_, flip)| flip.thread)
            .take(1);
        let way = Way {
            server: flippers
                .find(|thread| thread.pid != self.pid)
                .map(|thread| thread.pid),
            ..way.clone()
        };
        self.refresh(tid, since..window.end, sleep.stack, &way);
        let root = if for_input {
            Root::Waiting(Outside::Input)
        } else {
            Root::Server
        };
        self.add(root, tid, &(window.start..since), sleep.stack, &way);
    }
}
