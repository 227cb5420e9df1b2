//! The hardware queues that jobs are handed to. Each runs its jobs one after another.

use std::collections::VecDeque;
use std::sync::Arc;

use gputrace_ebpf::record::{EngineName, Fence};
use rustc_hash::FxHashMap;

use crate::event::kernel_text;
use crate::timeline::{Device, Engine, Item, Job, JobRef};

/// How far back a queue remembers who had it.
const HISTORY: usize = 64;
/// Past this many queues, idle ones are forgotten.
const MAX_QUEUES: usize = 4096;

pub struct Queue {
    pub engine: Arc<Engine>,
    /// Unfinished jobs, in the order of their hand-over.
    pub handed: VecDeque<Fence>,
    pub last_finish: u64,
    /// A job whose hand-over was seen has finished, so all from before the recording have too.
    pub is_caught_up: bool,
    history: VecDeque<(JobRef, u64, u64)>,
}

impl Queue {
    pub fn withdraw(&mut self, fence: Fence) {
        if let Some(index) = self.handed.iter().position(|&handed| handed == fence) {
            self.handed.remove(index);
        }
    }

    pub fn ran(&mut self, job: &Job) {
        self.is_caught_up |= job.handed.is_some();
        self.last_finish = self.last_finish.max(job.end);
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history
            .push_back((job.reference(), job.start, job.end));
    }

    /// The job that had the queue for most of the time from `since` on.
    pub fn occupant(&self, since: u64) -> Option<JobRef> {
        let overlapping = self
            .history
            .iter()
            .rev()
            .take_while(|&&(_, _, end)| end > since);
        overlapping
            .max_by_key(|&&(_, start, end)| end - start.max(since))
            .map(|entry| entry.0)
    }
}

pub struct Queues {
    devices: Vec<Arc<Device>>,
    queues: FxHashMap<EngineName, Queue>,
}

impl Queues {
    pub fn new(devices: Vec<Arc<Device>>) -> Self {
        Self {
            devices,
            queues: FxHashMap::default(),
        }
    }

    /// Its jobs may have introduced it already.
    pub fn add_device(&mut self, new: &Arc<Device>, items: &mut Vec<Item>) {
        if self.devices.iter().all(|known| known.bus_id != new.bus_id) {
            self.devices.push(new.clone());
            items.push(Item::Device(new.clone()));
        }
    }

    pub fn heads(&self) -> Vec<Fence> {
        self.queues
            .values()
            .filter_map(|queue| queue.handed.front().copied())
            .collect()
    }

    pub fn device(&mut self, name: &EngineName, items: &mut Vec<Item>) -> Arc<Device> {
        device(&mut self.devices, &kernel_text(&name.device), items)
    }

    /// A device that is new goes into `items`.
    pub fn get(&mut self, name: &EngineName, items: &mut Vec<Item>) -> &mut Queue {
        if self.queues.len() >= MAX_QUEUES && !self.queues.contains_key(name) {
            self.queues.retain(|_, queue| !queue.handed.is_empty());
        }
        self.queues.entry(*name).or_insert_with(|| {
            let device = device(&mut self.devices, &kernel_text(&name.device), items);
            let name = engine_name(&device.driver, &kernel_text(&name.engine)).into();
            let engine = Arc::new(Engine { device, name });
            Queue {
                engine,
                handed: VecDeque::new(),
                last_finish: 0,
                is_caught_up: false,
                history: VecDeque::new(),
            }
        })
    }
}

fn device(known: &mut Vec<Arc<Device>>, bus_id: &str, items: &mut Vec<Item>) -> Arc<Device> {
    known
        .iter()
        .find(|device| device.bus_id == bus_id)
        .cloned()
        .unwrap_or_else(|| {
            let device = Arc::new(Device {
                bus_id: bus_id.into(),
                name: bus_id.into(),
                driver: "unknown".into(),
            });
            known.push(device.clone());
            items.push(Item::Device(device.clone()));
            device
        })
}

/// xe has a scheduler for each exec queue, named by engine class and GuC id. The firmware shares
/// the engines among them, so their jobs overlap on one row.
pub fn engine_name<'a>(driver: &str, queue: &'a str) -> &'a str {
    if driver == "xe" {
        queue.trim_end_matches(|c: char| c.is_ascii_digit())
    } else {
        queue
    }
}
