//! Joins a flip's request to its completion, and finds each vblank's device.

use std::sync::Arc;

use gputrace_ebpf::record::DisplayRecord;
use gputrace_trace::text::kernel_text;
use gputrace_trace::{Category, Device, Key, Nanos, Owner, Pid, Span, ThreadId, Time};
use rustc_hash::FxHashMap;

/// A request that the driver refuses is never completed.
const MAX_PENDING: usize = 1024;

/// A CRTC takes one flip at a time, unless the last has been pending for this long.
const BUSY: Nanos = Nanos::millis(100);

#[derive(Clone, Copy)]
pub struct Request {
    pub time: Time,
    pub thread: ThreadId,
    /// The CRTC's id.
    pub crtc: u32,
    /// When its process last submitted a job, if that was since its last request.
    pub composed: Option<Time>,
    /// The CRTC had no other flip pending.
    was_free: bool,
}

pub struct Flip {
    pub span: Span,
    pub request: Option<Request>,
    /// It is to another framebuffer than the one that was shown, as far as is known.
    pub has_new_picture: bool,
}

/// What a process that flips has done lately.
#[derive(Default)]
struct Flipper {
    submitted: Option<Time>,
    new_framebuffer: Option<Time>,
    /// When each CRTC's last flip ended.
    flipped: FxHashMap<u32, Time>,
}

#[derive(Default)]
pub struct Display {
    pub devices: Vec<Arc<Device>>,
    /// By the address of the kernel's event.
    pending: FxHashMap<u64, Request>,
    flippers: FxHashMap<Pid, Flipper>,
    /// A vblank names no device. It is taken to be the one that flips on that CRTC, if only one does.
    crtcs: FxHashMap<u32, Owner>,
}

impl Display {
    pub fn new(devices: Vec<Arc<Device>>) -> Self {
        Self {
            devices,
            ..Self::default()
        }
    }

    pub fn lost(&mut self) {
        self.pending.clear();
    }

    pub fn exit(&mut self, pid: Pid) {
        self.flippers.remove(&pid);
    }

    pub fn submitted(&mut self, pid: Pid, time: Time) {
        if let Some(flipper) = self.flippers.get_mut(&pid) {
            flipper.submitted = Some(time);
        }
    }

    pub fn new_framebuffer(&mut self, record: &DisplayRecord) {
        self.flipper(record.pid).new_framebuffer = Some(record.header.time);
    }

    /// Returns whether the CRTC is free. Otherwise the driver will refuse the request.
    pub fn requested(&mut self, record: &DisplayRecord) -> bool {
        if self.pending.len() >= MAX_PENDING {
            self.pending.clear();
        }
        let (pid, tid, time) = (record.pid, record.header.tid, record.header.time);
        let is_ahead = |other: &Request| {
            (other.thread.pid, other.crtc) == (pid, record.crtc)
                && other.was_free
                && time < other.time + BUSY
        };
        let was_free = !self.pending.values().any(is_ahead);
        let request = Request {
            time,
            thread: ThreadId { pid, tid },
            crtc: record.crtc,
            composed: self.flipper(pid).submitted.take(),
            was_free,
        };
        self.pending.insert(record.key, request);
        was_free
    }

    pub fn done(&mut self, record: &DisplayRecord) -> Flip {
        let (bus_id, time) = (kernel_text(&record.device), record.header.time);
        let device = self.devices.iter().find(|device| device.bus_id == bus_id);
        let owner = device.cloned().map_or(Owner::System, Owner::Device);
        let known = self.crtcs.entry(record.crtc).or_insert(owner.clone());
        if *known != owner {
            *known = Owner::System;
        }
        let mut flip = Flip {
            span: instant(owner, Category::Flip, "flip", time, record),
            request: self.pending.remove(&record.key),
            has_new_picture: true,
        };
        if let Some(request @ Request { thread, crtc, .. }) = flip.request {
            flip.span.start = request.time.min(time);
            flip.span.set_integer(Key::Pid, thread.pid);
            flip.span.set_integer(Key::Tid, thread.tid);
            let flipper = self.flipper(thread.pid);
            let previous = flipper.flipped.insert(crtc, time);
            flip.has_new_picture =
                flipper.new_framebuffer.is_none() || flipper.new_framebuffer > previous;
        }
        flip
    }

    pub fn vblank(&self, record: &DisplayRecord) -> Span {
        let owner = match (self.crtcs.get(&record.crtc), &self.devices[..]) {
            (Some(owner), _) => owner.clone(),
            (None, [only]) => Owner::Device(only.clone()),
            (None, _) => Owner::System,
        };
        // A driver that has lost its timestamp gives zero.
        let plausible = Time(record.key).abs_diff(record.header.time) < Nanos::millis(100);
        let time = if plausible {
            Time(record.key)
        } else {
            record.header.time
        };
        instant(owner, Category::Vblank, "vblank", time, record)
    }

    fn flipper(&mut self, pid: Pid) -> &mut Flipper {
        if self.flippers.len() >= MAX_PENDING {
            self.flippers.clear();
        }
        self.flippers.entry(pid).or_default()
    }
}

fn instant(
    owner: Owner,
    category: Category,
    name: &str,
    time: Time,
    record: &DisplayRecord,
) -> Span {
    let mut span = Span::new(owner, category, name, time..time);
    span.set_integer(Key::Crtc, record.crtc);
    span.set_integer(Key::Sequence, record.sequence as i64);
    span
}
