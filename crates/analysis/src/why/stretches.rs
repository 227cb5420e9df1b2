//! What a thread's time went to in any stretch of a recording, such as one in which a GPU sat idle.

use gputrace_trace::{Item, Nanos, Session, ThreadId};

use super::history::History;
use super::series::Interval;
use super::verdict::{Comparison, Measured};
use super::words::Teller;
use super::{Activities, Cause, Verdict, path};

pub struct Stretches(History);

impl Stretches {
    pub fn new(session: &Session) -> Self {
        let mut history = History::default();
        history.add(&Item::Session(Box::new(session.clone())));
        history.wanted = true;
        Self(history)
    }

    pub fn add(&mut self, item: &Item) {
        self.0.add(item);
    }

    /// Whether [`Self::make_room`] is due. What is to be explained must be so before that.
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    pub fn make_room(&mut self) {
        while let Some((_, forgotten)) = self.0.next_to_forget() {
            self.0.forget_until(forgotten);
        }
    }

    /// The largest part of the path. `None` if the recording does not show the thread or that part.
    pub fn explain(&self, thread: ThreadId, time: Interval) -> Option<Verdict> {
        let history = Some(&self.0).filter(|history| history.has_runs(thread.tid))?;
        let parts = path::of_thread(history, thread, time.clone());
        let comparison = Comparison {
            history,
            frame: &Measured::new(time.clone(), parts),
            normal: &[],
            period_ns: Nanos::ZERO,
            blames_work: false,
        };
        let teller = Teller {
            history,
            thread,
            time: time.end,
            start: time.start,
        };
        let culprit = comparison.culprit(Activities::built_in())?;
        (culprit.cause != Cause::Unknown).then(|| teller.verdict(&culprit))
    }
}
