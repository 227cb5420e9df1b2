//! Frames, which are stored as [`Span`]s.

use std::ops::Range;

use super::{Category, FrameApi, Key, Owner, Span, ThreadId, TimeKey, Value};
use crate::{Nanos, Pid, Tid, Time};

/// A frame: the time from one present of a window to its next.
#[derive(Clone, Debug, PartialEq)]
pub struct Presented {
    /// The thread that presented it.
    pub thread: ThreadId,
    /// Counts from 0 in each process, over all of its windows.
    pub index: u64,
    /// The window or swap chain. They count from 0 in each process.
    pub surface: u32,
    pub start: Time,
    /// The entry of its present call.
    pub end: Time,
    pub api: FrameApi,
    /// Its start was not seen, so its length means nothing.
    pub cut: bool,
    /// When the window's previous present call returned.
    pub cpu_start: Option<Time>,
    /// When its own present call returned.
    pub returned: Option<Time>,
    pub gpu: Option<GpuWork>,
    /// `None` with no display in sight.
    pub fate: Option<Fate>,
}

/// The jobs that were submitted for a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuWork {
    pub start: Time,
    pub end: Time,
    /// The time in which any engine ran one of them.
    pub busy_ns: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fate {
    /// The end of the flip that showed the frame, or `None` if it was dropped.
    pub displayed: Option<Time>,
    /// The same for the window's last frame that was shown before it.
    pub previous_displayed: Option<Time>,
    /// The program asked for that flip itself. Otherwise the flip is inferred from a compositor's.
    pub is_measured: bool,
}

impl Presented {
    pub fn new(thread: ThreadId, index: u64, time: Range<Time>, api: FrameApi) -> Self {
        Self {
            thread,
            index,
            surface: 0,
            start: time.start,
            end: time.end,
            api,
            cut: false,
            cpu_start: None,
            returned: None,
            gpu: None,
            fate: None,
        }
    }

    pub fn of(span: &Span) -> Option<Self> {
        let (&Owner::Process(pid), Category::Frame) = (&span.owner, &span.category) else {
            return None;
        };
        let tid = span
            .integer(Key::Tid)
            .map_or(pid.main_thread(), |tid| Tid(tid as u32));
        let gpu = || {
            Some(GpuWork {
                start: span.time(TimeKey::GpuStart)?,
                end: span.time(TimeKey::GpuEnd)?,
                busy_ns: Nanos(span.integer(Key::GpuBusy)? as u64),
            })
        };
        Some(Self {
            thread: ThreadId { pid, tid },
            index: span.integer(Key::Index)? as u64,
            surface: span.integer(Key::Surface).unwrap_or(0) as u32,
            start: span.start,
            end: span.end,
            api: span.text(Key::Api).map_or("", |api| api).into(),
            cut: span.is_cut(),
            cpu_start: span.time(TimeKey::CpuStart),
            returned: span.time(TimeKey::Returned),
            gpu: gpu(),
            fate: span.text(Key::DisplayTiming).map(|timing| Fate {
                displayed: span.time(TimeKey::Displayed),
                previous_displayed: span.time(TimeKey::PreviousDisplayed),
                is_measured: &**timing == "measured",
            }),
        })
    }

    /// The id of the flow that leads from a frame through its jobs to its flip. Its top bit keeps
    /// it apart from the flows of jobs, and a merged trace puts the host above that.
    pub fn flow(pid: Pid, index: u64) -> u64 {
        1 << 47 | (u64::from(pid.0) % (1 << 22)) << 25 | (index % (1 << 25))
    }

    pub fn duration(&self) -> Nanos {
        self.end - self.start
    }

    /// When the program got back to work after the previous present. Only a call takes time.
    pub fn work_start(&self) -> Option<Time> {
        (self.cpu_start).or((!self.cut && !self.api.is_call()).then_some(self.start))
    }

    /// From then to this present, in wall time.
    pub fn cpu_ns(&self) -> Option<Nanos> {
        Some(self.end - self.work_start()?)
    }

    /// The time in its present call.
    pub fn present_ns(&self) -> Option<Nanos> {
        let returned = self.returned.or((!self.api.is_call()).then_some(self.end));
        Some(returned? - self.end)
    }

    pub fn displayed(&self) -> Option<Time> {
        self.fate?.displayed
    }

    pub fn is_dropped(&self) -> bool {
        self.fate.is_some_and(|fate| fate.displayed.is_none())
    }

    /// From its present to the screen.
    pub fn latency_ns(&self) -> Option<Nanos> {
        Some(self.displayed()? - self.end)
    }

    /// For how long the frame that it replaced was on the screen.
    pub fn display_interval_ns(&self) -> Option<Nanos> {
        Some(self.displayed()? - self.fate?.previous_displayed?)
    }

    pub fn into_span(self) -> Box<Span> {
        let owner = Owner::Process(self.thread.pid);
        let mut span = Span::new(owner, Category::Frame, "frame", self.start..self.end);
        span.set_integer(Key::Index, self.index as i64);
        span.set_integer(Key::Tid, self.thread.tid);
        span.set_text(Key::Api, self.api.name());
        span.set_integer(Key::Surface, self.surface);
        span.set_cut(self.cut);
        span.set_time(TimeKey::CpuStart, self.cpu_start);
        span.set_time(TimeKey::Returned, self.returned);
        if let Some(gpu) = self.gpu {
            span.set_time(TimeKey::GpuStart, Some(gpu.start));
            span.set_time(TimeKey::GpuEnd, Some(gpu.end));
            span.set_integer(Key::GpuBusy, gpu.busy_ns.0 as i64);
        }
        if let Some(fate) = self.fate {
            span.set_time(TimeKey::Displayed, fate.displayed);
            span.set_time(TimeKey::PreviousDisplayed, fate.previous_displayed);
            span.set(Key::Dropped, Value::Flag(self.is_dropped()));
            span.set_text(Key::DisplayTiming, fate.timing());
        }
        if self.gpu.is_some() || self.displayed().is_some() {
            span.flows.push(Self::flow(self.thread.pid, self.index));
        }
        Box::new(span)
    }
}

impl Fate {
    pub fn timing(&self) -> &'static str {
        super::Timing::name(self.is_measured)
    }
}
