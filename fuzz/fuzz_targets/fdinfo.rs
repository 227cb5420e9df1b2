//! A DRM client's fdinfo.
#![no_main]

use gputrace_record::devices::fdinfo::FdInfo;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(info) = FdInfo::parse(text) {
        info.vram();
        info.gtt();
    }
});
