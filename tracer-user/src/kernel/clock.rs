//! The kernel's clocks, in nanoseconds.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// CLOCK_BOOTTIME, which every time in a trace is on.
pub fn now() -> u64 {
    read(ClockId::CLOCK_BOOTTIME)
}

pub fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock).expect("Linux has this clock");
    Duration::from(time).as_nanos() as u64
}
