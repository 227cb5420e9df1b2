//! The text of a capture, imported into a trace that must read back whole.
#![no_main]

use gputrace_analysis::why::Explaining;
use gputrace_record::ftrace::{Options, import};
use gputrace_trace::perfetto::{Reader, Writer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = Options {
        frame_marker: bytes.ends_with(b"frame\n").then(|| "frame".into()),
        ..Options::default()
    };
    let mut trace = Vec::new();
    let imported = import(
        &bytes,
        &options,
        &mut Explaining::new(Writer::new(&mut trace)),
    );
    if imported.is_ok() {
        Reader::new(&trace[..])
            .unwrap()
            .for_each(|item| drop(item.unwrap()));
    }
});
