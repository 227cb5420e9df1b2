//! `gputrace import`: an ftrace capture as a trace, or a profiler's files as one or as part of one.

mod profiles;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gputrace_analysis::import::{Foreign, Import};
use gputrace_analysis::why::Explaining;
use gputrace_record::ftrace::{self, Input};
use gputrace_record::sources::frame_period;
use gputrace_trace::Nanos;
use gputrace_trace::perfetto::{Reader, Writer};

use super::record::output::{Output, identity};
use super::say;

const READABLE: &str = "gputrace imports PyTorch's profiler traces, rocprofv3's kernels, copies, calls \
    and counters, and ftrace captures";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A trace.dat, or the text of ftrace, trace-cmd or perf script, or PyTorch's profiler traces;
    /// or rocprofv3's database, JSON or CSV files; or folders of those. Each may be compressed. - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Add the profiler's files to this recording of the same run
    #[arg(long, value_name = "TRACE")]
    into: Option<PathBuf>,
    /// The trace to write, or - for standard output. An existing file is kept as FILE.old
    /// [default: TRACE, else gputrace.pftrace]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add the derived counters of a file
    #[arg(long, value_name = "FILE")]
    definitions: Vec<PathBuf>,
    /// In a capture, end a frame at each marker that contains this text
    #[arg(long, value_name = "TEXT")]
    frame_marker: Option<String>,
    /// In a capture, give frames of this length, such as 100ms, to each process that submits jobs
    #[arg(long, value_name = "TIME", value_parser = frame_period, conflicts_with = "frame_marker")]
    frame_every: Option<Nanos>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let path = (self.output.clone().or(self.into.clone())).unwrap_or("gputrace.pftrace".into());
        let files = Import::files(&self.files)?;
        let mut inputs = [files.clone(), self.definitions.clone()].concat();
        // The recording may be the output too, as it then stays whole in FILE.old.
        let is_output =
            |trace: &PathBuf| path != *"-" && identity(trace, "") == identity(&path, "");
        inputs.extend(self.into.clone().filter(|trace| !is_output(trace)));
        let (mut output, file) = Output::create(&path, &inputs)?;
        let named = |file: &Path| file.display().to_string();
        let mut import = Import::default();
        let is_alone = matches!(&self.files[..], [only] if !only.is_dir());
        for path in &files {
            // It may be a pipe, which can be opened only once.
            let input = Input::open(path).with_context(|| named(path))?;
            if input.is_capture() {
                ensure!(
                    is_alone,
                    "{} is an ftrace capture; import each capture on its own",
                    path.display()
                );
                let imported = self.capture(&input, file).with_context(|| named(path))?;
                output.commit()?;
                imported.notes.iter().for_each(say);
                let ftrace::Imported { events, jobs, .. } = imported;
                say(format!("imported {events} events, with {jobs} GPU jobs"));
                output.announce();
                return Ok(());
            }
            match profiles::read(&mut import, path, &input) {
                Err(error) if is_alone && error.is::<Foreign>() => {
                    bail!("{}: {error}; {READABLE}", path.display())
                }
                read => import.skip_if_foreign(path, read)?,
            }
        }
        let import = self.kernels(import, file)?;
        output.commit()?;
        announce(&import);
        output.announce();
        Ok(())
    }

    fn capture(&self, input: &Input, file: File) -> Result<ftrace::Imported> {
        ensure!(
            self.into.is_none() && self.definitions.is_empty(),
            "it is an ftrace capture, and --into and --definitions are for a profiler's files; leave them out"
        );
        let options = ftrace::Options {
            frame_marker: self.frame_marker.clone(),
            frame_every: self.frame_every,
        };
        ftrace::import(input, &options, &mut Explaining::new(Writer::new(file)))
    }

    fn kernels(&self, mut import: Import, file: File) -> Result<Import> {
        ensure!(
            self.frame_marker.is_none() && self.frame_every.is_none(),
            "--frame-marker and --frame-every are for ftrace captures; leave them out"
        );
        if import.is_empty() {
            import.notes.iter().for_each(say);
            bail!(
                "there are no rows to import; run rocprofv3 with --kernel-trace, or PyTorch's profiler"
            );
        }
        let mut writer = profiles::Counting::new(Writer::new(file), import.rows());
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
        Ok(import)
    }
}

pub fn announce(import: &Import) {
    import.notes.iter().for_each(say);
    say(format!("imported {}", import.describe()));
}
