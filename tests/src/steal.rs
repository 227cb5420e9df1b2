//! A thread on a virtual CPU that its host has stopped is running in a trace, but its CPU clock stands still.

/// Runs `work`, and adds the nanoseconds that the host took from all CPUs meanwhile.
pub fn with_stolen_ns<T>(work: impl FnOnce() -> T) -> (T, f64) {
    const STEAL_COLUMN: usize = 8;
    const TICK_NS: f64 = 1e7;
    let ticks = || -> f64 {
        let totals = std::fs::read_to_string("/proc/stat").unwrap();
        let steal = totals.split_whitespace().nth(STEAL_COLUMN);
        steal.unwrap().parse().unwrap()
    };
    let before = ticks();
    (work(), (ticks() - before) * TICK_NS)
}
