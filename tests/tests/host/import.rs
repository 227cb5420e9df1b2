//! `gputrace import` on AMD's own examples, and `record --rocprof` with a stand-in for rocprofv3.

use std::fs;
use std::path::Path;
use std::process::Command;

use gputrace_tests::{compile, gputrace, query_clean, shared_data};
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::{cache, command::output, paths};

/// The rows, the sum of their durations and that of SQ_WAVES, as the data's notes give them.
const STATED: [(&str, u64, u64, u64); 16] = [
    ("2024-07_hip_api_trace", 8, 972_177_644, 0),
    ("2024-07_kernel_trace", 1, 66_760, 0),
    ("2024-07_memory_copy_trace", 2, 1_145_680, 0),
    ("2024-08_counter_collection", 1, 0, 65_536),
    ("2024-08_kernel_trace", 7, 795_453, 0),
    ("2024-09_counter_collection", 7, 0, 114_688),
    ("2024-10_agent_info", 0, 0, 0),
    ("2024-10_counter_collection", 7, 169_120, 114_688),
    ("2025-03_kernel_trace", 8, 93_334, 0),
    ("2025-03_memory_copy_trace", 4, 402_766, 0),
    ("2025-08_counter_collection", 4, 196_900, 65_536),
    ("2025-08_hip_api_trace", 17, 476_345_901, 0),
    ("2025-08_kernel_trace", 9, 96_160, 0),
    ("2025-08_marker_api_trace", 5, 4_962_639, 0),
    ("2025-08_memory_copy_trace", 4, 329_162, 0),
    ("2025-08_rocpd_hip_api_trace", 13, 173_915_064, 0),
];

fn import(input: &Path, trace: &Path) -> Value {
    output(
        Command::new(gputrace())
            .arg("import")
            .arg(input)
            .arg("-o")
            .arg(trace),
    )
    .unwrap();
    report(trace)
}

pub fn report(trace: &Path) -> Value {
    let mut command = Command::new(gputrace());
    serde_json::from_str(&output(command.args(["report", "-f", "json"]).arg(trace)).unwrap())
        .unwrap()
}

fn sum(list: &Value, figure: impl Fn(&Value) -> Option<f64>) -> u64 {
    list.as_array()
        .unwrap()
        .iter()
        .filter_map(figure)
        .sum::<f64>() as u64
}

#[test]
#[ignore = "needs root and set-up"]
fn every_layout_gives_the_stated_rows_and_sums() {
    let Some(data) = shared_data("rocprofv3") else {
        return;
    };
    let mut tables = cache::files_under(&data).unwrap();
    tables.retain(|file| file.extension().is_some_and(|ending| ending == "csv"));
    assert_eq!(tables.len(), STATED.len());
    let folder = TempDir::new().unwrap();
    let trace = folder.path().join("trace");
    for (name, rows, ns, waves) in STATED {
        let report = import(&data.join(format!("{name}.csv")), &trace);
        let both = |field: &str| {
            ["kernels", "spans"].map(|list| sum(&report[list], |row| row[field].as_f64()))
        };
        let counted = sum(&report["kernels"], |row| {
            Some(row["counters"]["SQ_WAVES"].as_f64()? * row["count"].as_f64()?)
        });
        let seen = (
            both("count").iter().sum(),
            both("total_ns").iter().sum(),
            counted,
        );
        assert_eq!(seen, (rows, ns, waves), "{name}");
    }

    let report = import(&data, &trace);
    let vega = json!({"bus_id": "0000:2f:00.0", "name": "Radeon RX Vega", "driver": "amdgpu", "counters": {"SQ_WAVES": 16384.0}});
    let mut devices = report["devices"].as_array().unwrap().iter();
    let fields = || vega.as_object().unwrap().iter();
    assert!(devices.any(|device| fields().all(|(name, value)| device[name] == *value)));
    let times = report["kernels"].as_array().unwrap().iter();
    assert!(
        times
            .map(|kernel| kernel["total_ns"].as_u64())
            .rev()
            .is_sorted()
    );
    let sums = "select count(*), sum(dur), (select cast(sum(value) as int) from counter), \
                (select count(*) from flow) from slice";
    let add = |sum: (u64, u64, u64, u64), (_, rows, ns, waves)| {
        (sum.0 + rows, sum.1 + ns, sum.2 + waves, 0)
    };
    // The folder also holds a training job's JSON.
    let expected = STATED.into_iter().fold((43_915, 4_441_741_378, 0, 0), add);
    assert_eq!(
        query_clean(&trace, &[sums]).unwrap()[0].row::<(u64, u64, u64, u64)>(),
        expected
    );
}

