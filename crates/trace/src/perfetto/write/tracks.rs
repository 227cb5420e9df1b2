//! Tracks and their lanes. A track's uuid is a hash of what it is, so it is the same in every segment.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use gputrace_proto::{TrackDescriptor, trace_packet::Data, track_descriptor as descriptor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Chunk, nesting::Nesting};
use crate::Time;
use crate::timeline::{Category, CounterTrack, Device, Exit, Owner, Text};

const REMEMBERED_EXITS: usize = 4096;

/// A row in the UI. Its slices may overlap, and are spread over as many lanes as that takes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Row {
    pub owner: Owner,
    pub name: Text,
    pub rank: Rank,
}

/// The order of the rows in a process's or a GPU's group.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Rank {
    Frames,
    Engine,
    Display,
    Other,
    Counter,
}

impl Rank {
    pub fn of(category: &Category) -> Self {
        match category {
            Category::Frame | Category::Freeze => Self::Frames,
            Category::Flip | Category::Vblank => Self::Display,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Track {
    Owner(Owner),
    Lane(Row, usize),
    /// The part of a row whose slices nest.
    Stack(Row),
    Counter(Arc<CounterTrack>),
}

#[derive(Default)]
pub struct Tracks {
    described: FxHashMap<Track, u64>,
    /// When each lane's last slice ends.
    lanes: FxHashMap<Row, Vec<Time>>,
    stacks: FxHashMap<Row, Nesting>,
    exits: Vec<Exit>,
}

impl Tracks {
    pub fn declare(&mut self, chunk: &mut Chunk, device: &Arc<Device>) {
        self.uuid(chunk, Track::Owner(Owner::Device(device.clone())));
    }

    /// Takes the first lane that is free from `start` on.
    pub fn claim_lane(&mut self, row: &Row, start: Time, end: Time) -> usize {
        let lanes = self.lanes.entry(row.clone()).or_default();
        let lane = lanes
            .iter()
            .position(|&free_from| free_from <= start)
            .unwrap_or_else(|| {
                lanes.push(Time::ZERO);
                lanes.len() - 1
            });
        lanes[lane] = end;
        lane
    }

    /// Takes a place on the row's stack, unless the span would cross another there.
    pub fn claim_stack(&mut self, row: &Row, start: Time, end: Time) -> bool {
        (self.stacks.entry(row.clone()).or_default()).admit(start..end)
    }

    pub fn release_lane(&mut self, row: &Row, lane: usize, end: Time) {
        if let Some(free_from) = self
            .lanes
            .get_mut(row)
            .and_then(|lanes| lanes.get_mut(lane))
        {
            *free_from = end;
        }
    }

    /// A task's rows outlast it, since a late frame or a slice with a stack can follow its exit.
    pub fn exit(&mut self, exit: &Exit) {
        self.exits.push(*exit);
        if self.exits.len() < 2 * REMEMBERED_EXITS {
            return;
        }
        let mut ended = FxHashSet::default();
        for exit in self.exits.drain(..REMEMBERED_EXITS) {
            ended.insert(Owner::Thread(exit.thread));
            ended.extend(exit.last_thread.then_some(Owner::Process(exit.thread.pid)));
        }
        self.lanes.retain(|row, _| !ended.contains(&row.owner));
        self.stacks.retain(|row, _| !ended.contains(&row.owner));
    }

    pub fn end_segment(&mut self) {
        self.described.clear();
    }

    /// Describes the track, and those above it, if this segment has not.
    pub fn uuid(&mut self, chunk: &mut Chunk, track: Track) -> u64 {
        if let Some(&uuid) = self.described.get(&track) {
            return uuid;
        }
        let mut hasher = DefaultHasher::new();
        track.hash(&mut hasher);
        let uuid = hasher.finish();
        let mut child = |owner: &Owner, name: &str, rank: Rank| TrackDescriptor {
            sibling_order_rank: Some(rank as i32),
            parent_uuid: Some(self.uuid(chunk, Track::Owner(owner.clone()))),
            name: Some(name.to_owned()),
            ..TrackDescriptor::default()
        };
        let described = match &track {
            Track::Owner(owner) => describe(owner),
            Track::Lane(row, _) | Track::Stack(row) => child(&row.owner, &row.name, row.rank),
            Track::Counter(counter) => TrackDescriptor {
                counter: Some(descriptor::Counter {
                    unit_name: Some(counter.unit.to_string()),
                }),
                ..child(&counter.owner, &counter.name, Rank::Counter)
            },
        };
        chunk.push(
            None,
            Data::TrackDescriptor(TrackDescriptor {
                uuid: Some(uuid),
                ..described
            }),
        );
        self.described.insert(track, uuid);
        uuid
    }
}

fn describe(owner: &Owner) -> TrackDescriptor {
    const BY_RANK: i32 = 3;
    let mut track = TrackDescriptor::default();
    match owner {
        Owner::System => track.name = Some("gputrace".into()),
        Owner::Device(device) => {
            track.name = Some(format!(
                "GPU {}: {} ({})",
                device.bus_id, device.name, device.driver
            ));
            track.child_ordering = Some(BY_RANK);
            track.device = Some(descriptor::Device {
                name: Some(device.name.clone()),
                driver: Some(device.driver.clone()),
                bus_id: Some(device.bus_id.clone()),
            });
        }
        Owner::Process(pid) => {
            track.child_ordering = Some(BY_RANK);
            track.process = Some(descriptor::Process {
                pid: Some(pid.0 as i32),
            })
        }
        Owner::Thread(thread) => {
            let (pid, tid) = (Some(thread.pid.0 as i32), Some(thread.tid.0 as i32));
            track.thread = Some(descriptor::Thread { pid, tid });
        }
    }
    track
}
