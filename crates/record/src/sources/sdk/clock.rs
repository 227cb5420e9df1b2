//! Turns a program's times into the trace's. Programs read the TSC where the kernel trusts it,
//! since that takes half the time of `clock_gettime`.

use std::collections::VecDeque;

use gputrace_trace::{Nanos, Time};

use super::layout::Record;
use crate::kernel::clock;

const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
const MAX_ANCHORS: usize = 4096;

pub struct Clock {
    pub use_tsc: bool,
    /// No time is earlier.
    start: Time,
    /// Moments on both clocks, between which ticks are interpolated. No time is later than the last.
    anchors: VecDeque<(u64, Time)>,
}

impl Clock {
    pub fn new() -> Self {
        let source = std::fs::read_to_string(CLOCK_SOURCE);
        let (ticks, ns) = read_both();
        Self {
            use_tsc: source.is_ok_and(|source| source.trim() == "tsc"),
            ..Self::between((ticks, ns), (ticks, ns))
        }
    }

    pub fn between(first: (u64, Time), last: (u64, Time)) -> Self {
        Self {
            use_tsc: true,
            start: first.1,
            anchors: [first, last].into(),
        }
    }

    /// Call it after taking records and before converting their times.
    pub fn advance(&mut self) {
        let anchor = read_both();
        // The TSC may start again after a suspend.
        while self
            .anchors
            .pop_back_if(|last| last.0 >= anchor.0)
            .is_some()
        {}
        if self.anchors.len() == MAX_ANCHORS {
            self.anchors.pop_front();
        }
        self.anchors.push_back(anchor);
    }

    pub fn now(&self) -> Time {
        self.anchors.back().map_or(self.start, |anchor| anchor.1)
    }

    pub fn clamp(&self, time: Time) -> Time {
        time.min(self.now()).max(self.start)
    }

    #[inline]
    pub fn convert(&self, time: u64) -> Time {
        if time & Record::TSC == 0 {
            return self.clamp(Time(time));
        }
        let ticks = time & !Record::TSC;
        let next = self.anchors.partition_point(|anchor| anchor.0 <= ticks);
        let before = self.anchors[next.saturating_sub(1)];
        match self.anchors.get(next).filter(|_| next > 0) {
            Some(after) => {
                let share = (ticks - before.0) as f64 / (after.0 - before.0) as f64;
                before.1 + Nanos((share * (after.1 - before.1).as_f64()) as u64)
            }
            None => before.1,
        }
    }
}

/// The tightest of three tries, as an interrupt may come between the readings.
fn read_both() -> (u64, Time) {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    let tsc = || unsafe { std::arch::x86_64::_rdtsc() } & !Record::TSC;
    let tries = [(); 3].map(|()| {
        let (before, ns, after) = (tsc(), clock::now(), tsc());
        (after.wrapping_sub(before), before.midpoint(after), ns)
    });
    let (_, ticks, ns) = tries[0].min(tries[1]).min(tries[2]);
    (ticks, ns)
}
