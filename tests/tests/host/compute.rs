//! `import` and `report` on whole captures from real GPUs. The figures are those of the data's notes.

use std::path::Path;
use std::process::Command;

use gputrace_tests::{gputrace, query_clean, shared_data};
use serde_json::Value;
use tempfile::TempDir;
use xtask::command::output;

const KINETO: &str = "kineto/mi300x-bert.json.gz";

/// A folder in which the file has become `gputrace.pftrace`.
fn import(name: &str) -> Option<TempDir> {
    let (file, folder) = (shared_data(name)?, TempDir::new().unwrap());
    output(
        Command::new(gputrace())
            .arg("import")
            .arg(file)
            .current_dir(&folder),
    )
    .unwrap();
    Some(folder)
}

fn run(folder: &Path, arguments: &str) -> String {
    output(
        Command::new(gputrace())
            .args(arguments.split(' '))
            .current_dir(folder),
    )
    .unwrap()
}

fn json(folder: &Path, arguments: &str) -> Value {
    serde_json::from_str(&run(folder, arguments)).unwrap()
}

/// The sum of a field over the rows in which `key` is `value`.
fn sum(rows: &Value, [key, value]: [&str; 2], field: &str) -> u64 {
    let rows = rows
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row[key] == value);
    rows.map(|row| row[field].as_u64().unwrap()).sum()
}

/// Of the one GPU that was used.
fn split(report: &Value) -> [u64; 4] {
    let mut devices = report["devices"].as_array().unwrap().iter();
    let device = devices.find(|device| device["busy_ns"] != 0).unwrap();
    ["compute_ns", "communication_ns", "copy_ns", "idle_ns"]
        .map(|field| device[field].as_u64().unwrap())
}

#[test]
fn rocprofv3s_json_of_a_training_job_shows_a_gpu_that_hardly_computes() {
    let Some(folder) = import("rocprofv3/mi350x_results.json.gz") else {
        return;
    };
    let report = json(folder.path(), "report -f json");
    let kernels = &report["kernels"];
    assert_eq!(kernels.as_array().unwrap().len(), 80);
    assert_eq!(
        ["count", "total_ns"].map(|field| sum(kernels, ["kind", "kernel"], field)),
        [43_915, 4_441_741_378]
    );
    assert_eq!(
        split(&report),
        [
            281_681_933,
            3_951_430_401,
            0,
            15_122_023_494 - 4_233_112_334
        ]
    );
}

#[test]
fn pytorchs_trace_has_its_kernels_calls_step_and_python_stacks() {
    let Some(folder) = import(KINETO) else {
        return;
    };
    let report = json(folder.path(), "report -f json");
    let counts = ["kernel", "copy"].map(|kind| sum(&report["kernels"], ["kind", kind], "count"));
    assert_eq!(counts, [60, 1]);
    assert_eq!(split(&report)[..3], [388_344, 0, 390_748 - 388_344]);
    assert_eq!(report["duration_ns"], split(&report).iter().sum::<u64>());
    let calls = ["hip", "operator", "python"]
        .map(|group| sum(&report["scopes"], ["group", group], "calls"));
    assert_eq!(calls, [161, 519, 1389]);
    assert_eq!(
        sum(&report["groups"], ["group", "operator"], "gpu_ns"),
        390_748
    );
    assert_eq!(report["processes"][0]["frames"]["count"], 1);

    let stacks = run(folder.path(), "report --stacks gpu");
    assert!(
        stacks
            .lines()
            .all(|stack| stack.contains(";forward;") && stack.contains(";aten::")),
        "{stacks}"
    );
    // The model has four layers.
    let layers = run(folder.path(), "report -f json --frame-scope *BertLayer_?");
    let layers: Value = serde_json::from_str(&layers).unwrap();
    assert_eq!(layers["processes"][0]["frames"]["count"], 4);
}

#[test]
#[ignore = "needs root and set-up"]
fn perfetto_reads_pytorchs_trace_whole() {
    let Some(folder) = import(KINETO) else {
        return;
    };
    let query = "select count(*), sum(dur), (select count(*) from flow), \
        (select count(*) from slice where category in ('api', 'scope', 'function')) \
        from slice where category = 'gpu.job'";
    let tables = query_clean(folder.path().join("gputrace.pftrace"), &[query]).unwrap();
    assert_eq!(
        tables[0].row::<(u64, u64, u64, u64)>(),
        (61, 390_748, 61, 161 + 519 + 1389 + 1)
    );
}
