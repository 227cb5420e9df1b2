//! `gputrace why`: streams a trace through the explainer, and prints what comes out.

use std::io::{self, BufRead, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gputrace_analysis::report;
use gputrace_analysis::summary::{Snapshot, lose};
use gputrace_analysis::why::view::{Groups, Json, Single, Totals, View};
use gputrace_analysis::why::{Activities, Explainer, Options};
use gputrace_trace::perfetto::Reader;
use gputrace_trace::{FrameApi, Item, Nanos, Pid, Presented};

use super::hosts::Opened;
use super::say;
use super::steps::FrameScope;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The trace, or - for standard input
    #[arg(default_value = "gputrace.pftrace")]
    file: PathBuf,
    /// Show this frame's chain and parts, late or not. Each process's frames count from 0
    #[arg(long, value_name = "N")]
    frame: Option<u64>,
    /// A longer frame is late, such as 16.7ms [default: judged from the frames around it]
    #[arg(long, value_name = "TIME", value_parser = budget)]
    budget: Option<Nanos>,
    #[command(flatten)]
    frame_scope: FrameScope,
    /// Only this process's frames
    #[arg(short, long)]
    pid: Option<Pid>,
    /// Only this host of a merged trace
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Name activities by the patterns in this TOML file too
    #[arg(long, value_name = "FILE")]
    activities: Option<PathBuf>,
    /// Print the frames as JSON
    #[arg(long)]
    json: bool,
}

/// A bare number is refused: elsewhere it means seconds, and here people would mean milliseconds.
pub(super) fn budget(text: &str) -> Result<Nanos, &'static str> {
    (humantime::parse_duration(text).ok())
        .and_then(|duration| duration.as_nanos().try_into().ok().map(Nanos))
        .filter(|&ns| ns > Nanos::ZERO)
        .ok_or("give a time above zero with its unit, such as 16.7ms")
}

fn activities(path: &Path) -> Result<Activities> {
    const MAX_BYTES: u64 = 1 << 20;
    let read = || {
        let text = io::read_to_string(std::fs::File::open(path)?.take(MAX_BYTES + 1))?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
        Activities::with_own(&text)
    };
    read().with_context(|| format!("cannot read the activities in {}", path.display()))
}

impl Args {
    pub fn run(self) -> Result<()> {
        ensure!(
            self.file != *"-" || !io::stdin().is_terminal(),
            "standard input is a terminal; pipe a trace in, or name a file"
        );
        self.explain(Opened::new(&self.file)?.reader(self.host.as_deref())?)?;
        Ok(())
    }

    fn explain(&self, reader: Reader<impl BufRead>) -> Result<()> {
        let mut steps = self.frame_scope.steps();
        let mut reader = steps.over(reader);
        let mut explainer = Explainer::new(Options {
            budget_ns: self.budget,
            only: self.frame,
            limits: !self.json,
            steps: self.frame_scope.is_given(),
            ..Options::default()
        });
        explainer.activities = self.activities.as_deref().map(activities).transpose()?;
        let mut view: Box<dyn View> = match (self.json, self.frame) {
            (true, _) => Box::new(Json::default()),
            (false, Some(_)) => Box::new(Single),
            (false, None) => Box::new(Groups::default()),
        };
        let mut output = BufWriter::new(io::stdout().lock());
        let (mut totals, mut damage, mut shown) = (Totals::default(), None, 0);
        let mut show = |explainer: &mut Explainer, totals: &mut Totals| {
            explainer.explained.drain(..).try_for_each(|frame| {
                totals.late += u64::from(frame.verdict.is_some());
                shown += 1;
                view.frame(frame, &mut output)
            })
        };
        let mut recording = Snapshot::empty(Nanos::ZERO);
        while !totals.complete
            && let Some(item) = reader.next()
        {
            let Ok(item) = item.map_err(|error| damage = Some(error)) else {
                break;
            };
            if let Item::Span(span) = &item
                && let Some(frame) = Presented::of(span)
            {
                if self.pid.is_some_and(|pid| pid != frame.thread.pid) {
                    continue;
                }
                totals.frames += 1;
                totals.timed += u64::from(frame.api == FrameApi::Timer);
                totals.last_index = totals.last_index.max(frame.index);
            } else if let Item::Loss(loss) = &item {
                lose(&mut recording.lost, loss.class.name(), loss.count);
            } else if let Item::End(end) = &item {
                (totals.complete, recording.notes) = (true, end.gaps());
            }
            explainer.add(&item);
            show(&mut explainer, &mut totals)?;
        }
        explainer.finish();
        show(&mut explainer, &mut totals)?;

        let file = self.file.display();
        let damage = damage.map(|error| error.context(format!("cannot read all of {file}")));
        let goes_on = totals.complete && reader.next().is_some();
        drop(reader);
        if let Some(problem) = steps.lack().or(self.lack(&totals, shown)) {
            return Err(damage.unwrap_or(anyhow::anyhow!(problem)));
        }
        (totals.usual, totals.has_budget) = (explainer.usual, self.budget.is_some());
        totals.gaps = report::gaps(&recording);
        view.finish(&totals, &mut output)?;
        output.flush()?;
        (totals.gaps.iter()).for_each(|gap| say(format!("{file}: {gap}")));
        if !totals.complete && damage.is_none() {
            say(format!(
                "{file} is cut short, so its last frames may lack their causes"
            ));
        }
        ensure!(
            !goes_on,
            "{file} goes on after its recording ends, as joined files do; explain each one apart"
        );
        damage.map_or(Ok(()), Err)
    }

    fn lack(&self, totals: &Totals, shown: u64) -> Option<String> {
        let file = self.file.display();
        match (self.pid, self.frame) {
            (Some(pid), _) if totals.frames == 0 => Some(format!(
                "process {pid} has no frames in {file}; `gputrace report` lists those that do"
            )),
            _ if totals.frames == 0 => Some(format!(
                "{file} has no frames; record a program that presents, name its steps with --frame-scope, or record with --frame-every 100ms"
            )),
            (_, Some(index)) if shown == 0 => Some(format!(
                "{file} has no frame {index}; its last is {}",
                totals.last_index
            )),
            _ => None,
        }
    }
}
