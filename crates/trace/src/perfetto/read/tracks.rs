//! What each track uuid stands for.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gputrace_proto::TrackDescriptor;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::clipped;
use crate::timeline::{CounterTrack, Device, Engine, Item, Owner, ThreadId};
use crate::{Pid, Tid};

const MAX_TRACKS_PER_SEGMENT: usize = 1 << 20;
const MAX_DESCRIPTION_BYTES: usize = 128 << 20;

pub struct Track {
    pub owner: Owner,
    /// Set for a row of a device, which holds jobs if it holds any slice of that category.
    pub engine: Option<Arc<Engine>>,
    pub counter: Option<Arc<CounterTrack>>,
}

#[derive(Default)]
pub struct Tracks {
    by_uuid: FxHashMap<u64, Track>,
    devices: FxHashSet<Arc<Device>>,
    /// The size of the segment's descriptions, and of every device's.
    bytes: usize,
    device_bytes: usize,
}

impl Tracks {
    pub fn get(&self, uuid: u64) -> Result<&Track> {
        self.by_uuid
            .get(&uuid)
            .context("a track is used but not described")
    }

    pub fn end_segment(&mut self) {
        self.by_uuid.clear();
        self.bytes = 0;
    }

    /// Returns a device that has not been seen before.
    pub fn add(&mut self, track: TrackDescriptor) -> Result<Option<Item>> {
        ensure!(
            self.by_uuid.len() + self.devices.len() < MAX_TRACKS_PER_SEGMENT,
            "a segment has more than {MAX_TRACKS_PER_SEGMENT} tracks"
        );
        self.bytes += track.encoded_len();
        ensure!(
            self.bytes + self.device_bytes <= MAX_DESCRIPTION_BYTES,
            "a segment describes its tracks in more than {MAX_DESCRIPTION_BYTES} bytes"
        );
        let mut new_device = None;
        let owner = if let Some(parent) = track.parent_uuid {
            self.get(parent)?.owner.clone()
        } else if let Some(thread) = &track.thread {
            Owner::Thread(ThreadId {
                pid: Pid(thread.pid() as u32),
                tid: Tid(thread.tid() as u32),
            })
        } else if let Some(process) = &track.process {
            Owner::Process(Pid(process.pid() as u32))
        } else if let Some(device) = &track.device {
            let device = Arc::new(Device {
                bus_id: clipped(device.bus_id()).into(),
                name: clipped(device.name()).into(),
                driver: clipped(device.driver()).into(),
            });
            new_device = self
                .devices
                .insert(device.clone())
                .then(|| Item::Device(device.clone()));
            self.device_bytes += new_device.as_ref().map_or(0, |_| track.encoded_len());
            Owner::Device(device)
        } else {
            Owner::System
        };
        let engine = match &owner {
            Owner::Device(device) => Some(Arc::new(Engine {
                device: device.clone(),
                name: clipped(track.name()).into(),
            })),
            _ => None,
        };
        let counter = track.counter.as_ref().map(|counter| {
            Arc::new(CounterTrack {
                owner: owner.clone(),
                name: clipped(track.name()).into(),
                unit: clipped(counter.unit_name()).into(),
            })
        });
        self.by_uuid.insert(
            track.uuid(),
            Track {
                owner,
                engine,
                counter,
            },
        );
        Ok(new_device)
    }
}
