//! Where each thread's time goes: running, preempted, blocked or waiting for the GPU.

use gputrace_trace::{Item, Nanos, ShortBlocks, Switch, Thread, Tid, Time};

use super::Summary;
use super::window::{Pause, Window};

/// A thread that is first named later than this was not there at the start. A flight recorder's
/// trace begins a nanosecond early for each slice that crosses its start.
const START: Nanos = Nanos::micros(100);

impl Summary {
    pub(super) fn appear(&mut self, thread: &Thread) {
        if self.known.tasks.thread_name(thread.id.tid).is_none() {
            let is_new = thread.time > self.known.session.start + START;
            self.preemptions.appear(thread.id.tid, thread.time, is_new);
        }
    }

    pub(super) fn switch(&mut self, switch: &Switch) {
        self.latest = self.latest.max(switch.time);
        let run = self.runs.switch(switch);
        (self.scopes.activity).switch(run.as_ref().map_or(Tid::NONE, |run| run.tid), switch);
        self.preemptions.switch(switch, run.as_ref());
        let Some(run) = run else {
            return;
        };
        let thread = self.known.tasks.thread_id(run.tid);
        if !std::mem::replace(&mut self.known.tasks.process_mut(thread.pid).has_run, true) {
            self.refresh(thread);
        }
        self.during(Some(thread.pid), &run.time, |window, _, tasks| {
            window.running(thread, &run.time, tasks)
        });
    }

    pub(super) fn settle_preemptions(&mut self, time: Time) {
        for (tid, span) in self.preemptions.settle(time) {
            let thread = self.known.tasks.thread_id(tid);
            self.during(Some(thread.pid), &span, |window, _, tasks| {
                window.preempted(thread, &span, tasks)
            });
        }
    }

    pub(super) fn pause(&mut self, pause: &Pause) {
        self.mark_target(pause.thread);
        self.during(Some(pause.thread.pid), &pause.time, |window, _, tasks| {
            window.blocked(pause, tasks);
        });
    }

    pub(super) fn short_blocks(&mut self, sum: &ShortBlocks) {
        self.mark_target(sum.thread);
        let span = sum.start..sum.end;
        self.during(Some(sum.thread.pid), &span, |window, _, tasks| {
            window.short_blocks(sum, tasks);
        });
    }

    /// Gives a window that is being closed its part of what threads are still doing at `time`.
    pub(super) fn close_threads(&self, window: &mut Window, time: Time, unfinished: &[Item]) {
        let tasks = &self.known.tasks;
        let wanted = |tid| Some(tasks.thread_id(tid)).filter(|id| self.options.wants(Some(id.pid)));
        // The end of an earlier run may be what was lost.
        for run in (self.runs.open(time)).filter(|run| run.time.start >= self.switches_lost_until) {
            wanted(run.tid).inspect(|&thread| window.running(thread, &run.time, tasks));
        }
        for (tid, span) in self.preemptions.open(time) {
            wanted(tid).inspect(|&thread| window.preempted(thread, &span, tasks));
        }
        for item in unfinished {
            if let Item::ShortBlocks(sum) = item
                && self.options.wants(Some(sum.thread.pid))
            {
                window.short_blocks(sum, tasks);
            } else if let Some(pause) = Pause::of(item)
                && self.options.wants(Some(pause.thread.pid))
            {
                window.blocked(&pause, tasks);
            }
        }
    }
}
