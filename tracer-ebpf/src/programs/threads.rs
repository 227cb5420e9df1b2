//! The table of the target's threads, by global id. Every switch looks in it, so a thread lives in
//! an array, which takes no helper call; only one whose slot is taken goes into a hash map.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    macros::map,
    maps::{Array, HashMap},
};

use crate::{
    blocking::Thread,
    kernel::{add, claim},
};

const SLOTS: u32 = 4096;

#[repr(C, align(8))]
struct Slot {
    /// The thread that lives here, or 0.
    owner: u64,
    /// How many threads found the slot taken.
    displaced: u64,
    thread: Thread,
}

#[map]
static THREAD_SLOTS: Array<Slot> = Array::with_max_entries(SLOTS, 0);

#[map]
static MORE_THREADS: HashMap<u32, Thread> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);

#[inline(always)]
fn slot(global: u32) -> Option<&'static mut Slot> {
    // SAFETY: `owner` and `displaced` change atomically, and `thread` is as `known_thread` says.
    Some(unsafe { &mut *THREAD_SLOTS.get_ptr_mut(global % SLOTS)? })
}

#[inline(always)]
pub fn known_thread(global: u32) -> Option<&'static mut Thread> {
    let slot = slot(global).filter(|_| global != 0)?;
    if slot.owner == u64::from(global) {
        return Some(&mut slot.thread);
    }
    if slot.displaced == 0 {
        return None;
    }
    // SAFETY: only the thread itself and its waker write the entry, and the scheduler orders them.
    Some(unsafe { &mut *MORE_THREADS.get_ptr_mut(global)? })
}

#[inline(always)]
pub fn insert(global: u32, thread: Thread) {
    let Some(slot) = slot(global) else {
        return;
    };
    let owner = claim(&mut slot.owner, global.into());
    if owner == 0 {
        slot.thread = thread;
    } else if owner != u64::from(global)
        && (MORE_THREADS.insert(global, thread, BPF_NOEXIST.into())).is_ok()
    {
        add(&mut slot.displaced, 1);
    }
}

#[inline(always)]
pub fn forget(global: u32) {
    let Some(slot) = slot(global) else {
        return;
    };
    if slot.owner == u64::from(global) {
        slot.owner = 0;
    } else if slot.displaced != 0 && MORE_THREADS.remove(global).is_ok() {
        add(&mut slot.displaced, u64::MAX);
    }
}
