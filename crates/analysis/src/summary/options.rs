//! What a summary covers and keeps.

use std::ops::Range;

use gputrace_trace::{Nanos, Pid, Presented, Time};

use super::profile::Weight;

#[derive(Clone, Debug)]
pub struct Options {
    /// The window, from the start of the recording.
    pub from_ns: Option<Nanos>,
    pub to_ns: Option<Nanos>,
    /// Only these processes' jobs, samples and waits count; if empty, everyone's.
    pub pids: Vec<Pid>,
    /// The length of each list of longest jobs, functions and stacks.
    pub rows: usize,
    /// Keeps these stacks, and no others.
    pub profiles: Vec<Weight>,
    /// Keeps a function's source lines apart in those profiles.
    pub source_lines: bool,
    /// As [`crate::why::Options::steps`], for the views that explain frames.
    pub steps: bool,
    /// Scopes count only in this many of each process's last frames.
    pub frames: Option<usize>,
}

impl Options {
    /// The window in a recording that began at `start`.
    pub fn chosen_time(&self, start: Time) -> Range<Time> {
        let offset = |ns| start + ns;
        self.from_ns.map_or(Time::ZERO, offset)..self.to_ns.map_or(Time::MAX, offset)
    }

    pub fn wants(&self, pid: Option<Pid>) -> bool {
        self.pids.is_empty() || pid.is_some_and(|pid| self.pids.contains(&pid))
    }

    /// Whether it is a chosen process's, and ends in the window.
    pub fn wants_frame(&self, frame: &Presented, start: Time) -> bool {
        self.chosen_time(start).contains(&frame.end) && self.wants(Some(frame.thread.pid))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            from_ns: None,
            to_ns: None,
            pids: Vec::new(),
            rows: 20,
            profiles: vec![Weight::Cpu, Weight::Gpu, Weight::Wait],
            source_lines: false,
            steps: false,
            frames: None,
        }
    }
}
