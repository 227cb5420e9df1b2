//! Puts the explanations into a recording as it is written.

use anyhow::Result;
use gputrace_trace::{Item, Sink};

use super::{Explainer, Options};

/// Passes items on at once, except for frames that may be late: those follow when they are explained.
pub struct Explaining<S> {
    explainer: Explainer,
    sink: S,
}

impl<S: Sink> Explaining<S> {
    pub fn new(sink: S) -> Self {
        Self {
            explainer: Explainer::new(Options {
                hold: true,
                ..Options::default()
            }),
            sink,
        }
    }

    fn release(&mut self) -> Result<()> {
        let explained = self.explainer.explained.drain(..);
        explained
            .map(|frame| Item::Span(frame.into_span()))
            .try_for_each(|item| self.sink.item(item))
    }
}

impl<S: Sink> Sink for Explaining<S> {
    fn item(&mut self, item: Item) -> Result<()> {
        let held = self.explainer.add(&item);
        if !self.explainer.explained.is_empty() {
            self.release()?;
        }
        if held { Ok(()) } else { self.sink.item(item) }
    }

    fn progress(&mut self, time: u64) -> Result<()> {
        self.explainer.advance(time);
        self.release()?;
        self.sink.progress(time)
    }
}
