//! A trace, through the reader, the summary, `why` and the reports.
#![no_main]

use std::io::sink;

use gputrace::perfetto::Reader;
use gputrace::report::{flame, text};
use gputrace::summary::{Options, Summary, profile::Weight};
use gputrace::why::Explainer;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(reader) = Reader::new(bytes) else {
        return;
    };
    let (mut whole, mut explainer) = (
        Summary::new(Options::default()),
        Explainer::new(Default::default()),
    );
    let mut stacks = Summary::new(Options {
        profiles: Weight::ALL.into(),
        ..Options::default()
    });
    for item in reader.flatten() {
        whole.add(&item);
        stacks.add(&item);
        explainer.add(&item);
    }
    explainer.finish();
    text::write(&whole.finish(), 20, &mut sink()).unwrap();
    let (snapshot, profile) = stacks.finish_with_profiles();
    flame::write_folded(&snapshot, &profile, &mut sink()).unwrap();
});
