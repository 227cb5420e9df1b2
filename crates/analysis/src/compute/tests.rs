use std::ops::Range;
use std::sync::Arc;

use gputrace_testing::seeded;
use gputrace_trace::*;
use gputrace_trace::{Nanos, Pid, Tid, Time};
use proptest::prelude::*;

use super::ranks::Verdict;
use super::steps::Steps;
use crate::report::{compare::Comparison, text};
use crate::summary::hosts::Fleet;
use crate::summary::{Options, Snapshot, Summary};

const MS: u64 = 1_000_000;
const MAIN: ThreadId = ThreadId {
    pid: Pid(7),
    tid: Tid(7),
};
const COLLECTIVE: &str = "ncclDevKernel_Generic_1(ncclDevComm*)";

fn device(gpu: u32) -> Arc<Device> {
    Arc::new(Device {
        bus_id: format!("agent {gpu}"),
        ..Device::default()
    })
}

/// A copy if its name is `copy`. Each GPU has its own process, and GPU 0 that of [`MAIN`].
fn kernel(gpu: u32, name: &str, launched: Option<u64>, time: Range<u64>) -> Item {
    let thread = ThreadId {
        pid: Pid(MAIN.pid.0 + gpu),
        tid: Tid(MAIN.tid.0 + gpu),
    };
    Item::Job(Box::new(Job {
        id: JobId(time.start),
        engine: Arc::new(Engine {
            device: device(gpu),
            name: "queue".into(),
        }),
        name: name.into(),
        fence: Fence::default(),
        submitted: launched.map(|time| (thread, Time(time))),
        handed: None,
        ready: None,
        start: Time(time.start),
        end: Time(time.end),
        timing: Timing::Measured,
        cut: Cut::default(),
        internal: false,
        frame: None,
        error: 0,
        depends_on: None,
        behind: None,
        waiters: 0,
        imported: Some(Box::new(Imported {
            kind: if name == "copy" {
                WorkKind::Copy
            } else {
                WorkKind::Kernel
            },
            thread: Some(thread),
            arguments: Vec::new(),
        })),
    }))
}

fn scope(category: Category, name: &str, time: Range<u64>) -> Item {
    Span::new(
        Owner::Thread(MAIN),
        category,
        name,
        Time(time.start)..Time(time.end),
    )
    .into()
}

fn summarise(host: &str, options: Options, items: impl IntoIterator<Item = Item>) -> Snapshot {
    let mut summary = Summary::new(options);
    summary.add(&Item::Session(Box::new(Session {
        host: host.into(),
        sources: vec![SourceName::Rocprof],
        ..Session::default()
    })));
    items.into_iter().for_each(|item| summary.add(&item));
    summary.finish()
}

fn snapshot(items: impl IntoIterator<Item = Item>) -> Snapshot {
    summarise("", Options::default(), items)
}

fn report(snapshot: &Snapshot) -> String {
    let mut output = Vec::new();
    text::write(
        snapshot,
        &Default::default(),
        10,
        Default::default(),
        &mut output,
    )
    .unwrap();
    String::from_utf8(output).unwrap()
}

/// Twenty steps of 20 ms, in each of which a GPU starts `late` ms late, computes for `busy` ms, and
/// is in a collective until the 18th.
fn job(gpus: &[(u64, u64)]) -> Vec<Item> {
    let mut items = Vec::new();
    for at in (0..20).map(|step| step * 20 * MS) {
        for (gpu, &(late, busy)) in (0..).zip(gpus) {
            let done = at + (late + busy) * MS;
            items.push(kernel(gpu, "gemm", None, at + late * MS..done));
            items.push(kernel(gpu, COLLECTIVE, None, done..at + 18 * MS));
        }
    }
    items
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_split_and_the_gaps_are_those_of_a_count_of_each_nanosecond(
        mut jobs in prop::collection::vec((0..200u64, 1..20u64, 0..3usize), 1..30),
        from in 0..50u64,
    ) {
        jobs.sort_unstable();
        let names = ["gemm<ncclType>", COLLECTIVE, "copy"];
        let items = jobs.iter().map(|&(start, ns, role)| kernel(0, names[role], None, start..start + ns));
        let end = Item::End(Box::new(End { time: Time(230), ..End::default() }));
        let options = Options { from_ns: Some(Nanos(from)), rows: 50, ..Options::default() };
        let snapshot = summarise("", options, items.chain([end]));

        let role = |time: u64| jobs.iter().filter(|job| (job.0..job.0 + job.1).contains(&time)).map(|job| job.2).min();
        let roles = Vec::from_iter((from..230).map(role));
        let expected = [Some(0), Some(1), Some(2), None].map(|own| Some(roles.iter().filter(|&&role| role == own).count() as u64));
        let split = snapshot.devices[0].split;
        prop_assert_eq!([split.compute_ns, split.communication_ns, split.copy_ns, split.idle_ns], expected.map(|ns| ns.map(Nanos)));
        let mut gaps = Vec::from_iter(roles.split(Option::is_some).map(|gap| gap.len() as u64).filter(|&ns| ns > 0));
        gaps.sort_unstable_by(|a, b| b.cmp(a));
        prop_assert_eq!(Vec::from_iter(snapshot.idle_gaps.iter().map(|gap| gap.ns.0)), gaps);
    }
}

