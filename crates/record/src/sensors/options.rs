//! The counter options of a recording.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gputrace_counters::{SampleType, Selection};
use gputrace_trace::Nanos;

use super::Catalogue;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Counters to record: names, globs, default or none. `gputrace counters list` shows them
    #[arg(
        long = "counters",
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "default"
    )]
    pub names: Vec<String>,
    /// Time between counter values
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_interval)]
    pub counter_interval: Duration,
    /// Add the derived counters of a file: TOML, Intel's metric XML or GPUPerfAPI's .txt
    #[arg(long, value_name = "FILE")]
    pub definitions: Vec<PathBuf>,
}

impl Options {
    pub fn interval_ns(&self) -> Nanos {
        self.counter_interval.into()
    }

    /// What each device of this machine is to record.
    pub fn select(&self) -> Result<Vec<Selection>> {
        let catalogue = Catalogue::for_names(Path::new("/sys"), &self.definitions, &self.names)?;
        let mut selections = catalogue.select(&self.names, SampleType::in_recording)?;
        // A thread's ratio over a whole recording follows from its counts, not from its ratios.
        for selection in selections.iter_mut().filter(|s| s.has(SampleType::Thread)) {
            selection.chosen = (0..selection.scope.entries.len()).collect();
        }
        Ok(selections)
    }
}

/// Reads a sampling interval such as `10ms`.
pub fn parse_interval(text: &str) -> Result<Duration> {
    let interval = gputrace_trace::text::time(text).context("give a time such as 10ms or 1s")?;
    let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
    ensure!(allowed.contains(&interval), "it must be between 1ms and 1h");
    Ok(interval)
}
