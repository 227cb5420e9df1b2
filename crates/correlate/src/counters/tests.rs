use std::sync::Arc;

use bytemuck::Zeroable;
use gputrace_counters::formula::Formula;
use gputrace_counters::{Counter, Device, Scope, Selection, cpu, software};
use gputrace_ebpf::record::{Count, CountsRecord};
use gputrace_testing::seeded;
use gputrace_trace::{Engine, Item, Job, Nanos, ThreadId, Time, Timing};
use proptest::prelude::*;

use super::{Grid, Life, Load, ThreadCounts};

const GRID: Grid = Grid {
    start: Time(1000),
    interval: Nanos(100),
};

fn gpu() -> Device {
    Device {
        card: "card0".into(),
        bus_id: "gpu".into(),
        driver: "test".into(),
        name: "test".into(),
        path: "".into(),
        pci: None,
        minors: Vec::new(),
    }
}

fn everything(device: Option<Device>, counters: &[Counter]) -> Selection {
    let mut scope = Scope::new(device);
    assert!(counters.iter().all(|counter| scope.add(counter)));
    let chosen = (0..counters.len()).collect();
    Selection { scope, chosen }
}

fn track(items: &[Item], name: &str) -> Vec<(u64, f64)> {
    let point = |item: &Item| match item {
        Item::Counter(counter) if &*counter.track.name == name => {
            Some((counter.time.0, counter.value))
        }
        _ => None,
    };
    items.iter().filter_map(point).collect()
}

fn job(submitted: u64, start: u64, end: u64) -> Job {
    Job {
        submitted: Some((ThreadId::default(), Time(submitted))),
        start: Time(start),
        end: Time(end),
        timing: Timing::Measured,
        ..Job::new(
            gputrace_trace::JobId(1),
            Arc::new(Engine {
                device: Arc::new((&gpu()).into()),
                name: "gfx".into(),
            }),
            "job".into(),
            Default::default(),
        )
    }
}

fn load() -> Load {
    Load::new(everything(Some(gpu()), &software::counters()), GRID).unwrap()
}

#[test]
fn a_job_is_spread_over_its_intervals_and_the_idle_ones_get_zeros() {
    let (mut load, job) = (load(), job(1250, 1320, 1510));
    assert_eq!(load.advance(Time(1200), std::iter::empty()), []);
    load.wait(&job, Time(1260), Time(1520));
    let mut items = load.advance(Time(1550), [Life::ended(&job)].into_iter());
    items.extend(load.finish(Time(1550)));
    let values = |name| Vec::from_iter(track(&items, name).into_iter().map(|point| point.1));
    let times: Vec<_> = track(&items, "gpu.time")
        .into_iter()
        .map(|point| point.0)
        .collect();
    assert_eq!(times, [1000, 1100, 1200, 1300, 1400, 1500]);
    assert_eq!(values("gpu.time"), [0.0, 0.0, 0.0, 80.0, 100.0, 10.0]);
    assert_eq!(values("gpu.queue_depth"), [0.0, 0.0, 0.5, 0.2, 0.0, 0.0]);
    assert_eq!(values("gpu.jobs"), [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
    assert_eq!(values("gpu.wait_time"), [0.0, 0.0, 0.0, 0.0, 0.0, 260.0]);
}

#[test]
fn a_hang_shows_while_it_lasts() {
    let (job, end) = (job(1000, 0, 0), u64::MAX);
    let lives = [1000, u64::MAX, u64::MAX].map(|start| Life {
        job: &job,
        start: Time(start),
        end: Time(end),
    });
    let items = load().advance(Time(1250), lives.into_iter());
    assert_eq!(track(&items, "gpu.time"), [(1000, 100.0), (1100, 100.0)]);
    assert_eq!(track(&items, "gpu.queue_depth"), [(1000, 2.0), (1100, 2.0)]);
}

#[test]
fn multiplexed_counts_are_scaled_and_time_without_a_counter_is_carried() {
    let mut counters = cpu::every_counter()[..2].to_vec();
    let ipc = Formula::infix("cpu.instructions / cpu.cycles").unwrap();
    counters.push(Counter::derived("cpu.ipc", "", "", ipc));
    let (mut threads, mut items) = (
        ThreadCounts::new(everything(None, &counters), GRID),
        Vec::new(),
    );
    // Each slice lasts 40 and has 400 cycles and 800 instructions, counted for only part of it.
    for (time, running) in [(1040, 40), (1090, 10), (1150, 0), (1750, 20)] {
        let mut record = CountsRecord::zeroed();
        let count = |rate: u64, running| Count {
            value: rate * running,
            enabled: 40,
            running,
        };
        record.header.time = Time(time);
        (record.counts[0], record.counts[1]) = (count(10, 40), count(20, running));
        threads.record(&record, &mut items);
    }
    threads.finish(Time(1760), &mut items);
    let cycles = [(1000, 800.0), (1100, 400.0), (1200, 0.0), (1700, 400.0)];
    assert_eq!(track(&items, "cpu.cycles"), cycles);
    assert_eq!(
        track(&items, "cpu.instructions"),
        [(1000, 1600.0), (1200, 0.0), (1700, 1600.0)]
    );
    assert_eq!(track(&items, "cpu.ipc")[0], (1000, 2.0));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn totals_do_not_depend_on_when_the_sums_are_taken(
        shapes in prop::collection::vec((1001..2000u64, 0..300u64, 0..300u64), 1..20),
        step in 1..400usize,
    ) {
        let jobs: Vec<_> = shapes.iter().map(|&(at, queue, run)| job(at, at + queue, at + queue + run)).collect();
        let (mut load, mut items) = (load(), Vec::new());
        for time in (900..3000).step_by(step).chain([3000]) {
            items.extend(load.advance(Time(time), jobs.iter().map(Life::ended)));
        }
        items.extend(load.finish(Time(3000)));
        let total = |name| track(&items, name).iter().map(|point| point.1).sum::<f64>();
        prop_assert_eq!(total("gpu.jobs") as usize, jobs.len());
        prop_assert_eq!(total("gpu.time") as u64, shapes.iter().map(|shape| shape.2).sum::<u64>());
        let queued = (total("gpu.queue_depth") * 100.0).round() as u64;
        prop_assert_eq!(queued, shapes.iter().map(|shape| shape.1).sum::<u64>());
        prop_assert!(track(&items, "gpu.time").is_sorted_by(|a, b| a.0 < b.0));
    }
}
