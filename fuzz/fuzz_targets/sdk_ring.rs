//! The names and records that a traced program shares with the tracer.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gputrace_record::sources::sdk::parse_untrusted(bytes);
});
