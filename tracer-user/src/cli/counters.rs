//! `gputrace counters`: browse the catalogue, and read counters outside a recording.

mod decode;
mod describe;
mod sample;

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use gputrace_counters::Kind;
use gputrace_record::sensors::Catalogue;
use gputrace_trace::text::printable;

/// List, explain, sample and decode counters
#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Add the derived counters of a file: TOML, Intel's metric XML or GPUPerfAPI's .txt
    #[arg(long, global = true, value_name = "FILE")]
    definitions: Vec<PathBuf>,
    /// Where sysfs is mounted, or a copy of its class/drm folder
    #[arg(long, global = true, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
}

#[derive(clap::Subcommand, Debug)]
enum Action {
    /// List the counters of each device
    List {
        /// Only those that match these globs
        #[arg(value_name = "NAME", value_delimiter = ',')]
        names: Vec<String>,
        /// Only these kinds
        #[arg(long, value_delimiter = ',')]
        kind: Vec<Kind>,
        /// Also those that have no source on this machine
        #[arg(long)]
        all: bool,
    },
    /// Explain a counter: its formula, and what it needs
    Info {
        /// A name or a glob
        name: String,
    },
    /// Read counters now
    Sample(sample::Args),
    /// Decode a saved gpu_metrics table, or derive counters from a .json file of raw values
    Decode {
        file: PathBuf,
        /// Print the table's fields unscaled, under the kernel's names
        #[arg(long)]
        raw: bool,
    },
}

impl Args {
    pub fn run(self) -> Result<()> {
        let catalogue = || {
            let root = self.sysfs.display();
            ensure!(
                self.sysfs.is_dir(),
                "{root} is not a folder; give --sysfs a sysfs mount"
            );
            Catalogue::discover(&self.sysfs, &self.definitions)
        };
        let mut output = Output {
            writer: BufWriter::new(std::io::stdout().lock()),
            json: self.json,
        };
        match &self.action {
            Action::List { names, kind, all } => {
                describe::list(&catalogue()?, names, kind, *all, &mut output)
            }
            Action::Info { name } => describe::info(&catalogue()?, name, &mut output),
            Action::Sample(args) => args.run(&catalogue()?, &mut output),
            Action::Decode { file, raw } => decode::run(file, *raw, &self.definitions, &mut output),
        }?;
        Ok(output.writer.flush()?)
    }
}

struct Output {
    writer: BufWriter<std::io::StdoutLock<'static>>,
    json: bool,
}

impl Output {
    /// Names and descriptions come from files, and must not drive the terminal.
    fn line(&mut self, text: &str) -> Result<()> {
        Ok(writeln!(self.writer, "{}", printable(text.trim_end()))?)
    }

    fn object(&mut self, value: &impl serde::Serialize) -> Result<()> {
        Ok(writeln!(self.writer, "{}", serde_json::to_string(value)?)?)
    }
}
