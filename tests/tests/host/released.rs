//! A trace that a release stored opens, whole, in every later one. Never replace these files.

use gputrace_tests::assert_report_matches_sql;
use xtask::{cache, paths};

#[test]
#[ignore = "needs set-up"]
fn a_trace_of_each_format_still_reads_whole() {
    let traces = cache::files_under(&paths::workspace().join("tests/released")).unwrap();
    let present = format!("format-{}", gputrace_trace::perfetto::FORMAT_VERSION);
    assert!(
        traces
            .iter()
            .any(|trace| trace.to_string_lossy().contains(&present))
    );
    for trace in traces {
        assert_report_matches_sql(&trace);
    }
}
