//! The thread that empties the kernel's rings. It waits for nothing else.
//!
//! When the pipeline falls behind, rings are left to fill, the least important first. The programs
//! then count what does not fit, so there is one kind of loss however it comes about.

use std::cell::Cell;
use std::os::fd::AsFd;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use gputrace_ebpf::record::kind;
use gputrace_ebpf::tally::{Class, Tally};
use gputrace_trace::{Loss, LossClass, Nanos, Time};

use super::feed::{MAX_QUEUED_BYTES, Producer};
use super::{Feed, Waiter, Worker, yield_to_wakeups};
use crate::event::Event;
use crate::kernel::{Lanes, Programs, RingKind, Tallies, clock, run_queue};

const SHED_STACK_BYTES_AT: usize = MAX_QUEUED_BYTES / 2;
const PAUSE_SCHED_AT: usize = MAX_QUEUED_BYTES * 5 / 6;
/// For so long other tasks may go first, while the rings have room.
const LONGEST_DELAY: Nanos = Nanos::millis(100);
const CLASSES: usize = Class::ALL.len();

fn pause_at(ring: RingKind) -> usize {
    match ring {
        RingKind::Samples | RingKind::Stacks | RingKind::Notes => MAX_QUEUED_BYTES * 2 / 3,
        RingKind::Counts => PAUSE_SCHED_AT,
        RingKind::Control => MAX_QUEUED_BYTES,
    }
}

/// What the programs and the reader each counted, by [`Class`].
pub struct Drained {
    pub tallies: Vec<Tally>,
    pub received: [u64; CLASSES],
}

struct Drain {
    producer: Producer,
    rings: Vec<(RingKind, RingBuf<MapData>)>,
    lanes: Lanes,
    first_lane: usize,
    tallies: Tallies,
    received: [u64; CLASSES],
    reported_lost: [u64; CLASSES],
    last_tick: Time,
    was_emptied: bool,
}

pub fn drain(programs: &Programs, feed: &Feed) -> Result<Worker<Drained>> {
    let mut drain = Drain {
        producer: feed.producer(),
        rings: programs.rings()?,
        lanes: programs.lanes()?,
        first_lane: 0,
        tallies: programs.tallies()?,
        received: [0; CLASSES],
        reported_lost: [0; CLASSES],
        last_tick: clock::now(),
        was_emptied: true,
    };
    Worker::spawn("drain", move |waiter| {
        yield_to_wakeups();
        drain
            .rings
            .iter()
            .try_for_each(|(_, ring)| waiter.watch(ring.as_fd()))?;
        while waiter.tick(drain.producer.feed().tick()) {
            drain.tick(waiter, false)?;
        }
        drain.tick(waiter, true)?;
        Ok(Drained {
            tallies: drain.tallies.read()?,
            received: drain.received,
        })
    })
}

impl Drain {
    fn tick(&mut self, waiter: &Waiter, last: bool) -> Result<()> {
        let now = clock::now();
        let (mut emptied, mut shed) = (true, 0);
        // A ring that passes a quarter wakes us, also from a break. One that is past it will not.
        let deadline = Cell::new(match self.was_emptied && !waiter.was_woken.get() {
            true => now + LONGEST_DELAY,
            false => Time::ZERO,
        });
        let give_way = || run_queue::give_way(deadline.get(), Some(waiter.alarm()));
        for (kind, ring) in &mut self.rings {
            give_way();
            let (mut events, mut queued) = (Vec::new(), self.producer.feed().queued_bytes());
            let limit = if last { usize::MAX } else { pause_at(*kind) };
            while queued < limit
                && let Some(record) = ring.next()
            {
                let Some(mut event) = Event::decode(&record) else {
                    // The empty record by which a lane wakes us. Taking it silences the alarm.
                    deadline.set(Time::ZERO);
                    continue;
                };
                self.received[class_of(&event, *kind) as usize] += 1;
                if let (RingKind::Samples, Event::Stack(sample)) = (*kind, &event) {
                    let background = self.producer.feed().background();
                    background.saw_target_on(sample.0.header.cpu);
                }
                shed += u64::from(queued > SHED_STACK_BYTES_AT && event.shed_stack_bytes());
                queued += event.bytes();
                events.push(event);
                give_way();
            }
            emptied &= queued < limit;
            if !events.is_empty() {
                self.producer.send(events, None);
            }
        }
        emptied &= self.drain_lanes(last, give_way);
        give_way();
        let mut losses = self.losses()?;
        losses.extend((shed > 0).then(|| self.loss(LossClass::StackBytes, shed, now)));
        self.producer.send(losses, emptied.then_some(now));
        (self.last_tick, self.was_emptied) = (now, emptied);
        Ok(())
    }

    /// Returns whether they are empty. They take turns to go first, as overload leaves room for few.
    fn drain_lanes(&mut self, last: bool, give_way: impl Fn()) -> bool {
        let room = PAUSE_SCHED_AT.saturating_sub(self.producer.feed().queued_bytes());
        let mut room = if last {
            usize::MAX
        } else {
            room / size_of::<Event>()
        };
        let (mut events, mut emptied) = (Vec::new(), true);
        let count = self.lanes.count();
        self.first_lane = (self.first_lane + 1) % count;
        for lane in (self.first_lane..count).chain(0..self.first_lane) {
            give_way();
            emptied &= self.lanes.drain(lane, room, |records| {
                room -= records.len();
                events.extend(records.iter().copied().map(Event::Sched));
            });
        }
        self.received[Class::Sched as usize] += events.len() as u64;
        if !events.is_empty() {
            self.producer.send(events, None);
        }
        emptied
    }

    fn losses(&mut self) -> Result<Vec<Event>> {
        let (tallies, mut losses) = (self.tallies.read()?, Vec::new());
        for class in Class::ALL {
            let on_cpus = || tallies.iter().map(|tally| tally.classes[class as usize]);
            let lost = on_cpus().map(|tally| tally.lost).sum();
            let count = lost - std::mem::replace(&mut self.reported_lost[class as usize], lost);
            if count > 0 {
                let end = on_cpus()
                    .map(|tally| tally.last_loss_time)
                    .max()
                    .unwrap_or(Time::ZERO);
                losses.push(self.loss(class.name().into(), count, end));
            }
        }
        Ok(losses)
    }

    fn loss(&self, class: LossClass, count: u64, end: Time) -> Event {
        Event::Loss(Loss::new(class, count, self.last_tick..end))
    }
}

/// The class in which the programs counted it.
fn class_of(event: &Event, ring: RingKind) -> Class {
    match (ring, event) {
        (RingKind::Counts, _) => Class::Counters,
        (RingKind::Samples, _) => Class::Samples,
        (RingKind::Stacks, Event::Stack(_)) => Class::Stacks,
        (RingKind::Stacks, _) => Class::Blocks,
        (RingKind::Notes, Event::Incident(record)) if record.header.kind < kind::PAGE_FAULT => {
            Class::Memory
        }
        (RingKind::Notes, Event::Incident(_)) => Class::Faults,
        (RingKind::Notes, Event::Call(_)) => Class::Calls,
        (RingKind::Notes, _) => Class::Markers,
        (RingKind::Control, Event::Task(_)) => Class::Processes,
        (RingKind::Control, _) => Class::Jobs,
    }
}
