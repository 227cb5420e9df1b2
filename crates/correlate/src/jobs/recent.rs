//! A map that forgets its oldest entries.

use std::hash::Hash;

use gputrace_ebpf::record::Fence;
use rustc_hash::FxHashMap;

/// At least this many of the latest entries are kept, and at most twice as many.
const GENERATION: usize = 1 << 13;

pub struct Recent<V, K = Fence> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<V, K> Default for Recent<V, K> {
    fn default() -> Self {
        Self {
            young: FxHashMap::default(),
            old: FxHashMap::default(),
        }
    }
}

impl<V, K: Copy + Eq + Hash> Recent<V, K> {
    pub fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(key, value);
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.young.get(&key).or_else(|| self.old.get(&key))
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        // An entry that was inserted again may be in both.
        let old = self.old.remove(&key);
        self.young.remove(&key).or(old)
    }
}
