//! `cargo xtask bench`: gputrace beside its peers, on the same work in one run.

mod figures;
mod frames;
mod guest;
mod host;
mod programs;
mod python;
mod replay;
mod scopes;
mod timed;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::figures::Row;
pub use self::scopes::scopes_cargo;
use crate::command::{cargo, is_root, run as run_command};
use crate::{paths, setup};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Benchmark {
    /// A storm of context switches, beside perf
    Switches,
    /// Stacks without frame pointers, beside perf
    Stacks,
    /// A sample with Python frames, beside one without
    Python,
    /// Recording `true`, beside perf
    Start,
    /// The time taken from a busy loop at 60 fps, beside perf
    Loop,
    /// The most that a flight dump takes from a frame of that loop, beside no tracer
    Dump,
    /// glmark2's frame rate, beside no tracer
    Frames,
    /// Anonymous memory over a long recording
    Memory,
    /// The user-space pipeline on replayed events, and its growth
    Pipeline,
    /// A large trace, beside Perfetto's trace processor
    Report,
    /// The SDK's scopes, beside microprofile and Tracy
    Scopes,
    /// In a guest: samply and top
    Guest,
    /// In a guest: a GPU job, beside trace-cmd
    Jobs,
    /// In a guest with two GPUs: the default options on the busy loop, and the time to attach
    Defaults,
    /// In guests: each eBPF program's run time and size
    Programs,
}

#[derive(clap::Args)]
pub struct Options {
    /// Rounds of each benchmark; contestants take turns within a round
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(5..))]
    repeats: u32,
    /// Only check that they run: the dev profile, one round, a twentieth of the work
    #[arg(long, conflicts_with = "repeats")]
    once: bool,
    /// [default: all]
    benchmarks: Vec<Benchmark>,
}

struct Bench {
    /// Where cargo put the profile's programs.
    built: PathBuf,
    repeats: u32,
    once: bool,
    scratch: tempfile::TempDir,
}

impl Bench {
    fn gputrace(&self) -> PathBuf {
        self.built.join("gputrace")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// How much of some work to do.
    fn scaled(&self, full: u64) -> u64 {
        if self.once { full.div_ceil(20) } else { full }
    }

    fn rounds<T>(&self, mut round: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        (0..self.repeats).map(|_| round()).collect()
    }
}

/// Prints a Markdown table. Fails if a run fails or a measured one loses events, never because of a time.
pub fn run(options: &Options) -> Result<()> {
    ensure!(is_root()?, "the benchmarks trace, so they need root");
    setup::install_packages(&[setup::Purpose::Host, setup::Purpose::Bench])?;
    let (profile, folder) = if options.once {
        ("dev", "debug")
    } else {
        ("release", "release")
    };
    run_command(cargo().args([
        "build",
        "--package",
        "gputrace",
        "--bins",
        "--example",
        "replay",
        "--profile",
        profile,
    ]))?;
    let bench = Bench {
        built: paths::target().join(folder),
        repeats: if options.once { 1 } else { options.repeats },
        once: options.once,
        scratch: tempfile::tempdir()?,
    };
    println!("{}", Row::HEADING);
    for benchmark in Benchmark::value_variants() {
        if !options.benchmarks.is_empty() && !options.benchmarks.contains(benchmark) {
            continue;
        }
        let rows = match benchmark {
            Benchmark::Switches => host::switches(&bench),
            Benchmark::Stacks => host::stacks(&bench),
            Benchmark::Python => python::sample(&bench),
            Benchmark::Start => host::start(&bench),
            Benchmark::Loop => frames::busy_loop(&bench),
            Benchmark::Dump => frames::dump(&bench),
            Benchmark::Frames => frames::glmark2(&bench),
            Benchmark::Memory => host::memory(&bench),
            Benchmark::Pipeline => replay::pipeline(&bench),
            Benchmark::Report => replay::report(&bench),
            Benchmark::Scopes => scopes::scopes(&bench),
            Benchmark::Guest => guest::all(&bench),
            Benchmark::Jobs => guest::jobs(&bench),
            Benchmark::Defaults => guest::defaults(&bench),
            Benchmark::Programs => programs::all(&bench),
        };
        rows?.iter().for_each(|row| println!("{row}"));
    }
    Ok(())
}
