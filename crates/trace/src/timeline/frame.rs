//! Frames, which are stored as [`Span`]s.

use super::{Category, FrameApi, Key, Owner, Span, ThreadId};

/// A frame: the time from one present of a process to its next.
#[derive(Clone, Debug, PartialEq)]
pub struct Presented {
    /// The thread that presented it.
    pub thread: ThreadId,
    /// Counts from 0 in each process.
    pub index: u64,
    pub start: u64,
    pub end: u64,
    pub api: FrameApi,
    /// Its start was not seen, so its length means nothing.
    pub cut: bool,
}

impl Presented {
    pub fn of(span: &Span) -> Option<Self> {
        let (&Owner::Process(pid), Category::Frame) = (&span.owner, &span.category) else {
            return None;
        };
        let tid = span.integer(Key::Tid).map_or(pid, |tid| tid as u32);
        Some(Self {
            thread: ThreadId { pid, tid },
            index: span.integer(Key::Index)? as u64,
            start: span.start,
            end: span.end,
            api: span.text(Key::Api).map_or("", |api| api).into(),
            cut: span.is_cut(),
        })
    }

    pub fn duration(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn into_span(self) -> Box<Span> {
        let owner = Owner::Process(self.thread.pid);
        let mut span = Span::new(owner, Category::Frame, "frame", self.start..self.end);
        span.set_integer(Key::Index, self.index as i64);
        span.set_integer(Key::Tid, self.thread.tid);
        span.set_text(Key::Api, self.api.name());
        span.set_cut(self.cut);
        Box::new(span)
    }
}
