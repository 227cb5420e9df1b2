//! The OA decoder, on reports built after the layouts in IGT's and the kernel's sources.

use gputrace_counters::oa::report::{Anchor, Decoder, Format, Statistics};
use gputrace_counters::{Frame, Value};
use gputrace_trace::{Nanos, Time};
use proptest::prelude::*;

use crate::seeded;

/// One tick is a microsecond.
const HZ: u64 = 1_000_000;
const MS: u64 = 1_000_000;
const ANCHOR: Anchor = Anchor {
    ticks: u32::MAX - 2500,
    time_ns: Time(9000 * MS),
};

fn record(kind: u32, body: &[u8]) -> Vec<u8> {
    let size = 8 + body.len() as u16;
    [&kind.to_le_bytes()[..], &[0, 0], &size.to_le_bytes(), body].concat()
}

/// A report `ms` after the anchor, in which counter An reads `a(n)`.
fn report(format: Format, ms: u32, a: impl Fn(usize) -> u64) -> Vec<u8> {
    let mut words = [0u32; 64];
    words[1] = ANCHOR.ticks.wrapping_add(ms * 1000);
    for n in 0..36 {
        words[4 + n] = a(n) as u32;
    }
    (words[48], words[63]) = (ms * 2, ms * 3);
    for (n, high) in bytemuck::cast_slice_mut(&mut words[40..48])
        .iter_mut()
        .enumerate()
    {
        *high = (a(n) >> 32) as u8;
    }
    if format == Format::A24u40A14u32 {
        (words[40], words[46]) = (a(36) as u32, a(37) as u32);
    }
    record(1, bytemuck::cast_slice(&words))
}

fn decode(format: Format, interval_ms: u64, records: &[Vec<u8>]) -> (Vec<Frame>, Statistics) {
    let (mut decoder, mut frames) = (
        Decoder::new(format, HZ, Nanos(interval_ms * MS)),
        Vec::new(),
    );
    decoder
        .feed(&records.concat(), ANCHOR, &mut frames)
        .unwrap();
    (frames, decoder.statistics)
}

/// Each frame's start and end in ms after the anchor, and its increase of A0.
fn spans(frames: &[Frame]) -> Vec<(u64, u64, u64)> {
    let ms = |time_ns: Time| (time_ns - ANCHOR.time_ns).0 / MS;
    let span = |f: &Frame| {
        (
            ms(f.start_ns.unwrap()),
            ms(f.end_ns),
            f.values["oa.a0"].as_u64(),
        )
    };
    frames.iter().map(span).collect()
}

fn steady(ms: u32) -> Vec<u8> {
    report(Format::A32u40A4u32, ms, |_| u64::from(ms) * 10)
}

#[test]
fn reports_are_summed_into_intervals_across_the_timestamps_wrap() {
    let (frames, _) = decode(
        Format::A32u40A4u32,
        4,
        &[0, 1, 2, 3, 5, 6, 8, 9].map(steady),
    );
    assert_eq!(spans(&frames), [(0, 5, 50), (5, 8, 30)]);
    assert_eq!(frames[0].values["oa.timestamp_ticks"], Value::Int(5000));
    assert_eq!(frames[0].values["oa.b0"], Value::Int(10));
    assert_eq!(frames[0].values["oa.c7"], Value::Int(15));
}

#[test]
fn a_lost_report_loses_no_count_and_a_lost_buffer_or_a_long_silence_leaves_a_gap() {
    let (report_lost, buffer_lost) = (record(2, &[]), record(3, &[]));
    let records = [
        steady(0),
        report_lost,
        steady(4),
        steady(5),
        buffer_lost,
        steady(20),
        steady(24),
        steady(3000),
        steady(3004),
    ];
    let (frames, statistics) = decode(Format::A32u40A4u32, 4, &records);
    assert_eq!(
        spans(&frames),
        [(0, 4, 40), (4, 5, 10), (20, 24, 40), (3000, 3004, 40)]
    );
    assert_eq!(
        (statistics.reports, statistics.reports_lost, statistics.gaps),
        (7, 1, 2)
    );
}

#[test]
fn a_malformed_record_is_an_error() {
    for bytes in [&steady(0)[..100], &[0; 8], &[1; 3], &record(1, &[0; 64])] {
        let mut decoder = Decoder::new(Format::A32u40A4u32, HZ, Nanos(MS));
        assert!(decoder.feed(bytes, ANCHOR, &mut Vec::new()).is_err());
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    /// The true counters are 64 bits wide; a report holds only their low 32 or 40.
    #[test]
    fn sums_equal_the_true_increase_whatever_wraps(
        newer: bool,
        start in 0u64..1 << 41,
        steps in prop::collection::vec(0u64..1 << 40, 1..12),
    ) {
        let format = if newer { Format::A24u40A14u32 } else { Format::A32u40A4u32 };
        let wide = |n: usize| if newer { (4..24).contains(&n) || (28..32).contains(&n) } else { n < 32 };
        let gain = |n: usize, count: usize| -> u64 {
            let limit = if wide(n) { 1 << 40 } else { 1 << 32 };
            steps[..count].iter().map(|step| (step + n as u64) % limit).sum()
        };
        let at = |count: usize| report(format, count as u32, |n| start + gain(n, count));
        let records: Vec<_> = (0..=steps.len()).map(at).collect();
        let (frames, _) = decode(format, steps.len() as u64, &records);
        for n in 0..if newer { 38 } else { 36 } {
            prop_assert_eq!(frames[0].values[&format!("oa.a{n}")], Value::Int(gain(n, steps.len())));
        }
    }
}
