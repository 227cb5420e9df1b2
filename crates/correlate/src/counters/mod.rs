//! Counters that follow from a recording's own events.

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
    pub start: u64,
    pub interval: u64,
}

impl Grid {
    fn index(self, time: u64) -> u64 {
        time.saturating_sub(self.start) / self.interval
    }

    fn start_of(self, index: u64) -> u64 {
        self.start + index * self.interval
    }
}
