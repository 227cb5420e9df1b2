//! The lines are constructed from the format strings of Linux 6.1, 6.12 and 7.3.

use gputrace_testing::seeded;
use gputrace_trace::{Item, Time};
use proptest::prelude::*;

use super::*;

/// Each item in a line, after one read at 9000 and the end at 9500.
fn shown(bytes: &[u8]) -> Vec<String> {
    let gpu = Device {
        bus_id: "gpu0".into(),
        ..Device::default()
    };
    let (mut events, mut items) = (
        Events::new([(0xfcbc, gpu.into())].into(), false),
        Vec::new(),
    );
    events.read(0xfcbc, bytes, Time(9000), &mut items);
    events.finish(Time(9500), &mut items);
    let show = |item: &Item| match item {
        Item::Span(span) => {
            assert!(span.start <= span.end);
            let arguments = span
                .arguments
                .iter()
                .map(|(key, value)| (key.name(), value));
            let arguments = arguments.map(|(name, value)| match value {
                Value::Text(text) => format!(" {name}={text}"),
                Value::Integer(number) => format!(" {name}={number}"),
                Value::Address(address) => format!(" {name}={address:#x}"),
                Value::Flag(flag) => format!(" {name}={flag}"),
                Value::Number(_) => unreachable!(),
            });
            format!(
                "{}..{} {}:{}",
                span.start,
                span.end,
                span.name,
                String::from_iter(arguments)
            )
        }
        Item::Loss(loss) => format!("lost {}", loss.count),
        other => panic!("{other:?}"),
    };
    items.iter().map(show).collect()
}

#[test]
fn each_event_is_read_in_each_kernels_form() {
    let lines = "1 4d2:a:b c\n2 10:3\n3 1\n4 1\n3 2 user trigger\n4 2 user trigger\n\
        7 100 -1234 @7f000(fcbc) W\n5 110 -1234 @7f000(200) 0->fcbc 0:0 1\n\
        6 150 -1234 @7f000(200) 0->fcbc 1\n8 160 -1234 @7f000(fcbc) M\n\
        6 170 -1234 @7f000(1) fcbc->0 2 -12\n\
        9 200 -1234 fcbc 1\n9 205 -99 fcbc 2\na 210 -1234 fcbc R\na 220 -1234 fcbc\n\
        9 230 -1234 fcbc 0\na 240 -1234 fcbc 0\nb 300 -1234 @7f000(10) fcbc 2\n";
    let expected = [
        "9000..9000 compute fault: tid=1234 thread=a:b c",
        "9000..9000 thermal throttle: reasons=0x10",
        "9000..9000 compute reset:",
        "9000..9000 compute reset: cause=user trigger",
        "110..150 migrate: address=0x7f000000 bytes=2097152 from=system to=gpu0 cause=GPU fault pid=1234",
        "100..160 fault in: address=0x7f000000 write=true pid=1234 migrated=true",
        "170..170 migrate: address=0x7f000000 bytes=4096 from=gpu0 to=system cause=CPU fault error=-12 pid=1234 cut=true",
        "200..220 queues evicted: cause=userptr pid=1234",
        "230..240 queues evicted: cause=migration pid=1234",
        "300..300 unmap: address=0x7f000000 bytes=65536 cause=freed pid=1234",
        "205..9500 queues evicted: cause=memory pressure pid=99 cut=true",
    ];
    assert_eq!(shown(lines.as_bytes()), expected);
}

#[test]
fn a_full_fifo_is_a_loss_that_stretches_no_slice() {
    let shown = shown(format!("9 200 -7 fcbc 1\n{}", "2 10:3\n".repeat(140)).as_bytes());
    assert_eq!(
        shown[140..],
        [
            "200..200 queues evicted: cause=userptr pid=7 cut=true",
            "lost 1"
        ]
    );
}

#[test]
fn a_read_that_only_the_larger_fifo_can_give_is_no_loss_until_that_is_full() {
    let is_lost = |lines| shown("2 10:3\n".repeat(lines).as_bytes()).contains(&"lost 1".into());
    assert_eq!([200, 1000, 1170].map(is_lost), [false, false, true]);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_line_is_an_item_or_a_loss(event in 0..14u8, words in prop::collection::vec(prop_oneof![0..5u64, any::<u64>()], 0..10)) {
        let words: Vec<_> = words.iter().map(|word| (word >> (word % 64)).to_string()).collect();
        prop_assert_eq!(shown(format!("{event:x} {}\n", words.join(" ")).as_bytes()).len(), 1);
    }
}
