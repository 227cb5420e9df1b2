//! Runs `why` beside a summary, on the time and the processes that the summary covers.

use gputrace_trace::{Item, Presented, Time};

use crate::summary::Options;
use crate::why::{self, Explainer, Explanation, Tally};

pub struct LateFrames {
    explainer: Explainer,
    options: Options,
    origin: Time,
    pub tally: Tally,
}

impl LateFrames {
    /// With `every`, the frames that were not late are explained too.
    pub fn new(options: &Options, every: bool) -> Self {
        Self {
            explainer: Explainer::new(why::Options {
                every,
                steps: options.steps,
                ..why::Options::default()
            }),
            options: options.clone(),
            origin: Time::ZERO,
            tally: Tally::default(),
        }
    }

    /// Returns the frames that this item let it judge.
    #[inline]
    pub fn add(&mut self, item: &Item) -> Vec<Explanation> {
        if let Item::Session(session) = item {
            self.origin = session.start;
        } else if let Item::Span(span) = item
            && let Some(frame) = Presented::of(span)
        {
            self.tally.frames += u64::from(self.options.wants_frame(&frame, self.origin));
        }
        self.explainer.add(item);
        self.take()
    }

    /// Returns the rest.
    pub fn finish(&mut self) -> Vec<Explanation> {
        self.explainer.finish();
        self.take()
    }

    #[inline]
    fn take(&mut self) -> Vec<Explanation> {
        let mut frames = std::mem::take(&mut self.explainer.explained);
        frames.retain(|explained| self.options.wants_frame(&explained.frame, self.origin));
        frames.iter().for_each(|frame| self.tally.add(frame));
        frames
    }
}
