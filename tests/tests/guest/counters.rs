//! Counters from system calls to the trace: Debian's i915 on mock hardware, and a mock IBS.
//! One guest makes all the recordings, as counters.sh lays out.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use gputrace_tests::{
    Gpu, Guest, Kernel, Outcome, compile, gpu_program, gputrace, query_clean, quote,
};
use xtask::command::output;

static RUN: LazyLock<Outcome> = LazyLock::new(|| {
    gputrace();
    let arguments = [
        gpu_program("gpu-load"),
        compile("ibs-load", &["ibs-load.c"], &[]),
        xtask::guest::build_module(Kernel::V6_12, "tests/mocks/ibs").unwrap(),
    ];
    let script = format!(
        "bash tests/tests/guest/counters.sh {}",
        arguments.map(quote).join(" ")
    );
    Guest::new(Kernel::V6_12)
        .gpu(Gpu::MockI915)
        .name("counters")
        .run(script)
        .unwrap()
});

/// Each value with its track's name and unit, and the time for which it holds.
const VALUES: &str = "with v as (select name, unit, ts, value,
    lead(ts) over (partition by track_id order by ts) - ts as dur
    from counter c join counter_track t on c.track_id = t.id)";

/// A file of `name value` lines.
fn figures(file: &str) -> Result<BTreeMap<String, f64>> {
    let figure = |line: &str| {
        let (name, value) = line.split_once(' ')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    Ok(RUN.read(file)?.lines().filter_map(figure).collect())
}

#[track_caller]
fn assert_within(what: &str, value: f64, truth: f64, percent: f64) {
    println!("{what}: {value}, and {truth} in truth");
    assert!(
        (value / truth - 1.0).abs() * 100.0 <= percent,
        "{what}: {value} is not {truth}"
    );
}

#[test]
#[ignore = "boots a guest"]
fn oa_pmu_and_software_counters_match_the_mocks_record() -> Result<()> {
    let tables = query_clean(
        RUN.path("steady.pftrace"),
        &[
            &format!(
                "{VALUES} select name || ' ' || ifnull(unit, ''), min(value), max(value), sum(value),
                 ifnull(sum(value * dur), 0) from v group by 1"
            ),
            &format!("{VALUES} select count(*), min(ts), max(ts), max(dur) from v where name = 'oa.busy'"),
            "select min(ts), max(ts + dur), count(*), sum(dur),
             sum(ts - extract_arg(arg_set_id, 'debug.submitted_ns')) from slice where category = 'gpu.job'",
            "select sum(dur) from slice where category = 'gpu.wait'",
            "select distinct name from slice where category = 'loss' order by 1",
            "select end_ts from trace_bounds",
        ],
    )?;
    let rows = tables[0].rows::<(String, f64, f64, f64, f64)>().into_iter();
    let tracks =
        BTreeMap::from_iter(rows.map(|(name, min, max, sum, area)| (name, [min, max, sum, area])));
    let (sum, area) = (|name: &str| tracks[name][2], |name: &str| tracks[name][3]);
    let range = |name: &str| tracks[name][1] - tracks[name][0];

    // Every value is right, across the wrap of each counter and both kinds of loss.
    for (name, truth) in [
        ("oa.busy %", 75.0),
        ("oa.eu.active %", 50.0),
        ("oa.eu.stalled %", 20.0),
        ("oa.clock MHz", 1100.0),
    ] {
        assert_within(name, tracks[name][0], truth, 0.1);
        assert_within(name, tracks[name][1], truth, 0.1);
    }
    assert_eq!(
        tables[4].column::<String>("name"),
        ["lost OA buffers", "lost OA reports"]
    );
    let (count, first, last, longest_gap) = tables[1].row::<(f64, f64, f64, f64)>();
    let (first_job, _, jobs, running, queued) = tables[2].row::<(f64, f64, f64, f64, f64)>();
    let behind_end = tables[5].scalar::<f64>() - last;
    assert!(
        first < first_job && behind_end < 0.3e9 && longest_gap < 1e9,
        "{:?}",
        tables[1]
    );
    assert_within("OA values", count, (last - first) / 20e6, 15.0);

    let (before, after) = (figures("totals.before")?, figures("totals.after")?);
    let truth = |name: &str| after[name] - before[name];
    // The driver sees a job end only once the interrupt is handled, which a busy host delays.
    for name in ["pmu.rcs0_busy ns", "gpu.time ns"] {
        let seen = if name.starts_with("pmu") {
            range(name)
        } else {
            sum(name)
        };
        println!("{name}: {seen}, and {} in truth", truth("rcs0_busy_ns"));
        assert!(
            (0.97..1.3).contains(&(seen / truth("rcs0_busy_ns"))),
            "{name}"
        );
    }
    assert_within(
        "gpu.busy",
        area("gpu.busy %") / 100.0,
        range("pmu.rcs0_busy ns"),
        10.0,
    );
    assert_within(
        "interrupts",
        range("pmu.interrupts "),
        truth("interrupts"),
        10.0,
    );

    assert_eq!((sum("gpu.jobs "), jobs), (30.0, 30.0));
    assert_within("gpu.time by slices", sum("gpu.time ns"), running, 0.1);
    assert_within("gpu.queue_depth", area("gpu.queue_depth "), queued, 0.1);
    assert_within(
        "gpu.wait_time",
        sum("gpu.wait_time ns"),
        tables[3].scalar(),
        0.1,
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn the_oa_stream_is_stopped_and_its_configuration_removed_on_every_way_out() -> Result<()> {
    for (file, streams_so_far) in [
        ("state.ended", 1.0),
        ("state.killed", 2.0),
        ("state.failed", 3.0),
    ] {
        let state = figures(file)?;
        assert_eq!(
            ["open", "enabled", "configs"].map(|name| state[name]),
            [0.0; 3],
            "{file}"
        );
        assert!(state["enables"] >= streams_so_far, "{file}: {state:?}");
    }
    let log = RUN.read("failing.log")?;
    assert!(log.contains("card0: cannot read the OA stream"), "{log}");
    Ok(())
}

/// The program runs after the OA stream has failed, so this also shows that the recording went on.
#[test]
#[ignore = "boots a guest"]
fn ibs_samples_reach_the_trace_with_their_function_and_events() -> Result<()> {
    let tables = query_clean(
        RUN.path("failing.pftrace"),
        &[
            "select name, str_split(extract_arg(arg_set_id, 'debug.stack'), ' ', 0), count(*),
           sum(extract_arg(arg_set_id, 'debug.source_dram')),
           sum(extract_arg(arg_set_id, 'debug.load_miss_latency')),
           sum(extract_arg(arg_set_id, 'debug.mispredict'))
           from slice where category = 'ibs' and (extract_arg(arg_set_id, 'debug.load')
             or extract_arg(arg_set_id, 'debug.branch')) group by 1, 2 order by 1, 2",
        ],
    )?;
    let truth: Vec<i64> = RUN
        .read("ibs.truth")?
        .lines()
        .flat_map(str::parse)
        .collect();
    let (loads, branches) = (truth[0], truth[1]);
    assert!(loads > 5 && branches > 5, "{truth:?}");
    type Row = (String, String, i64, Option<i64>, Option<i64>, Option<i64>);
    let expected: [Row; 2] = [
        (
            "op".into(),
            "chase_pointers".into(),
            loads,
            Some(loads),
            Some(476 * loads),
            None,
        ),
        (
            "op".into(),
            "guess_wrong".into(),
            branches,
            None,
            None,
            Some(branches),
        ),
    ];
    assert_eq!(tables[0].rows::<Row>(), expected);
    let report = |format| {
        output(
            Command::new(gputrace())
                .args(["report", "--format", format])
                .arg(RUN.path("failing.pftrace")),
        )
    };
    let json: serde_json::Value = serde_json::from_str(&report("json")?)?;
    let events = |unit: &str| {
        let mut rows = json["instructions"].as_array().unwrap().iter();
        &rows
            .find(|row| row["unit"] == unit && row["function"] == "chase_pointers")
            .unwrap()["events"]
    };
    assert_eq!(events("op")["load_miss_latency"], 476 * loads);
    // A few fetches fall on the function's other instructions.
    let fetches = events("fetch")["samples"].as_i64().unwrap();
    assert!((truth[2]..truth[2] + 10).contains(&fetches), "{fetches}");
    assert_eq!(events("fetch")["latency"], 7 * fetches);
    let text = report("text")?;
    assert!(
        text.lines()
            .any(|line| line.contains(" 476 ") && line.contains("chase_pointers")),
        "{text}"
    );
    let log = RUN.read("failing.log")?;
    assert!(
        log.contains("ibs: op every 2000000: ") && log.contains("ibs: fetch every"),
        "{log}"
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_sensor_that_never_answers_costs_only_the_sensors() -> Result<()> {
    let tables = query_clean(
        RUN.path("stuck.pftrace"),
        &[
            "select count(*) from slice where category = 'gpu.job'",
            &format!("{VALUES} select name from v group by 1 having sum(value) >= 50 order by 1"),
        ],
    )?;
    assert_eq!(tables[0].scalar::<i64>(), 50);
    assert_eq!(
        tables[1].column::<String>("name"),
        ["cpu.page_faults", "gpu.jobs"]
    );
    assert!(RUN.read("stuck.log")?.contains("a sensor does not answer"));
    Ok(())
}
