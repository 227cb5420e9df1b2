//! A rocpd database, imported into a trace that must read back whole.
#![no_main]

use gputrace_analysis::import::Import;
use gputrace_trace::perfetto::{Reader, Writer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    let (mut import, mut trace) = (Import::default(), Vec::new());
    if (import.read_database(file.path(), file.path(), &|_, _| {})).is_ok()
        && import.write(&[], &mut Writer::new(&mut trace)).is_ok()
    {
        Reader::new(&trace[..])
            .unwrap()
            .for_each(|item| drop(item.unwrap()));
    }
});
