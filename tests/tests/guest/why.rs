//! `why` against late frames that a program plants on the mock amdgpu, and records itself.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{Gpu, Guest, Kernel, compile, gputrace, query_clean, quote};
use serde_json::Value;
use xtask::command::output;

/// What `why` must name for each cause that stutter.c plants.
const CULPRITS: [(&str, &[&str]); 7] = [
    ("cpu", &["find_paths"]),
    ("preempted", &["hog (pid"]),
    ("lock", &["look_up_cache", "rebuild_cache"]),
    ("io", &["load_texture"]),
    ("gpu", &["gfx job", "draw_explosion"]),
    ("gpu-contention", &["rival (pid"]),
    (
        "gpu-dependency",
        &["comp_1.0.0 job of stutter", "simulate_cloth"],
    ),
];
/// With two frames in flight, a slow job shows two frames after the one that submitted it.
const REACH: usize = 3;
/// Half as long again as the program means its frames to be.
const LATE_NS: u64 = 150_000_000;

struct Frame<'a> {
    pid: u64,
    index: u64,
    duration_ns: u64,
    planted: &'a str,
}

fn parse(line: &str) -> Frame<'_> {
    let fields: Vec<_> = line.split('\t').collect();
    let number = |index: usize| fields[index].parse().unwrap();
    Frame {
        pid: number(0),
        index: number(1),
        duration_ns: number(2),
        planted: fields[3],
    }
}

#[test]
#[ignore = "boots a guest"]
fn planted_late_frames_get_their_cause_and_culprit() -> Result<()> {
    let sources = ["gpu/programs/stutter.c", "frames/swap.c", "gpu"];
    let stutter = quote(compile(
        "stutter",
        &sources,
        &["-I/usr/include/libdrm", "-rdynamic"],
    ));
    gputrace();
    let guest = Guest::new(Kernel::V6_12).gpu(Gpu::MockAmdgpu);
    let outcome = guest.run(format!(
        "gputrace record -F 250 -o /out/trace -- sh -ec '
             for run in \"1 0 block\" \"2 2 block\" \"3 0 spin\" \"4 2 spin\"; do
                 \"$0\" $run 4 /out/frames.tsv
             done' {stutter}"
    ))?;
    let (trace, record) = (outcome.path("trace"), outcome.read("frames.tsv")?);
    let why = |arguments: &[&str]| {
        output(
            Command::new(gputrace())
                .arg("why")
                .arg(&trace)
                .args(arguments),
        )
    };
    let json: Value = serde_json::from_str(&why(&["--json"])?)?;
    let number = |value: &Value| value.as_u64().unwrap();
    let late: BTreeMap<_, _> = (json["frames"].as_array().unwrap().iter())
        .map(|frame| ((number(&frame["pid"]), number(&frame["index"])), frame))
        .collect();
    for frame in late.values() {
        let parts: u64 = frame["parts"]
            .as_object()
            .unwrap()
            .values()
            .map(number)
            .sum();
        assert_eq!(parts, number(&frame["duration_ns"]), "{frame}");
    }

    let frames: Vec<_> = record.lines().skip(1).map(parse).collect();
    // The record leaves out the first frame of each of the four runs.
    assert_eq!(number(&json["frame_count"]), frames.len() as u64 + 4);
    let (mut planted, mut wrong) = (0, Vec::new());
    for nearby in frames.windows(REACH) {
        let Some((cause, words)) = CULPRITS.iter().find(|known| known.0 == nearby[0].planted)
        else {
            continue;
        };
        let frame = nearby.iter().max_by_key(|frame| frame.duration_ns).unwrap();
        let said = late.get(&(frame.pid, frame.index));
        let names = |said: &&Value| {
            let culprit = said["culprit"].as_str().unwrap();
            said["cause"] == *cause && words.iter().all(|word| culprit.contains(word))
        };
        planted += 1;
        if said.copied().filter(names).is_none() {
            wrong.push(format!(
                "{cause} in {}/{}: {:?}",
                frame.pid,
                frame.index,
                said.map(|said| &said["explanation"])
            ));
        }
    }
    let normal = frames.iter().filter(|frame| frame.duration_ns <= LATE_NS);
    let accused = normal
        .clone()
        .filter(|frame| late.contains_key(&(frame.pid, frame.index)))
        .count();
    let normal = normal.count();
    println!(
        "{} of {planted} named; {accused} of {normal} normal frames called late",
        planted - wrong.len()
    );
    assert!(planted >= 100 && wrong.len() * 20 <= planted, "{wrong:#?}");
    assert!(normal >= 200 && accused * 100 <= normal);

    // The trace carries the same explanations.
    let sql = "select pid, extract_arg(slice.arg_set_id, 'debug.index'), extract_arg(slice.arg_set_id, 'debug.explanation')
               from slice join process_track track on track.id = track_id join process using (upid)
               where category = 'frame' and slice.name like 'late frame: %'";
    let carried: Vec<(i64, i64, String)> = query_clean(&trace, &[sql])?[0].rows();
    let same = carried.iter().filter(|(pid, index, explanation)| {
        late.get(&(*pid as u64, *index as u64))
            .is_some_and(|said| said["explanation"] == **explanation)
    });
    let all = (late.len(), late.len());
    assert_eq!((same.count(), carried.len()), all, "{}", trace.display());

    let text = why(&[])?;
    for (cause, _) in CULPRITS {
        assert!(text.contains(&format!("\n{cause}: ")), "{text}");
    }
    let ((pid, index), said) = late.first_key_value().unwrap();
    let single = why(&["--pid", &pid.to_string(), "--frame", &index.to_string()])?;
    assert!(
        single.contains(said["explanation"].as_str().unwrap()),
        "{single}"
    );
    assert!(why(&["--budget", "59.5s"])?.starts_with("None of"));
    Ok(())
}
