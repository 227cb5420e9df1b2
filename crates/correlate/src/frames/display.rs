//! Joins a flip's request to its completion, and finds each vblank's device.

use std::sync::Arc;

use gputrace_ebpf::record::{FrameRecord, kind};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{Category, Device, Key, Owner, Span};
use rustc_hash::FxHashMap;

/// A request that the driver refuses is never completed.
const MAX_PENDING: usize = 1024;

pub struct Display {
    devices: Vec<Arc<Device>>,
    /// By the address of the kernel's event: when it was requested, and by which process.
    pending: FxHashMap<u64, (u64, u32)>,
    /// A vblank names no device. It is taken to be the one that flips on that CRTC, if only one does.
    crtcs: FxHashMap<u32, Owner>,
}

impl Display {
    pub fn new(devices: Vec<Arc<Device>>) -> Self {
        Self {
            devices,
            pending: FxHashMap::default(),
            crtcs: FxHashMap::default(),
        }
    }

    pub fn lost(&mut self) {
        self.pending.clear();
    }

    pub fn record(&mut self, record: &FrameRecord) -> Option<Span> {
        let time = record.header.time;
        match record.header.kind {
            kind::FLIP_REQUESTED => {
                if self.pending.len() >= MAX_PENDING {
                    self.pending.clear();
                }
                self.pending.insert(record.key, (time, record.pid));
                None
            }
            kind::FLIP_DONE => {
                let bus_id = kernel_text(&record.device);
                let device = self.devices.iter().find(|device| device.bus_id == bus_id);
                let owner = device.cloned().map_or(Owner::System, Owner::Device);
                let known = self.crtcs.entry(record.crtc).or_insert(owner.clone());
                if *known != owner {
                    *known = Owner::System;
                }
                let mut flip = instant(owner, Category::Flip, "flip", time, record);
                if let Some((start, pid)) = self.pending.remove(&record.key) {
                    flip.start = start.min(time);
                    flip.set_integer(Key::Pid, pid);
                }
                Some(flip)
            }
            kind::VBLANK => {
                let owner = match (self.crtcs.get(&record.crtc), &self.devices[..]) {
                    (Some(owner), _) => owner.clone(),
                    (None, [only]) => Owner::Device(only.clone()),
                    (None, _) => Owner::System,
                };
                // A driver that has lost its timestamp gives zero.
                let plausible = record.key.abs_diff(time) < 100_000_000;
                let time = if plausible { record.key } else { time };
                Some(instant(owner, Category::Vblank, "vblank", time, record))
            }
            _ => None,
        }
    }
}

fn instant(owner: Owner, category: Category, name: &str, time: u64, record: &FrameRecord) -> Span {
    let mut span = Span::new(owner, category, name, time..time);
    span.set_integer(Key::Crtc, record.crtc);
    span.set_integer(Key::Sequence, record.sequence as i64);
    span
}
