//! Scopes, counters and frame marks from programs built with the SDK. Each maps one page of its
//! shared memory as executable, so the tracer hears of it as it does of a library.

mod clock;
mod layout;
mod memory;
mod names;
mod parse;
mod region;
mod switches;

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use gputrace_correlate::{Subject, Unwatched};
use gputrace_stacks::Change;
use gputrace_trace::{LossClass, Pid, Time};
use nix::sys::eventfd::{EfdFlags, EventFd};

pub use self::parse::parse_untrusted;
pub use self::switches::{Switch, Switches};
use self::{clock::Clock, region::Region};
use super::{Probe, Probed, Role, Running, Source, Start};
use crate::event::Event;
use crate::pipeline::{Feed, MAX_QUEUED_BYTES, Producer, Waiter, Worker};

pub const SOURCE: Source = Source {
    name: "sdk",
    summary: "scopes, counters and frame marks of programs built with gputrace's SDK",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

/// Holds a tracer's process id. A program that starts with it waits for that tracer to attach.
pub const TRACER_VARIABLE: &str = "GPUTRACE_TRACER";

const TICK: Duration = Duration::from_millis(10);
const IDLE_TICK: Duration = Duration::from_secs(60);
const MAX_REGIONS: usize = 256;
/// Each `exec` leaves one behind. Past this many, a process's oldest is let go.
const MAX_REGIONS_PER_PROCESS: usize = 16;
const MAX_REFUSALS: usize = 8;

#[derive(Default)]
struct Sdk {
    switches: Switches,
    /// Until the recording begins.
    waiting: Option<Reader>,
    worker: Option<Worker<BTreeSet<String>>>,
    notes: Vec<String>,
}

fn probe(probe: &mut Probe) -> Probed {
    Ok(Box::new(Sdk {
        switches: probe.settings.groups.clone().unwrap_or_default(),
        ..Sdk::default()
    }))
}

impl Running for Sdk {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let (eventfd, (sender, found)) = (Arc::new(EventFd::from_flags(flags)?), mpsc::channel());
        let notifier = eventfd.clone();
        start.files.watchers.add(move |change| {
            if let Change::Rings { time, pid, range } = change
                && sender.send(Found { time, pid, range }).is_ok()
            {
                let _ = notifier.write(1);
            }
        });
        self.waiting = Some(Reader {
            feed: start.feed.clone(),
            switches: self.switches.clone(),
            eventfd,
            found,
            producer: None,
            regions: Vec::new(),
            first_ring: 0,
            refusals: BTreeSet::new(),
        });
        Ok(())
    }

    fn begin(&mut self) {
        let spawn = |mut reader: Reader| {
            // The programs that are running already record from the start.
            let mut clock = Clock::new();
            while let Ok(found) = reader.found.try_recv() {
                reader.attach(found.pid, &found.range, &mut clock);
            }
            Worker::spawn("sdk", |waiter| reader.run(waiter, clock))
        };
        match self.waiting.take().map(spawn).transpose() {
            Ok(worker) => self.worker = worker,
            Err(error) => self.notes.push(format!("no scopes: {error:#}")),
        }
    }

    fn stop(&mut self) {
        match self.worker.take().map(|mut worker| worker.finish()) {
            Some(Ok(refusals)) => self.notes.extend(refusals),
            Some(Err(error)) => self.notes.push(format!("scopes may be missing: {error:#}")),
            None => {}
        }
        let unmatched = self.switches.unmatched().into_iter();
        (self.notes).extend(unmatched.map(|rule| format!("no group or category matched {rule:?}")));
    }

    fn stats(&self) -> Vec<String> {
        self.notes.clone()
    }
}

/// A program's shared memory, and when it was mapped.
struct Found {
    time: Time,
    pid: Pid,
    range: Range<u64>,
}

struct Reader {
    feed: Feed,
    switches: Switches,
    eventfd: Arc<EventFd>,
    found: mpsc::Receiver<Found>,
    /// Holds the time order back while there are programs to read.
    producer: Option<Producer>,
    regions: Vec<Region>,
    /// Follows the last ring that was read, so that under overload each gets its turn.
    first_ring: usize,
    refusals: BTreeSet<String>,
}

