//! Which of the CPU's events this machine can count.

use gputrace_counters::cpu::{EVENTS, Event, every_counter};
use gputrace_counters::{Counter, Origin};
use gputrace_ebpf::record::MAX_COUNTS;
use perf_event_open_sys::bindings::perf_event_attr;

use crate::kernel::perf;

const _: () = assert!(
    EVENTS.len() == MAX_COUNTS,
    "a record has a slot for each event"
);

pub fn counters() -> Vec<Counter> {
    let mut counters = every_counter();
    counters.retain(|counter| matches!(counter.origin, Origin::Cpu(event) if exists(event)));
    counters
}

pub fn attributes(event: Event) -> perf_event_attr {
    perf_event_attr {
        type_: event.pmu_type,
        config: event.config.into(),
        ..Default::default()
    }
}

/// Opens it without counting. A refusal for lack of privilege does not say that it is missing.
fn exists(event: Event) -> bool {
    let mut attributes = attributes(event);
    attributes.set_disabled(1);
    attributes.set_exclude_kernel(1);
    match perf::open_for_this_thread(attributes) {
        Ok(_) => true,
        Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
    }
}
