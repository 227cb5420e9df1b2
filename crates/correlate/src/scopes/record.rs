//! What a program says through the SDK, with names looked up and times on the trace's clock.

use std::sync::Arc;

use gputrace_trace::{Category, CounterTrack, Key, Owner, Span, Text, ThreadId, Time, Value};

/// A name and what the program declared with it.
#[derive(Debug, Default, PartialEq)]
pub struct Site {
    pub name: Text,
    /// Of each span of that name.
    pub arguments: Vec<(Key, Value)>,
}

impl Site {
    pub(super) fn span(
        &self,
        owner: Owner,
        category: Category,
        time: std::ops::Range<Time>,
    ) -> Span {
        Span {
            arguments: self.arguments.clone(),
            ..Span::new(owner, category, self.name.clone(), time)
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum SdkEvent {
    /// `depth` counts the scopes around it, recorded or not.
    Enter {
        site: Arc<Site>,
        depth: u8,
    },
    Leave {
        depth: u8,
    },
    Count {
        site: Arc<Site>,
        depth: u8,
        amount: i64,
    },
    Value {
        track: Arc<CounterTrack>,
        value: f64,
    },
    SpanBegin {
        site: Arc<Site>,
        id: u64,
    },
    SpanEnd {
        id: u64,
    },
    Frame {
        number: u64,
    },
    Trigger(Text),
    ThreadName(Text),
    Gpu(Box<GpuScope>),
    /// The program stopped recording here, on all threads, so nothing that is open gets its end.
    Gap,
}

impl SdkEvent {
    /// Whether it must meet other threads' records in the order of time.
    pub fn crosses_threads(&self) -> bool {
        matches!(
            self,
            Self::SpanBegin { .. } | Self::SpanEnd { .. } | Self::Frame { .. } | Self::Trigger(_)
        )
    }
}

#[derive(Debug, PartialEq)]
pub struct GpuScope {
    pub site: Arc<Site>,
    pub queue: Text,
    pub depth: u8,
    pub start: Time,
    pub end: Time,
    /// The GPU's clock was read, rather than inferred from submissions.
    pub measured: bool,
}

/// Consecutive records of one thread. It takes the place of the first in the time order.
#[derive(Debug, PartialEq)]
pub struct Batch {
    /// Tells apart the copies of the SDK in a process.
    pub region: u64,
    /// The thread's id is the program's claim.
    pub thread: ThreadId,
    pub records: Vec<(Time, SdkEvent)>,
}

impl Batch {
    pub fn time(&self) -> Time {
        self.records.first().map_or(Time::ZERO, |record| record.0)
    }

    pub fn bytes(&self) -> usize {
        2 * size_of_val(&self.records[..])
    }
}
