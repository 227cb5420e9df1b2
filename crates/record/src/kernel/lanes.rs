//! The reading side of the [lanes](gputrace_ebpf::lane).

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use gputrace_ebpf::lane::LaneEnds;
use gputrace_ebpf::record::SchedRecord;
use memmap2::{MmapOptions, MmapRaw};

pub struct Lanes {
    ends: MmapRaw,
    records: MmapRaw,
    count: usize,
    capacity: usize,
}

impl Lanes {
    /// Maps `count` lanes of `capacity` records each.
    pub fn open(ends: BorrowedFd, records: BorrowedFd, count: u32, capacity: u32) -> Result<Self> {
        let (count, capacity) = (count as usize, capacity as usize);
        let map = |fd: BorrowedFd, bytes| {
            (MmapOptions::new().len(bytes).map_raw(&fd)).context("cannot map the scheduling lanes")
        };
        Ok(Self {
            ends: map(ends, count * size_of::<LaneEnds>())?,
            records: map(records, count * capacity * size_of::<SchedRecord>())?,
            count,
            capacity,
        })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Passes up to `limit` of a lane's records to `take`, in order. Returns whether that was all.
    pub fn drain(
        &mut self,
        lane: usize,
        limit: usize,
        mut take: impl FnMut(&[SchedRecord]),
    ) -> bool {
        assert!(lane < self.count);
        // SAFETY: the mapping holds `count` aligned entries, and both sides access these two whole.
        let (written, taken) = unsafe {
            let ends = self.ends.as_mut_ptr().cast::<LaneEnds>().add(lane);
            (
                AtomicU64::from_ptr(&raw mut (*ends).written),
                AtomicU64::from_ptr(&raw mut (*ends).taken),
            )
        };
        let start = taken.load(Ordering::Relaxed) as usize;
        let waiting = (written.load(Ordering::Acquire) as usize - start).min(self.capacity);
        let (first, length) = (start % self.capacity, waiting.min(limit));
        let before_wrap = length.min(self.capacity - first);
        for (offset, length) in [(first, before_wrap), (0, length - before_wrap)] {
            // SAFETY: the range is inside the lane, and the writer keeps off it until `taken` moves.
            take(unsafe {
                let records = self.records.as_ptr().cast::<SchedRecord>();
                std::slice::from_raw_parts(records.add(lane * self.capacity + offset), length)
            });
        }
        taken.store((start + length) as u64, Ordering::Release);
        length == waiting
    }
}
