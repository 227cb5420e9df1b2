use bytemuck::Zeroable;
use gputrace_ebpf::wire::{Commit, Messages, Step, begins_with_message};
use gputrace_testing::seeded;
use gputrace_trace::{Nanos, Pid, Tid, Time};
use proptest::prelude::*;

use super::*;

const MS: u64 = 1_000_000;
const GAME: u32 = 7;
const COMPOSITOR: u32 = 9;
const REFRESH: u64 = 16 * MS;

enum Event {
    Call(PresentRecord),
    Commit(CommitRecord),
    Display(DisplayRecord),
}

fn header(kind: u8, time: u64, pid: u32) -> Header {
    let mut header = Header::zeroed();
    (header.time, header.kind, header.tid) = (Time(time), kind, Tid(pid));
    header.flags = if pid == GAME { flag::TARGET } else { 0 };
    header
}

/// A call of the function `site`, which is `depth` calls deep, and its return.
fn call(time: std::ops::Range<u64>, site: u64, handle: u64, depth: u64) -> [Event; 2] {
    let record = |kind, time| PresentRecord {
        header: header(kind, time, GAME),
        site,
        handle,
        sp: 0x1000 - 0x100 * depth,
        pid: Pid(GAME),
        padding: 0,
    };
    [
        record(kind::PRESENT, time.start),
        record(kind::PRESENT_RETURNED, time.end),
    ]
    .map(Event::Call)
}

fn swap(time: u64, window: u64) -> [Event; 2] {
    call(time..time + MS / 2, api::GLX, window, 0)
}

fn commit(kind: u8, time: u64, pid: u32, token: u32) -> Event {
    Event::Commit(CommitRecord {
        header: header(kind, time, pid),
        socket: 0xabc,
        commit: Commit {
            surface: 3,
            token,
            ..Commit::zeroed()
        },
        pid: Pid(pid),
        padding: 0,
    })
}

fn flip(pid: u32, requested: u64, done: u64) -> [Event; 2] {
    [(kind::FLIP_REQUESTED, requested), (kind::FLIP_DONE, done)].map(|(kind, time)| {
        Event::Display(DisplayRecord {
            header: header(kind, time, pid),
            key: requested,
            pid: Pid(pid),
            ..DisplayRecord::zeroed()
        })
    })
}

fn frames(items: &[Item]) -> Vec<Presented> {
    let frame = |item: &Item| match item {
        Item::Span(span) => Presented::of(span),
        _ => None,
    };
    items.iter().filter_map(frame).collect()
}

fn feed(correlator: &mut Frames, events: impl IntoIterator<Item = Event>, items: &mut Vec<Item>) {
    let time = |event: &Event| match event {
        Event::Call(record) => record.header.time,
        Event::Commit(record) => record.header.time,
        Event::Display(record) => record.header.time,
    };
    let mut events = Vec::from_iter(events);
    events.sort_by_key(time);
    for event in &events {
        correlator.advance(time(event), items);
        match event {
            Event::Call(record) => correlator.call(record, items),
            Event::Commit(record) => correlator.commit(record, items),
            Event::Display(record) => correlator.display(record, items),
        }
    }
}

fn correlate(events: impl IntoIterator<Item = Event>) -> Vec<Presented> {
    let (mut correlator, mut items) = (Frames::new(Vec::new(), None), Vec::new());
    feed(&mut correlator, events, &mut items);
    correlator.finish(Time(u64::MAX / 2), &mut items);
    frames(&items)
}

/// The commits in one write.
fn parse(words: &[u32]) -> Vec<Commit> {
    let mut messages = Messages::zeroed();
    messages.words[..words.len()].copy_from_slice(words);
    messages.start(4 * words.len() as u32);
    let steps = std::iter::repeat_with(|| messages.step());
    let steps = Vec::from_iter(steps.take_while(|step| !matches!(step, Step::End)));
    if let [first, second, ..] = *words {
        let is_read = begins_with_message(u64::from(second) << 32 | u64::from(first));
        assert!(is_read || steps.is_empty(), "the kernel would skip it");
    }
    let commit = |step| match step {
        Step::Commit(commit) => Some(commit),
        _ => None,
    };
    steps.into_iter().filter_map(commit).collect()
}

