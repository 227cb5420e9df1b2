//! A machine that changes under a recording, or is set up against it. `scenarios.sh` has the steps.

use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use gputrace_tests::{
    Gpu, Guest, Kernel, Outcome, Table, assert_near, compile, gpu_program, gputrace, query,
    query_clean, quote,
};
use serde_json::Value;
use xtask::{command::output, guest::build_module, paths};

const KERNEL: Kernel = Kernel::V6_12;

static OUTCOME: LazyLock<Outcome> = LazyLock::new(|| {
    let load = gpu_program("gpu-load");
    let driver = build_module(KERNEL, paths::workspace().join("tests/mocks/scheduler"));
    let script = format!(
        "GPUTRACE={} STORM={} LOAD={} LATE_DRIVER={} bash tests/tests/guest/faults/scenarios.sh",
        quote(gputrace()),
        quote(compile("storm", &["storm.c"], &[])),
        quote(load),
        quote(driver.unwrap()),
    );
    let guest = Guest::new(KERNEL).cpus(3).gpu(Gpu::MockI915).name("faults");
    guest.run(script).unwrap()
});

/// One reading of the recording under which the machine changed.
static CHANGES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    let queries = [
        "select tid, min(cpu), min(ts), count(*) from perf_sample join thread using (utid)
            where callsite_id in (select site.id from stack_profile_callsite site
                join stack_profile_frame frame on frame.id = frame_id where name = 'burn') group by 1",
        "select extract_arg(arg_set_id, 'debug.class'), count(*) from slice
            where category = 'loss' and name like '%new%' group by 1 order by 1",
        "select extract_arg(arg_set_id, 'debug.context'), extract_arg(arg_set_id, 'debug.seqno')
            from slice where category = 'gpu.job' and id in (select slice_in from flow
                join slice out on out.id = slice_out where extract_arg(out.arg_set_id, 'debug.stack') like '%main%')",
        "select count(distinct tid) from sched join thread using (utid) where name = 'forked'",
        "select name from process where name in ('first', 'second') order by 1",
        "select int_value from metadata where name = 'cr-gputrace_start'",
    ];
    query_clean(OUTCOME.path("changes.pftrace"), &queries).unwrap()
});

fn report(trace: &str) -> Result<Value> {
    let mut command = Command::new(gputrace());
    let command = command.args(["report", "--format", "json"]);
    Ok(serde_json::from_str(&output(
        command.arg(OUTCOME.path(trace)),
    )?)?)
}

fn process<'a>(summary: &'a Value, name: &str) -> Option<&'a Value> {
    let mut processes = summary["processes"].as_array()?.iter();
    processes.find(|process| process["name"] == name)
}

/// The named columns of a workload's own record.
fn columns<const N: usize>(file: &str, names: [&str; N]) -> Result<Vec<[u64; N]>> {
    let text = OUTCOME.read(file)?;
    let mut lines = text.lines().map(|line| Vec::from_iter(line.split('\t')));
    let heading = lines.next().context("no heading")?;
    let places = names.map(|name| heading.iter().position(|&own| own == name).unwrap());
    Ok(Vec::from_iter(
        lines.map(|row| places.map(|at| row[at].parse().unwrap())),
    ))
}

#[track_caller]
fn assert_said(name: &str, parts: &[&str]) {
    let said = OUTCOME.read(&format!("{name}.txt")).unwrap();
    assert!(parts.iter().all(|part| said.contains(part)), "{said}");
}

