//! Tells the loader when a frame is overdue, so that it can sample the rest of it densely.
//!
//! Nothing here is locked. Threads that race, or share a slot, can only mistime such a burst.

use aya_ebpf::{
    bindings::BPF_RB_FORCE_WAKEUP,
    macros::map,
    maps::{Array, PerCpuArray, RingBuf},
};
use gputrace_ebpf::record::BURST;
use gputrace_primitives::Tid;

use crate::kernel::cpu;

/// So many presenting threads are told apart.
const SLOTS: usize = 8;
/// Nobody sees a frame that is less late.
const GRACE_NS: u64 = 2_000_000;
/// Bursts come this far apart on average, and so many more may follow the first at once.
const BURST_EVERY_NS: u64 = 500_000_000;
const SPARE_BURSTS: u64 = 2;

struct Pace {
    presented_at: u64,
    /// About the longest of the last few dozen frames. A single hitch raises it only a little.
    usual_ns: u64,
    /// Zero once the frame has been found overdue.
    due: u64,
}

struct Paces {
    threads: [Pace; SLOTS],
    /// Until when the bursts so far have used up their budget.
    spent_until: u64,
    /// When the latest of them ends.
    burst_end: u64,
}

#[map]
static PACES: Array<Paces> = Array::with_max_entries(1, 0);

/// The end of the last burst that this CPU has asked to join.
#[map]
static JOINED: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Each record is the number of such a CPU.
#[map]
static OVERDUE_RING: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
fn paces() -> Option<&'static mut Paces> {
    if config!(watches_pace) == 0 {
        return None;
    }
    // SAFETY: the map's value is valid, and so is any mix of writes to its integers.
    Some(unsafe { &mut *PACES.get_ptr_mut(0)? })
}

#[inline(always)]
pub fn presented(thread: Tid, time: u64) {
    let Some(paces) = paces() else { return };
    let pace = &mut paces.threads[thread.0 as usize % SLOTS];
    let (took, usual) = (time.wrapping_sub(pace.presented_at), pace.usual_ns);
    pace.usual_ns = match usual.checked_sub(took) {
        Some(shorter_by) => usual - shorter_by / 32,
        None => took.min(usual + usual / 8 + GRACE_NS / 8),
    };
    (pace.presented_at, pace.due) = (time, time + pace.usual_ns + GRACE_NS);
}

/// For each sample of a target. So a frame on time costs no timer, and an idle CPU is left alone.
#[inline(always)]
pub fn check(time: u64) {
    let Some(paces) = paces() else { return };
    // A due time of zero wraps round, and so has never passed.
    let is_overdue = |pace: &&mut Pace| pace.due.wrapping_sub(1) < time;
    if let Some(pace) = paces.threads.iter_mut().find(is_overdue) {
        pace.due = 0;
        if paces.spent_until <= time + SPARE_BURSTS * BURST_EVERY_NS {
            paces.spent_until = paces.spent_until.max(time) + BURST_EVERY_NS;
            paces.burst_end = time + BURST.0;
        }
    }
    if time < paces.burst_end
        && let Some(joined) = JOINED.get_ptr_mut(0)
        // SAFETY: the slot is this CPU's, and the kernel runs one sampler on it at a time.
        && unsafe { joined.replace(paces.burst_end) } != paces.burst_end
    {
        let _ = OVERDUE_RING.output::<u32>(cpu(), BPF_RB_FORCE_WAKEUP.into());
    }
}