proptest! {
    #![proptest_config(seeded(128))]

    /// Each lower layer is probed from some frame on: libGLX under libGL, then Vulkan under zink.
    #[test]
    fn a_frame_counts_once_in_its_own_window_however_many_layers_see_it(
        windows in prop::collection::vec(0..3u64, 1..60),
        probed_from in prop::collection::vec(0..10usize, 0..3),
    ) {
        let mut events = Vec::new();
        let mut expected = Vec::<(u64, u64, u64)>::new();
        for (frame, &window) in windows.iter().enumerate() {
            let time = (1 + frame as u64) * 5 * MS;
            events.extend(swap(time, window));
            let layers = [(1 << api::BITS | api::GLX, window), (2 << api::BITS | api::VULKAN, window + 50)];
            for ((depth, (site, handle)), _) in (1..).zip(layers).zip(&probed_from).filter(|(_, from)| frame >= **from) {
                events.extend(call(time + depth..time + 100 - depth, site, handle, depth));
            }
            let previous = expected.iter().rfind(|frame| frame.0 == window);
            expected.push((window, previous.map_or(time, |frame| frame.2), time));
        }
        let frames = correlate(events);
        let found = windows.iter().zip(&frames).map(|(&window, frame)| (window, frame.start.0, frame.end.0));
        prop_assert_eq!(Vec::from_iter(found), expected);
        prop_assert_eq!(frames.len(), windows.len());
        for (frame, window) in frames.iter().zip(&windows) {
            let first = windows.iter().position(|other| other == window).unwrap();
            prop_assert_eq!(frame.surface, frames[first].surface);
        }
    }

    /// The compositor reads each commit at once, and asks for a flip 4 ms before each refresh.
    #[test]
    fn a_frame_is_shown_by_the_next_flip_unless_another_overtakes_it(
        gaps in prop::collection::vec(1..40u64, 2..80),
        swaps in any::<bool>(),
    ) {
        let (mut events, mut sent) = (Vec::new(), Vec::new());
        for (token, gap) in (1..).zip(gaps) {
            let time = sent.last().unwrap_or(&(MS / 8)) + gap * MS;
            events.extend(swap(time - 1000, 1).into_iter().filter(|_| swaps));
            events.push(commit(kind::COMMIT_SENT, time, GAME, token));
            events.push(commit(kind::COMMIT_READ, time + 1000, COMPOSITOR, token));
            sent.push(time);
        }
        let refresh_of = |time: u64| (time + 4 * MS).next_multiple_of(REFRESH);
        let mut refreshes = Vec::from_iter(sent.iter().map(|&time| refresh_of(time)));
        let expected = Vec::from_iter((0..sent.len()).map(|own| {
            Some(refreshes[own]).filter(|refresh| refreshes.get(own + 1) != Some(refresh))
        }));
        refreshes.dedup();
        events.extend(refreshes.into_iter().flat_map(|time| flip(COMPOSITOR, time - 4 * MS, time)));
        let found = correlate(events).into_iter().map(|frame| frame.fate.map(|fate| fate.displayed.map(|time| time.0)));
        // The recording's first frame is not held for its fate.
        prop_assert_eq!(Vec::from_iter(found.skip(1)), Vec::from_iter(expected.into_iter().skip(1).map(Some)));
    }

    /// Other requests, of any length and content, stand between those that make a frame.
    #[test]
    fn commits_are_found_among_other_requests(
        pictures in prop::collection::vec((2..50u32, 1..999u32, prop::collection::vec(any::<u32>(), 0..9)), 1..12),
        is_x11 in any::<bool>(),
    ) {
        let mut words = Vec::new();
        for (surface, token, other) in &pictures {
            let length = other.len() as u32;
            if is_x11 {
                words.extend([(length + 1) << 16 | 53].iter().chain(other));
                words.extend([18 << 16 | 1 << 8 | 148, *surface, 77, *token].iter().chain(&[0; 14]));
            } else {
                words.extend([*surface, 20 << 16 | 1, *token, 0, 0]);
                words.extend([*surface, (8 + 4 * length) << 16 | 9].iter().chain(other));
                // The second has no new buffer.
                words.extend([*surface, 8 << 16 | 6].repeat(2));
            }
        }
        let found = parse(&words).into_iter().map(|commit| (commit.surface, commit.token));
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(pictures.iter().map(|own| (own.0, own.1))));
    }

    #[test]
    fn other_protocols_hold_no_commits(text in "[ -~]{0,400}", noise in prop::collection::vec(any::<u32>(), 0..300)) {
        let text = text.as_bytes().as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word));
        prop_assert_eq!([parse(&Vec::from_iter(text)), parse(&noise)], [[]; 2]);
    }
}

