//! `gputrace report`: streams a trace into the summary, and writes one view of it.

mod load;

use std::io::{self, BufRead, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use gputrace_analysis::report::compare::{self, Comparison};
use gputrace_analysis::report::frame_log::FrameLog;
use gputrace_analysis::report::late::LateFrames;
use gputrace_analysis::report::look::Look;
use gputrace_analysis::report::{self, csv, flame, hosts, html, pprof, text};
use gputrace_analysis::summary::profile::{Profile, Weight};
use gputrace_analysis::summary::{Options, Snapshot};
use gputrace_stacks::SymbolFolders;
use gputrace_trace::perfetto::Reader;
use gputrace_trace::{Item, Nanos, Pid};
use serde::Serialize;

use self::load::{Loaded, load};
use super::hosts::Opened;
use super::record::output::Output;
use super::say;
use super::steps::FrameScope;

/// A comparison needs the functions that were cold in one of the two traces too.
const COMPARED_FUNCTIONS: usize = 1000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// One list, which --list chooses
    Csv,
    /// A line for each stack, for flame graph tools
    Folded,
    /// A flame graph
    Svg,
    /// For pprof, Pyroscope and Parca
    Pprof,
    /// One offline page: frames and their causes, tables, counters and flame graphs
    Html,
    /// MangoHud's log of the window with the most frames
    Mangohud,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "gz" | "pb" => Some(Self::Pprof),
            "htm" => Some(Self::Html),
            extension => clap::ValueEnum::from_str(extension, false).ok(),
        }
    }

    /// Whether it suits a comparison, and the report on several hosts.
    fn shows_figures(self) -> bool {
        matches!(self, Self::Text | Self::Json | Self::Csv)
    }

    fn shows_stacks(self) -> bool {
        matches!(self, Self::Folded | Self::Svg | Self::Pprof)
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The trace, or - for standard input
    #[arg(default_value = "gputrace.pftrace")]
    file: PathBuf,
    /// [default: by the ending of -o, else text]
    #[arg(short, long, help_heading = "Output")]
    format: Option<Format>,
    /// Write to a file; an existing one is kept as FILE.old
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// What weights the stacks of folded, svg and pprof [default: cpu]
    #[arg(long, value_name = "WEIGHT", conflicts_with_all = ["list", "baseline"], help_heading = "Output")]
    stacks: Option<Weight>,
    /// The list that csv gives [default: processes]
    #[arg(long, conflicts_with = "baseline", help_heading = "Output")]
    list: Option<csv::List>,
    /// Only these processes
    #[arg(
        short,
        long,
        value_name = "PID[,PID]",
        value_delimiter = ',',
        conflicts_with = "baseline",
        help_heading = "Which part"
    )]
    pid: Vec<Pid>,
    /// Only this host of a merged trace
    #[arg(long, value_name = "NAME", help_heading = "Which part")]
    host: Option<String>,
    /// Start this far into the recording, such as 1.5 or 1500ms
    #[arg(long, value_name = "TIME", value_parser = offset, help_heading = "Which part")]
    from: Option<Nanos>,
    /// End this far into the recording
    #[arg(long, value_name = "TIME", value_parser = offset, help_heading = "Which part")]
    to: Option<Nanos>,
    /// Count scopes only in each process's last frames, so many of them
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000), help_heading = "Which part")]
    frames: Option<u32>,
    #[command(flatten)]
    frame_scope: FrameScope,
    /// The length of each list
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=10_000), help_heading = "Output")]
    rows: u16,
    /// Name frames from the debug files in this folder, matched by build id; can be repeated
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
    /// Show what changed since this trace
    #[arg(long, value_name = "OLD", help_heading = "Comparing")]
    baseline: Option<PathBuf>,
    /// Exit with 1 if one of the target's costs rose by more than this
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = percentage, help_heading = "Comparing")]
    fail_above: Option<f64>,
}

