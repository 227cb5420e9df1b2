//! What changed between two recordings. Processes are matched by name, as their ids differ.
//!
//! Recordings differ in length and a slower program gets less done, so a program that uses the GPU
//! is judged by its costs per job. Any other can be judged only by its total.

mod kernels;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use gputrace_trace::Nanos;
use gputrace_trace::text::{printable, shorten};
use gputrace_trace::units;
use serde::Serialize;

use super::look::Look;
use super::table::{Columns, Table, shown_if};
use crate::summary::Snapshot;
use crate::summary::snapshot::{Percentiles, Process, VERSION};

/// A rise fails the gate only if it adds up to this much, and to a hundredth of the process's work.
const NOISE_NS: f64 = 1e6;
const NOISE_SHARE: f64 = 0.01;

pub const CSV_COLUMNS: &str = "kind subject figure old new change_percent gated failed";

#[derive(Serialize)]
pub struct Comparison {
    version: u32,
    old_duration_ns: Nanos,
    new_duration_ns: Nanos,
    complete: bool,
    old_gaps: Vec<String>,
    new_gaps: Vec<String>,
    fail_above_percent: Option<f64>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Engine,
    Process,
    Function,
    Kernel,
    Collective,
    Copy,
}

#[derive(Serialize)]
pub struct Change {
    kind: Kind,
    subject: String,
    /// In nanoseconds if it ends in `_ns`.
    figure: &'static str,
    old: Option<u64>,
    new: Option<u64>,
    change_percent: Option<f64>,
    /// Whether the gate looks at it.
    pub gated: bool,
    pub failed: bool,
}

impl Change {
    fn new(kind: Kind, subject: &str, figure: &'static str, [old, new]: [Option<u64>; 2]) -> Self {
        let change_percent = match old.zip(new) {
            Some((old, new)) if old == new => Some(0.0),
            Some((old @ 1.., new)) => Some(100.0 * (new as f64 - old as f64) / old as f64),
            _ => None,
        };
        Self {
            kind,
            subject: subject.into(),
            figure,
            old,
            new,
            change_percent,
            gated: false,
            failed: false,
        }
    }

    fn figure_name(&self) -> String {
        let name = self.figure.trim_end_matches("_ns").replace('_', " ");
        name.replace("gpu", "GPU").replace("cpu", "CPU")
    }

    fn show(&self, value: Option<u64>) -> String {
        match self.figure.ends_with("_ns") {
            true => units::duration(value.map(Nanos)),
            false => units::count(value),
        }
    }

    fn percent(&self) -> String {
        (self.change_percent).map_or("-".into(), |percent| format!("{percent:+.1} %"))
    }

    pub fn describe(&self) -> String {
        let (figure, change) = (self.figure_name(), self.percent());
        let (old, new) = (self.show(self.old), self.show(self.new));
        format!(
            "{}: {figure} rose from {old} to {new} ({change})",
            shorten(&self.subject, 200)
        )
    }
}

/// The processes of one name in one recording.
#[derive(Default)]
struct Group<'a>(Vec<&'a Process>);

impl Group<'_> {
    fn sum(&self, figure: impl Fn(&Process) -> Option<u64>) -> Option<u64> {
        self.0
            .iter()
            .filter_map(|process| figure(process))
            .reduce(u64::saturating_add)
    }

    fn mean(&self, times: fn(&Process) -> Option<Percentiles>) -> Option<u64> {
        let total = self.sum(|process| times(process).map(|times| (times.mean_ns * times.count).0));
        total?.checked_div(self.sum(|process| Some(times(process)?.count))?)
    }

    /// The program's own whole jobs, without the driver's.
    fn jobs(&self) -> Option<u64> {
        self.sum(|process| Some(process.run?.count))
    }

    /// The frame times of the process that has the most frames.
    fn frames(&self) -> Option<Percentiles> {
        let times = (self.0.iter()).filter_map(|process| process.frames.as_ref()?.time);
        times.max_by_key(|times| times.count)
    }

    fn per_job(&self, total: Option<u64>) -> Option<u64> {
        total?.checked_div(self.jobs()?)
    }

    fn cpu_ns(&self, sample_hz: Option<u64>) -> Option<u64> {
        self.sum(|process| {
            (process.cpu_ns.map(|ns| ns.0)).or_else(|| sampled_ns(process.samples?, sample_hz))
        })
    }

    fn is_target(&self) -> bool {
        self.0.iter().any(|process| process.is_target())
    }
}

