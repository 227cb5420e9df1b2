//! PyTorch's or rocprofv3's JSON, imported into a trace that must read back whole and be summarised.
#![no_main]

use std::path::Path;

use gputrace_analysis::import::Import;
use gputrace_analysis::summary::{Options, Summary};
use gputrace_trace::perfetto::{Reader, Writer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut import, mut trace) = (Import::default(), Vec::new());
    if bytes.starts_with(b"{")
        && import.read(Path::new("run.json"), bytes).is_ok()
        && import.write(&[], &mut Writer::new(&mut trace)).is_ok()
    {
        let mut summary = Summary::new(Options::default());
        for item in Reader::new(&trace[..]).unwrap() {
            summary.add(&item.unwrap());
        }
        summary.finish();
    }
});