#[test]
fn a_program_that_swaps_and_then_flips_has_one_frame_for_both() {
    let events = (1..=20).flat_map(|frame| {
        let time = frame * REFRESH;
        [
            swap(time + MS, 1),
            flip(GAME, time + 2 * MS, time + REFRESH),
        ]
    });
    let frames = correlate(events.flatten());
    assert_eq!(frames.len(), 20);
    for frame in &frames[2..] {
        let figures = (frame.duration(), frame.cpu_ns(), frame.latency_ns());
        assert_eq!(
            figures,
            (
                Nanos(REFRESH),
                Some(Nanos(REFRESH - MS / 2)),
                Some(Nanos(REFRESH - MS))
            )
        );
        assert_eq!(frame.fate.unwrap().timing(), "measured");
    }
}

#[test]
fn with_no_display_in_sight_no_frame_has_a_fate() {
    let events = (1..20).flat_map(|token| {
        let time = u64::from(token) * MS;
        [
            commit(kind::COMMIT_SENT, time, GAME, token),
            commit(kind::COMMIT_READ, time + 1, COMPOSITOR, token),
        ]
    });
    let fates = Vec::from_iter(correlate(events).into_iter().map(|frame| frame.fate));
    assert_eq!(fates, [None; 19]);
}

/// `(start, end, cut)` of each, in milliseconds.
fn outline(items: &[Item]) -> Vec<(u64, u64, bool)> {
    let outline = |frame: Presented| (frame.start.0 / MS, frame.end.0 / MS, frame.cut);
    frames(items).into_iter().map(outline).collect()
}

#[test]
fn a_frame_that_may_hide_a_lost_present_has_no_length() {
    let (mut correlator, mut items) = (Frames::new(Vec::new(), None), Vec::new());
    feed(&mut correlator, swap(100 * MS, 1), &mut items);
    correlator.lost(Time(250 * MS));
    feed(
        &mut correlator,
        [300, 400].into_iter().flat_map(|ms| swap(ms * MS, 1)),
        &mut items,
    );
    correlator.finish(Time(500 * MS), &mut items);
    assert_eq!(outline(&items)[1..], [(300, 300, true), (300, 400, false)]);
}

#[test]
fn the_timer_gives_frames_until_the_program_presents() {
    let (mut correlator, mut items) = (
        Frames::new(Vec::new(), Some(Nanos::millis(100))),
        Vec::new(),
    );
    correlator.active(Pid(GAME), Time(50 * MS));
    feed(
        &mut correlator,
        [300, 700].into_iter().flat_map(|ms| swap(ms * MS, 1)),
        &mut items,
    );
    correlator.finish(Time(2000 * MS), &mut items);
    let expected = [
        (50, 150, false),
        (150, 250, false),
        (300, 300, true),
        (300, 700, false),
    ];
    assert_eq!(outline(&items), expected);
}

#[test]
fn a_gpu_that_comes_later_owns_its_vblanks() {
    let (mut frames, mut items) = (Frames::new(Vec::new(), None), Vec::new());
    frames.add_device(Arc::default());
    let record = DisplayRecord {
        header: header(kind::VBLANK, MS, 0),
        ..DisplayRecord::zeroed()
    };
    frames.display(&record, &mut items);
    let is_devices = |item: &Item| matches!(item, Item::Span(span) if matches!(span.owner, gputrace_trace::Owner::Device(_)));
    assert!(items.iter().any(is_devices), "{items:?}");
}