#[test]
fn a_gap_is_named_by_what_its_thread_had_open() {
    let python = |name, time| scope(Category::Function, name, time);
    let snapshot = snapshot([
        kernel(0, "k", Some(0), 0..MS),
        python("<built-in function sleep>", 2 * MS..48 * MS),
        python("data.py(9): __getitem__", 2 * MS..49 * MS),
        scope(
            Category::Scope,
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
            MS..50 * MS,
        ),
        kernel(0, "k", Some(51 * MS), 51 * MS..52 * MS),
        python("<built-in function collect>", 53 * MS..90 * MS),
        kernel(0, "k", Some(91 * MS), 92 * MS..93 * MS),
        kernel(0, "held", Some(92 * MS), 123 * MS..124 * MS),
        scope(Category::Api, "hipStreamSynchronize", 123 * MS..143 * MS),
        kernel(0, "k", Some(144 * MS), 144 * MS..154 * MS),
        scope(
            Category::Api,
            "hipDeviceSynchronize",
            145 * MS..154 * MS + 10,
        ),
        kernel(
            0,
            "tiny",
            Some(154 * MS + 400),
            154 * MS + 500..154 * MS + 510,
        ),
        kernel(0, "tiny", Some(154 * MS + 600), 154 * MS + 610..155 * MS),
        python("train.py(3): main", 0..155 * MS),
    ]);
    let activities = [
        "loading-data",
        "garbage-collection",
        "queued",
        "sync",
        "after-sync",
        "small-kernels",
    ];
    let gaps = &snapshot.idle_gaps;
    assert_eq!(
        Vec::from_iter(gaps.iter().map(|gap| gap.activity.as_deref())),
        activities.map(Some)
    );
    assert_eq!(
        [0, 1].map(|gap| gaps[gap].explanation.clone().unwrap()),
        [
            "loading data: <built-in function sleep> < __getitem__ (data.py:9)",
            "collecting garbage: <built-in function collect> < main (train.py:3)"
        ]
    );
}

#[test]
fn one_slow_gpu_is_named_on_one_host_or_among_many() {
    let host = |name, slow: u64| {
        let gpus = Vec::from_iter((0..8).map(|gpu| (0, if gpu == 5 { slow } else { 10 })));
        summarise(name, Options::default(), job(&gpus))
    };
    let line = "GPU agent 5 on b (pid 12) is slowest: it takes 1.30 times as long";
    assert!(report(&host("b", 13)).contains(line));
    assert!(
        host("a", 10)
            .ranks
            .iter()
            .all(|rank| rank.verdict.is_none())
    );

    let fleet = Fleet::new(vec![host("a", 10), host("b", 13), host("c", 10)], 3);
    assert_eq!(fleet.slowest.as_deref(), Some("b"));
    assert_eq!(fleet.ranks.iter().flat_map(|rank| rank.verdict).count(), 1);
    let mut output = Vec::new();
    crate::report::hosts::write(&fleet, 10, Default::default(), &mut output).unwrap();
    assert!(String::from_utf8(output).unwrap().contains(line));
}

#[test]
fn a_rank_that_the_others_wait_for_is_late() {
    let ranks = snapshot(job(&[(0, 10), (0, 10), (7, 10), (0, 10)])).ranks;
    let verdicts = Vec::from_iter(
        ranks
            .iter()
            .filter_map(|rank| Some((rank.pid.0, rank.verdict?))),
    );
    assert_eq!(verdicts, [(9, Verdict::Late)]);
}

