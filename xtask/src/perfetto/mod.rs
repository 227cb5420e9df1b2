//! The real Perfetto trace processor and UI, as the judges of a trace.
//!
//! ```no_run
//! let tables = xtask::perfetto::query(
//!     "gputrace.pftrace",
//!     &["select count(*) from sched", "select name, dur from slice"],
//! )?;
//! let switches: u64 = tables[0].scalar();
//! let slices: Vec<(String, i64)> = tables[1].rows();
//! # anyhow::Ok(())
//! ```

mod table;
mod tools;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::table::Table;
pub use self::tools::{node, node_modules, playwright_dir, ui_dir};
use crate::command::not_started;

/// Several kinds of dropped packet count only as `info`, and a cut file raises no statistic at all.
const PROBLEMS: &str = "
    select name || ' = ' || value as problem from stats
    where value > 0 and (severity != 'info' or name glob '*tokenizer*' or name in
        ('track_event_parser_errors', 'compact_sched_waking_skipped', 'flow_end_without_start'))
    union all
    select 'no end marker'
    where not exists (select 1 from metadata where name = 'cr-tracer_end' and int_value = 1)";

/// Loads `trace` once, and returns a table for each query.
pub fn query(trace: impl AsRef<Path>, queries: &[&str]) -> Result<Vec<Table>> {
    let lines = run_script("tests/perfetto/sql.cjs", trace.as_ref(), queries)?;
    let tables = queries
        .iter()
        .zip(lines.lines())
        .map(|(sql, line)| Table::parse(sql, line));
    Ok(tables.collect::<Result<_, _>>()?)
}

/// Like [`query`], but an error unless the trace is clean. That saves loading it twice.
pub fn query_clean(trace: impl AsRef<Path>, queries: &[&str]) -> Result<Vec<Table>> {
    let trace = trace.as_ref();
    let mut tables = query(trace, &[&[PROBLEMS], queries].concat())?;
    let problems: Vec<String> = tables.remove(0).column("problem");
    ensure!(
        problems.is_empty(),
        "{} is not clean: {}",
        trace.display(),
        problems.join(", ")
    );
    Ok(tables)
}

/// Panics unless the trace has its end marker and loads with no error and no loss of data.
#[track_caller]
pub fn assert_clean(trace: impl AsRef<Path>) {
    if let Err(error) = query_clean(trace, &[]) {
        panic!("{error:#}");
    }
}

/// What a screenshot shows.
#[derive(Clone, Debug, clap::Args)]
pub struct View {
    #[arg(long, default_value_t = Self::default().width, value_name = "PIXELS")]
    pub width: u32,
    /// [default: as high as the tracks]
    #[arg(long, value_name = "PIXELS")]
    pub height: Option<u32>,
    /// The left edge, from the start of the trace
    #[arg(long, value_name = "SECONDS")]
    pub from: Option<f64>,
    /// The right edge, from the start of the trace
    #[arg(long, value_name = "SECONDS")]
    pub to: Option<f64>,
    /// A query for the `id` of a slice to select, which shows its flows and arguments
    #[arg(long, value_name = "SQL")]
    pub select: Option<String>,
}

impl Default for View {
    fn default() -> Self {
        Self {
            width: 1600,
            height: None,
            from: None,
            to: None,
            select: None,
        }
    }
}

/// Opens `trace` in the Perfetto UI and saves a PNG. It is an error if the UI reports one.
pub fn screenshot(trace: impl AsRef<Path>, png: impl AsRef<Path>, view: &View) -> Result<()> {
    let View {
        width,
        height,
        from,
        to,
        select,
    } = view;
    let view = serde_json::json!({"width": width, "height": height, "from": from, "to": to, "select": select});
    let png = png
        .as_ref()
        .to_str()
        .context("the picture's path is not UTF-8")?;
    run_script(
        "tests/perfetto/screenshot.cjs",
        trace.as_ref(),
        &[png, &view.to_string()],
    )?;
    Ok(())
}

fn run_script(script: &str, trace: &Path, arguments: &[&str]) -> Result<String> {
    ensure!(trace.is_file(), "{} is not a file", trace.display());
    let mut command = node(script)?;
    command.arg(ui_dir()?).arg(trace).args(arguments);
    let output = command.output().with_context(|| not_started(&command))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}: {}",
        trace.display(),
        messages.trim_end()
    );
    eprint!("{messages}");
    Ok(String::from_utf8(output.stdout)?)
}
