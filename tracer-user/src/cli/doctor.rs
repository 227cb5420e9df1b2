//! `gputrace doctor`: tries every source for real, and writes no trace.

mod self_test;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use self::self_test::SelfTest;
use crate::counters::Options;
use crate::kernel::Unavailable;
use crate::sources::{SOURCES, Sched, Settings, Source};
use crate::text::printable;
use crate::tracer::{Prepared, SourceState};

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
    devices: Vec<DeviceFinding>,
    sources: Vec<SourceFinding>,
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
}

impl SourceFinding {
    fn new(source: &Source, state: SourceState) -> Self {
        let (notes, why) = match state {
            SourceState::Running(notes) => (notes, None),
            SourceState::Skipped(why) => (Vec::new(), Some(why.clone())),
            SourceState::Off => (Vec::new(), None),
        };
        let (reason, fix) = why.map(|why| (why.reason, why.fix)).unzip();
        Self {
            name: source.name,
            summary: source.summary,
            available: reason.is_none(),
            reason,
            fix,
            notes,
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
        let devices = crate::devices::discover(Path::new("/sys")).into_iter();
        let mut findings = Findings {
            version: env!("CARGO_PKG_VERSION"),
            kernel: nix::sys::utsname::uname()?
                .release()
                .to_string_lossy()
                .into(),
            devices: devices
                .map(|gpu| DeviceFinding {
                    bus_id: gpu.bus_id,
                    name: gpu.name,
                    driver: gpu.driver,
                })
                .collect(),
            sources: SOURCES
                .iter()
                .map(|source| SourceFinding::new(source, state(source)))
                .collect(),
            hooks: prepared
                .as_ref()
                .map(Prepared::hook_names)
                .unwrap_or_default(),
            self_test: None,
        };
        drop(prepared);
        let mut passed = Ok(true);
        if self.self_test {
            let tested = super::runtime()?.block_on(SelfTest::run());
            passed = tested.map(|test| findings.self_test.insert(test).has_passed());
        }
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
        } else {
            print(&mut out, &findings)?;
        }
        Ok(match passed.context("the self-test cannot run")? {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        })
    }
}

fn print(out: &mut impl Write, findings: &Findings) -> io::Result<()> {
    writeln!(
        out,
        "gputrace {} on Linux {}",
        findings.version,
        printable(&findings.kernel)
    )?;
    for gpu in &findings.devices {
        writeln!(
            out,
            "{}",
            printable(&format!(
                "GPU {}: {} ({})",
                gpu.bus_id, gpu.name, gpu.driver
            ))
        )?;
    }
    writeln!(
        out,
        "{}",
        if findings.devices.is_empty() {
            "No GPU found\n"
        } else {
            ""
        }
    )?;
    let width = findings
        .sources
        .iter()
        .map(|source| source.name.len())
        .max()
        .unwrap_or(0);
    for source in &findings.sources {
        let mark = if source.available { "yes" } else { "no" };
        writeln!(out, "{mark:4}{:width$}  {}", source.name, source.summary)?;
        let why = source
            .reason
            .iter()
            .zip(&source.fix)
            .map(|(reason, fix)| format!("{reason}; {fix}"));
        for line in why.chain(source.notes.iter().cloned()) {
            writeln!(out, "{:4}{:width$}    {}", "", "", printable(&line))?;
        }
    }
    (findings.self_test.iter()).try_for_each(|test| write!(out, "\n{test}"))
}
