//! `gputrace merge`: several hosts' traces as one.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::record::output::Output;
use super::say;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Recordings, and other tools' Perfetto traces
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The trace to write, or - for standard output. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "merged.pftrace")]
    output: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (mut output, file) = Output::create(&self.output, &self.files)?;
        let names: Vec<_> = (self.files.iter().map(|path| path.display().to_string())).collect();
        let open = |position: usize| {
            let path = &self.files[position];
            ensure!(
                path.metadata()?.is_file(),
                "it is not a file; save the trace in one first"
            );
            Ok(BufReader::with_capacity(1 << 16, File::open(path)?))
        };
        let notes = gputrace_trace::merge::merge(&names, open, file)?;
        output.commit()?;
        notes.iter().for_each(say);
        output.announce();
        Ok(())
    }
}
