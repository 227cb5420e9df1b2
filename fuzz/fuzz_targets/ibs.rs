//! An IBS sample from a perf ring.
#![no_main]

use gputrace_counters::ibs::{Sample, Unit};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for unit in Unit::ALL {
        if let Ok(sample) = Sample::parse(unit, bytes) {
            sample.registers.address();
            sample.registers.events().for_each(drop);
        }
    }
});
