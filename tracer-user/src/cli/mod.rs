//! The command line. Data goes to standard output; progress and messages to standard error.

pub mod counters;
mod doctor;
mod examples;
mod hosts;
mod import;
mod manuals;
mod merge;
mod open;
mod record;
mod report;
mod steps;
mod sudo;
mod symbolize;
mod top;
mod why;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand, error::ErrorKind};
use gputrace_record::process::say;
use gputrace_record::vendor::{self, Library};
use log::LevelFilter;
use nix::errno::Errno;

use crate::signals::{self, Dispositions};

const WRONG_USAGE: u8 = 2;

/// Where did the time go between the CPU and the GPU?
#[derive(Parser)]
#[command(name = "gputrace", version, after_help = examples::START)]
struct Cli {
    /// Say more: what the loader does, which hooks never fired, why each source is absent
    #[arg(short, long, global = true, help_heading = "Troubleshooting")]
    verbose: bool,
    /// Try this file first for rocm-smi, amd-smi, rocprofiler or rocprofiler-sdk
    #[arg(long, global = true, value_name = "NAME=PATH", value_parser = vendor::parse_path, help_heading = "Troubleshooting")]
    library: Vec<(Library, PathBuf)>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record GPU jobs and CPU activity to a Perfetto trace
    #[command(after_help = examples::RECORD)]
    Record(Box<record::Args>),
    /// Summarise a trace, compare two, or export flame graphs
    #[command(after_help = examples::REPORT)]
    Report(report::Args),
    /// Explain late frames
    #[command(after_help = examples::WHY)]
    Why(why::Args),
    /// Write names from debug files into a trace
    Symbolize(symbolize::Args),
    /// Show a trace in the Perfetto UI
    #[command(after_help = examples::OPEN)]
    Open(open::Args),
    /// Show live who uses the GPU, who waits for it, and in which code
    #[command(after_help = examples::TOP)]
    Top(top::Args),
    /// List, describe, sample and decode counters
    Counters(counters::Args),
    /// Read an ftrace capture, or rocprofv3's or PyTorch's files, into a trace
    Import(import::Args),
    /// Join the traces of several hosts into one
    Merge(merge::Args),
    /// Say what can be traced here; for the rest, why not and the fix
    Doctor(doctor::Args),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Manuals(manuals::Args),
    /// Run a vendor library for the gputrace that started this one
    #[command(hide = true)]
    VendorHelper {
        name: Library,
        path: Option<PathBuf>,
    },
}

pub fn main() -> ExitCode {
    signals::prepare();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // One line says it all; clap would add a paragraph that points to --help.
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let message = error.to_string();
            say(message
                .trim_start_matches("error: ")
                .lines()
                .next()
                .unwrap_or_default());
            return ExitCode::from(WRONG_USAGE);
        }
        Err(error) => error.exit(),
    };
    let level = if cli.verbose {
        LevelFilter::Debug
    } else {
        LevelFilter::Warn
    };
    env_logger::Builder::new()
        .filter_level(LevelFilter::Error)
        .filter_module("gputrace", level)
        .init();
    vendor::configure(cli.library);
    run(cli.command).unwrap_or_else(|error| {
        say(explain(&error));
        ExitCode::FAILURE
    })
}

/// An error with its causes. A resource limit can end any step, so its fix is added here.
fn explain(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    let is = |code| text.contains(Errno::desc(code));
    if is(Errno::EFBIG) {
        text + "; raise the limit on file size with `ulimit -f`"
    } else if is(Errno::EMFILE) {
        text + "; raise the limit on open files with `ulimit -n`"
    } else {
        text
    }
}

fn run(command: Command) -> Result<ExitCode> {
    if let Command::Report(_) | Command::Import(_) | Command::Merge(_) | Command::Symbolize(_) =
        command
    {
        signals::before_ending(record::output::discard_all)?;
    }
    match command {
        Command::Record(args) => runtime()?.block_on(args.run()),
        Command::Report(args) => args.run(),
        Command::Why(args) => until_closed(args.run()).map(|()| ExitCode::SUCCESS),
        Command::Open(args) => runtime()?.block_on(args.run()),
        Command::Top(args) => runtime()?.block_on(args.run()).map(|()| ExitCode::SUCCESS),
        Command::Counters(args) => until_closed(args.run()).map(|()| ExitCode::SUCCESS),
        Command::Import(args) => args.run().map(|()| ExitCode::SUCCESS),
        Command::Merge(args) => args.run().map(|()| ExitCode::SUCCESS),
        Command::Symbolize(args) => args.run().map(|()| ExitCode::SUCCESS),
        Command::VendorHelper { name, path } => {
            // The tracer's mask blocks every signal that could end it.
            Dispositions::default().apply();
            vendor::serve(name, path.as_deref()).map(|()| ExitCode::SUCCESS)
        }
        Command::Doctor(args) => args.run(),
        Command::Manuals(args) => args.run().map(|()| ExitCode::SUCCESS),
    }
}

fn is_verbose() -> bool {
    log::log_enabled!(log::Level::Debug)
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
}

/// For output that is only read: a reader that has had enough, such as `head`, is no failure.
fn until_closed(result: Result<()>) -> Result<()> {
    let is_closed = |error: &anyhow::Error| {
        let kind = (error.downcast_ref().map(io::Error::kind))
            .or_else(|| error.downcast_ref::<serde_json::Error>()?.io_error_kind());
        kind == Some(io::ErrorKind::BrokenPipe)
    };
    match result {
        Err(error) if is_closed(&error) => Ok(()),
        result => result,
    }
}
