//! CSV files, each ended by a form feed, imported into a trace that must read back whole.
#![no_main]

use std::path::Path;

use gputrace_analysis::import::Import;
use gputrace_trace::perfetto::{Reader, Writer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut import, mut trace) = (Import::default(), Vec::new());
    for file in bytes.split(|&byte| byte == b'\x0c') {
        if import.read(Path::new("run.csv"), file).is_err() {
            return;
        }
    }
    if !import.is_empty() && import.write(&[], &mut Writer::new(&mut trace)).is_ok() {
        Reader::new(&trace[..])
            .unwrap()
            .for_each(|item| drop(item.unwrap()));
    }
});