fn offset(text: &str) -> Result<Nanos, &'static str> {
    (gputrace_trace::text::time(text)
        .and_then(|duration| duration.as_nanos().try_into().ok().map(Nanos)))
    .ok_or("give a time from the start of the recording, such as 1.5 or 1500ms")
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    (text.trim_end_matches('%').parse().ok())
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("give a percentage of 0 or more, such as 10")
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let format = self.format();
        if let Some(problem) = self.misuse(format) {
            say(problem);
            return Ok(ExitCode::from(2));
        }
        let destination = self.destination()?;
        if let Some(baseline) = &self.baseline {
            return self.compare(baseline, format, destination);
        }
        let trace = Opened::new(&self.file)?;
        let has_fleet_view = format.shows_figures();
        if trace.has_several_hosts() && self.host.is_none() && self.list.is_none() && has_fleet_view
        {
            let fleet = trace.fleet(&self.options(), &self.frame_scope)?;
            return destination
                .write(|output| match format {
                    Format::Json => write_json(&fleet, output),
                    Format::Csv => csv::write_rows(hosts::CSV_COLUMNS, &fleet.totals, output),
                    _ => hosts::write(&fleet, self.rows.into(), self.look(), output),
                })
                .map(|()| ExitCode::SUCCESS);
        }
        self.summarise(trace.reader(self.host.as_deref())?, format, destination)
    }

    fn format(&self) -> Format {
        (self.format)
            .or_else(|| Format::of_file(self.output.as_ref()?))
            .or(self.stacks.map(|_| Format::Folded))
            .or(self.list.map(|_| Format::Csv))
            .unwrap_or(Format::Text)
    }

    fn output_file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != "-")
    }

    fn is_to_terminal(&self) -> bool {
        self.output_file().is_none() && io::stdout().is_terminal()
    }

    fn look(&self) -> Look {
        if !self.is_to_terminal() {
            return Look::default();
        }
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let size = ratatui::crossterm::terminal::size().ok();
        Look {
            width: size
                .map(|(columns, _)| columns.into())
                .filter(|&columns| columns > 0),
            colour: variable("NO_COLOR").is_empty() && variable("TERM") != "dumb",
        }
    }

    fn misuse(&self, format: Format) -> Option<&'static str> {
        Some(
            if self
                .to
                .is_some_and(|to| to <= self.from.unwrap_or(Nanos::ZERO))
            {
                "--to must be later than --from"
            } else if self.stacks.is_some() && !format.shows_stacks() {
                "--stacks needs --format folded, svg or pprof"
            } else if self.list.is_some() && format != Format::Csv {
                "--list needs --format csv"
            } else if self.baseline.is_some() && !format.shows_figures() {
                "--baseline needs --format text, json or csv"
            } else if format == Format::Pprof && self.is_to_terminal() {
                "pprof is binary and standard output is a terminal; use a pipe or -o FILE"
            } else if format == Format::Html && self.is_to_terminal() {
                "html is for a browser and standard output is a terminal; use -o FILE.html"
            } else if self.file == *"-" && io::stdin().is_terminal() {
                "standard input is a terminal; pipe a trace in, or name a file"
            } else {
                return None;
            },
        )
    }

    /// Opened before the trace is read, so that a bad path costs no wait.
    fn destination(&self) -> Result<Destination> {
        let mut inputs = Vec::from_iter(self.baseline.iter().chain([&self.file]).cloned());
        let Some(path) = self.output_file() else {
            Output::check("-".as_ref(), &inputs)?;
            return Ok(Destination {
                staged: None,
                writer: Box::new(io::stdout().lock()),
            });
        };
        // Searching the symbol folders is slow, and a new file replaces nothing.
        if path.exists() {
            inputs.extend(SymbolFolders::open(&self.symbols)?.files().cloned());
        }
        let (staged, file) = Output::create(path, &inputs)?;
        Ok(Destination {
            staged: Some(staged),
            writer: Box::new(file),
        })
    }

    fn options(&self) -> Options {
        Options {
            from_ns: self.from,
            to_ns: self.to,
            pids: self.pid.clone(),
            steps: self.frame_scope.is_given(),
            rows: self.rows.into(),
            frames: self.frames.map(|frames| frames as usize),
            ..Options::default()
        }
    }

    fn summarise(
        &self,
        reader: Reader<impl BufRead>,
        format: Format,
        destination: Destination,
    ) -> Result<ExitCode> {
        let weight = self.stacks.unwrap_or(Weight::Cpu);
        let options = Options {
            profiles: match format {
                Format::Html => Weight::ALL.into(),
                _ if format.shows_stacks() => vec![weight],
                _ => Options::default().profiles,
            },
            source_lines: format == Format::Pprof,
            rows: match format {
                Format::Html => html::ROWS.max(self.rows.into()),
                _ => self.rows.into(),
            },
            ..self.options()
        };
        let mut page = (format == Format::Html).then(|| html::Collector::new(&options));
        let lists_frames = format == Format::Mangohud || self.list == Some(csv::List::Frames);
        let mut log = FrameLog::new(&options);
        let mut late = LateFrames::new(&options, false);
        let add = |item: &Item| {
            if format == Format::Text {
                late.add(item);
            }
            page.iter_mut().for_each(|page| page.add(item));
            if lists_frames {
                log.add(item);
            }
        };
        let Loaded {
            snapshot,
            profiles,
            realtime,
            damage,
        } = load(reader, &self.file, self, options, add)?;
        let profile = &profiles[0].1;
        let nothing = self.lack(
            &snapshot,
            format.shows_stacks().then_some((profile, weight)),
        );
        let no_frames = (lists_frames && log.is_empty()).then(|| {
            format!(
                "there are no frames to list in {}; record a program that presents",
                self.file.display()
            )
        });
        if let Some(nothing) = nothing.or(no_frames) {
            return Err(damage.unwrap_or(anyhow!(nothing)));
        }
        late.finish();
        let mut page = page.map(|page| page.finish(&snapshot, &profiles));
        page.iter_mut()
            .for_each(|page| page.rows = self.rows.into());
        destination.write(|output| match format {
            Format::Html => page.iter().try_for_each(|page| page.write(output)),
            Format::Text => text::write(
                &snapshot,
                &late.tally,
                self.rows.into(),
                self.look(),
                output,
            ),
            Format::Json => write_json(&snapshot, output),
            Format::Mangohud => log.write_mangohud(&snapshot, output),
            Format::Csv if lists_frames => log.write_presentmon(output),
            Format::Csv => csv::write(&snapshot, self.list.unwrap_or(csv::List::Processes), output),
            Format::Folded => flame::write_folded(&snapshot, profile, output),
            Format::Svg => flame::write_svg(&snapshot, profile, weight, output),
            Format::Pprof => pprof::write(&snapshot, profile, weight, realtime, output),
        })?;
        // The text ends with the same warnings.
        if format != Format::Text || !self.is_to_terminal() {
            warn(&self.file, &snapshot);
        }
        damage.map_or(Ok(ExitCode::SUCCESS), Err)
    }

    /// Why the report would be empty, if the command line is the cause.
    fn lack(&self, snapshot: &Snapshot, stacks: Option<(&Profile, Weight)>) -> Option<String> {
        let file = self.file.display();
        let part = if self.from.or(self.to).is_some() {
            "this part of "
        } else {
            ""
        };
        let is_listed = |pid: &Pid| snapshot.processes.iter().any(|process| process.pid == *pid);
        for pid in self.pid.iter().filter(|pid| !is_listed(pid)) {
            let problem = format!(
                "process {pid} did nothing in {part}{file}; leave out --pid to see which did"
            );
            if snapshot.processes.is_empty() {
                return Some(problem);
            }
            say(problem);
        }
        let (_, weight) = stacks.filter(|(profile, _)| profile.stacks().next().is_none())?;
        let what = match weight {
            Weight::Cpu => "CPU samples",
            Weight::Gpu => "GPU jobs with a known submitter",
            Weight::Wait => "waits for the GPU",
            Weight::OffCpu => "blocked threads",
        };
        let whose = if self.pid.is_empty() {
            ""
        } else {
            " of those processes"
        };
        Some(format!(
            "there are no {what}{whose} in {part}{file}; choose other --stacks, or record again"
        ))
    }

    fn compare(
        &self,
        baseline: &Path,
        format: Format,
        destination: Destination,
    ) -> Result<ExitCode> {
        let whole = |path| {
            let loaded = load(
                Opened::new(path)?.reader(self.host.as_deref())?,
                path,
                self,
                Options {
                    rows: COMPARED_FUNCTIONS,
                    ..self.options()
                },
                |_| {},
            )?;
            loaded
                .damage
                .map_or(Ok(loaded.snapshot), Err)
                .inspect(|snapshot| warn(path, snapshot))
        };
        let sides = [&whole(baseline)?, &whole(&self.file)?];
        let comparison = Comparison::new(sides, self.fail_above, self.rows.into());
        destination.write(|output| match format {
            Format::Json => write_json(&comparison, output),
            Format::Csv => csv::write_rows(compare::CSV_COLUMNS, &comparison.changes, output),
            _ => comparison.write_text(sides, self.look(), output),
        })?;
        let Some(limit) = self.fail_above else {
            return Ok(ExitCode::SUCCESS);
        };
        let failed: Vec<_> = comparison
            .changes
            .iter()
            .filter(|change| change.failed)
            .collect();
        failed.iter().for_each(|change| say(change.describe()));
        ensure!(failed.is_empty(), "costs rose by more than {limit} %");
        ensure!(
            sides.iter().all(|side| side.complete),
            "a trace that is cut short cannot pass --fail-above; record it again"
        );
        ensure!(
            comparison.changes.iter().any(|change| change.gated),
            "no target has the same name in both traces, so --fail-above has nothing to check; record the same program twice"
        );
        Ok(ExitCode::SUCCESS)
    }
}

fn warn(path: &Path, snapshot: &Snapshot) {
    for warning in report::gaps(snapshot) {
        say(format!("{}: {warning}", path.display()));
    }
}

fn write_json(value: &impl Serialize, output: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *output, value)?;
    writeln!(output)
}

struct Destination {
    staged: Option<Output>,
    writer: Box<dyn Write>,
}

impl Destination {
    /// A reader that has had enough, such as `head`, is no failure.
    fn write(self, view: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut output = BufWriter::new(self.writer);
        match view(&mut output).and_then(|()| output.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            Err(error) => Err(error).context("cannot write the report"),
            Ok(()) => self.staged.map_or(Ok(()), |mut staged| staged.commit()),
        }
    }
}
