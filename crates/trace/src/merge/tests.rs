use gputrace_testing::seeded;
use proptest::prelude::*;

use super::*;
use crate::perfetto::{Reader, Writer};
use crate::timeline::{End, Item, Session, Sink, Switch, ThreadId, Wait, Waiter};

/// A recording whose every time is `later` than its host's clock says.
fn recording(booted: u64, later: u64, first_job: u64, switches: &[u64]) -> Vec<Item> {
    let session = Session {
        start: 1000 + later,
        realtime: 1000 + booted,
        host: "node".into(),
        ..Session::default()
    };
    let wait = Wait {
        thread: ThreadId { pid: 7, tid: 7 },
        start: 1200 + later,
        end: 1300 + later,
        job: Some(first_job),
        waiter: Some(Waiter {
            number: 1,
            job_start: 1100 + later,
        }),
        cut: Default::default(),
        stack: None,
    };
    let mut items = vec![Item::Session(Box::new(session)), Item::Wait(Box::new(wait))];
    items.extend(switches.iter().scan(1000 + later, |time, gap| {
        *time += gap;
        Some(Item::Switch(Switch {
            time: *time,
            cpu: 0,
            previous_state: 1,
            next: 7,
            priority: 120,
        }))
    }));
    items.push(Item::End(Box::new(End {
        time: 1_000_000 + later,
        stats: [("sent".into(), 3)].into(),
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
