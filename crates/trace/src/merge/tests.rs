use gputrace_testing::seeded;
use proptest::prelude::*;

use super::*;
use crate::perfetto::Hosts;
use crate::perfetto::{Reader, Writer};
use crate::timeline::{End, Item, Session, Sink, Switch, ThreadId, Wait, Waiter};
use crate::{Pid, Tid, Time};

/// A recording whose every time is `later` than its host's clock says.
fn recording(booted: u64, later: u64, first_job: u64, switches: &[u64]) -> Vec<Item> {
    let session = Session {
        start: Time(1000 + later),
        realtime: Time(1000 + booted),
        host: "node".into(),
        ..Session::default()
    };
    let wait = Wait {
        thread: ThreadId {
            pid: Pid(7),
            tid: Tid(7),
        },
        start: Time(1200 + later),
        end: Time(1300 + later),
        job: Some(crate::JobId(first_job)),
        waiter: Some(Waiter {
            number: 1,
            job_start: Time(1100 + later),
        }),
        cut: Default::default(),
        stack: None,
    };
    let mut items = vec![Item::Session(Box::new(session)), Item::Wait(Box::new(wait))];
    items.extend(switches.iter().scan(1000 + later, |time, gap| {
        *time += gap;
        Some(Item::Switch(Switch {
            time: Time(*time),
            cpu: 0,
            previous_state: 1,
            next: Tid(7),
            priority: 120,
        }))
    }));
    items.push(Item::End(Box::new(End {
        time: Time(1_000_000 + later),
        stats: [("sent".into(), 3)].into(),
        notes: vec!["a note".into()],
    })));
    items
}

fn written(items: Vec<Item>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes);
    items
        .into_iter()
        .for_each(|item| writer.item(item).unwrap());
    bytes
}

fn merged(inputs: &[Vec<u8>]) -> Result<(Vec<u8>, Vec<String>)> {
    let (names, mut output) = (vec!["file".into(); inputs.len()], Vec::new());
    let notes = merge(&names, |position| Ok(&inputs[position][..]), &mut output)?;
    Ok((output, notes))
}

#[test]
fn a_cut_input_and_distant_clocks_are_named() {
    let [early, late] = [1, 1 << 40].map(|booted| written(recording(booted, 0, 1, &[5])));
    let cut = late[..late.len() - 1].to_vec();
    assert!(merged(&[early.clone(), cut]).unwrap().1[0].contains("cut short"));
    let (both, notes) = merged(&[early, late]).unwrap();
    assert!(notes[0].contains("no moment in common"));
    assert!(format!("{:#}", merged(&[both]).unwrap_err()).contains("merged already"));
}

#[test]
fn no_flipped_bit_of_an_input_or_of_the_result_changes_a_recording() {
    let input = written(recording(1, 0, 1, &[5]));
    let (output, _) = merged(std::slice::from_ref(&input)).unwrap();
    let flips = |whole: Vec<u8>| {
        (0..whole.len()).map(move |position| {
            let mut bytes = whole.clone();
            bytes[position] ^= 1 << (position % 8);
            bytes
        })
    };
    for damaged in flips(input) {
        if let Ok((_, notes)) = merged(&[damaged]) {
            assert!(notes.iter().any(|note| note.contains("cut short")));
        }
    }
    for damaged in flips(output) {
        let read = || Reader::new(Hosts::new(&damaged[..]).select(None)?)?.collect();
        let items: Vec<_> = Result::unwrap_or_default(read());
        assert!(recording(1, 0, 1, &[5]).starts_with(&items));
    }
}

