//! The report for people.

use std::cmp::Reverse;
use std::io::{self, Write};

use gputrace_trace::text::shorten;
use gputrace_trace::units::{bytes, count, duration, percent};
use gputrace_trace::{Category, Nanos, Pid};

use super::look::{FINDING, Look, PLAIN, TITLE, WARNING};
use super::processor;
use super::table::{Table, p50, p99, shown_if};
use crate::summary::Snapshot;
use crate::summary::snapshot::{Cause, CostlyStack, Counter, Device, Function, Process, Spans};
use crate::why::Tally;

const MAX_TARGET_WIDTH: usize = 50;

/// `rows` limits each list but a device's.
pub fn write(
    snapshot: &Snapshot,
    late: &Tally,
    rows: usize,
    look: Look,
    output: &mut dyn Write,
) -> io::Result<()> {
    look.paragraph(TITLE, &heading(snapshot), output)?;
    let findings = super::findings::findings(snapshot, late);
    if !findings.is_empty() {
        writeln!(output)?;
    }
    (findings.iter()).try_for_each(|finding| look.paragraph(FINDING, finding, output))?;
    (super::compute::tables(snapshot, rows).iter())
        .try_for_each(|table| table.write(look, output))?;
    let unused = |device: &&Device| {
        !snapshot
            .engines
            .iter()
            .any(|own| own.device == device.bus_id)
    };
    let unused = match &Vec::from_iter(snapshot.devices.iter().filter(unused))[..] {
        [] => None,
        [only] => Some(device_title(only)),
        several => {
            let ids = Vec::from_iter(several.iter().map(|device| &*device.bus_id));
            Some(format!("GPUs {}", ids.join(", ")))
        }
    };
    if let Some(unused) = unused {
        writeln!(output)?;
        look.paragraph(TITLE, &format!("{unused}: no jobs recorded"), output)?;
    }
    lists(snapshot, rows).try_for_each(|table| table.write(look, output))?;
    writeln!(output)?;
    (remarks(snapshot).iter()).try_for_each(|note| look.paragraph(PLAIN, note, output))?;
    (super::warnings(snapshot).iter())
        .try_for_each(|warning| look.paragraph(WARNING, &format!("Warning: {warning}."), output))
}

pub(super) fn tables(snapshot: &Snapshot, rows: usize) -> Vec<Table> {
    let compute = super::compute::tables(snapshot, rows).into_iter();
    compute.chain(lists(snapshot, rows)).collect()
}

fn device_title(device: &Device) -> String {
    format!("GPU {}: {} ({})", device.bus_id, device.name, device.driver)
}

fn lists(snapshot: &Snapshot, rows: usize) -> impl Iterator<Item = Table> {
    let view = View { snapshot, rows };
    let devices = Vec::from_iter(snapshot.devices.iter().flat_map(|gpu| view.device(gpu)));
    let [frame_rates, frame_stages] = super::frames::tables(snapshot, rows);
    let tables = [
        view.processes(),
        super::kernels::ranking(snapshot, rows),
        super::kernels::counters(snapshot, rows),
        frame_rates,
        frame_stages,
        view.queueing(),
        view.longest_jobs(),
        view.stacks("GPU time by submitting stack", ">jobs", |process| {
            &process.submit_stacks
        }),
        view.stacks("Blocked on the GPU", ">waits", |process| {
            &process.wait_stacks
        }),
        super::blocked::table(snapshot, rows),
        view.threads(),
        view.functions("Hottest functions", |function| function.self_samples),
        view.functions("Hottest functions, with their callees", |function| {
            function.total_samples * u64::from(function.total_samples > function.self_samples)
        }),
        processor::thread_counts(snapshot, rows),
        processor::operations(snapshot),
        processor::fetches(snapshot),
        view.spans(),
        view.counters("Counters", None, rows),
    ];
    let scopes = super::scopes::tables(snapshot, rows);
    devices.into_iter().chain(tables).chain(scopes)
}