#[test]
#[ignore = "boots a guest"]
fn cpus_that_are_plugged_in_are_sampled_with_names_and_the_gap_is_a_loss() -> Result<()> {
    let burners: Vec<(u32, u32, u64, u64)> = CHANGES[0].rows();
    for cpu in [1, 2] {
        let record = OUTCOME.read(&format!("cpu{cpu}.txt"))?;
        let pid: u32 = record.split(' ').next().unwrap_or_default().parse()?;
        let burner = burners.iter().find(|burner| burner.0 == pid);
        assert!(
            burner.is_some_and(|b| b.1 == cpu && b.3 >= 5),
            "{pid}: {burners:?}"
        );
    }
    let losses = [("new CPUs".to_owned(), 2), ("new GPUs".to_owned(), 1)];
    assert_eq!(CHANGES[1].rows::<(String, u64)>(), losses);
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_time_namespace_leaves_the_trace_on_one_clock() -> Result<()> {
    const OFFSET_NS: u64 = 1_000_000 * 1_000_000_000;
    let record = OUTCOME.read("cpu1.txt")?;
    let (pid, began) = record.trim().split_once(' ').context("no record")?;
    let (pid, began) = (pid.parse::<u32>()?, began.parse::<u64>()? - OFFSET_NS);
    let burners: Vec<(u32, u32, u64, u64)> = CHANGES[0].rows();
    let first_sample = burners.iter().find(|b| b.0 == pid).context("no samples")?.2;
    assert!(CHANGES[5].scalar::<u64>() < began && began < first_sample);
    assert!(first_sample - began < 5_000_000_000);
    assert!(!OUTCOME.read("changes.txt")?.contains("too late"));
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_driver_that_is_loaded_late_has_every_job_recorded_with_its_stack() -> Result<()> {
    let traced: Vec<(u64, u64)> = CHANGES[2].rows();
    let jobs = columns("late.tsv", ["context", "seqno"])?;
    assert_eq!(jobs.len(), 20);
    for [context, seqno] in jobs {
        assert!(
            traced.contains(&(context, seqno)),
            "{context}:{seqno} in {traced:?}"
        );
    }
    assert_eq!(
        report("changes.pftrace")?["devices"][1]["driver"],
        "mock_scheduler"
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn top_takes_up_a_late_driver_and_counts_all_of_a_long_wait() -> Result<()> {
    let (mut late_jobs, mut waited_ns) = (0, 0);
    for line in OUTCOME.read("top.json")?.lines() {
        let interval: Value = serde_json::from_str(line)?;
        let engines = interval["engines"].as_array().into_iter().flatten();
        let late = engines.filter(|engine| engine["name"] == "ring0");
        late_jobs += late.filter_map(|e| e["jobs"].as_u64()).sum::<u64>();
        let waiter = process(&interval, "gpu-load");
        waited_ns += waiter.and_then(|p| p["gpu_wait_ns"].as_u64()).unwrap_or(0);
    }
    assert_eq!(late_jobs, 20);
    assert!(
        (1_800_000_000..2_600_000_000).contains(&waited_ns),
        "{waited_ns}"
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn ten_thousand_children_are_each_followed() {
    assert_eq!(CHANGES[3].scalar::<u64>(), 1 + 10_000);
}

#[test]
#[ignore = "boots a guest"]
fn a_reused_pid_is_two_processes() -> Result<()> {
    let summary = report("changes.pftrace")?;
    for line in OUTCOME.read("reuse.txt")?.lines() {
        let [name, pid, cpu_ns] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}");
        };
        let process = process(&summary, name).context(name.to_owned())?;
        assert_eq!(process["pid"].to_string(), pid);
        let (traced, cpu_ns) = (process["cpu_ns"].as_f64().unwrap(), cpu_ns.parse()?);
        assert_near(name, traced, cpu_ns, 0.3 * cpu_ns);
    }
    assert_eq!(CHANGES[4].column::<String>("name"), ["first", "second"]);
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn the_self_test_agrees_with_the_drivers_pmu_on_a_known_load() -> Result<()> {
    assert_said("self-test", &["(i915): the trace agrees", "status 0"]);
    let said = OUTCOME.read("self-test.txt")?;
    let traced = said
        .lines()
        .find_map(|line| line.strip_prefix("    traced "));
    let percent = traced.and_then(|line| line.split_whitespace().next());
    assert_near("load", percent.context("no figure")?.parse()?, 60.0, 10.0);
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_killed_tracer_leaves_no_program_and_no_probe() -> Result<()> {
    let read = |name| OUTCOME.read(name);
    let (before, during) = (read("before-recording.txt")?, read("while-recording.txt")?);
    assert!(before.starts_with("0\n"), "{before}");
    assert!(
        before.lines().zip(during.lines()).all(|(a, b)| a != b),
        "{during}"
    );
    assert_eq!(read("after-kill.txt")?, before);
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn the_flight_recorder_samples_under_a_limit_below_the_rate_of_its_bursts() -> Result<()> {
    let trace = OUTCOME.path("low-rate.pftrace");
    let samples = query(trace, &["select count(*) from perf_sample"])?;
    assert!(samples[0].scalar::<u64>() > 20);
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_disk_that_fills_up_is_named_and_leaves_a_readable_trace() -> Result<()> {
    assert_said("full-disk", &["No space left", "readable", "status 1"]);
    let summary = report("full.pftrace")?;
    assert!(summary["complete"] == false && process(&summary, "gpu-load").is_some());
    let switches = query(
        OUTCOME.path("full.pftrace"),
        &["select count(*) from sched"],
    )?;
    assert!(switches[0].scalar::<u64>() > 0);
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn two_capabilities_are_enough_to_record_also_under_integrity_lockdown() -> Result<()> {
    assert_said("paranoid", &["perf_event_paranoid=2", "status 1"]);
    assert_said("capable", &["nothing was lost", "status 0"]);
    let summary = report("capable.pftrace")?;
    let functions = &process(&summary, "storm").context("no target")?["functions"];
    assert!(functions.to_string().contains("\"burn\""), "{functions}");
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn a_kernel_that_withholds_something_is_met_with_the_cause_and_the_fix() {
    assert_said(
        "no-module-btf",
        &["skipping i915", "CONFIG_DEBUG_INFO_BTF_MODULES", "status 0"],
    );
    assert_said(
        "packaged-driver",
        &[
            "skipping i915",
            "skipping gpu-memory",
            "DKMS",
            "pahole",
            "status 0",
        ],
    );
    assert_said("lockdown", &["lockdown=integrity", "status 1"]);
}
