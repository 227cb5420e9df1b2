//! One list of a snapshot as CSV. Its columns are fields of the JSON, and unknown is an empty cell.

use std::io::{self, Write};

use gputrace_trace::Pid;
use gputrace_trace::text::printable;
use serde::Serialize;
use serde_json::Value;

use crate::summary::Snapshot;
use crate::summary::snapshot::Process;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum List {
    Processes,
    Engines,
    Threads,
    Functions,
    Jobs,
    Kernels,
    Counters,
    Spans,
    Scopes,
    Groups,
    /// A row for each frame, under PresentMon's column names
    Frames,
}

const PERCENTILES: &str = "queue.mean_ns queue.p50_ns queue.p90_ns queue.p99_ns queue.max_ns \
    run.mean_ns run.p50_ns run.p90_ns run.p99_ns run.max_ns";

const SCOPES: &str = "pid process kind category group name calls cut_calls total_ns exclusive_ns \
    per_call_ns per_frame.frames per_frame.average_ns per_frame.min_ns per_frame.max_ns \
    per_frame.spike_percent per_frame.exclusive_ns per_frame.exclusive_max_ns per_frame.calls \
    cpu_ns runnable_ns blocked_ns gpu_ns counts p99_ns max_ns";

#[derive(Serialize)]
struct OfProcess<'a, T> {
    pid: Pid,
    process: &'a str,
    #[serde(flatten)]
    part: &'a T,
}

fn parts<'a, T: 'a>(
    snapshot: &'a Snapshot,
    parts: fn(&Process) -> &[T],
) -> impl Iterator<Item = OfProcess<'a, T>> {
    snapshot.processes.iter().flat_map(move |process| {
        parts(process).iter().map(|part| OfProcess {
            pid: process.pid,
            process: &process.name,
            part,
        })
    })
}

pub fn write(snapshot: &Snapshot, list: List, output: &mut dyn Write) -> io::Result<()> {
    match list {
        List::Processes => {
            let columns = format!(
                "pid name cpu_ns samples gpu_jobs gpu_ns gpu_wait_ns blocked_ns {PERCENTILES} \
                 queueing.engine_ns queueing.dependency_ns"
            );
            write_rows(&columns, &snapshot.processes, output)
        }
        List::Engines => {
            let columns = format!("device name jobs failed_jobs busy_ns {PERCENTILES}");
            write_rows(&columns, &snapshot.engines, output)
        }
        List::Threads => {
            let columns = "pid process tid name cpu_ns samples gpu_jobs gpu_wait_ns blocked_ns";
            write_rows(columns, parts(snapshot, |process| &process.threads), output)
        }
        List::Functions => {
            let columns = "pid process name module self_samples total_samples";
            write_rows(
                columns,
                parts(snapshot, |process| &process.functions),
                output,
            )
        }
        List::Jobs => {
            let columns = "id device engine pid name start_ns run_ns queue_ns cut error";
            write_rows(columns, &snapshot.longest_jobs, output)
        }
        List::Kernels => {
            let columns = "name kind count total_ns run.mean_ns run.p50_ns run.p99_ns run.max_ns";
            write_rows(columns, &snapshot.kernels, output)
        }
        List::Counters => {
            let columns = "device pid tid name unit readings mean min max last total limit";
            write_rows(columns, &snapshot.counters, output)
        }
        // A snapshot has only their sums.
        List::Frames => Err(io::Error::other("frames are listed by `FrameLog`")),
        List::Scopes => write_rows(SCOPES, &snapshot.scopes, output),
        List::Groups => write_rows(SCOPES, &snapshot.groups, output),
        List::Spans => write_rows(
            "category name pid process count total_ns bytes",
            &snapshot.spans,
            output,
        ),
    }
}

/// `columns` are paths into each row, apart by spaces.
pub fn write_rows(
    columns: &str,
    rows: impl IntoIterator<Item = impl Serialize>,
    output: &mut dyn Write,
) -> io::Result<()> {
    // The csv crate's own conversion would hide a closed pipe.
    let to_io = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(output);
    let columns = columns.split_whitespace();
    writer
        .write_record(columns.clone().map(|column| column.replace('.', "_")))
        .map_err(to_io)?;
    for row in rows {
        let row = serde_json::to_value(row)?;
        let cells = (columns.clone())
            .map(|column| cell(column.split('.').fold(&row, |value, key| &value[key])));
        writer.write_record(cells).map_err(to_io)?;
    }
    writer.flush()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(text))
        }
        Value::String(text) => printable(text).into(),
        other => other.to_string(),
    }
}
