//! Puts the explanations into a recording as it is written.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use gputrace_trace::{Category, Complete, Item, Join, Nanos, Sink, Time, lock};

use super::{Explainer, Options, Tally};

/// The least time between two marks in a file. Each ends the CPUs' bundles of switches.
const STEP: Nanos = Nanos::millis(500);
/// A job that runs for longer is not waited for, though it may be what delayed a frame.
const JOB: Nanos = Nanos::secs(15);

/// Passes items on at once, except for frames that may be late: those follow when they are explained.
/// So the marks of [`Complete`] that it passes on stay behind the frames that it holds.
pub struct Explaining<S> {
    explainer: Explainer,
    /// When each job was submitted that is still to come.
    jobs: Join<Time, (), { 1 << 16 }>,
    judged_until: Time,
    marked_until: Time,
    tally: Tally,
    at_end: Arc<Mutex<Tally>>,
    sink: S,
}

impl<S: Sink> Explaining<S> {
    pub fn new(sink: S) -> Self {
        Self {
            explainer: Explainer::new(Options {
                hold: true,
                ..Options::default()
            }),
            jobs: Join::default(),
            judged_until: Time::ZERO,
            marked_until: Time::ZERO,
            tally: Tally::default(),
            at_end: Arc::default(),
            sink,
        }
    }

    /// It is filled in as the recording ends.
    pub fn tally(&self) -> Arc<Mutex<Tally>> {
        self.at_end.clone()
    }

    /// Up to when to judge, if at all, now that the items are complete up to `time`.
    fn due(&mut self, time: Time) -> Option<Time> {
        let running = &mut self.jobs.submissions;
        while let Some(oldest) = running.first_entry().filter(|at| *at.get() + JOB < time) {
            oldest.remove();
        }
        let time = running.values().next().map_or(time, |&at| at.min(time));
        let is_due = time - self.judged_until >= STEP;
        is_due.then_some(time)
    }
}

impl<S: Sink> Sink for Explaining<S> {
    fn item(&mut self, mut item: Item) -> Result<()> {
        if let Item::Complete(complete) = &mut item {
            let Some(time) = self.due(complete.time) else {
                return Ok(());
            };
            (self.judged_until, *complete) = (time, Complete::until(time));
        } else if let Item::Submission(submission) = &item {
            self.jobs.submission(submission.job, submission.end);
        } else if let Item::Job(job) = &item
            && job.submitted.is_some()
        {
            self.jobs.job(job.id, ());
        } else if let Item::Span(span) = &item {
            self.tally.frames += u64::from(span.category == Category::Frame);
        }
        let held = self.explainer.add(&item);
        for frame in self.explainer.explained.drain(..) {
            self.tally.add(&frame);
            self.sink.item(Item::Span(frame.into_span()))?;
        }
        if let Item::End(_) = item {
            *lock(&self.at_end) = self.tally.clone();
        }
        if let Item::Complete(complete) = &mut item {
            let time = self
                .explainer
                .oldest_held()
                .map_or(complete.time, |held| held.min(complete.time));
            self.marked_until = self.marked_until.max(time);
            *complete = Complete::until(self.marked_until);
        }
        if held { Ok(()) } else { self.sink.item(item) }
    }

    fn progress(&mut self, time: Time) -> Result<()> {
        self.sink.progress(time)
    }
}
