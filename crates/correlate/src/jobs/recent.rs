//! A map that forgets its oldest entries.

use gputrace_ebpf::record::Fence;
use rustc_hash::FxHashMap;

/// At least this many of the latest entries are kept, and at most twice as many.
const GENERATION: usize = 1 << 13;

pub struct Recent<V> {
    young: FxHashMap<Fence, V>,
    old: FxHashMap<Fence, V>,
}

impl<V> Default for Recent<V> {
    fn default() -> Self {
        Self {
            young: FxHashMap::default(),
            old: FxHashMap::default(),
        }
    }
}

impl<V> Recent<V> {
    pub fn insert(&mut self, fence: Fence, value: V) {
        if self.young.len() >= GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(fence, value);
    }

    pub fn get(&self, fence: Fence) -> Option<&V> {
        self.young.get(&fence).or_else(|| self.old.get(&fence))
    }

    pub fn remove(&mut self, fence: Fence) -> Option<V> {
        self.young
            .remove(&fence)
            .or_else(|| self.old.remove(&fence))
    }
}
