//! The last seconds of a recording, as a ring of segments.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use gputrace_trace::{Item, Session, Sink, Unfinished};

use super::excerpt::Excerpt;
use super::segment::{OpenSegment, Segment};
use super::state::State;

/// A compressed segment names its stacks anew, so there are few.
const SEGMENTS: u64 = 4;
const SEGMENT_NS: Range<u64> = 500_000_000..10_000_000_000;
/// Segments that are not compressed take at most this part of the window's bytes.
const UNCOMPRESSED_PART: usize = 4;
/// How far from the pipeline's progress an item's time, and so a trigger's, may be.
const SLACK_NS: u64 = 2_000_000_000;
/// How often a window that may be looked at at any moment asks for what is unfinished.
const CENSUS_EVERY_NS: u64 = 350_000_000;

pub struct Window {
    keep_ns: u64,
    max_bytes: usize,
    /// Kept even if it is older than the window, as far as the bytes allow.
    pub needed_from: Option<u64>,
    session: Session,
    state: State,
    unfinished: Unfinished,
    closed: VecDeque<Arc<Segment>>,
    open: Option<OpenSegment>,
    /// Items before this time may have been dropped.
    whole_from: u64,
    time: u64,
    complete_until: u64,
    ended: bool,
}

impl Window {
    pub fn new(keep_ns: u64, max_bytes: usize) -> Self {
        Self {
            keep_ns,
            max_bytes,
            needed_from: None,
            session: Session::default(),
            state: State::default(),
            unfinished: Unfinished::default(),
            closed: VecDeque::new(),
            open: None,
            whole_from: 0,
            time: 0,
            complete_until: 0,
            ended: false,
        }
    }

    /// What ends before this time has come, and so has what was unfinished then.
    pub fn complete_until(&self) -> u64 {
        self.complete_until
    }

    /// When the recording ended, if it has.
    pub fn end(&self) -> Option<u64> {
        self.ended.then_some(self.time)
    }

    /// Whether `time` has passed, and what was unfinished then is not known.
    pub(super) fn lacks_unfinished(&self, time: u64) -> bool {
        self.unfinished.time < time && time <= self.time
    }

    /// A traced process chooses the times of its own spans.
    pub(super) fn plausible(&self, time: u64) -> u64 {
        time.clamp(self.time.saturating_sub(SLACK_NS), self.time + SLACK_NS)
    }

    pub fn bytes(&self) -> usize {
        let closed: usize = self.closed.iter().map(|segment| segment.bytes()).sum();
        closed + self.open_bytes()
    }

    /// As much of `time` as is held.
    pub fn excerpt(&mut self, time: Range<u64>) -> Result<Excerpt> {
        self.close()?;
        let end = time.end.min(if self.ended { self.time } else { u64::MAX });
        let start = time.start.max(self.whole_from).min(end);
        let segments = self.closed.iter().skip_while(|s| s.latest < start);
        let segments: Vec<_> = segments.cloned().collect();
        Ok(Excerpt {
            session: self.session.clone(),
            time: start..end,
            shortened: start > time.start.max(self.session.start),
            before: (segments.first().map_or(&self.state, |first| &first.before)).clone(),
            segments,
            unfinished: self.unfinished.until(end),
            gaps: self.unfinished.gaps.clone(),
        })
    }

    fn open_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, OpenSegment::bytes)
    }

    fn segment_ns(&self) -> u64 {
        (self.keep_ns / SEGMENTS).clamp(SEGMENT_NS.start, SEGMENT_NS.end)
    }

    fn new_segment(&self) -> OpenSegment {
        let segments = (self.keep_ns.saturating_add(SLACK_NS) / self.segment_ns()) as usize + 2;
        let share = self.max_bytes / UNCOMPRESSED_PART / segments;
        OpenSegment::new(self.time, self.state.clone(), share)
    }

    fn close(&mut self) -> Result<()> {
        if let Some(open) = self.open.take() {
            (self.closed).push_back(Arc::new(open.close(self.time + SLACK_NS)?));
        }
        Ok(())
    }

    fn forget(&mut self) {
        let wanted_from = (self.complete_until.saturating_sub(self.keep_ns + SLACK_NS))
            .min(self.needed_from.unwrap_or(u64::MAX));
        let mut bytes = self.bytes();
        while let Some(oldest) =
            (self.closed).pop_front_if(|s| s.latest < wanted_from || bytes > self.max_bytes)
        {
            bytes -= oldest.bytes();
            self.whole_from = self.whole_from.max(oldest.latest + 1);
        }
    }
}

impl Sink for Window {
    #[inline]
    fn item(&mut self, item: Item) -> Result<()> {
        self.unfinished.strike(&item);
        match item {
            Item::Session(session) => {
                (self.time, self.whole_from) = (session.start, session.start);
                self.session = *session;
            }
            Item::End(end) => {
                (self.time, self.ended) = (end.time, true);
                self.unfinished.gaps = end.gaps();
            }
            Item::Complete(complete) => self.complete_until = complete.time,
            item => {
                if self.open.is_none() {
                    self.open = Some(self.new_segment());
                }
                self.state.add(&item);
                return self.open.as_mut().map_or(Ok(()), |open| open.add(item));
            }
        }
        Ok(())
    }

    fn progress(&mut self, time: u64) -> Result<()> {
        self.time = self.time.max(time);
        let length = self.segment_ns();
        let is_old = (self.open.as_ref()).is_some_and(|open| self.time - open.opened >= length);
        if is_old || self.open_bytes() > self.max_bytes / 16 {
            self.close()?;
        }
        self.forget();
        Ok(())
    }

    fn wants_unfinished(&mut self) -> bool {
        self.time.saturating_sub(self.unfinished.time) >= CENSUS_EVERY_NS
    }

    fn unfinished(&mut self, unfinished: Unfinished) {
        self.unfinished.update(unfinished);
    }
}