pub fn heading(snapshot: &Snapshot) -> String {
    let from = match snapshot.from_ns {
        Nanos::ZERO => String::new(),
        ns => format!(" from {}", duration(ns)),
    };
    let Snapshot {
        target,
        host,
        kernel,
        ..
    } = snapshot;
    let target = shorten(target, MAX_TARGET_WIDTH);
    let place = match host.is_empty() {
        true => String::new(),
        false => format!(" on {host}, Linux {kernel}"),
    };
    format!(
        "{}{from} of {target}{place}",
        duration(snapshot.duration_ns)
    )
}

struct View<'a> {
    snapshot: &'a Snapshot,
    rows: usize,
}

fn label(name: &str, pid: Option<Pid>) -> String {
    pid.map_or(name.into(), |pid| format!("{name} ({pid})"))
}

impl View<'_> {
    fn share(&self, ns: Option<Nanos>) -> String {
        percent(ns.map(|ns| self.snapshot.percent(ns)))
    }

    /// Each process's `parts`, by `rank`, without those that rank 0.
    fn ranked<T>(
        &self,
        parts: fn(&Process) -> &[T],
        rank: impl Fn(&T) -> u64,
    ) -> Vec<(&Process, &T)> {
        let mut all: Vec<_> = (self.snapshot.processes.iter())
            .flat_map(|process| parts(process).iter().map(move |part| (process, part)))
            .filter(|(_, part)| rank(part) > 0)
            .collect();
        all.sort_by_key(|(_, part)| Reverse(rank(part)));
        all.truncate(self.rows);
        all
    }

    fn device(&self, device: &Device) -> [Table; 2] {
        let busy = (device.busy_ns).map(|ns| format!(", busy {}", self.share(Some(ns))));
        let title = device_title(device) + &busy.unwrap_or_default();
        let own = (self.snapshot.engines.iter()).filter(|engine| engine.device == device.bus_id);
        let engines = Table::of(&title, usize::MAX, own)
            .column("engine", |engine| engine.name.clone())
            .column(">busy", |engine| self.share(engine.busy_ns))
            .column(">jobs", |engine| count(engine.jobs))
            .column(">failed", |engine| {
                count(engine.failed_jobs.filter(|&failed| failed > 0))
            })
            .spread(">queue p50", |engine| engine.queue)
            .column(">run p50", |engine| p50(engine.run))
            .last_column(">p99", |engine| p99(engine.run));
        let title = format!("Counters of {}", device.bus_id);
        let counters = self.counters(&title, Some(&device.bus_id), usize::MAX);
        [engines, counters]
    }

    fn processes(&self) -> Table {
        // A bystander that barely ran must not push a target off the list.
        let mut processes: Vec<_> = self.snapshot.processes.iter().collect();
        processes.sort_by_key(|process| process.engines.is_empty() && !process.is_target());
        let has_gpu = !self.snapshot.engines.is_empty();
        let of_gpu = |figure: Option<u64>| figure.filter(|&figure| has_gpu || figure > 0);
        let gpu_time = |time: Option<Nanos>| time.filter(|&ns| has_gpu || ns > Nanos::ZERO);
        let title = "Processes (100 % is one CPU, one engine or one thread)";
        Table::of(title, self.rows, processes)
            .column(">pid", |process| process.pid.to_string())
            .column("name", |process| process.name.clone())
            .column(">CPU", |process| self.share(process.cpu_ns))
            .column(">samples", |process| count(process.samples))
            .column(">GPU", |process| self.share(gpu_time(process.gpu_ns)))
            .column(">jobs", |process| count(of_gpu(process.gpu_jobs)))
            .column(">GPU wait", |process| {
                self.share(gpu_time(process.gpu_wait_ns))
            })
            .spread(">queue p50", |process| process.queue)
            .column(">run p50", |process| p50(process.run))
            .last_column(">p99", |process| p99(process.run))
    }

    fn queueing(&self) -> Table {
        let chief = |causes: &[Cause]| match causes.first() {
            Some(cause) => label(&cause.name, cause.pid),
            None => "-".into(),
        };
        let queued = (self.snapshot.processes.iter())
            .filter_map(|process| Some((process, process.queueing.as_ref()?)));
        Table::of("Time that jobs queued, in all", self.rows, queued)
            .column("process", |(process, _)| super::label(process))
            .column(">for the engine", |(_, why)| duration(why.engine_ns))
            .column("most behind", |(_, why)| chief(&why.behind))
            .column(">for a dependency", |(_, why)| duration(why.dependency_ns))
            .last_column("most on", |(_, why)| chief(&why.depended_on))
    }

    fn longest_jobs(&self) -> Table {
        let several = self.snapshot.devices.len() > 1;
        Table::of("Longest jobs", self.rows, &self.snapshot.longest_jobs)
            .column(">ran", |job| {
                shown_if(job.cut, "≥ ") + &duration(job.run_ns)
            })
            .column(">queued", |job| duration(job.queue_ns))
            .column(">at", |job| format!("{:.3} s", job.start_ns.as_secs()))
            .column(">job", |job| job.id.to_string())
            .column("GPU", |job| shown_if(several, &job.device))
            .column("engine", |job| job.engine.clone())
            .column("process", |job| label(&job.name, job.pid))
            .last_column("error", |job| match job.error {
                0 => String::new(),
                error => gputrace_trace::errno::name(error),
            })
    }

    fn stacks(&self, title: &str, counted: &str, stacks: fn(&Process) -> &[CostlyStack]) -> Table {
        let has_frames = self.snapshot.stack_frames.total > 0;
        let stacks = self.ranked(stacks, |stack| stack.ns.0 * u64::from(has_frames));
        Table::of(title, self.rows, stacks)
            .column(">time", |(_, stack)| duration(stack.ns))
            .column(counted, |(_, stack)| stack.count.to_string())
            .column("process", |(process, _)| super::label(process))
            .last_column("function < caller", |(_, stack)| stack.brief.clone())
    }

    fn threads(&self) -> Table {
        let threads = self.ranked(
            |process| match process.threads.len() > 1 && process.is_target() {
                true => &process.threads,
                false => &[],
            },
            |thread| {
                let cpu = thread.cpu_ns.map(|ns| ns.0).or(thread.samples);
                cpu.unwrap_or(0)
                    .saturating_add(thread.gpu_wait_ns.map_or(0, |ns| ns.0))
            },
        );
        let of_gpu = |process: &Process, figure: Option<u64>| {
            figure.filter(|&figure| figure > 0 || !process.engines.is_empty())
        };
        Table::of("Busiest threads", self.rows, threads)
            .column(">tid", |(_, thread)| thread.tid.to_string())
            .column("name", |(_, thread)| thread.name.clone())
            .column(">CPU", |(_, thread)| self.share(thread.cpu_ns))
            .column(">samples", |(_, thread)| count(thread.samples))
            .column(">jobs", |(process, thread)| {
                count(of_gpu(process, thread.gpu_jobs))
            })
            .column(">GPU wait", |(process, thread)| {
                self.share(of_gpu(process, thread.gpu_wait_ns.map(|ns| ns.0)).map(Nanos))
            })
            .column(">other blocks", |(_, thread)| self.share(thread.blocked_ns))
            .last_column("process", |(process, _)| super::label(process))
    }

    fn functions(&self, title: &str, rank: fn(&Function) -> u64) -> Table {
        let processes = self.snapshot.processes.iter();
        let all: u64 = processes.filter_map(|process| process.samples).sum();
        let share = |samples: u64| percent(100.0 * samples as f64 / all as f64);
        let functions = self.ranked(|process| &process.functions, rank);
        Table::of(&format!("{title} (of {all} samples)"), self.rows, functions)
            .column(">self", |(_, function)| share(function.self_samples))
            .column(">total", |(_, function)| share(function.total_samples))
            .column("process", |(process, _)| super::label(process))
            .column("module", |(_, function)| function.module.clone())
            .last_column("function", |(_, function)| function.name.clone())
    }

    fn spans(&self) -> Table {
        let table = |spans: &[Spans]| {
            Table::of("Events", self.rows, spans)
                .column("category", |span| span.category.clone())
                .column(">count", |span| span.count.to_string())
                .column(">time", |span| {
                    duration(Some(span.total_ns).filter(|&ns| ns > Nanos::ZERO))
                })
                .column(">size", |span| bytes(span.bytes))
                .column("process", |span| match span.pid {
                    Some(_) => label(span.process.as_deref().unwrap_or("[unknown]"), span.pid),
                    None => "-".into(),
                })
                .last_column("name", |span| span.name.clone())
        };
        let categories = (self.snapshot.spans).chunk_by(|a, b| a.category == b.category);
        let shown = categories.filter(|spans| !Category::from(&*spans[0].category).nests());
        shown.map(table).fold(table(&[]), Table::join)
    }

    fn counters(&self, title: &str, device: Option<&str>, limit: usize) -> Table {
        let counters = (self.snapshot.counters.iter())
            .filter(|counter| counter.device.as_deref() == device && counter.total.is_none())
            .filter(|counter| !super::scopes::is_programs(counter));
        Table::of(title, limit, counters)
            .column("name", |counter| counter.name.clone())
            .column(">pid", |counter| gputrace_trace::units::id(counter.pid))
            .column(">tid", |counter| gputrace_trace::units::id(counter.tid))
            .column(">mean", |counter| reading(counter, counter.mean))
            .column(">min", |counter| reading(counter, counter.min))
            .last_column(">max", |counter| reading(counter, counter.max))
    }
}

