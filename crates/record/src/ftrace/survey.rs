//! The first pass over a capture. It finds what must be known before the first record is made: which
//! events were switched on, the GPUs, each thread's process, and where events are missing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use gputrace_trace::text::kernel_buffer;
use gputrace_trace::{Device, LossClass, Nanos, Pid, Tid, Time};
use rustc_hash::FxHashMap;

use super::event::{DriverEvent, Event, Kind, SchedulerEvent, Stage};
use super::gaps::{Gap, Gaps};
use super::input::{Capture, Pass};
use super::line::{Header, Line};
use super::lines::{self, Entry};
use super::tasks::{MAX_THREADS, Name};
use crate::drivers::Driver;

/// Further rings, devices and unknown events are not told apart here.
const MAX_NAMES: usize = 4096;
/// The device of rings of which neither the device nor the driver is known.
const SOME_GPU: &str = "gpu";

#[derive(Default)]
pub struct Survey {
    pub time: Range<Time>,
    pub cpus: u16,
    pub gaps: Vec<Gap>,
    pub events: u64,
    kinds: FxHashMap<Kind, u64>,
    /// Each thread as it is first named.
    pub threads: FxHashMap<Tid, FirstSight>,
    pub rings: BTreeMap<String, Ring>,
    /// The devices of the drivers that schedule for themselves.
    own_devices: BTreeMap<String, &'static Driver>,
    pub has_process_ids: bool,
    /// Its times are bare numbers, and nothing says that they are nanoseconds.
    pub has_unsure_times: bool,
    pub unknown_events: BTreeMap<String, u64>,
    pub unknown_lines: u64,
    pub first_unknown_line: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct FirstSight {
    pub pid: Option<Pid>,
    pub name: Option<Name>,
}

/// The rings of one name on the DRM scheduler.
#[derive(Default)]
pub struct Ring {
    driver: Option<&'static Driver>,
    devices: BTreeSet<String>,
    /// The context of the hardware's fences, of which each ring has one.
    hardware_context: Option<u64>,
    has_twin: bool,
}

impl Ring {
    /// Several GPUs have it, and the events do not say which one is meant.
    pub fn is_ambiguous(&self) -> bool {
        self.has_twin && self.devices.is_empty()
    }

    fn device(&self) -> &str {
        let by_driver = self.driver.map_or(SOME_GPU, |driver| driver.name);
        self.devices.first().map_or(by_driver, String::as_str)
    }
}

impl Survey {
    pub fn of(capture: &dyn Capture) -> Result<Self> {
        let (mut survey, mut gaps) = (Self::default(), Gaps::default());
        capture.read(Pass::Names, &mut |text| {
            lines::read(text, |number, entry| {
                survey.add(number, entry, &mut gaps);
                Ok(())
            })
        })?;
        if survey.events == 0 {
            bail!(
                "it has none of the events that gputrace reads, such as sched_switch or \
                 dma_fence_signaled, with a CPU and a time; docs/import.md lists them"
            );
        }
        if survey.has_unsure_times {
            survey.check_clock(capture.clock())?;
        }
        survey.cpus = survey.cpus.max(gaps.cpus());
        survey.gaps = gaps.finish(&survey.time);
        Ok(survey)
    }

    fn check_clock(&mut self, clock: Option<String>) -> Result<()> {
        const IN_NANOSECONDS: [&str; 7] =
            ["local", "global", "perf", "mono", "mono_raw", "boot", "tai"];
        match clock {
            Some(clock) if IN_NANOSECONDS.contains(&&*clock) => self.has_unsure_times = false,
            // Only trace-cmd, which begins with `cpus=`, prints nanoseconds as bare numbers.
            None if self.cpus > 0 => {}
            _ => bail!(
                "its clock counts cycles or events, not time; record with the trace_clock `mono`"
            ),
        }
        Ok(())
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.kinds.contains_key(&kind)
    }

    pub fn has_stage(&self, stage: Stage) -> bool {
        self.has(Kind::Request(stage))
    }

    /// The classes of loss that its events belong to, each with the number of those events.
    pub fn classes(&self) -> impl Iterator<Item = (LossClass, u64)> {
        use LossClass::{Jobs, Markers, Processes, Sched};
        [Jobs, Processes, Sched, Markers]
            .into_iter()
            .filter_map(|class| {
                let kinds = self.kinds.iter().filter(|(kind, _)| kind.class() == class);
                let count = kinds.map(|(_, &count)| count).reduce(|a, b| a + b)?;
                Some((class, count))
            })
    }

    /// Without an event that ends them, jobs would seem to run for ever.
    pub fn has_scheduled_jobs(&self) -> bool {
        !self.rings.is_empty() && (self.has(Kind::SchedulerDone) || self.has(Kind::Signal))
    }

    pub fn has_requests(&self) -> bool {
        let ends = [Stage::Finished, Stage::Retired];
        !self.own_devices.is_empty()
            && (self.has(Kind::Signal) || ends.into_iter().any(|end| self.has_stage(end)))
    }

