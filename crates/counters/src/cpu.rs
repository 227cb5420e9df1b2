//! The CPU's counters, which a recording attributes to threads.

use super::{Counter, Origin};

/// The unit of a count that covers one interval, so that its values add up.
pub const UNIT: &str = "events";

// These numbers, and those of the events, are from include/uapi/linux/perf_event.h.
const PERF_TYPE_HARDWARE: u32 = 0;
const PERF_TYPE_SOFTWARE: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub pmu_type: u32,
    pub config: u32,
}

impl Event {
    pub fn is_hardware(self) -> bool {
        self.pmu_type != PERF_TYPE_SOFTWARE
    }
}

const fn hardware(config: u32) -> Event {
    let pmu_type = PERF_TYPE_HARDWARE;
    Event { pmu_type, config }
}

const fn software(config: u32) -> Event {
    let pmu_type = PERF_TYPE_SOFTWARE;
    Event { pmu_type, config }
}

/// Name, event and description.
#[rustfmt::skip]
pub const EVENTS: [(&str, Event, &str); 10] = [
    ("cpu.cycles", hardware(0), "CPU cycles"),
    ("cpu.instructions", hardware(1), "Instructions retired"),
    ("cpu.cache_references", hardware(2), "Cache accesses"),
    ("cpu.cache_misses", hardware(3), "Cache misses"),
    ("cpu.branches", hardware(4), "Branches retired"),
    ("cpu.branch_misses", hardware(5), "Mispredicted branches"),
    ("cpu.page_faults", software(2), "Page faults"),
    ("cpu.minor_faults", software(5), "Page faults served from memory"),
    ("cpu.major_faults", software(6), "Page faults that waited for storage"),
    ("cpu.context_switches", software(3), "Context switches"),
];

/// Every event, whether or not this machine can count it.
pub fn every_counter() -> Vec<Counter> {
    let counter =
        |(name, event, description)| Counter::new(name, UNIT, description, Origin::Cpu(event));
    EVENTS.into_iter().map(counter).collect()
}
