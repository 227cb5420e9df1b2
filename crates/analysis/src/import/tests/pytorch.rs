//! PyTorch's traces.

use gputrace_trace::{Nanos, Time};
use serde_json::{Value as Json, json};

use super::*;
use crate::summary::{Options, Summary};

fn event(category: &str, name: &str, [ts, dur]: [u64; 2], args: Json) -> Json {
    json!({"ph": "X", "cat": category, "name": name, "pid": 500, "tid": 501, "ts": ts, "dur": dur, "args": args})
}

/// Times are microseconds. The kernel is stamped just before its launch.
fn step() -> Vec<Json> {
    let kernel =
        json!({"device": 1, "stream": 7, "correlation": 9, "grid": [2, 1, 1], "block": [64, 1, 1]});
    vec![
        event("kernel", "sgemm", [3, 5], kernel),
        event("user_annotation", "ProfilerStep#1", [1, 8], json!({})),
        event(
            "python_function",
            "app/train.py(12): forward",
            [2, 6],
            json!({}),
        ),
        event(
            "python_function",
            "<built-in method mm of Tensor object at 0x7f00>",
            [3, 4],
            json!({}),
        ),
        event(
            "cpu_op",
            "aten::mm",
            [3, 3],
            json!({"grid": "grid(1,)", "stream": null}),
        ),
        event(
            "cuda_runtime",
            "cudaLaunchKernel",
            [4, 1],
            json!({"correlation": 9}),
        ),
        event("gpu_user_annotation", "ProfilerStep#1", [3, 5], json!({})),
    ]
}

fn trace(events: Vec<Json>, rank: u32) -> String {
    let gpus = json!([{"id": 0, "name": "NVIDIA T4"}, {"id": 1, "name": "NVIDIA H100"}]);
    json!({"traceEvents": events, "deviceProperties": gpus, "distributedInfo": {"rank": rank}})
        .to_string()
}

#[test]
fn a_kernel_is_charged_to_its_operator_and_its_python_calls() {
    let items = alone(&[("a.json", "", &trace(step(), 3))]);
    let job = jobs(&items).next().unwrap();
    let device = &job.engine.device;
    assert_eq!(
        (job.start..job.end, &*device.bus_id, &*device.name),
        (Time(3000)..Time(8000), "1 of rank 3", "NVIDIA H100")
    );
    let arguments = &job.imported.as_ref().unwrap().arguments;
    assert!(arguments.contains(&("grid_size_x".into(), Value::Integer(128))));
    let stack = submissions(&items).remove(0).1.unwrap();
    assert_eq!(
        Vec::from_iter(stack.frames().iter().map(|frame| frame.name())),
        [
            "forward",
            "<built-in method mm of Tensor object>",
            "aten::mm",
            "cudaLaunchKernel"
        ]
    );
    let mut summary = Summary::new(Options::default());
    items.iter().for_each(|item| summary.add(item));
    let scopes = summary.finish().scopes;
    assert_eq!(
        Vec::from_iter(scopes.iter().map(|scope| scope.gpu_ns)),
        [Some(Nanos(5000)); 5]
    );
}

#[test]
fn ranks_keep_their_gpus_apart_and_a_copy_counts_once() {
    let [first, second] = [0, 1].map(|rank| trace(step(), rank));
    let items = alone(&[
        ("0.json", "", &first),
        ("1.json", "", &second),
        ("1.json.gz", "", &second),
    ]);
    let gpus = Vec::from_iter(jobs(&items).map(|job| &*job.engine.device.bus_id));
    assert_eq!(gpus, ["1 of rank 0", "1 of rank 1"]);
}

#[test]
fn it_joins_a_recording_by_the_time_of_day() {
    // The recording begins at 100, and at the time of day 0.
    let sample = Item::Sample(gputrace_trace::Sample {
        time: Time(200),
        cpu: 0,
        thread: host(501),
        stack: stack(1).unwrap(),
    });
    let items = joined(&[("a.json", "", &trace(step(), 0))], &[sample]).unwrap();
    assert_eq!(
        jobs(&items).next().unwrap().submitted,
        Some((host(501), Time(4100)))
    );
}

