//! What a summary covers and keeps.

use std::ops::Range;

use gputrace_trace::Presented;

use super::profile::Weight;

#[derive(Clone, Debug)]
pub struct Options {
    /// The window, from the start of the recording.
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
    /// Only these processes' jobs, samples and waits count; if empty, everyone's.
    pub pids: Vec<u32>,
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
    pub fn chosen_time(&self, start: u64) -> Range<u64> {
        let offset = |ns| start.saturating_add(ns);
        self.from_ns.map_or(0, offset)..self.to_ns.map_or(u64::MAX, offset)
    }

    pub fn wants(&self, pid: Option<u32>) -> bool {
        self.pids.is_empty() || pid.is_some_and(|pid| self.pids.contains(&pid))
    }

    /// Whether it is a chosen process's, and ends in the window.
    pub fn wants_frame(&self, frame: &Presented, start: u64) -> bool {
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
