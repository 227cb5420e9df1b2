//! Counters that follow from a recording's own events.

use gputrace_trace::{Nanos, Time};

mod instructions;
mod load;
#[cfg(test)]
mod tests;
mod threads;

pub use instructions::Instructions;
pub use load::{Life, Load};
pub use threads::ThreadCounts;

/// Cuts a recording into numbered intervals.
#[derive(Clone, Copy)]
pub struct Grid {
    pub start: Time,
    pub interval: Nanos,
}

impl Grid {
    fn index(self, time: Time) -> u64 {
        (time - self.start) / self.interval
    }

    fn start_of(self, index: u64) -> Time {
        self.start + index * self.interval
    }
}