fn sampled_ns(samples: u64, sample_hz: Option<u64>) -> Option<u64> {
    Some(samples.saturating_mul(1_000_000_000 / sample_hz?))
}

impl Comparison {
    /// `rows` limits the functions and the kernels.
    pub fn new(sides: [&Snapshot; 2], fail_above_percent: Option<f64>, rows: usize) -> Self {
        let mut comparison = Self {
            version: VERSION,
            old_duration_ns: sides[0].duration_ns,
            new_duration_ns: sides[1].duration_ns,
            complete: sides[0].complete && sides[1].complete,
            old_gaps: super::gaps(sides[0]),
            new_gaps: super::gaps(sides[1]),
            fail_above_percent,
            changes: Vec::new(),
        };
        comparison.add_engines(sides);
        let mut groups: BTreeMap<&str, [Group; 2]> = BTreeMap::new();
        for (side, snapshot) in sides.into_iter().enumerate() {
            for process in &snapshot.processes {
                groups.entry(&process.name).or_default()[side]
                    .0
                    .push(process);
            }
        }
        for (name, groups) in &groups {
            if groups
                .iter()
                .any(|group| group.is_target() || group.jobs().is_some())
            {
                comparison.add_process(name, groups, sides);
            }
        }
        (comparison.changes).extend(kernels::changes(sides, fail_above_percent, rows));
        comparison.add_functions(sides, rows);
        comparison
    }

    fn add_engines(&mut self, sides: [&Snapshot; 2]) {
        let engines = sides.iter().flat_map(|snapshot| &snapshot.engines);
        for key in engines
            .map(|engine| (&engine.device, &engine.name))
            .collect::<BTreeSet<_>>()
        {
            let pair = sides.map(|side| {
                side.engines
                    .iter()
                    .find(|engine| (&engine.device, &engine.name) == key)
            });
            let (run, queue) = (pair.map(|own| own?.run), pair.map(|own| own?.queue));
            let figures = [
                ("jobs", pair.map(|engine| engine?.jobs)),
                ("busy_ns", pair.map(|engine| Some(engine?.busy_ns?.0))),
                ("run_p50_ns", run.map(|times| Some(times?.p50_ns.0))),
                ("run_p99_ns", run.map(|times| Some(times?.p99_ns.0))),
                ("queue_p50_ns", queue.map(|times| Some(times?.p50_ns.0))),
                ("queue_p99_ns", queue.map(|times| Some(times?.p99_ns.0))),
            ];
            let subject = format!("{} {}", key.0, key.1);
            for (figure, values) in figures.into_iter().filter(|figure| figure.1 != [None; 2]) {
                (self.changes).push(Change::new(Kind::Engine, &subject, figure, values));
            }
        }
    }

    fn add_process(&mut self, name: &str, groups: &[Group; 2], sides: [&Snapshot; 2]) {
        let both = |figure: &dyn Fn(&Group) -> Option<u64>| groups.each_ref().map(figure);
        let cpu = [0, 1].map(|side| groups[side].cpu_ns(sides[side].sample_hz));
        let gpu = both(&|group| {
            group
                .jobs()
                .and(group.sum(|process| Some(process.gpu_ns?.0)))
        });
        let jobs = both(&|group| group.jobs());
        let per_job = jobs[0].and(jobs[1]);
        let frames = groups.each_ref().map(Group::frames);
        let frame = |ns: fn(Percentiles) -> Nanos| frames.map(|times| Some(ns(times?).0));
        let run = both(&|group| group.mean(|process| process.run));
        let queue = both(&|group| group.mean(|process| process.queue));
        let wait = both(&|group| group.per_job(group.sum(|process| Some(process.gpu_wait_ns?.0))));
        let cpu_per_job = [0, 1].map(|side| groups[side].per_job(cpu[side]));
        // The last column is how many times a gated figure is paid.
        let figures = [
            ("cpu_time_ns", cpu, per_job.is_none().then_some(1)),
            ("frame_p50_ns", frame(|times| times.p50_ns), None),
            ("frame_p99_ns", frame(|times| times.p99_ns), None),
            ("longest_frame_ns", frame(|times| times.max_ns), None),
            ("gpu_time_ns", gpu, None),
            ("jobs", jobs, None),
            ("run_per_job_ns", run, per_job),
            ("queue_per_job_ns", queue, per_job),
            ("gpu_wait_per_job_ns", wait, per_job),
            ("cpu_per_job_ns", cpu_per_job, per_job),
        ];
        let is_judged = groups[1].is_target() || !sides[1].processes.iter().any(Process::is_target);
        let work = cpu[1].unwrap_or(0) as f64 + gpu[1].unwrap_or(0) as f64;
        for (figure, values, times) in figures.into_iter().filter(|figure| figure.1 != [None; 2]) {
            let mut change = Change::new(Kind::Process, name, figure, values);
            if let ([Some(old), Some(new)], Some(times), true) = (values, times, is_judged) {
                let rise = new.saturating_sub(old) as f64;
                change.gated = true;
                change.failed = rise * times as f64 >= NOISE_NS.max(NOISE_SHARE * work)
                    && (self.fail_above_percent)
                        .is_some_and(|limit| 100.0 * rise > limit * old as f64);
            }
            self.changes.push(change);
        }
    }