impl Reader {
    fn run(mut self, waiter: &Waiter, mut clock: Clock) -> Result<BTreeSet<String>> {
        waiter.watch(self.eventfd.as_fd())?;
        let mut tick = Duration::ZERO;
        loop {
            let is_last = !waiter.wait(tick);
            while let Some(found) = self.found.try_iter().next().filter(|_| !is_last) {
                if self.attach(found.pid, &found.range, &mut clock) {
                    let stretch = Unwatched {
                        subject: Subject::FirstScopes,
                        pid: found.pid,
                        start: found.time,
                        end: clock.now(),
                    };
                    let events = vec![Event::Unwatched(Box::new(stretch))];
                    self.feed.producer().send(events, None);
                }
            }
            if let Some(producer) = self.producer.take() {
                self.drain(&producer, &mut clock, is_last);
                self.producer = Some(producer).filter(|_| !self.regions.is_empty());
            }
            if is_last {
                return Ok(self.refusals);
            }
            tick = if self.producer.is_some() {
                TICK
            } else {
                IDLE_TICK
            };
        }
    }

    /// Returns whether this is a new program, and one that has run on without a tracer.
    fn attach(&mut self, pid: Pid, range: &Range<u64>, clock: &mut Clock) -> bool {
        self.producer.get_or_insert_with(|| self.feed.producer());
        let opened = match self.regions.len() {
            MAX_REGIONS.. => Err(anyhow::anyhow!(
                "{MAX_REGIONS} programs are being read already"
            )),
            _ => Region::open(pid, range, &self.regions),
        };
        match opened {
            Ok(Some(mut region)) => {
                let mut own = (0..self.regions.len()).filter(|&i| self.regions[i].pid == pid);
                if let Some(oldest) = own.next()
                    && own.count() + 1 >= MAX_REGIONS_PER_PROCESS
                {
                    self.regions.remove(oldest);
                }
                let has_run_on = !region.awaits_tracer();
                region.join(clock, &self.switches);
                self.regions.push(region);
                return has_run_on;
            }
            Err(error) if self.refusals.len() < MAX_REFUSALS => {
                (self.refusals).insert(format!("no scopes from pid {pid}: {error:#}"));
            }
            _ => {}
        }
        false
    }

    /// When the pipeline is behind, rings are left to fill, and their programs count the drops.
    fn drain(&mut self, producer: &Producer, clock: &mut Clock, is_last: bool) {
        clock.advance();
        let time = clock.now();
        let ended = Vec::from_iter(self.regions.iter().map(Region::has_ended));
        let rings = self.regions.iter().enumerate();
        let rings = rings.flat_map(|(index, region)| region.rings().map(move |ring| (index, ring)));
        let rings = Vec::from_iter(rings);
        let first = std::mem::take(&mut self.first_ring);
        // One round's share. A program that writes as fast as it is read cannot prolong it.
        let mut sent = 0;
        for position in (first..first + rings.len()).map(|position| position % rings.len()) {
            let (index, ring) = rings[position];
            let is_final = is_last || ended[index];
            let room = if is_final {
                4 * MAX_QUEUED_BYTES
            } else {
                MAX_QUEUED_BYTES / 2
            };
            let has_room = self.feed.queued_bytes().max(sent) < room;
            if has_room || is_final {
                let events = self.regions[index].drain(ring, has_room, clock, &self.switches);
                if !events.is_empty() {
                    sent += events.iter().map(|event| event.bytes()).sum::<usize>();
                    self.first_ring = position + 1;
                    producer.send(events, None);
                }
            }
        }
        let (mut ended, mut events) = (ended.into_iter(), Vec::new());
        self.regions.retain_mut(|region| {
            let has_ended = ended.next() == Some(true);
            events.extend(region.rejoin_if_dismissed(clock, &self.switches));
            events.extend(region.tend(time, has_ended, is_last, &self.switches));
            !has_ended
        });
        producer.send_or_lose(LossClass::Scopes, events, time);
    }
}
