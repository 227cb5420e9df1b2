//! The last seconds of a recording, as a ring of segments.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use gputrace_trace::{Item, Nanos, Session, Sink, Time, Unfinished};

use super::excerpt::Excerpt;
use super::segment::{OpenSegment, Segment};
use super::state::State;

/// A compressed segment names its stacks anew, so there are few.
const SEGMENTS: u64 = 4;
const SEGMENT: Range<Nanos> = Nanos::millis(500)..Nanos::secs(10);
/// Items are kept as they came while the window is within this part of its bytes. So those that
/// are not compressed never shorten a window that stays full.
const UNCOMPRESSED_PART: usize = 4;
/// How far from the pipeline's progress an item's time, and so a trigger's, may be.
const SLACK: Nanos = Nanos::secs(2);
/// How often a window that may be looked at at any moment asks for what is unfinished.
const CENSUS_EVERY: Nanos = Nanos::millis(350);

pub struct Window {
    keep_ns: Nanos,
    max_bytes: usize,
    /// Kept even if it is older than the window, as far as the bytes allow.
    pub needed_from: Option<Time>,
    session: Session,
    state: State,
    unfinished: Unfinished,
    closed: VecDeque<Arc<Segment>>,
    open: Option<OpenSegment>,
    /// Items before this time may have been dropped.
    whole_from: Time,
    time: Time,
    complete_until: Time,
    ended: bool,
}

impl Window {
    pub fn new(keep_ns: Nanos, max_bytes: usize) -> Self {
        Self {
            keep_ns,
            max_bytes,
            needed_from: None,
            session: Session::default(),
            state: State::default(),
            unfinished: Unfinished::default(),
            closed: VecDeque::new(),
            open: None,
            whole_from: Time::ZERO,
            time: Time::ZERO,
            complete_until: Time::ZERO,
            ended: false,
        }
    }

    /// What ends before this time has come, and so has what was unfinished then.
    pub fn complete_until(&self) -> Time {
        self.complete_until
    }

    /// When the recording ended, if it has.
    pub fn end(&self) -> Option<Time> {
        self.ended.then_some(self.time)
    }

    /// Whether `time` has passed, and what was unfinished then is not known.
    pub(super) fn lacks_unfinished(&self, time: Time) -> bool {
        self.unfinished.time < time && time <= self.time
    }

    /// A traced process chooses the times of its own spans.
    pub(super) fn plausible(&self, time: Time) -> Time {
        time.clamp(self.time - SLACK, self.time + SLACK)
    }

    pub fn bytes(&self) -> usize {
        let closed: usize = self.closed.iter().map(|segment| segment.bytes()).sum();
        closed + self.open_bytes()
    }

    /// As much of `time` as is held.
    pub fn excerpt(&mut self, time: Range<Time>) -> Result<Excerpt> {
        self.close()?;
        let end = time.end.min(if self.ended { self.time } else { Time::MAX });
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

    fn segment_ns(&self) -> Nanos {
        (self.keep_ns / SEGMENTS).clamp(SEGMENT.start, SEGMENT.end)
    }

    fn new_segment(&self) -> OpenSegment {
        let room = (self.max_bytes / UNCOMPRESSED_PART).saturating_sub(self.bytes());
        OpenSegment::new(self.time, self.state.clone(), room)
    }

    fn close(&mut self) -> Result<()> {
        if let Some(open) = self.open.take() {
            (self.closed).push_back(Arc::new(open.close(self.time + SLACK)?));
        }
        Ok(())
    }

    fn forget(&mut self) {
        let wanted_from = (self.complete_until - (self.keep_ns + SLACK))
            .min(self.needed_from.unwrap_or(Time::MAX));
        let mut bytes = self.bytes();
        while let Some(oldest) =
            (self.closed).pop_front_if(|s| s.latest < wanted_from || bytes > self.max_bytes)
        {
            bytes -= oldest.bytes();
            self.whole_from = self.whole_from.max(oldest.latest + Nanos(1));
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

    fn progress(&mut self, time: Time) -> Result<()> {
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
        self.time - self.unfinished.time >= CENSUS_EVERY
    }

    fn unfinished(&mut self, unfinished: Unfinished) {
        self.unfinished.update(unfinished);
    }
}
