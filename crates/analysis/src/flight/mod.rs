//! The flight recorder: keeps the last seconds of a recording in memory, and gives out an excerpt
//! around each trigger. `docs/flight.md` describes it.

mod excerpt;
mod schedule;
mod segment;
mod spikes;
mod state;
#[cfg(test)]
mod tests;
mod window;

use std::sync::mpsc::{Receiver, SyncSender, TrySendError};

use anyhow::Result;
use gputrace_trace::{Category, Item, Nanos, Owner, Sink, Span, Time, Unfinished};

pub use self::excerpt::Excerpt;
pub use self::schedule::{Kind, Limits, Trigger};
pub use self::window::Window;
use self::{schedule::Schedule, spikes::Spikes};

#[derive(Clone, Copy)]
pub struct Options {
    pub keep_ns: Nanos,
    pub max_bytes: usize,
    pub spike_ns: Option<Nanos>,
    pub limits: Limits,
}

pub enum Notice {
    Dump(Excerpt, Trigger),
    /// The first trigger of its kind that the limit on the number of dumps turned away.
    Exhausted(Kind),
    /// The window as the recording ends.
    Last(Excerpt),
}

pub struct Recorder {
    window: Window,
    keep_ns: Nanos,
    spikes: Option<Spikes>,
    schedule: Schedule,
    /// The times at which the user asked for a dump.
    requests: Receiver<Time>,
    notices: SyncSender<Notice>,
    /// Waits here while the one before it is written.
    unsent: Option<Notice>,
}

impl Recorder {
    pub fn new(options: Options, requests: Receiver<Time>, notices: SyncSender<Notice>) -> Self {
        Self {
            window: Window::new(options.keep_ns, options.max_bytes),
            keep_ns: options.keep_ns,
            spikes: options.spike_ns.map(Spikes::new),
            schedule: Schedule::new(options.keep_ns, options.limits),
            requests,
            notices,
            unsent: None,
        }
    }

    fn trigger_in(&mut self, item: &Item) -> Option<Trigger> {
        let spike = self.spikes.as_mut().and_then(|spikes| spikes.add(item));
        let Item::Span(span) = item else {
            return spike;
        };
        let (kind, reason) = match (&span.category, &*span.name) {
            (Category::Trigger, name) => (Kind::Program, format!("the program asked: {name}")),
            (Category::GpuReset, Span::TIMEOUT) => (Kind::Timeout, "a GPU job timed out".into()),
            _ => return spike,
        };
        Some(Trigger {
            kind,
            time: self.window.plausible(span.end),
            reason,
        })
    }

    fn pull(&mut self, trigger: Trigger) -> Result<()> {
        // A program's own request is in the trace already.
        if trigger.kind != Kind::Program {
            let (name, time) = (trigger.kind.name(), trigger.time..trigger.time);
            let mut span = Span::new(Owner::System, Category::Trigger, name, time);
            span.set_text("reason", &*trigger.reason);
            self.window.item(span.into())?;
        }
        self.schedule.add(trigger);
        Ok(())
    }

    fn take_requests(&mut self) -> Result<()> {
        while let Ok(time) = self.requests.try_recv() {
            self.pull(Trigger {
                kind: Kind::Signal,
                time,
                reason: "SIGUSR1".into(),
            })?;
        }
        Ok(())
    }

    /// The next notice, for a window that is complete up to `time`.
    fn due(&mut self, time: Time) -> Result<Option<Notice>> {
        if let Some(notice) = self.unsent.take() {
            return Ok(Some(notice));
        }
        let Some((time, trigger)) = self.schedule.take_due(time) else {
            return Ok(self.schedule.exhausted.pop().map(Notice::Exhausted));
        };
        Ok(Some(Notice::Dump(self.window.excerpt(time)?, trigger)))
    }

    fn finish(&mut self, end: Time) -> Result<()> {
        self.take_requests()?;
        while let Some(notice) = self.due(Time::MAX)? {
            let _ = self.notices.send(notice);
        }
        let last = self.window.excerpt(end - self.keep_ns..end)?;
        let _ = self.notices.send(Notice::Last(last));
        Ok(())
    }
}

impl Sink for Recorder {
    fn item(&mut self, item: Item) -> Result<()> {
        if let Some(trigger) = self.trigger_in(&item) {
            self.pull(trigger)?;
        }
        let Item::End(end) = &item else {
            return self.window.item(item);
        };
        let time = end.time;
        self.window.item(item)?;
        self.finish(time)
    }

    fn progress(&mut self, time: Time) -> Result<()> {
        self.take_requests()?;
        self.window.needed_from = self.schedule.needed_from();
        self.window.progress(time)?;
        if let Some(notice) = self.due(self.window.complete_until())?
            && let Err(TrySendError::Full(notice)) = self.notices.try_send(notice)
        {
            self.unsent = Some(notice);
        }
        Ok(())
    }

    fn wants_unfinished(&mut self) -> bool {
        (self.schedule.next_end()).is_some_and(|end| self.window.lacks_unfinished(end))
    }

    fn unfinished(&mut self, unfinished: Unfinished) {
        self.window.unfinished(unfinished);
    }
}
