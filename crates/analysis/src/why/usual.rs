//! What counts as late, judged from a process's own recent frames.

/// Frames that are looked back on.
pub const WINDOW: usize = 120;
/// Until a process has shown this many frames, its first ones are judged together.
pub const FEWEST: usize = 31;
/// Nobody sees a smaller delay, however short the frames are.
const NOTICEABLE_NS: u64 = 4_000_000;

/// Zero for no values.
pub fn median(values: &mut [u64]) -> u64 {
    match values.len() {
        0 => 0,
        count => *values.select_nth_unstable(count / 2).1,
    }
}

#[derive(Clone, Copy)]
pub struct Usual {
    pub ns: u64,
    /// A longer frame is late.
    pub limit_ns: u64,
}

impl Usual {
    pub fn of(mut durations: Vec<u64>, budget_ns: Option<u64>) -> Self {
        let ns = median(&mut durations);
        // With nothing to compare it with, as after a long loss, no frame is late.
        let margin = if durations.is_empty() {
            u64::MAX
        } else {
            (ns / 2).max(NOTICEABLE_NS)
        };
        Self {
            ns,
            limit_ns: budget_ns.unwrap_or(ns.saturating_add(margin)),
        }
    }
}
