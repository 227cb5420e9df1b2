//! Frames from presents, and flips and vblanks from the display's records.

mod display;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use gputrace_ebpf::record::{FrameRecord, api, flag, kind};
use gputrace_trace::{Device, FrameApi, Item, Presented, ThreadId};
use rustc_hash::FxHashMap;

use self::display::Display;

/// How many frames a layer may be behind the one above it, as when another thread presents.
const MAX_LAG: u64 = 3;
const MAX_SITES: usize = 64;

pub struct Frames {
    every: Option<u64>,
    lost_until: u64,
    processes: FxHashMap<u32, Process>,
    display: Display,
}

#[derive(Default)]
struct Process {
    count: u64,
    last_end: u64,
    /// Presents up to this time may have had no probe.
    unwatched_until: u64,
    /// The program marks its own frames, so its presents make none.
    marks: bool,
    /// For each function that presents, the number of frames that it has seen. One frame can pass
    /// through several: libGL calls libGLX, zink calls Vulkan, and a swap is followed by a flip.
    sites: FxHashMap<u64, u64>,
}

impl Frames {
    /// With `every`, a target that presents nothing gets frames of that many nanoseconds.
    pub fn new(devices: Vec<Arc<Device>>, every: Option<u64>) -> Self {
        Self {
            every,
            lost_until: 0,
            processes: FxHashMap::default(),
            display: Display::new(devices),
        }
    }

    pub fn record(&mut self, record: &FrameRecord, items: &mut Vec<Item>) {
        let site = match record.header.kind {
            kind::PRESENT => Some(record.key),
            kind::FLIP_REQUESTED => Some(u64::from(record.crtc) << api::BITS | api::KMS),
            _ => None,
        };
        if let Some(site) = site.filter(|_| record.header.flags & flag::TARGET != 0) {
            self.present(record, site, items);
        }
        items.extend(self.display.record(record).map(Item::from));
    }

    /// A program's own end of a frame. `follows` says that the one before it was seen.
    pub fn mark(&mut self, thread: ThreadId, time: u64, follows: bool, items: &mut Vec<Item>) {
        let process = self.processes.entry(thread.pid).or_default();
        let first = !std::mem::replace(&mut process.marks, true);
        let (start, cut) = (
            std::mem::replace(&mut process.last_end, time),
            first || !follows,
        );
        // The present just before the first mark has counted this frame already.
        if first && !process.sites.is_empty() {
            return;
        }
        let frame = Presented {
            thread,
            index: process.count,
            start: if cut { time } else { start.min(time) },
            end: time,
            api: FrameApi::Sdk,
            cut,
        };
        process.count += 1;
        items.push(Item::Span(frame.into_span()));
    }

    pub fn last_end(&self, pid: u32) -> u64 {
        self.processes
            .get(&pid)
            .map_or(0, |process| process.last_end)
    }

    /// A target has run, which starts its timer.
    pub fn active(&mut self, pid: u32, time: u64) {
        if self.every.is_some() {
            self.processes.entry(pid).or_insert_with(|| Process {
                last_end: time,
                ..Process::default()
            });
        }
    }

    pub fn exit(&mut self, pid: u32, time: u64, items: &mut Vec<Item>) {
        if let Some(mut process) = self.processes.remove(&pid) {
            process.tick(pid, self.every, time, items);
        }
    }

    pub fn lost(&mut self, until: u64) {
        self.lost_until = until;
        self.display.lost();
    }

    pub fn unwatched(&mut self, pid: u32, until: u64) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.unwatched_until = until;
        }
    }

    pub fn advance(&mut self, time: u64, items: &mut Vec<Item>) {
        for (&pid, process) in &mut self.processes {
            process.tick(pid, self.every, time, items);
        }
    }

    fn present(&mut self, record: &FrameRecord, site: u64, items: &mut Vec<Item>) {
        let process = self.processes.entry(record.pid).or_default();
        if process.marks {
            return;
        }
        let first = process.sites.is_empty();
        if process.sites.len() >= MAX_SITES {
            process.sites.clear();
        }
        let before = if first { process.count } else { 0 };
        let seen = process.sites.entry(site).or_insert(before);
        *seen = (*seen).max(process.count.saturating_sub(MAX_LAG)) + 1;
        if *seen <= process.count {
            return;
        }
        let end = record.header.time;
        let cut = first || process.last_end < self.lost_until.max(process.unwatched_until);
        let frame = Presented {
            thread: ThreadId {
                pid: record.pid,
                tid: record.header.tid,
            },
            index: process.count,
            start: if cut { end } else { process.last_end.min(end) },
            end,
            api: match site % (1 << api::BITS) {
                api::EGL => FrameApi::Egl,
                api::GLX => FrameApi::Glx,
                api::VULKAN => FrameApi::Vulkan,
                _ => FrameApi::Kms,
            },
            cut,
        };
        (process.count, process.last_end) = (process.count + 1, end);
        items.push(Item::Span(frame.into_span()));
    }
}

impl Process {
    fn tick(&mut self, pid: u32, every: Option<u64>, time: u64, items: &mut Vec<Item>) {
        while let Some(every) = every.filter(|_| self.sites.is_empty() && !self.marks)
            && self.last_end + every <= time
        {
            let frame = Presented {
                thread: ThreadId { pid, tid: pid },
                index: self.count,
                start: self.last_end,
                end: self.last_end + every,
                api: FrameApi::Timer,
                cut: false,
            };
            (self.count, self.last_end) = (self.count + 1, frame.end);
            items.push(Item::Span(frame.into_span()));
        }
    }
}
