use bytemuck::Zeroable;
use gputrace_testing::seeded;
use proptest::prelude::*;

use super::*;

const PID: u32 = 7;

fn present(time: u64, site: u64) -> FrameRecord {
    let mut record = FrameRecord::zeroed();
    (record.header.time, record.header.kind) = (time, kind::PRESENT);
    (record.header.flags, record.header.tid) = (flag::TARGET, PID);
    (record.pid, record.key) = (PID, site << api::BITS | api::GLX);
    record
}

/// `(start, end, cut)` of each.
fn frames(items: &[Item]) -> Vec<(u64, u64, bool)> {
    let frame = |item: &Item| match item {
        Item::Span(span) => Presented::of(span).map(|frame| (frame.start, frame.end, frame.cut)),
        _ => None,
    };
    items.iter().filter_map(frame).collect()
}

proptest! {
    #![proptest_config(seeded(256))]

    /// Each lower layer is probed from some frame on, and sees a frame up to two frames later.
    #[test]
    fn a_frame_counts_once_however_many_layers_see_it(
        count in 1..40u64,
        layers in prop::collection::vec((0..10u64, 1..250u64), 0..4),
    ) {
        let mut records: Vec<_> = (1..=count).map(|frame| present(frame * 100, 0)).collect();
        for (site, &(first, lag)) in (1..).zip(&layers) {
            records.extend((first + 1..=count).map(|frame| present(frame * 100 + lag, site)));
        }
        records.sort_by_key(|record| record.header.time);
        let (mut correlator, mut items) = (Frames::new(Vec::new(), None), Vec::new());
        records.iter().for_each(|record| correlator.record(record, &mut items));
        let expected = (1..=count).map(|frame| ((frame - 1).max(1) * 100, frame * 100, frame == 1));
        prop_assert_eq!(frames(&items), expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_frame_that_may_hide_a_lost_present_has_no_length() {
    let (mut correlator, mut items) = (Frames::new(Vec::new(), None), Vec::new());
    correlator.record(&present(100, 0), &mut items);
    correlator.lost(250);
    correlator.record(&present(300, 0), &mut items);
    correlator.record(&present(400, 0), &mut items);
    assert_eq!(frames(&items)[1..], [(300, 300, true), (300, 400, false)]);
}

#[test]
fn the_timer_gives_frames_until_the_program_presents() {
    let (mut correlator, mut items) = (Frames::new(Vec::new(), Some(100)), Vec::new());
    correlator.active(PID, 50);
    correlator.advance(290, &mut items);
    correlator.record(&present(300, 0), &mut items);
    correlator.record(&present(700, 0), &mut items);
    correlator.advance(2000, &mut items);
    let expected = [
        (50, 150, false),
        (150, 250, false),
        (300, 300, true),
        (300, 700, false),
    ];
    assert_eq!(frames(&items), expected);
}
