//! `gputrace merge`, and `report` on its result, for constructed recordings and another tool's trace.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use gputrace_analysis::import::Import;
use gputrace_tests::{gputrace, query_clean};
use gputrace_trace::perfetto::Writer;
use gputrace_trace::{End, Item, Session, Sink, Time};
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::command::output;

const SECOND: u64 = 1_000_000_000;
/// The time of day at which every host begins to record.
const NOON: u64 = 1_800_000_000 * SECOND;

/// Ten steps of 10 ms, in which the same thread id launches a kernel and then a collective.
fn rank(folder: &Path, host: &str, uptime: u64, kernel_ms: u64) {
    let columns = "Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
    let mut calls = format!("Domain,Function,Process_Id,{columns}");
    let mut kernels = format!("Agent_Id,Queue_Id,Kernel_Name,{columns}");
    for step in 0..10 {
        let at = |ms: u64| uptime + (10 * step + ms) * 1_000_000;
        calls += &format!(
            "HIP_RUNTIME_API,hipGraphLaunch,7,7,{},{},{}\n",
            step + 1,
            at(0),
            at(1)
        );
        for (name, from, to) in [
            ("gemm", 1, 1 + kernel_ms),
            ("ncclDevKernel", 1 + kernel_ms, 10),
        ] {
            kernels += &format!("1,1,{name},7,{},{},{}\n", step + 1, at(from), at(to));
        }
    }
    let mut import = Import::default();
    for table in [calls, kernels] {
        import
            .read(Path::new("table.csv"), table.as_bytes())
            .unwrap();
    }
    let session = Session {
        start: Time(uptime),
        realtime: Time(NOON),
        monotonic: Time(uptime),
        host: host.into(),
        ..Session::default()
    };
    let end = End {
        time: Time(uptime + SECOND),
        ..End::default()
    };
    let recording = [Item::Session(Box::new(session)), Item::End(Box::new(end))];
    let writer: &mut dyn Sink = &mut Writer::new(File::create(folder.join(host)).unwrap());
    import
        .join(|| Ok(recording.iter().cloned().map(Ok)), &[], writer)
        .unwrap();
}

fn varint(value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(value as usize, &mut bytes).unwrap();
    bytes
}

fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

fn message(field: u64, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = parts.concat();
    [varint(field << 3 | 2), varint(body.len() as u64), body].concat()
}

/// Render stages, for which gputrace has no schema, 5 ms after noon on BOOTTIME, and 6 and 7 ms
/// after it on a GPU's clock: named by the packet, and by its sequence's defaults.
fn render_stages(uptime: u64) -> Vec<u8> {
    const GPU_CLOCK: u64 = 0x8000_1234;
    let clock = |id, time| message(1, &[number(1, id), number(2, time)]);
    let packet = |parts: &[Vec<u8>]| message(1, &[number(10, 1), parts.concat()]);
    let stage = || {
        message(
            53,
            &[number(1, 1), number(2, 500), number(13, 1), number(14, 2)],
        )
    };
    let named = |id, name: &str| message(24, &[number(1, id), message(2, &[name.into()])]);
    let earlier = [
        clock(6, uptime - SECOND),
        clock(1, NOON - SECOND),
        clock(3, uptime - SECOND),
    ];
    [
        packet(&[message(6, &earlier)]),
        packet(&[message(6, &[clock(6, uptime), clock(GPU_CLOCK, 0)])]),
        packet(&[
            number(13, 1),
            message(12, &[named(1, "queue"), named(2, "Render")]),
        ]),
        packet(&[number(8, uptime + 5_000_000), stage()]),
        packet(&[number(8, 6_000_000), number(58, GPU_CLOCK), stage()]),
        packet(&[message(59, &[number(58, GPU_CLOCK)])]),
        packet(&[number(8, 7_000_000), stage()]),
    ]
    .concat()
}

#[test]
#[ignore = "needs root and set-up"]
fn ranks_line_up_and_the_slow_one_is_named() {
    let folder = TempDir::new().unwrap();
    for (host, uptime, kernel_ms) in [("a", 50, 4), ("b", 9000, 6), ("c", 700, 4)] {
        rank(folder.path(), host, uptime * SECOND, kernel_ms);
    }
    fs::write(folder.path().join("mesa"), render_stages(700 * SECOND)).unwrap();
    let run = |arguments: &str| {
        output(
            Command::new(gputrace())
                .args(arguments.split(' '))
                .current_dir(&folder),
        )
    };
    run("merge a mesa b c").unwrap();

    let flows = "select ifnull(machine_id, 0), count(*), count(distinct upid), min(job.ts) - 9000000000000,
            sum(job.ts - extract_arg(job.arg_set_id, 'debug.submitted_ns'))
        from flow join slice job on job.id = slice_in join slice launch on launch.id = slice_out
        join thread_track on thread_track.id = launch.track_id join (select utid, upid from thread) using (utid)
        where job.name = 'gemm' group by 1";
    let stages =
        "select ts - 9000000000000, dur, machine_id from slice join track on track.id = track_id
        where slice.name = 'Render' order by ts";
    let tables = query_clean(folder.path().join("merged.pftrace"), &[flows, stages]).unwrap();
    let expected = [0, 1, 2].map(|machine| (machine, 10, 1, 1_000_000, 10_000_000));
    assert_eq!(tables[0].rows::<(u64, u64, u64, u64, u64)>(), expected);
    assert_eq!(
        tables[1].rows::<(u64, u64, u64)>(),
        [5, 6, 7].map(|ms| (ms * 1_000_000, 500, 2))
    );

    let json =
        |arguments: &str| -> Value { serde_json::from_str(&run(arguments).unwrap()).unwrap() };
    let fleet = json("report merged.pftrace -f json");
    assert_eq!(
        (&fleet["slowest"], &fleet["complete"]),
        (&json!("b"), &json!(true))
    );
    let slow = &fleet["totals"][0];
    assert_eq!(
        (&slow["slowness"], &slow["collective_ns"]),
        (&json!(1.5), &json!(30_000_000))
    );
    assert_eq!(fleet["work"][0]["excess_ns"], 20_000_000);
    assert!(
        run("report merged.pftrace")
            .unwrap()
            .contains("b is slowest: it takes 1.50 times as long")
    );
    assert_eq!(
        json("report merged.pftrace --host c -f json")["kernels"],
        json("report c -f json")["kernels"]
    );
    let unknown = run("report merged.pftrace --host d")
        .unwrap_err()
        .to_string();
    assert!(unknown.contains("choose one of a, b, c"), "{unknown}");

    let whole = fs::read(folder.path().join("merged.pftrace")).unwrap();
    fs::write(folder.path().join("cut"), &whole[..whole.len() / 2]).unwrap();
    assert_eq!(json("report cut -f json")["complete"], false);
}
