//! The writing side of the lanes.

use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::{bindings::BPF_F_MMAPABLE, macros::map, maps::Array};
use gputrace_ebpf::{lane::LaneEnds, record::SchedRecord};

use crate::output::wake_reader;

// The loader sizes both.
#[map]
static LANE_ENDS: Array<LaneEnds> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
static LANE_RECORDS: Array<SchedRecord> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Returns whether the record fitted. Callers on one CPU must not interrupt each other.
#[inline(always)]
pub fn write(record: &SchedRecord) -> bool {
    let (cpu, capacity) = (u32::from(record.header.cpu), config!(lane_records));
    let Some(ends) = LANE_ENDS.get_ptr_mut(cpu) else {
        return false;
    };
    // SAFETY: the map's value is valid. Volatile, as the reader changes `taken` meanwhile.
    let (written, taken) = unsafe { ((*ends).written, read_volatile(&raw const (*ends).taken)) };
    let waiting = written.wrapping_sub(taken);
    let slot = LANE_RECORDS.get_ptr_mut(cpu * capacity + (written as u32 & (capacity - 1)));
    let Some(slot) = slot.filter(|_| waiting < capacity.into()) else {
        return false;
    };
    // SAFETY: the reader is done with the slot, and x86 shows it these stores in order.
    unsafe {
        write_volatile(slot, *record);
        write_volatile(&raw mut (*ends).written, written + 1);
    }
    if waiting == u64::from(capacity / 4) {
        wake_reader();
    }
    true
}