#[test]
#[ignore = "needs root and set-up"]
fn a_bad_row_is_reported_with_its_file_and_line_and_nothing_is_written() {
    let folder = TempDir::new().unwrap();
    let rows = "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n\
                HIP_RUNTIME_API,hipFree,1,1,1,10,20\nHIP_RUNTIME_API,hipFree,1,1,2,30,oops\n";
    fs::write(folder.path().join("calls.csv"), rows).unwrap();
    let mut command = Command::new(gputrace());
    let result = command
        .args(["import", "calls.csv"])
        .current_dir(&folder)
        .output()
        .unwrap();
    let message = String::from_utf8(result.stderr).unwrap();
    assert_eq!(result.status.code(), Some(1));
    assert!(
        message.contains("calls.csv: line 3: End_Timestamp is `oops`"),
        "{message}"
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
#[ignore = "needs root and set-up"]
fn a_containers_dispatches_flow_from_the_threads_that_launched_them() {
    let folder = TempDir::new().unwrap();
    let runtime = compile(
        "libamdhip64.so.6",
        &["rocprof/runtime.c"],
        &["-shared", "-fPIC"],
    );
    let launcher = compile(
        "launcher",
        &["rocprof/launcher.c"],
        &["-Wl,--no-as-needed", runtime.to_str().unwrap()],
    );
    let stand_in = paths::workspace().join("tests/workloads/rocprof");
    let result = Command::new(gputrace())
        .args(["record", "--sched", "target", "--rocprof"])
        .args(["--counters", "default,kernel.vector_*,TCC_HIT_sum", "--"])
        .arg(&launcher)
        .env("PATH", format!("{}:/usr/bin", stand_in.display()))
        .current_dir(&folder)
        .output()
        .unwrap();
    assert_eq!(result.status.code(), Some(3), "{result:?}");
    let options = fs::read_to_string(folder.path().join("options.txt")).unwrap();
    assert!(
        options.contains("--pmc SQ_INSTS_VALU SQ_WAVES TCC_HIT_sum -- "),
        "{options}"
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);

    let trace = folder.path().join("gputrace.pftrace");
    let flows = "select thread.name, job.name, count(*), sum(job.dur) from flow
        join slice job on job.id = slice_in join slice launch on launch.id = slice_out
        join thread_track on thread_track.id = launch.track_id join thread using (utid)
        where extract_arg(launch.arg_set_id, 'debug.stack') glob 'hipLaunchKernel*launch_all*'
        group by 1, 2 order by 1";
    let expected =
        ["first", "second"].map(|name| (name.to_owned(), name.to_owned(), 20, 10_000_000));
    assert_eq!(
        query_clean(&trace, &[flows]).unwrap()[0].rows::<(String, String, u64, u64)>(),
        expected
    );
    let report = report(&trace);
    let calls = report["spans"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|span| span["name"] == "hipLaunchKernel");
    assert_eq!(Vec::from_iter(calls.map(|calls| &calls["count"])), [40]);
    assert_eq!(report["target"], launcher.to_str().unwrap());
    let process = &report["processes"][0];
    assert_eq!(
        (&process["name"], &process["gpu_ns"]),
        (&json!("launcher"), &json!(20_000_000))
    );
    assert_eq!(
        report["kernels"][0]["counters"]["kernel.vector_instructions"],
        25.0
    );
}
