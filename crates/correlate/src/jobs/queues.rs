//! The hardware queues that jobs are handed to. Each runs its jobs one after another, unless one
//! overtakes or they take turns.

use std::collections::VecDeque;
use std::sync::Arc;

use gputrace_ebpf::record::{EngineName, Fence};
use gputrace_trace::text::kernel_text;
use gputrace_trace::{Device, Engine, Item, Job, JobRef, Nanos, Time};
use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::fence_of;
use crate::{QuirkTable, Quirks};

/// How far back a queue remembers who had it.
const HISTORY: usize = 64;
/// Past this many queues, idle ones are forgotten.
const MAX_QUEUES: usize = 4096;

pub struct Queue {
    pub engine: Arc<Engine>,
    pub quirks: &'static Quirks,
    pub batch: Batch,
    /// Unfinished jobs, in the order of their hand-over.
    handed: VecDeque<Place>,
    /// It stands for several engines, so that only one context's jobs wait for each other.
    is_balanced: bool,
    last_finish: Time,
    /// A job whose hand-over was seen has finished, so all from before the recording have too.
    pub is_caught_up: bool,
    history: VecDeque<(JobRef, Time, Time)>,
}

struct Place {
    fence: Fence,
    /// It does not wait for the end of other contexts' jobs.
    runs_alongside: bool,
    /// The latest finish of a job that it waited for.
    free_at: Time,
}

impl Queue {
    pub fn head(&self) -> Option<Fence> {
        self.handed.front().map(|place| place.fence)
    }

    pub fn hand(&mut self, fence: Fence) {
        self.handed.push_back(Place {
            fence,
            runs_alongside: self.is_balanced,
            free_at: self.last_finish,
        });
    }

    /// The job is known to have the engine.
    pub fn promote(&mut self, fence: Fence) {
        let place = self.take(fence).unwrap_or(Place {
            fence,
            runs_alongside: false,
            free_at: self.last_finish,
        });
        self.handed.push_front(place);
    }

    /// The job was taken off the engine and put back, so it takes turns with the others.
    pub fn resume(&mut self, fence: Fence) {
        if let Some(index) = self.position(fence) {
            self.handed[index].runs_alongside = true;
        }
    }

    pub fn withdraw(&mut self, fence: Fence) {
        self.take(fence);
    }

    /// When the jobs ahead of this one had finished.
    pub fn free_at(&self, fence: Fence) -> Time {
        (self.position(fence)).map_or(self.last_finish, |index| self.handed[index].free_at)
    }

    fn position(&self, fence: Fence) -> Option<usize> {
        self.handed.iter().position(|place| place.fence == fence)
    }

    fn take(&mut self, fence: Fence) -> Option<Place> {
        self.handed.remove(self.position(fence)?)
    }

    pub fn finished(&mut self, job: &Job) {
        // One whose hand-over was not seen was ahead of them all.
        let position = self.position(fence_of(job)).unwrap_or(0);
        self.withdraw(fence_of(job));
        if job.run_ns() == Nanos::ZERO {
            return;
        }
        for behind in self.handed.range_mut(position..) {
            if !behind.runs_alongside || behind.fence.context == job.fence.context {
                behind.free_at = behind.free_at.max(job.end);
            }
        }
        self.is_caught_up |= job.handed.is_some();
        self.last_finish = self.last_finish.max(job.end);
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history
            .push_back((job.reference(), job.start, job.end));
    }

    /// The job that had the queue for most of the time between the two.
    pub fn occupant(&self, since: Time, until: Time) -> Option<JobRef> {
        let overlapping = self
            .history
            .iter()
            .rev()
            .take_while(|&&(_, _, end)| end > since)
            .map(|&(job, start, end)| (job, end.min(until) - start.max(since)));
        (overlapping.filter(|entry| entry.1 > Nanos::ZERO))
            .max_by_key(|entry| entry.1)
            .map(|entry| entry.0)
    }
}

#[derive(Default)]
pub struct Queues {
    pub quirks: QuirkTable,
    devices: Vec<Arc<Device>>,
    queues: FxHashMap<EngineName, Queue>,
}

impl Queues {
    pub fn new(devices: Vec<Arc<Device>>, quirks: QuirkTable) -> Self {
        Self {
            quirks,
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
        self.queues.values().filter_map(Queue::head).collect()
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
            let queue = kernel_text(&name.engine);
            let quirks = self.quirks.0(&device.driver);
            let name = (quirks.engine_name)(&queue).into();
            Queue {
                engine: Arc::new(Engine { device, name }),
                quirks,
                is_balanced: (quirks.is_load_balanced)(&queue),
                batch: Batch::default(),
                handed: VecDeque::new(),
                last_finish: Time::ZERO,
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