    pub fn schedules_for_itself(&self, device: &str) -> bool {
        self.own_devices.contains_key(device)
    }

    pub fn lacks_job_ends(&self) -> bool {
        !self.rings.is_empty() && !self.has_scheduled_jobs()
            || !self.own_devices.is_empty() && !self.has_requests()
    }

    /// The device to take for a ring, where an event names none.
    pub fn device_of(&self, ring: &str) -> &str {
        self.rings.get(ring).map_or(SOME_GPU, Ring::device)
    }

    /// The drivers that tell a program's jobs from their own.
    pub fn marking_drivers(&self) -> Vec<&'static str> {
        let drivers = self.rings.values().filter_map(|ring| ring.driver);
        let marking = drivers.filter(|_| self.has(Kind::DriverSubmit));
        marking.map(|driver| driver.name).collect()
    }

    pub fn devices(&self) -> Vec<Arc<Device>> {
        let mut drivers: BTreeMap<&str, Option<&Driver>> = BTreeMap::new();
        for ring in self.rings.values().filter(|_| self.has_scheduled_jobs()) {
            for device in ring
                .devices
                .iter()
                .map(String::as_str)
                .chain([ring.device()])
            {
                let driver = drivers.entry(device).or_default();
                *driver = driver.or(ring.driver);
            }
        }
        let own = self.own_devices.iter().filter(|_| self.has_requests());
        drivers.extend(own.map(|(device, &driver)| (device.as_str(), Some(driver))));
        let device = |(bus_id, driver): (&str, Option<&Driver>)| Device {
            bus_id: bus_id.into(),
            name: "GPU".into(),
            driver: driver.map_or("unknown", |driver| driver.name).into(),
        };
        drivers.into_iter().map(device).map(Arc::new).collect()
    }

    fn add(&mut self, number: u64, entry: Entry, gaps: &mut Gaps) {
        match entry {
            Entry::Event(header, event) => {
                self.header(&header, gaps);
                self.events += 1;
                *self.kinds.entry(event.kind()).or_default() += 1;
                self.event(event);
            }
            Entry::UnknownEvent(header, name) => {
                self.header(&header, gaps);
                let has_room = self.unknown_events.len() < MAX_NAMES && name.len() <= 64;
                match self.unknown_events.get_mut(name) {
                    Some(count) => *count += 1,
                    None if has_room => drop(self.unknown_events.insert(name.into(), 1)),
                    None => self.unknown_line(number),
                }
            }
            Entry::Other(Line::Dropped { cpu, count }) => gaps.dropped(cpu, count),
            Entry::Other(Line::Overwritten(count)) => gaps.overwritten = Some(count),
            Entry::Other(Line::Cpus(cpus)) => self.cpus = cpus,
            Entry::Other(Line::Remark) => {}
            Entry::Other(_) => self.unknown_line(number),
        }
    }

    fn unknown_line(&mut self, number: u64) {
        self.unknown_lines += 1;
        self.first_unknown_line.get_or_insert(number);
    }

    fn header(&mut self, header: &Header, gaps: &mut Gaps) {
        if self.time.is_empty() {
            // What is assumed of a CPU's first record comes just before it.
            self.time.start = header.time - Nanos(2);
        }
        self.time.end = header.time + Nanos(2);
        gaps.event(header.cpu, header.time);
        self.has_unsure_times |= header.is_bare_time;
        self.has_process_ids |= header.pid.is_some();
        if self.threads.len() < MAX_THREADS {
            let thread = self.threads.entry(header.tid).or_default();
            thread.pid = thread.pid.or(header.pid);
            let name = || header.name.map(|name| kernel_buffer(name.as_bytes()));
            thread.name = thread.name.or_else(name);
        }
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Scheduler(SchedulerEvent::Queue(job) | SchedulerEvent::Run(job)) => {
                if let (Some(ring), Some(device)) = (self.ring(job.ring), job.device)
                    && !ring.devices.contains(device)
                    && ring.devices.len() < 64
                {
                    ring.devices.insert(short(device).into());
                }
            }
            Event::Driver(
                driver,
                DriverEvent::Submit { ring, .. } | DriverEvent::Run { ring, .. },
            ) => {
                if let Some(ring) = self.ring(ring) {
                    ring.driver = Some(driver);
                }
            }
            Event::Driver(driver, DriverEvent::Request(request))
                if self.own_devices.len() < MAX_NAMES =>
            {
                self.own_devices.insert(request.device, driver);
            }
            Event::Signal(signal) if !signal.is_schedulers => {
                if let Some(ring) = self.rings.get_mut(signal.timeline) {
                    let context = signal.fence.context;
                    ring.has_twin |= *ring.hardware_context.get_or_insert(context) != context;
                }
            }
            _ => {}
        }
    }

    fn ring(&mut self, name: &str) -> Option<&mut Ring> {
        let name = short(name);
        if !self.rings.contains_key(name) && self.rings.len() < MAX_NAMES {
            self.rings.insert(name.into(), Ring::default());
        }
        self.rings.get_mut(name)
    }
}

/// As much of a ring's or a device's name as a record holds.
fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(31)]
}
