//! `gputrace report` against Perfetto's own reading of the same file.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use xtask::command::output;

use crate::{gputrace, query_clean};

const TOTALS: &str = "select count(*), sum(dur), (select count(*) from perf_sample),
        (select sum(dur) from slice where category = 'gpu.wait')
    from slice where category = 'gpu.job'";

/// For a whole trace that has jobs, samples and waits, and no jobs that overlap on an engine.
#[track_caller]
pub fn assert_report_matches_sql(trace: &Path) {
    let mut report = Command::new(gputrace());
    report.args(["report", "--format", "json"]).arg(trace);
    let report: Value = serde_json::from_str(&output(&mut report).unwrap()).unwrap();
    let sum = |list: &str, field: &str| -> u64 {
        let rows = report[list].as_array().unwrap();
        rows.iter().filter_map(|row| row[field].as_u64()).sum()
    };
    let reported = (
        sum("engines", "jobs"),
        sum("engines", "busy_ns"),
        sum("processes", "samples"),
        sum("processes", "gpu_wait_ns"),
    );
    assert_eq!(report["complete"], true);
    assert_eq!(reported, query_clean(trace, &[TOTALS]).unwrap()[0].row());
}
