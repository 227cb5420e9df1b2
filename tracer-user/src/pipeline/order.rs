//! Puts events from several producers in time order, holding a bounded window of them.

use rustc_hash::FxHashMap;

use crate::event::Event;

/// Past this, the older half goes on without waiting for a slow producer.
const MAX_BYTES: usize = 24 << 20;
/// Sorting is done at most this often.
const STEP_NS: u64 = 20_000_000;

#[derive(Default)]
pub struct Window {
    events: Vec<Event>,
    bytes: usize,
    /// For each producer, a time before which it has nothing more.
    watermarks: FxHashMap<usize, u64>,
    released: u64,
    /// Events that came after their time had been released. They are passed on all the same.
    pub late: u64,
}

impl Window {
    /// A watermark of `u64::MAX` retires the producer.
    pub fn add(&mut self, producer: usize, events: Vec<Event>, watermark: u64) {
        for event in &events {
            self.bytes += event.bytes();
            self.late += u64::from(event.time() < self.released);
        }
        self.events.extend(events);
        if watermark == u64::MAX {
            self.watermarks.remove(&producer);
        } else {
            let known = self.watermarks.entry(producer).or_default();
            *known = watermark.max(*known);
        }
    }

    /// The time up to which events should be taken now, if any.
    pub fn due(&mut self) -> Option<u64> {
        if self.bytes > MAX_BYTES {
            self.events.sort_by_key(Event::time);
            return Some(self.events[self.events.len() / 2].time().max(self.released));
        }
        self.watermarks
            .values()
            .copied()
            .min()
            .filter(|&time| time >= self.released + STEP_NS)
    }

    /// Events of one time keep the order in which they came.
    pub fn take_until(&mut self, time: u64) -> Vec<Event> {
        self.events.sort_by_key(Event::time);
        let later = self
            .events
            .split_off(self.events.partition_point(|event| event.time() <= time));
        self.bytes = later.iter().map(Event::bytes).sum();
        self.released = time;
        std::mem::replace(&mut self.events, later)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn at(time: u64) -> Event {
        Event::Unmapped { time, pid: 0 }
    }

    fn take(window: &mut Window) -> Vec<u64> {
        window.due().map_or_else(Vec::new, |time| {
            window.take_until(time).iter().map(Event::time).collect()
        })
    }

    proptest! {
        #![proptest_config(seeded(256))]

        /// Each producer sends events in any order, but none from before its watermark.
        #[test]
        fn events_come_out_sorted_and_all(batches in prop::collection::vec((0..3usize, prop::collection::vec(0..9u64, 0..5), 0..4u64), 1..40)) {
            let (mut window, mut watermarks) = (Window::default(), [0; 3]);
            let (mut sent, mut taken) = (Vec::new(), Vec::new());
            (0..3).for_each(|producer| window.add(producer, Vec::new(), 0));
            for (producer, offsets, advance) in batches {
                let times: Vec<u64> = offsets.iter().map(|offset| watermarks[producer] + offset * STEP_NS).collect();
                watermarks[producer] += advance * STEP_NS;
                window.add(producer, times.iter().copied().map(at).collect(), watermarks[producer]);
                sent.extend(times);
                taken.extend(take(&mut window));
            }
            taken.extend(window.take_until(u64::MAX).iter().map(Event::time));
            sent.sort_unstable();
            prop_assert_eq!((taken, window.late), (sent, 0));
        }
    }

    #[test]
    fn a_stuck_producer_bounds_neither_memory_nor_progress() {
        let mut window = Window::default();
        let count = (MAX_BYTES / at(0).bytes()) as u64 + 1;
        window.add(0, Vec::new(), 0);
        window.add(1, (1..=count).map(at).collect(), count);
        assert!(take(&mut window).len() as u64 >= count / 2);
        window.add(0, vec![at(1)], 0);
        assert_eq!(window.late, 1);
    }
}
