//! Perf rings that a worker drains, while its source replaces those of CPUs that were unplugged.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};

use super::Waiter;
use crate::kernel::perf::Ring;

pub struct PerfRings<Key> {
    arrivals: Receiver<(Key, Ring)>,
    rings: BTreeMap<Key, Ring>,
}

impl<Key: Ord> PerfRings<Key> {
    pub fn new() -> (Sender<(Key, Ring)>, Self) {
        let (sender, arrivals) = mpsc::channel();
        let rings = BTreeMap::new();
        (sender, Self { arrivals, rings })
    }

    /// Includes those that have been sent since the last call, which `waiter` watches from now on.
    pub fn current(&mut self, waiter: &Waiter) -> io::Result<&mut BTreeMap<Key, Ring>> {
        for (key, ring) in self.arrivals.try_iter() {
            waiter.watch(ring.as_fd())?;
            self.rings.insert(key, ring);
        }
        Ok(&mut self.rings)
    }
}
