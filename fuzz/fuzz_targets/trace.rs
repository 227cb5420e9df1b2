//! A trace, through the reader, the summary, `why` and the reports.
#![no_main]

use std::io::sink;

use gputrace_analysis::report::{flame, html, text};
use gputrace_analysis::summary::{Options, Summary, profile::Weight};
use gputrace_analysis::why::Explainer;
use gputrace_trace::perfetto::Reader;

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
    let mut page = html::Collector::new(&Options::default());
    for item in reader.flatten() {
        whole.add(&item);
        stacks.add(&item);
        page.add(&item);
        explainer.add(&item);
    }
    explainer.finish();
    text::write(
        &whole.finish(),
        &Default::default(),
        20,
        Default::default(),
        &mut sink(),
    )
    .unwrap();
    let (snapshot, profiles) = stacks.finish_with_profiles();
    flame::write_folded(&snapshot, &profiles[0].1, &mut sink()).unwrap();
    page.finish(&snapshot, &profiles)
        .write(&mut sink())
        .unwrap();
});
