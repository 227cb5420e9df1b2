//! What a recording says of its gaps reaches every view.

use std::io::Read;
use std::process::Command;

use gputrace_trace::{Item, Loss, Presented, Time};

use super::command;
use super::scene::{GAME, at, game};

const GAPS: [&str; 4] = [
    "5 sched",
    "7 blocks under 1 ms",
    "3 running slices are cut short",
    "calls: hot was dropped",
];

#[test]
fn every_format_carries_each_note() {
    let mut scene = game("game");
    let Some(Item::End(mut end)) = scene.items.pop() else {
        unreachable!()
    };
    end.stats = [("summed_blocks".into(), 7), ("unseen_switches".into(), 3)].into();
    end.notes = vec![GAPS[3].into()];
    let loss = Loss {
        class: "sched".into(),
        count: 5,
        start: Time(at(400)),
        end: Time(at(410)),
    };
    let frame = Presented::new(GAME, 0, Time(at(0))..Time(at(16)), "egl".into());
    scene.items.extend([
        Item::Loss(loss.into()),
        Item::Span(frame.into_span()),
        Item::End(end),
    ]);
    let trace = scene.file();

    let baseline = format!("--baseline {}", trace.path().display());
    let in_file = [
        "-f text",
        "-f html",
        "-f svg",
        "-f pprof",
        &baseline,
        &format!("{baseline} -f json"),
    ];
    for arguments in in_file {
        let mut bytes = command(trace.path(), arguments).output().unwrap().stdout;
        if arguments == "-f pprof" {
            let packed = std::mem::take(&mut bytes);
            (flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes)).unwrap();
        }
        assert_has(&bytes, &GAPS, arguments);
    }
    let json = command(trace.path(), "-f json").output().unwrap().stdout;
    assert_has(&json, &GAPS[1..], "-f json");
    // A remark would break the programs that read these.
    for arguments in ["-f csv", "-f folded", &format!("{baseline} -f csv")] {
        let output = command(trace.path(), arguments).output().unwrap();
        assert_has(&output.stderr, &GAPS, arguments);
    }
    let mut why = Command::new(gputrace_tests::gputrace());
    why.arg("why").arg(trace.path());
    assert_has(&why.output().unwrap().stderr, &GAPS, "why");
    assert_has(
        &why.arg("--json").output().unwrap().stdout,
        &GAPS,
        "why --json",
    );
}

#[track_caller]
fn assert_has(bytes: &[u8], gaps: &[&str], view: &str) {
    let text = String::from_utf8_lossy(bytes);
    for gap in gaps {
        assert!(text.contains(gap), "{view} lacks {gap:?}");
    }
}
