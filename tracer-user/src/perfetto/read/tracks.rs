//! What each track uuid stands for.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gputrace_proto::TrackDescriptor;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::timeline::{CounterTrack, Device, Engine, Item, Owner, ThreadId};

const MAX_TRACKS_PER_SEGMENT: usize = 1 << 20;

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
}

impl Tracks {
    pub fn get(&self, uuid: u64) -> Result<&Track> {
        self.by_uuid
            .get(&uuid)
            .context("a track is used but not described")
    }

    pub fn end_segment(&mut self) {
        self.by_uuid.clear();
    }

    /// Returns a device that has not been seen before.
    pub fn add(&mut self, track: TrackDescriptor) -> Result<Option<Item>> {
        ensure!(
            self.by_uuid.len() + self.devices.len() < MAX_TRACKS_PER_SEGMENT,
            "a segment has more than {MAX_TRACKS_PER_SEGMENT} tracks"
        );
        let mut new_device = None;
        let owner = if let Some(parent) = track.parent_uuid {
            self.get(parent)?.owner.clone()
        } else if let Some(thread) = &track.thread {
            Owner::Thread(ThreadId {
                pid: thread.pid() as u32,
                tid: thread.tid() as u32,
            })
        } else if let Some(process) = &track.process {
            Owner::Process(process.pid() as u32)
        } else if let Some(device) = &track.device {
            let device = Arc::new(Device {
                bus_id: device.bus_id().into(),
                name: device.name().into(),
                driver: device.driver().into(),
            });
            new_device = self
                .devices
                .insert(device.clone())
                .then(|| Item::Device(device.clone()));
            Owner::Device(device)
        } else {
            Owner::System
        };
        let engine = match &owner {
            Owner::Device(device) => Some(Arc::new(Engine {
                device: device.clone(),
                name: track.name().into(),
            })),
            _ => None,
        };
        let counter = track.counter.as_ref().map(|counter| {
            Arc::new(CounterTrack {
                owner: owner.clone(),
                name: track.name().into(),
                unit: counter.unit_name().into(),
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
