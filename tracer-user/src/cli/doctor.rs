//! `gputrace doctor`: tries every source for real, and writes no trace.

mod self_test;
mod verdict;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueEnum;
use gputrace_record::kernel::Unavailable;
use gputrace_record::sensors::Options;
use gputrace_record::sources::{self, Sched, Settings, Source};
use gputrace_record::tracer::{Prepared, SourceState};
use gputrace_record::vendor::Library;
use gputrace_trace::text::printable;
use serde::Serialize;

use self::self_test::SelfTest;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also trace the GPUs for 3 s, and compare their busy time with the hardware's own figure
    #[arg(long)]
    self_test: bool,
}

#[derive(Serialize)]
struct Findings {
    version: &'static str,
    kernel: String,
    /// What can be traced here, in a sentence for each GPU.
    verdict: Vec<String>,
    devices: Vec<DeviceFinding>,
    sources: Vec<SourceFinding>,
    libraries: Vec<SourceFinding>,
    /// Each program that attached, and where.
    hooks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    self_test: Option<SelfTest>,
}

#[derive(Serialize)]
struct DeviceFinding {
    bus_id: String,
    name: String,
    driver: String,
}

#[derive(Serialize)]
struct SourceFinding {
    name: &'static str,
    summary: &'static str,
    available: bool,
    reason: Option<String>,
    fix: Option<String>,
    notes: Vec<String>,
    /// It is for a driver, hardware or a library that this machine lacks.
    absent: bool,
}

impl SourceFinding {
    fn why_not(&self) -> Option<String> {
        Some(format!("{}; {}", self.reason.as_ref()?, self.fix.as_ref()?))
    }

    fn of_library(&library: &Library) -> Self {
        let (notes, reason) = match gputrace_record::vendor::find(library) {
            Ok(found) => {
                let version = found.version.map(|version| format!(", version {version}"));
                let passed_over = found
                    .rejected
                    .iter()
                    .map(|why| format!("passed over: {why}"));
                let first = found.path + &version.unwrap_or_default();
                ([first].into_iter().chain(passed_over).collect(), None)
            }
            Err(error) => (Vec::new(), Some(format!("{error:#}"))),
        };
        let fix = match library {
            Library::Rocprofiler => "gputrace does not need it".into(),
            _ => format!(
                "install it from ROCm, or give --library {}=PATH",
                library.name()
            ),
        };
        Self {
            name: library.name(),
            summary: library.summary(),
            available: reason.is_none(),
            absent: reason
                .as_ref()
                .is_some_and(|reason| reason.ends_with("is not installed")),
            fix: reason.is_some().then_some(fix),
            reason,
            notes,
        }
    }

    fn new(source: &Source, state: SourceState) -> Self {
        let (notes, why) = match state {
            SourceState::Running(notes) => (notes, None),
            SourceState::Skipped(why) => (Vec::new(), Some(why.clone())),
            SourceState::Off => (Vec::new(), None),
        };
        let absent = why.as_ref().is_some_and(|why| why.absent);
        let (reason, fix) = why.map(|why| (why.reason, why.fix)).unzip();
        Self {
            name: source.name,
            summary: source.summary,
            available: reason.is_none(),
            reason,
            fix,
            notes,
            absent,
        }
    }
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let prepared = Prepared::with(
            &Settings {
                sched: Sched::Target,
                counters: Options {
                    names: vec!["default".into(), "cpu.*".into()],
                    ..Settings::default().counters
                },
                ..Settings::default()
            },
            |_| true,
        )
        .map_err(|error| {
            error
                .downcast()
                .unwrap_or_else(|error| Unavailable::unknown_kernel(format!("{error:#}")))
        });
        let state = |source| {
            prepared
                .as_ref()
                .map_or_else(SourceState::Skipped, |prepared| prepared.state(source))
        };
        let devices = gputrace_record::devices::discover(Path::new("/sys")).into_iter();
        let mut findings = Findings {
            version: env!("CARGO_PKG_VERSION"),
            kernel: nix::sys::utsname::uname()?
                .release()
                .to_string_lossy()
                .into(),
            verdict: Vec::new(),
            devices: devices
                .map(|gpu| DeviceFinding {
                    bus_id: gpu.bus_id,
                    name: gpu.name,
                    driver: gpu.driver,
                })
                .collect(),
            sources: sources::all()
                .map(|source| SourceFinding::new(source, state(source)))
                .collect(),
            libraries: (Library::value_variants()
                .iter()
                .map(SourceFinding::of_library))
            .collect(),
            hooks: prepared
                .as_ref()
                .map(Prepared::hook_names)
                .unwrap_or_default(),
            self_test: None,
        };
        drop(prepared);
        findings.verdict = verdict::of(&findings.devices, &findings.sources);
        let mut passed = Ok(true);
        if self.self_test {
            let tested = super::runtime()?.block_on(SelfTest::run());
            passed = tested.map(|test| findings.self_test.insert(test).has_passed());
        }
        let mut out = io::stdout().lock();
        let printed = match self.json {
            true => writeln!(out, "{}", serde_json::to_string_pretty(&findings)?),
            false => print(&mut out, &findings),
        };
        super::until_closed(printed.map_err(Into::into))?;
        Ok(match passed.context("the self-test cannot run")? {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        })
    }
}

fn print(out: &mut impl Write, findings: &Findings) -> io::Result<()> {
    (findings.verdict.iter()).try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    let (version, kernel) = (findings.version, printable(&findings.kernel));
    writeln!(out, "\ngputrace {version} on Linux {kernel}")?;
    let all = findings.sources.iter().chain(&findings.libraries);
    // Where nothing can be traced, every source has the verdict's reason.
    let refusal = verdict::refusal(&findings.sources).map(|source| &source.reason);
    let (folded, shown): (Vec<_>, Vec<_>) = all.partition(|source| {
        !super::is_verbose() && (source.absent || Some(&source.reason) == refusal)
    });
    print_list(out, &shown)?;
    if !folded.is_empty() && refusal.is_none() {
        let names = Vec::from_iter(folded.iter().map(|source| source.name)).join(", ");
        writeln!(out, "\nNot on this machine (-v says why): {names}")?;
    }
    (findings.self_test.iter()).try_for_each(|test| write!(out, "\n{test}"))
}

fn print_list(out: &mut impl Write, sources: &[&SourceFinding]) -> io::Result<()> {
    let width = sources
        .iter()
        .map(|source| source.name.len())
        .max()
        .unwrap_or(0);
    for source in sources {
        let mark = if source.available { "yes" } else { "no" };
        writeln!(out, "{mark:4}{:width$}  {}", source.name, source.summary)?;
        for line in source.why_not().iter().chain(&source.notes) {
            writeln!(out, "{:4}{:width$}    {}", "", "", printable(line))?;
        }
    }
    Ok(())
}