/// As the first release wrote them: with arguments, with a kernel frame whose name came too late,
/// and without checksums.
fn older_recording(target: &str) -> Vec<u8> {
    use gputrace_proto::{self as proto, trace_packet::Data};
    let entry = |name: &str, text: &str| Metadata {
        string_value: Some(text.into()),
        ..number(name, 1)
    };
    let string = |iid, text: &str| {
        let (iid, text) = (Some(iid), Some(text.into()));
        vec![proto::InternedString { iid, text }]
    };
    let first = proto::TracePacket {
        session: Some(ChromeEventBundle {
            metadata: vec![entry(metadata::FORMAT, ""), entry(metadata::TARGET, target)],
        }),
        ..Default::default()
    };
    let process = proto::TracePacket {
        data: Some(Data::ProcessTree(proto::ProcessTree {
            processes: vec![proto::process_tree::Process {
                cmdline: vec!["sh".into(), "HUNTER2".into()],
                ..Default::default()
            }],
            ..Default::default()
        })),
        ..Default::default()
    };
    let sample = proto::TracePacket {
        interned_data: Some(proto::InternedData {
            function_names: string(1, "[kernel]+0xffffffff81234567"),
            debug_annotation_string_values: string(2, "[kernel]+0xffffffff81234567\nsh+0xff"),
            mapping_paths: string(3, "[kernel]"),
            build_ids: string(0, ""),
            mappings: vec![proto::Mapping {
                path_string_ids: vec![3],
                ..Default::default()
            }],
            frames: vec![proto::Frame {
                rel_pc: Some(0xffff_ffff_8123_4567),
                unresolved: Some(5),
                ..Default::default()
            }],
            callstacks: vec![proto::Callstack {
                iid: None,
                frame_ids: vec![0],
            }],
            ..Default::default()
        }),
        data: Some(Data::PerfSample(Default::default())),
        ..Default::default()
    };
    let packet = vec![first, process, sample];
    proto::Trace { packet }.encode_to_vec()
}

#[test]
fn an_older_recording_is_read_and_merged_without_arguments_or_kernel_addresses() {
    let older = older_recording("./game --token HUNTER2");
    let items: Vec<_> = Reader::new(&older[..])
        .unwrap()
        .map(Result::unwrap)
        .collect();
    let [
        Item::Session(session),
        Item::Process(process),
        Item::Sample(sample),
    ] = &items[..]
    else {
        panic!("{items:?}");
    };
    assert_eq!((&*session.target, process.arguments.len()), ("./game", 0));
    assert_eq!(sample.stack.frames()[0].address, 0);

    let mut unpacked = Vec::new();
    let (output, _) = merged(&[older]).unwrap();
    let mut packets = framing::Packets::new(&output[..]);
    while let Some(packet) = packets.next().unwrap() {
        unpacked.extend_from_slice(packet);
    }
    let holds = |bytes: &[u8]| memchr::memmem::find(&unpacked, bytes).is_some();
    let address = 0xffff_ffff_8123_4567u64.encode_to_vec();
    assert!(holds(b"./game") && holds(b"[kernel]+0x0\nsh+0xff"));
    assert!(!holds(b"HUNTER2") && !holds(b"81234567") && !holds(&address[1..]));

    for target in ["pid 1,2", "gl* (pid 7)", "cgroup /a b", "every process"] {
        let older = older_recording(target);
        let first = Reader::new(&older[..]).unwrap().next().unwrap().unwrap();
        assert!(matches!(first, Item::Session(session) if session.target == target));
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn each_host_reads_back_on_the_first_booted_ones_clock(
        boots in prop::collection::vec(1..1u64 << 60, 1..4),
        switches in prop::collection::vec(1..1000u64, 0..20),
    ) {
        let inputs: Vec<_> = boots.iter().map(|&boot| written(recording(boot, 0, 1, &switches))).collect();
        let (bytes, _) = merged(&inputs).unwrap();
        let mut hosts = Hosts::new(&bytes[..]);
        for ((machine, &boot), name) in (0..).zip(&boots).zip(["node", "node#2", "node#3"]) {
            prop_assert_eq!(hosts.advance().unwrap().unwrap(), name);
            let items: Vec<_> = Reader::new(&mut hosts).unwrap().map(Result::unwrap).collect();
            let later = boot - boots.iter().min().unwrap();
            prop_assert_eq!(items, recording(boot, later, machine * 1_000_000_000 + 1, &switches));
        }
        prop_assert_eq!(hosts.advance().unwrap(), None);
    }

    #[test]
    fn damage_is_an_error_or_a_trace(at in 0..2000usize, byte: u8) {
        let whole = written(recording(1, 0, 1, &[5]));
        let mut damaged = whole.clone();
        damaged[at % whole.len()] = byte;
        if let Ok((bytes, _)) = merged(&[whole, damaged]) {
            let first = Reader::new(Hosts::new(&bytes[..]).select(None).unwrap()).unwrap();
            prop_assert_eq!(first.map(Result::unwrap).count(), 4);
        }
    }
}
