//! amdgpu's `gpu_metrics` table.
#![no_main]

use gputrace_counters::gpu_metrics::Table;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(table) = Table::decode(bytes) {
        table.readings();
        table.counters();
    }
});