pub(super) fn reading(counter: &Counter, value: f64) -> String {
    match &*counter.unit {
        "bytes" if value >= 0.0 => return bytes(value as u64),
        "ns" if value >= 0.0 => return duration(Nanos(value as u64)),
        _ => {}
    }
    let decimals = match value.abs() {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", counter.unit)
        .trim_end()
        .into()
}

pub(super) fn remarks(snapshot: &Snapshot) -> Vec<String> {
    let mut notes = Vec::new();
    if snapshot.processes.is_empty() {
        notes.push("No process did anything in this time.".into());
    }
    notes.extend(super::compute::remark(snapshot));
    let engines = || snapshot.engines.iter();
    if engines().any(|engine| engine.estimated_jobs > Some(0)) {
        notes.push(
            "Job starts are estimates: the later of the hand-over and the previous job's finish."
                .into(),
        );
    }
    let shared: u64 = engines().filter_map(|engine| engine.shared_end_jobs).sum();
    if shared > 0 {
        notes.push(format!(
            "Jobs that one interrupt ended together, and whose time is shared out: {shared}."
        ));
    }
    let upper_bounds: u64 = engines().filter_map(|engine| engine.upper_bound_jobs).sum();
    if upper_bounds > 0 {
        notes.push(format!(
            "Jobs that may have ended well before they were seen to: {upper_bounds}."
        ));
    }
    let frames = &snapshot.stack_frames;
    if !frames.unresolved.is_empty() {
        let reasons: Vec<_> = (frames.unresolved.iter())
            .map(|(reason, count)| format!("{count} {reason}"))
            .collect();
        notes.push(format!(
            "Frames without a name, of {}: {}.",
            frames.total,
            reasons.join(", ")
        ));
    }
    notes.extend((frames.unresolved_files.advice()).map(|advice| format!("Note: {advice}.")));
    notes.extend(snapshot.notes.iter().map(|note| format!("Note: {note}.")));
    if super::warnings(snapshot).is_empty() {
        notes.push("No events were lost.".into());
    }
    notes
}