    fn add_functions(&mut self, sides: [&Snapshot; 2], rows: usize) {
        let mut functions: BTreeMap<(&str, &str), [Option<u64>; 2]> = BTreeMap::new();
        for (side, snapshot) in sides.into_iter().enumerate() {
            for process in &snapshot.processes {
                for function in &process.functions {
                    let time = &mut functions
                        .entry((&process.name, &function.name))
                        .or_default()[side];
                    *time = sampled_ns(function.self_samples, snapshot.sample_hz)
                        .map(|ns| ns.saturating_add(time.unwrap_or(0)));
                }
            }
        }
        let difference =
            |[old, new]: &[Option<u64>; 2]| old.unwrap_or(0).abs_diff(new.unwrap_or(0));
        let mut functions: Vec<_> = functions
            .into_iter()
            .filter(|(_, times)| difference(times) > 0)
            .collect();
        functions.sort_by_key(|(_, times)| std::cmp::Reverse(difference(times)));
        for ((process, function), times) in functions.into_iter().take(rows) {
            let subject = format!("{process}: {function}");
            (self.changes).push(Change::new(Kind::Function, &subject, "self_ns", times));
        }
    }

    fn verdict(&self, change: &Change) -> &'static str {
        match self.fail_above_percent {
            Some(_) if change.failed => "FAILED",
            Some(_) if change.gated => "passed",
            _ => "",
        }
    }

    pub fn write_text(
        &self,
        sides: [&Snapshot; 2],
        look: Look,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        for (side, snapshot) in ["Old", "New"].into_iter().zip(sides) {
            writeln!(
                output,
                "{side}: {}",
                printable(&super::text::heading(snapshot))
            )?;
            for gap in super::gaps(snapshot) {
                writeln!(output, "  Note: {}.", printable(&gap))?;
            }
        }
        let table = |title: &str, kind| {
            let changes = self.changes.iter().filter(|change| change.kind == kind);
            Table::of(title, usize::MAX, changes)
        };
        for (title, kind) in [("Engines", Kind::Engine), ("Processes", Kind::Process)] {
            let mut previous = None;
            let named = table(title, kind)
                .column("name", |Change { subject, .. }| {
                    shown_if(previous.replace(subject) != Some(subject), subject)
                })
                .column("figure", Change::figure_name);
            with_values(named)
                .last_column("gate", |change| self.verdict(change).into())
                .write(look, output)?;
        }
        for (title, kind) in [
            ("Kernels", Kind::Kernel),
            ("Collectives", Kind::Collective),
            ("Copies", Kind::Copy),
        ] {
            let title = format!("{title} whose time changed most, by the mean of a run");
            with_values(table(&title, kind))
                .column("gate", |change| self.verdict(change).into())
                .last_column("kernel", |change| change.subject.clone())
                .write(look, output)?;
        }
        let title = "Functions whose own time changed most";
        with_values(table(title, Kind::Function))
            .last_column("function", |change| change.subject.clone())
            .write(look, output)
    }
}

fn with_values(table: Columns<&Change>) -> Columns<&Change> {
    table
        .column(">old", |change| change.show(change.old))
        .column(">new", |change| change.show(change.new))
        .column(">change", Change::percent)
}
