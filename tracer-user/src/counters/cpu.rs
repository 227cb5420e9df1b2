//! The CPU's counters, which a recording attributes to threads.

use gputrace_ebpf::record::MAX_COUNTS;
use perf_event_open_sys::bindings as sys;

use super::{Counter, Origin};
use crate::kernel::perf;

/// The unit of a count that covers one interval, so that its values add up.
pub const UNIT: &str = "events";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub pmu_type: u32,
    pub config: u32,
}

impl Event {
    pub fn is_hardware(self) -> bool {
        self.pmu_type != sys::PERF_TYPE_SOFTWARE
    }
}

const fn hardware(config: u32) -> Event {
    let pmu_type = sys::PERF_TYPE_HARDWARE;
    Event { pmu_type, config }
}

const fn software(config: u32) -> Event {
    let pmu_type = sys::PERF_TYPE_SOFTWARE;
    Event { pmu_type, config }
}

/// Name, event and description.
#[rustfmt::skip]
const EVENTS: [(&str, Event, &str); MAX_COUNTS] = [
    ("cpu.cycles", hardware(sys::PERF_COUNT_HW_CPU_CYCLES), "CPU cycles"),
    ("cpu.instructions", hardware(sys::PERF_COUNT_HW_INSTRUCTIONS), "Instructions retired"),
    ("cpu.cache_references", hardware(sys::PERF_COUNT_HW_CACHE_REFERENCES), "Cache accesses"),
    ("cpu.cache_misses", hardware(sys::PERF_COUNT_HW_CACHE_MISSES), "Cache misses"),
    ("cpu.branches", hardware(sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS), "Branches retired"),
    ("cpu.branch_misses", hardware(sys::PERF_COUNT_HW_BRANCH_MISSES), "Mispredicted branches"),
    ("cpu.page_faults", software(sys::PERF_COUNT_SW_PAGE_FAULTS), "Page faults"),
    ("cpu.minor_faults", software(sys::PERF_COUNT_SW_PAGE_FAULTS_MIN), "Page faults served from memory"),
    ("cpu.major_faults", software(sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ), "Page faults that waited for storage"),
    ("cpu.context_switches", software(sys::PERF_COUNT_SW_CONTEXT_SWITCHES), "Context switches"),
];

/// Every event, whether or not this machine can count it.
pub fn every_counter() -> Vec<Counter> {
    let counter =
        |(name, event, description)| Counter::new(name, UNIT, description, Origin::Cpu(event));
    EVENTS.into_iter().map(counter).collect()
}

/// The events that this machine has.
pub fn counters() -> Vec<Counter> {
    let mut counters = every_counter();
    counters.retain(|counter| matches!(counter.origin, Origin::Cpu(event) if event.exists()));
    counters
}

impl Event {
    pub fn attributes(self) -> sys::perf_event_attr {
        sys::perf_event_attr {
            type_: self.pmu_type,
            config: self.config.into(),
            ..Default::default()
        }
    }

    /// Opens it without counting. A refusal for lack of privilege does not say that it is missing.
    fn exists(self) -> bool {
        let mut attributes = self.attributes();
        attributes.set_disabled(1);
        attributes.set_exclude_kernel(1);
        match perf::open_for_this_thread(attributes) {
            Ok(_) => true,
            Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
        }
    }
}
