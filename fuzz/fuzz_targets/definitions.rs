//! A file of derived counters. The first byte chooses its format.
#![no_main]

use std::{env, fs, process};

use gputrace_counters::definitions::Definitions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((format, content)) = bytes.split_first() else {
        return;
    };
    let extension = ["toml", "xml", "txt"][usize::from(format % 3)];
    let path = env::temp_dir().join(format!("gputrace-fuzz-{}.{extension}", process::id()));
    fs::write(&path, content).unwrap();
    let _ = Definitions::load(std::slice::from_ref(&path), std::iter::empty());
    fs::remove_file(path).unwrap();
});