#[test]
fn what_cpp_prints_and_old_versions_write_is_read() {
    let text = b"\xef\xbb\xbf{\"traceEvents\": [
        {\"ph\": \"X\", \"cat\": \"Memcpy\", \"name\": \"a\xff\tnan \\\" inf\", \"pid\": 0, \"tid\": \"stream 7\",
         \"ts\": 9204338329788.649, \"dur\": 1e-2, \"args\": {\"stream\": 7, \"rate\": -inf, \"other\": NaN}},
        {\"ph\": \"X\", \"cat\": \"Runtime\", \"name\": \"f\", \"pid\": 5, \"tid\": -7000, \"ts\": 0, \"dur\": 1},
        {\"ph\": \"X\", \"cat\": \"mtia\", \"name\": \"f\"}
    ], \"baseTimeNanoseconds\": 1000}";
    let (mut import, mut items) = (Import::default(), Vec::new());
    import.read(Path::new("a"), &text[..]).unwrap();
    import.write(&[], &mut items).unwrap();
    let job = jobs(&items).next().unwrap();
    assert_eq!(
        (&*job.name, job.start.0, job.run_ns().0),
        ("a\u{fffd} nan \" inf", 9_204_338_329_789_649, 10)
    );
    let notes = [
        "events of the category `mtia` are left out (1)",
        "events with no start or a negative length are left out (1)",
    ];
    assert_eq!(import.notes, notes);
}

#[test]
fn a_bad_event_is_named() {
    let good = trace(step(), 0);
    for (bad, problem) in [
        (
            good.replace("\"dur\":6", "\"dur\":\"6,5\""),
            "event 3: its dur is `6,5`",
        ),
        (
            good.replace("\"ts\":4", "\"start\":4"),
            "event 6: it has no ts",
        ),
        (good[..good.len() / 2].into(), "it is cut short"),
        (good.repeat(2), "trailing characters"),
        (
            format!("{{\"a\": \"{}", "x".repeat(17 << 20)),
            "over 16 MiB",
        ),
    ] {
        let error = read(&[("a.json", "", &bad)]).err().unwrap().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn times_are_exact_to_the_nanosecond(ns in 0..1i64 << 62) {
        for text in [format!("{}.{:03}", ns / 1000, ns % 1000), format!("{ns}e-3"), format!("{ns}.4E-3")] {
            prop_assert_eq!(kineto::nanoseconds(&text), Some(ns));
        }
    }

    #[test]
    fn nothing_comes_after_a_mark_that_rules_it_out(launches in prop::collection::vec((1..900_000u64, 0..300_000u64), 1..20)) {
        let events = (1..).zip(launches).flat_map(|(id, (at, queued))| [
            event("cuda_runtime", "launch", [at, 5], json!({"correlation": id})),
            event("kernel", "k", [at + queued, 50_000], json!({"correlation": id, "device": 0})),
        ]);
        let mut complete = 0;
        for item in alone(&[("a.json", "", &trace(events.collect(), 0))]) {
            match item {
                Item::Complete(mark) => complete = mark.time.0,
                Item::Span(_) | Item::Job(_) | Item::Submission(_) => prop_assert!(item.extent().end >= Time(complete)),
                _ => {}
            }
        }
    }

    #[test]
    fn damaged_json_is_an_error_or_a_trace(is_pytorch: bool, at in 0..9000usize, bytes in prop::collection::vec(prop::sample::select(&b"\"9-e.,\xff"[..]), 0..20)) {
        let mut file = if is_pytorch { trace(step(), 0) } else { formats::results().to_string() }.into_bytes();
        let at = at % file.len();
        file.splice(at..=at, bytes);
        let (mut import, mut items) = (Import::default(), Vec::new());
        if import.read(Path::new("a"), &file[..]).is_ok() {
            import.write(&[], &mut items).unwrap();
            prop_assert!(jobs(&items).all(|job| job.start <= job.end));
        }
    }
}
