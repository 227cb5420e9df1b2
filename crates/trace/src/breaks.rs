//! Places in long work at which a thread may let others have its CPU. Whoever runs the thread decides
//! what a break is, and by default it is nothing. Offer none while holding a lock that a race for the
//! target, such as placing a probe, could need.

use std::cell::{Cell, RefCell};

const STEPS_PER_OFFER: u32 = 16;

thread_local! {
    static BREAK: RefCell<Option<Box<dyn Fn()>>> = const { RefCell::new(None) };
    static STEPS: Cell<u32> = const { Cell::new(0) };
}

/// What the calling thread does at each offer from now on.
pub fn set(take: Option<Box<dyn Fn()>>) {
    BREAK.set(take);
}

/// Call it every few dozen microseconds.
pub fn offer() {
    BREAK.with_borrow(|take| take.iter().for_each(|take| take()));
}

/// For a loop whose steps are too brief for an offer in each.
#[inline]
pub fn step() {
    STEPS.set(STEPS.get().wrapping_add(1));
    if STEPS.get().is_multiple_of(STEPS_PER_OFFER) {
        offer();
    }
}
