//! What i915's OA stream gives to a read. The first bytes choose the format and the clocks.
#![no_main]

use gputrace_trace::{Nanos, Time};

use gputrace_counters::oa::report::{Anchor, Decoder, Format};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[format, rate, interval, ticks], records)) = bytes.split_first_chunk() else {
        return;
    };
    let format = [Format::A32u40A4u32, Format::A24u40A14u32][usize::from(format & 1)];
    let mut decoder = Decoder::new(
        format,
        u64::from(rate) << 18,
        Nanos(u64::from(interval) << 20),
    );
    let anchor = Anchor {
        ticks: u32::from(ticks) << 24,
        time_ns: Time(1 << 40),
    };
    let _ = decoder.feed(records, anchor, &mut Vec::new());
});
