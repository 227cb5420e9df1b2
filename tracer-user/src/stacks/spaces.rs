//! Each target's executable mappings, as they stand at the time that the pipeline has reached.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use gputrace_ebpf::record::{TaskRecord, flag, kind};
use rustc_hash::FxHashMap;

use super::files::{Binary, Files, Inode};
use crate::timeline::{Module, Text};

/// A process can be sampled for a moment after its exit is reported.
const LINGER_NS: u64 = 100_000_000;

pub struct Mapping {
    pub time: u64,
    pub pid: u32,
    pub range: Range<u64>,
    pub offset: u64,
    /// Zeros for memory that is no file's.
    pub inode: Inode,
    pub path: Vec<u8>,
    /// Set if the source could open the file while the process still had it.
    pub binary: Option<Arc<Binary>>,
}

impl Mapping {
    pub fn name(&self) -> Text {
        String::from_utf8_lossy(self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path)).into()
    }
}

#[derive(Clone)]
pub enum Backing {
    File(Arc<Binary>),
    Unreadable(Arc<Module>),
    Anonymous,
}

#[derive(Clone)]
pub struct Region {
    end: u64,
    offset: u64,
    pub backing: Backing,
}

/// Regions by their first address. A forked child shares its parent's until either changes.
#[derive(Clone, Default)]
pub struct Space(Arc<BTreeMap<u64, Region>>);

impl Space {
    /// The region, and the address's offset in its file.
    pub fn find(&self, address: u64) -> Option<(&Region, u64)> {
        let (start, region) = self.0.range(..=address).next_back()?;
        (address < region.end).then(|| (region, region.offset.wrapping_add(address - start)))
    }

    /// Replaces whatever was in that range, as `mmap` does.
    fn insert(&mut self, start: u64, region: Region) {
        let rest = self.find(region.end).map(|(rest, offset)| Region {
            offset,
            ..rest.clone()
        });
        let regions = Arc::make_mut(&mut self.0);
        regions
            .extract_if(start..region.end, |_, _| true)
            .for_each(drop);
        if let Some((_, before)) = regions.range_mut(..start).next_back() {
            before.end = before.end.min(start);
        }
        regions.extend(rest.map(|rest| (region.end, rest)));
        regions.insert(start, region);
    }
}

struct Target {
    space: Space,
    parent: u32,
    exited: bool,
}

pub struct Spaces {
    files: Arc<Files>,
    targets: FxHashMap<u32, Target>,
    exits: VecDeque<(u64, u32)>,
}

impl Spaces {
    pub fn new(files: Arc<Files>) -> Self {
        Self {
            files,
            targets: FxHashMap::default(),
            exits: VecDeque::new(),
        }
    }

    pub fn get(&self, pid: u32) -> Space {
        self.targets
            .get(&pid)
            .map(|target| target.space.clone())
            .unwrap_or_default()
    }

    pub fn task(&mut self, record: &TaskRecord) {
        let (header, pid, parent) = (record.header, record.pid, record.parent);
        while let Some((_, pid)) = self
            .exits
            .pop_front_if(|exit| exit.0 + LINGER_NS < header.time)
        {
            if self.targets.get(&pid).is_some_and(|target| target.exited) {
                self.targets.remove(&pid);
            }
        }
        if header.flags & flag::TARGET == 0 {
            return;
        }
        if header.kind == kind::FORK && header.tid == pid {
            self.targets.insert(
                pid,
                Target {
                    space: self.get(parent),
                    parent,
                    exited: false,
                },
            );
        }
        let target = self.targets.entry(pid).or_insert_with(|| Target {
            space: Space::default(),
            parent,
            exited: false,
        });
        if header.flags & flag::LAST_THREAD != 0 {
            target.exited = true;
            self.exits.push_back((header.time, pid));
        }
    }

    pub fn clear(&mut self, pid: u32) {
        if let Some(target) = self.targets.get_mut(&pid) {
            target.space = Space::default();
        }
    }

    pub fn map(&mut self, mut mapping: Mapping) {
        let Some(target) = self
            .targets
            .get_mut(&mapping.pid)
            .filter(|_| !mapping.range.is_empty())
        else {
            return;
        };
        let backing = match mapping
            .binary
            .take()
            .or_else(|| self.files.open(&mapping, &[target.parent]))
        {
            Some(binary) => Backing::File(binary),
            None if mapping.inode.number == 0 => Backing::Anonymous,
            None => Backing::Unreadable(Module::pseudo(&mapping.name())),
        };
        target.space.insert(
            mapping.range.start,
            Region {
                end: mapping.range.end,
                offset: mapping.offset,
                backing,
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        /// Against a table with an entry for each address.
        #[test]
        fn later_mappings_replace_earlier_ones(maps in prop::collection::vec((0..40u64, 1..20u64), 1..12)) {
            let (mut space, mut table) = (Space::default(), [None; 64]);
            for (offset, &(start, length)) in (0..).step_by(1000).zip(&maps) {
                space.insert(start, Region { end: start + length, offset, backing: Backing::Anonymous });
                (0..length).for_each(|index| table[(start + index) as usize] = Some(offset + index));
            }
            for (address, expected) in (0..).zip(table) {
                prop_assert_eq!(space.find(address).map(|found| found.1), expected);
            }
        }
    }
}
