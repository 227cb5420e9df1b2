//! Values by address range, where a later range replaces what it overlaps, as `mmap` does.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each range's end and value, by its start.
#[derive(Clone)]
pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Ranges<T> {
    pub fn find(&self, address: u64) -> Option<&T> {
        let (_, (end, value)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(value)
    }

    /// The last range that starts at or before an address.
    pub fn before(&self, address: u64) -> Option<(u64, &T)> {
        let (&start, (_, value)) = self.0.range(..=address).next_back()?;
        Some((start, value))
    }

    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if range.is_empty() {
            return;
        }
        let last = self.0.range(..range.end).next_back();
        if let Some((_, rest)) = last.filter(|(_, (end, _))| *end > range.end) {
            self.0.insert(range.end, rest.clone());
        }
        self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
        if let Some((_, (end, _))) = self.0.range_mut(..range.start).next_back() {
            *end = range.start.min(*end);
        }
        self.0.insert(range.start, (range.end, value));
    }
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded(256))]

        /// Against a table with an entry for each address.
        #[test]
        fn later_ranges_replace_earlier_ones(maps in prop::collection::vec((0..40usize, 0..20usize), 1..12)) {
            let (mut ranges, mut table) = (Ranges::default(), [None; 64]);
            for (value, &(start, length)) in maps.iter().enumerate() {
                ranges.insert(start as u64..(start + length) as u64, value);
                table[start..start + length].fill(Some(value));
            }
            for (address, expected) in (0..).zip(table) {
                prop_assert_eq!(ranges.find(address).copied(), expected);
            }
        }
    }
}
