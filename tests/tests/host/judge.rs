//! The trace processor and the UI, as the other tests use them, on traces encoded by hand.

use std::fs;

use anyhow::Result;
use gputrace_tests::{query, query_clean};
use tempfile::NamedTempFile;
use xtask::perfetto::{View, screenshot};

/// A protobuf field whose number is under 16 and whose content is under 128 bytes.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, content.len() as u8], content].concat()
}

/// A packet with an instant called `tick` at `time` nanoseconds.
fn instant(time: u8, sequence: Option<u8>) -> Vec<u8> {
    let sequence = sequence.map_or(Vec::new(), |id| vec![10 << 3, id]);
    let event = field(11, b"\x48\x03\xba\x01\x04tick");
    field(1, &[vec![8 << 3, time], sequence, event].concat())
}

fn end_marker() -> Vec<u8> {
    let metadata = [field(1, b"tracer_end"), vec![4 << 3, 1]].concat();
    field(1, &field(5, &field(2, &metadata)))
}

fn trace(packets: &[Vec<u8>]) -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    fs::write(&file, packets.concat())?;
    Ok(file)
}

#[test]
#[ignore = "needs set-up"]
fn queries_return_exact_typed_values() -> Result<()> {
    let file = trace(&[instant(10, Some(1)), instant(90, Some(1)), end_marker()])?;
    let odd_values = "select 9007199254740993, -1, 0.5, null, 'NULL', 'a' || char(9, 10, 27)";
    let tables = query_clean(
        &file,
        &["select ts, name from slice", "select 1 where 0", odd_values],
    )?;
    assert_eq!(tables[0].column::<u64>("ts"), [10, 90]);
    assert_eq!(tables[0].rows::<(u64, String)>()[1], (90, "tick".into()));
    assert!(tables[1].is_empty());
    assert_eq!(
        tables[2].row::<(u64, i64, f64, Option<String>, Option<String>, String)>(),
        (
            9_007_199_254_740_993,
            -1,
            0.5,
            None,
            Some("NULL".into()),
            "a\t\n\x1b".into()
        )
    );
    assert!(tables[2].to_string().ends_with("\ta\\t\\n\\u{1b}\n"));

    let error = query(&file, &["select * from nowhere"]).unwrap_err();
    assert!(
        error.to_string().contains("no such table: nowhere"),
        "{error}"
    );
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn a_cut_trace_or_a_dropped_packet_is_not_clean() -> Result<()> {
    for (packets, problem) in [
        (vec![instant(10, Some(1))], "no end marker"),
        (
            vec![instant(10, None), end_marker()],
            "tokenizer_errors = 1",
        ),
    ] {
        let error = query_clean(trace(&packets)?, &[]).unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn the_ui_opens_a_trace_and_refuses_other_files() -> Result<()> {
    let picture = NamedTempFile::new()?;
    let view = View {
        width: 900,
        select: Some("select id from slice".into()),
        ..View::default()
    };
    let file = trace(&[instant(10, Some(1)), instant(90, Some(1)), end_marker()])?;
    screenshot(&file, &picture, &view)?;
    assert_eq!(fs::read(&picture)?[12..20], *b"IHDR\0\0\x03\x84");

    let error = screenshot(trace(&[b"not a trace".to_vec()])?, &picture, &view).unwrap_err();
    assert!(error.to_string().contains("the UI reported"), "{error}");
    Ok(())
}
