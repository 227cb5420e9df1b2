//! `gputrace import`: rocprofv3's CSV files as a trace, or as part of a recording.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gputrace_analysis::import::Import;
use gputrace_trace::perfetto::{Reader, Writer};

use super::record::output::{Output, identity};
use super::say;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// rocprofv3's CSV files, or folders that hold them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Add them to this recording of the same run
    #[arg(long, value_name = "TRACE")]
    into: Option<PathBuf>,
    /// The trace to write, or - for standard output. An existing file is kept as FILE.old
    /// [default: TRACE, else gputrace.pftrace]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add the derived counters of a file
    #[arg(long, value_name = "FILE")]
    definitions: Vec<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let path = (self.output.or(self.into.clone())).unwrap_or("gputrace.pftrace".into());
        let mut inputs = [Import::files(&self.files)?, self.definitions.clone()].concat();
        // The recording may be the output too, as it then stays whole in FILE.old.
        let is_output =
            |trace: &PathBuf| path != *"-" && identity(trace, "") == identity(&path, "");
        inputs.extend(self.into.clone().filter(|trace| !is_output(trace)));
        let (mut output, file) = Output::create(&path, &inputs)?;
        let mut import = Import::open(&self.files)?;
        ensure!(
            !import.is_empty(),
            "there are no rows to import; run rocprofv3 with --kernel-trace --output-format csv"
        );
        let mut writer = Writer::new(file);
        match &self.into {
            None => import.write(&self.definitions, &mut writer)?,
            Some(trace) => {
                ensure!(
                    trace.is_file(),
                    "--into needs a recording's file, and {} is none",
                    trace.display()
                );
                (import.join(|| Reader::open(trace), &self.definitions, &mut writer))
                    .with_context(|| format!("cannot import into {}", trace.display()))?;
            }
        }
        output.commit()?;
        announce(&import);
        output.announce();
        Ok(())
    }
}

pub fn announce(import: &Import) {
    import.notes.iter().for_each(say);
    say(format!("imported {}", import.describe()));
}