#[test]
fn gpus_that_did_nothing_share_a_line() {
    let unused = [1, 2].map(|gpu| Item::Device(device(gpu)));
    let report = report(&snapshot(job(&[(0, 10)]).into_iter().chain(unused)));
    assert!(
        report.contains("\nGPUs agent 1, agent 2: no jobs recorded\n"),
        "{report}"
    );
}

#[test]
fn the_gate_sees_kernels_that_collectives_dwarf() {
    let trace = |steps: u64, kernels: &[(&str, u64)]| {
        let mut now = 0;
        snapshot((0..steps).flat_map(|_| kernels).map(|&(name, ns)| {
            now += ns;
            kernel(0, name, None, now - ns..now)
        }))
    };
    let old = trace(50, &[("gemm", 1000), ("add", 1000), (COLLECTIVE, 90_000)]);
    let failures = |kernels| {
        let comparison = Comparison::new([&old, &trace(80, kernels)], Some(10.0), 10);
        let failed = comparison.changes.iter().filter(|change| change.failed);
        Vec::from_iter(
            failed.map(|change| change.describe().split(": ").next().unwrap().to_owned()),
        )
    };
    let all = "all compute kernels";
    assert_eq!(
        failures(&[("gemm", 2000), ("add", 1000), (COLLECTIVE, 90_000)]),
        [all, "gemm"]
    );
    assert_eq!(
        failures(&[("gemm", 1500), ("add", 500), (COLLECTIVE, 90_000)]),
        ["gemm"]
    );
    assert_eq!(
        failures(&[("other gemm", 2000), ("add", 1000), (COLLECTIVE, 90_000)]),
        [all]
    );
    assert_eq!(
        failures(&[("gemm", 1000), ("add", 1000), (COLLECTIVE, 105_000)]),
        ["[unknown]", COLLECTIVE]
    );
    assert!(failures(&[("other gemm", 1050), ("add", 1090), (COLLECTIVE, 90_000)]).is_empty());
}

#[test]
fn a_job_counts_in_the_call_that_begins_at_its_launch() {
    let snapshot = snapshot([
        scope(Category::Api, "before", 0..10),
        scope(Category::Api, "launch", 10..20),
        kernel(0, "k", Some(10), 30..130),
    ]);
    let times = Vec::from_iter(
        snapshot
            .scopes
            .iter()
            .map(|own| (own.name.as_deref().unwrap(), own.gpu_ns.map(|ns| ns.0))),
    );
    assert_eq!(times, [("before", Some(0)), ("launch", Some(100))]);
}

#[test]
fn a_stall_shows_among_calls_without_frames() {
    let lengths = (0..200).map(|call| if call == 77 { 500 } else { 20 });
    let calls = (0..).zip(lengths).map(|(call, ms)| {
        scope(
            Category::Scope,
            "load",
            call * 600 * MS..(call * 600 + ms) * MS,
        )
    });
    let row = &snapshot(calls).scopes[0];
    assert_eq!(
        (row.p99_ns, row.max_ns),
        (Some(Nanos::millis(20)), Some(Nanos::millis(500)))
    );
}

#[test]
fn steps_are_the_scopes_that_match_or_else_pytorchs() {
    let presented = Presented::new(
        ThreadId {
            pid: Pid(9),
            tid: Tid(9),
        },
        0,
        Time(1)..Time(2),
        FrameApi::Egl,
    );
    let items = [
        Item::Span(presented.into_span()),
        scope(Category::Scope, "ProfilerStep#4", 10..20),
        scope(Category::Function, "train(int)", 21..25),
        scope(Category::GpuScope, "train", 22..26),
        scope(Category::Scope, "ProfilerStep#5", 20..40),
    ];
    let frames = |glob: Option<&str>| {
        let mut steps = Steps::new(glob.map(|glob| Steps::pattern(glob).unwrap()));
        let frames = items
            .iter()
            .flat_map(|item| steps.adapt(item.clone()))
            .filter_map(|item| match item {
                Item::Span(span) => {
                    Presented::of(&span).map(|frame| (frame.index, frame.start.0..frame.end.0))
                }
                _ => None,
            });
        (Vec::from_iter(frames), steps.lack().is_some())
    };
    assert_eq!(
        frames(None),
        (vec![(0, 1..2), (0, 10..20), (1, 20..40)], false)
    );
    assert_eq!(frames(Some("train")), (vec![(0, 21..25)], false));
    assert_eq!(frames(Some("*#5")), (vec![(0, 20..40)], false));
    assert_eq!(frames(Some("eval*")), (vec![], true));
}
