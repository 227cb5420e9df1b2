use bytemuck::Zeroable;
use gputrace_testing::seeded;
use gputrace_trace::{Pid, Tid, Time};
use proptest::prelude::*;

use super::*;

const START: u64 = 1000;

fn write(markers: &mut Markers, items: &mut Vec<Item>, time: u64, tid: u32, text: &str) {
    let mut record = MarkerRecord::zeroed();
    (record.header.time, record.header.tid) = (Time(time), Tid(tid));
    (record.pid, record.written) = (Pid(1), text.len() as u32);
    markers.record(&record, text.as_bytes(), items);
}

fn spans(items: &[Item]) -> impl Iterator<Item = &Span> {
    items.iter().filter_map(|item| match item {
        Item::Span(span) => Some(&**span),
        _ => None,
    })
}

fn is_cut(span: &Span) -> bool {
    span.is_cut()
}

fn timed(start: i64, end: i64, tid: Option<u32>) -> Meaning {
    Meaning::Timed {
        start,
        end,
        tid: tid.map(Tid),
    }
}

#[test]
fn each_form_is_understood_and_near_misses_stay_text() {
    use Meaning::*;
    for (text, name, meaning) in [
        (
            "B|12|draw|shadows\n",
            "draw|shadows",
            Begin(Pairing::Latest),
        ),
        ("E", "", End(Pairing::Latest)),
        ("E|12|draw\0junk", "", End(Pairing::Latest)),
        ("I|12|vsync", "vsync", Instant),
        ("S|12|load|a|-7", "load|a", AsyncBegin(-7)),
        ("F|12|load|7\r\n", "load", AsyncEnd(7)),
        ("C|12|fps|59.5", "fps", Counter(59.5)),
        ("C|12|fps|60|gpu", "fps", Counter(60.0)),
        (
            "frame (begin_ctx=4294967295)",
            "frame",
            Begin(Pairing::Context(u32::MAX)),
        ),
        (" (END_CTX=3)", "", End(Pairing::Context(3))),
        (
            "blit (duration=1.500000)",
            "blit",
            timed(0, 1_500_000, None),
        ),
        ("a duration=-2 ms b", "a b", timed(-2_000_000, 0, None)),
        ("block (lduration=-700)", "block", timed(-700, 0, None)),
        ("late offset=-5", "late", timed(-5, -5, None)),
        (
            "hot calls:3 (lduration=40 tid=9 offset=-100)",
            "hot calls:3",
            timed(-100, -60, Some(9)),
        ),
    ] {
        assert_eq!(parse(text), (name.to_owned(), meaning), "{text:?}");
    }
    for text in [
        "End",
        "B|name",
        "E|mail",
        "C|1|fps|NaN",
        "S|1|load",
        "max_duration=3",
        "duration=3us",
        "offset=0x40",
        "begin_ctx=4294967296",
        "worker tid=4",
    ] {
        assert_eq!(parse(text), (text.to_owned(), Instant));
    }
}

#[test]
fn a_loss_marks_the_pairs_that_it_may_have_mismatched() {
    let (mut markers, mut items) = (Markers::new(Time(START)), Vec::new());
    write(&mut markers, &mut items, 1010, 1, "B|1|outer");
    markers.lost(Time(1020));
    for (time, text) in [(1030, "B|1|inner"), (1040, "E"), (1050, "E"), (1060, "E")] {
        write(&mut markers, &mut items, time, 1, text);
    }
    let found: Vec<_> = spans(&items)
        .map(|span| (&*span.name, span.end.0, is_cut(span)))
        .collect();
    assert_eq!(found, [("inner", 1040, false), ("outer", 1050, true)]);
}

#[test]
fn markers_that_never_end_hold_bounded_memory_and_are_all_written() {
    const ROUNDS: u64 = 20_000;
    let (mut markers, mut items) = (Markers::new(Time(START)), Vec::new());
    for round in 0..ROUNDS {
        let texts = [
            "B|1|open".to_owned(),
            format!("S|1|open|{round}"),
            format!("C|1|counter {round}|1"),
            "long (duration=1000000000)".to_owned(),
        ];
        for text in texts {
            write(
                &mut markers,
                &mut items,
                START + round,
                round as u32 % 3,
                &text,
            );
        }
        let stacked: usize = markers.stacks.values().map(Vec::len).sum();
        assert!(stacked <= 3 * MAX_DEPTH && stacked + markers.asynchronous.len() <= MAX_OPEN);
    }
    assert_eq!(markers.counters.len(), MAX_COUNTERS);
    assert!(markers.lanes.values().all(|lanes| lanes.len() <= MAX_LANES));
    markers.finish(Time(START + ROUNDS), &mut items);
    assert_eq!(items.len() as u64, 4 * ROUNDS);
    assert!(spans(&items).all(|span| is_cut(span) && span.end <= Time(START + ROUNDS) + MAX_AHEAD));
}

/// Pieces of both syntaxes in any order.
fn jumble() -> impl Strategy<Value = String> {
    let piece = r"[BECSFI]\|1\||E|[|() .-]| ms|(begin|end)_ctx=[0-2]|l?duration=|offset=|tid=|-?[0-9]{1,2}|9{20}|İ|游|\PC";
    prop::collection::vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn what_the_libraries_print_is_read_back(name in r"[\pL\pN:()|]([\pL\pN:()| ]{0,12}[\pL\pN])?", number: u32) {
        prop_assume!(!name.starts_with("E|") && !name.contains("||"));
        let ns = i64::from(number);
        for (text, meaning) in [
            (format!("B|{number}|{name}\n"), Meaning::Begin(Pairing::Latest)),
            (format!("S|1|{name}|{number}"), Meaning::AsyncBegin(ns)),
            (format!("C|1|{name}|{number}"), Meaning::Counter(number.into())),
            (format!("{name} (begin_ctx={number})"), Meaning::Begin(Pairing::Context(number))),
            (format!("{name} (end_ctx={number})"), Meaning::End(Pairing::Context(number))),
            (format!("{name} (lduration=-{number})"), timed(-ns, 0, None)),
            (format!("{name} (duration={:.6})", ns as f64 / 1e6), timed(0, ns, None)),
        ] {
            prop_assert_eq!(parse(&text), (name.clone(), meaning));
        }
    }

    /// Only the times of its own writes are sure to be outside a thread's blocks.
    #[test]
    fn any_text_leaves_each_threads_track_a_stack(
        writes in prop::collection::vec((1..3u32, prop_oneof![jumble(), r"B\|1\|x|E|x \((begin|end)_ctx=[0-2]\)"]), 0..40),
    ) {
        let (mut markers, mut items) = (Markers::new(Time(START)), Vec::new());
        for (time, (tid, text)) in (START..).zip(&writes) {
            write(&mut markers, &mut items, time, *tid, text);
        }
        markers.finish(Time(START + 100), &mut items);
        prop_assert!(spans(&items).all(|span| START <= span.start.0 && span.start <= span.end));
        let stacked: Vec<_> = spans(&items).filter(|span| span.row().is_none()).collect();
        for span in &stacked {
            for time in [span.start, span.end] {
                let tid = writes[(time.0 - START) as usize].0;
                prop_assert_eq!(&span.owner, &Owner::Thread(ThreadId { pid: Pid(1), tid: Tid(tid) }));
            }
            let crosses = |other: &&Span| {
                other.owner == span.owner && span.start < other.start && other.start < span.end && span.end < other.end
            };
            prop_assert!(!stacked.iter().any(crosses));
        }
    }
}
