//! Puts events from several producers in time order, holding a bounded window of them.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use gputrace_trace::{Nanos, Time};
use rustc_hash::FxHashMap;

use crate::event::Event;

/// Past this, the older half goes on without waiting for a slow producer.
const MAX_BYTES: usize = 24 << 20;
/// Events are released at most this often.
const STEP: Nanos = Nanos::millis(20);

/// Batches are sorted as they come and merged as they leave, so a waiting event is never moved.
#[derive(Default)]
pub struct Window {
    batches: BinaryHeap<Batch>,
    added: u64,
    bytes: usize,
    /// For each producer, a time before which it has nothing more.
    watermarks: FxHashMap<usize, Time>,
    released: Time,
    /// Events that came after their time had been released. They are passed on all the same.
    pub late: u64,
}

/// Never empty. The greatest is the one whose next event is the earliest.
struct Batch {
    /// That event's time, and the batch's number.
    next: (Time, u64),
    events: std::vec::IntoIter<Event>,
}

impl Ord for Batch {
    fn cmp(&self, other: &Self) -> Ordering {
        other.next.cmp(&self.next)
    }
}

impl PartialOrd for Batch {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Batch {
    fn eq(&self, other: &Self) -> bool {
        self.next == other.next
    }
}

impl Eq for Batch {}

impl Window {
    /// A watermark of `u64::MAX` retires the producer.
    pub fn add(&mut self, producer: usize, mut events: Vec<Event>, watermark: Time) {
        events.sort_by_key(Event::time);
        self.bytes += events.iter().map(Event::bytes).sum::<usize>();
        self.late += events.partition_point(|event| event.time() < self.released) as u64;
        if let Some(first) = events.first() {
            self.added += 1;
            self.batches.push(Batch {
                next: (first.time(), self.added),
                events: events.into_iter(),
            });
        }
        if watermark == Time::MAX {
            self.watermarks.remove(&producer);
        } else {
            let known = self.watermarks.entry(producer).or_default();
            *known = watermark.max(*known);
        }
    }

    /// The time up to which events should be taken now, if any.
    pub fn due(&self) -> Option<Time> {
        if self.bytes > MAX_BYTES {
            let events = self
                .batches
                .iter()
                .flat_map(|batch| batch.events.as_slice());
            let mut times: Vec<Time> = events.map(Event::time).collect();
            let middle = times.len() / 2;
            return Some(self.released.max(*times.select_nth_unstable(middle).1));
        }
        self.watermarks
            .values()
            .copied()
            .min()
            .filter(|&time| time >= self.released + STEP)
    }

    /// The earliest event, unless it is after `time`. Those of one time keep the order in which they came.
    #[inline]
    pub fn take_until(&mut self, time: Time) -> Option<Event> {
        self.released = time;
        let mut batch = (self.batches.peek_mut()).filter(|batch| batch.next.0 <= time)?;
        let event = batch.events.next()?;
        match batch.events.as_slice().first() {
            Some(next) => batch.next.0 = next.time(),
            None => drop(PeekMut::pop(batch)),
        }
        self.bytes -= event.bytes();
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use gputrace_trace::Pid;
    use proptest::prelude::*;

    use super::*;

    fn at(time: u64) -> Event {
        Event::Unmapped {
            time: Time(time),
            pid: Pid::NONE,
        }
    }

    fn take(window: &mut Window) -> Vec<u64> {
        (window.due()).map_or_else(Vec::new, |time| times_until(window, time.0))
    }

    fn times_until(window: &mut Window, time: u64) -> Vec<u64> {
        std::iter::from_fn(|| window.take_until(Time(time)))
            .map(|event| event.time().0)
            .collect()
    }

    proptest! {
        #![proptest_config(seeded(256))]

        /// Each producer sends events in any order, but none from before its watermark.
        #[test]
        fn events_come_out_sorted_and_all(batches in prop::collection::vec((0..3usize, prop::collection::vec(0..9u64, 0..5), 0..4u64), 1..40)) {
            let (mut window, mut watermarks) = (Window::default(), [0; 3]);
            let (mut sent, mut taken) = (Vec::new(), Vec::new());
            (0..3).for_each(|producer| window.add(producer, Vec::new(), Time::ZERO));
            for (producer, offsets, advance) in batches {
                let times: Vec<u64> = offsets.iter().map(|offset| watermarks[producer] + offset * STEP.0).collect();
                watermarks[producer] += advance * STEP.0;
                window.add(producer, times.iter().copied().map(at).collect(), Time(watermarks[producer]));
                sent.extend(times);
                taken.extend(take(&mut window));
            }
            taken.extend(times_until(&mut window, u64::MAX));
            sent.sort_unstable();
            prop_assert_eq!((taken, window.late), (sent, 0));
        }

        #[test]
        fn events_of_one_time_keep_their_order(times in prop::collection::vec(0..9u64, 0..80)) {
            let mut sent: Vec<(u64, u32)> = times.iter().map(|time| time << 30).zip(0..).collect();
            let mut window = Window::default();
            window.add(0, sent.iter().map(|&(time, pid)| Event::Unmapped { time: Time(time), pid: Pid(pid) }).collect(), Time::ZERO);
            let taken = std::iter::from_fn(|| match window.take_until(Time::MAX)? {
                Event::Unmapped { time, pid } => Some((time.0, pid.0)),
                _ => None,
            });
            sent.sort_unstable();
            prop_assert_eq!(taken.collect::<Vec<_>>(), sent);
        }
    }

    #[test]
    fn a_stuck_producer_bounds_neither_memory_nor_progress() {
        let mut window = Window::default();
        let count = (MAX_BYTES / at(0).bytes()) as u64 + 1;
        window.add(0, Vec::new(), Time::ZERO);
        window.add(1, (1..=count).map(at).collect(), Time(count));
        assert!(take(&mut window).len() as u64 >= count / 2);
        window.add(0, vec![at(1)], Time::ZERO);
        assert_eq!(window.late, 1);
    }
}
