//! The report for people.

use std::cmp::Reverse;
use std::io::{self, Write};

use gputrace_trace::Category;
use gputrace_trace::text::shorten;
use gputrace_trace::units::{bytes, count, duration, percent};

use super::look::{FINDING, Look, PLAIN, TITLE, WARNING};
use super::processor;
use super::table::Table;
use crate::summary::Snapshot;
use crate::summary::snapshot::{
    Cause, CostlyStack, Counter, Device, Function, Percentiles, Process,
};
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
    let view = View { snapshot, rows };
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
    let devices = snapshot
        .devices
        .iter()
        .flat_map(|device| view.device(device));
    (devices.chain(lists(&view))).try_for_each(|table| table.write(look, output))?;
    writeln!(output)?;
    (remarks(snapshot).iter()).try_for_each(|note| look.paragraph(PLAIN, note, output))?;
    (super::warnings(snapshot).iter())
        .try_for_each(|warning| look.paragraph(WARNING, &format!("Warning: {warning}."), output))
}

pub(super) fn tables(snapshot: &Snapshot, rows: usize) -> Vec<Table> {
    let view = View { snapshot, rows };
    let devices = snapshot
        .devices
        .iter()
        .flat_map(|device| view.device(device));
    let compute = super::compute::tables(snapshot, rows).into_iter();
    compute.chain(devices).chain(lists(&view)).collect()
}

fn device_title(device: &Device) -> String {
    format!("GPU {}: {} ({})", device.bus_id, device.name, device.driver)
}

fn lists(view: &View) -> Vec<Table> {
    let View { snapshot, rows } = *view;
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
        view.counters("Counters".into(), None, rows),
    ];
    let scopes = super::scopes::tables(snapshot, rows);
    tables.into_iter().chain(scopes).collect()
}

pub fn heading(snapshot: &Snapshot) -> String {
    let from = match snapshot.from_ns {
        0 => String::new(),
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

fn p50(times: Option<Percentiles>) -> String {
    duration(times.map(|times| times.p50_ns))
}

fn p99(times: Option<Percentiles>) -> String {
    duration(times.map(|times| times.p99_ns))
}

fn label(name: &str, pid: Option<u32>) -> String {
    pid.map_or(name.into(), |pid| format!("{name} ({pid})"))
}

impl View<'_> {
    fn share(&self, ns: Option<u64>) -> String {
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
        let engines: Vec<_> = (self.snapshot.engines.iter())
            .filter(|engine| engine.device == device.bus_id)
            .map(|engine| {
                [
                    engine.name.clone(),
                    self.share(engine.busy_ns),
                    count(engine.jobs),
                    count(engine.failed_jobs.filter(|&failed| failed > 0)),
                    p50(engine.queue),
                    p99(engine.queue),
                    p50(engine.run),
                    p99(engine.run),
                ]
            })
            .collect();
        let busy = device
            .busy_ns
            .map(|ns| format!(", busy {}", self.share(Some(ns))))
            .unwrap_or_default();
        let headings = [
            "engine",
            ">busy",
            ">jobs",
            ">failed",
            ">queue p50",
            ">p99",
            ">run p50",
            ">p99",
        ];
        [
            Table::new(device_title(device) + &busy, &headings).rows(usize::MAX, engines),
            self.counters(
                format!("Counters of {}", device.bus_id),
                Some(&device.bus_id),
                usize::MAX,
            ),
        ]
    }

    fn processes(&self) -> Table {
        let headings = [
            ">pid",
            "name",
            ">CPU",
            ">samples",
            ">GPU",
            ">jobs",
            ">GPU wait",
            ">queue p50",
            ">p99",
            ">run p50",
            ">p99",
        ];
        // A bystander that barely ran must not push a target off the list.
        let mut processes: Vec<_> = self.snapshot.processes.iter().collect();
        processes.sort_by_key(|process| process.engines.is_empty() && !process.is_target());
        let rows = processes.into_iter().map(|process| {
            let has_gpu = !self.snapshot.engines.is_empty();
            let of_gpu = |figure: Option<u64>| figure.filter(|&figure| has_gpu || figure > 0);
            [
                process.pid.to_string(),
                process.name.clone(),
                self.share(process.cpu_ns),
                count(process.samples),
                self.share(of_gpu(process.gpu_ns)),
                count(of_gpu(process.gpu_jobs)),
                self.share(of_gpu(process.gpu_wait_ns)),
                p50(process.queue),
                p99(process.queue),
                p50(process.run),
                p99(process.run),
            ]
        });
        Table::new(
            "Processes (100 % is one CPU, one engine or one thread)",
            &headings,
        )
        .rows(self.rows, rows)
    }

    fn queueing(&self) -> Table {
        let chief = |causes: &[Cause]| match causes.first() {
            Some(cause) => label(&cause.name, cause.pid),
            None => "-".into(),
        };
        let rows = self.snapshot.processes.iter().filter_map(|process| {
            let queueing = process.queueing.as_ref()?;
            Some([
                label(&process.name, Some(process.pid)),
                duration(queueing.engine_ns),
                chief(&queueing.behind),
                duration(queueing.dependency_ns),
                chief(&queueing.depended_on),
            ])
        });
        let headings = [
            "process",
            ">for the engine",
            "most behind",
            ">for a dependency",
            "most on",
        ];
        Table::new("Time that jobs queued, in all", &headings).rows(self.rows, rows)
    }

    fn longest_jobs(&self) -> Table {
        let rows = self.snapshot.longest_jobs.iter().map(|job| {
            let several = self.snapshot.devices.len() > 1;
            [
                format!(
                    "{}{}",
                    if job.cut { "≥ " } else { "" },
                    duration(job.run_ns)
                ),
                duration(job.queue_ns),
                format!("{:.3} s", job.start_ns as f64 / 1e9),
                job.id.to_string(),
                if several {
                    job.device.clone()
                } else {
                    String::new()
                },
                job.engine.clone(),
                label(&job.name, job.pid),
                match job.error {
                    0 => String::new(),
                    error => gputrace_trace::errno::name(error),
                },
            ]
        });
        let headings = [
            ">ran", ">queued", ">at", ">job", "GPU", "engine", "process", "error",
        ];
        Table::new("Longest jobs", &headings).rows(self.rows, rows)
    }

    fn stacks(&self, title: &str, counted: &str, stacks: fn(&Process) -> &[CostlyStack]) -> Table {
        let rows = self
            .ranked(stacks, |stack| {
                stack.ns * u64::from(self.snapshot.stack_frames.total > 0)
            })
            .into_iter()
            .map(|(process, stack)| {
                [
                    duration(stack.ns),
                    stack.count.to_string(),
                    label(&process.name, Some(process.pid)),
                    stack.brief.clone(),
                ]
            });
        Table::new(title, &[">time", counted, "process", "function < caller"]).rows(self.rows, rows)
    }

    fn threads(&self) -> Table {
        let threads = self.ranked(
            |process| match process.threads.len() > 1 && process.is_target() {
                true => &process.threads,
                false => &[],
            },
            |thread| {
                (thread.cpu_ns.or(thread.samples).unwrap_or(0))
                    .saturating_add(thread.gpu_wait_ns.unwrap_or(0))
            },
        );
        let rows = threads.into_iter().map(|(process, thread)| {
            let of_gpu = |figure: Option<u64>| {
                figure.filter(|&figure| figure > 0 || !process.engines.is_empty())
            };
            [
                thread.tid.to_string(),
                thread.name.clone(),
                self.share(thread.cpu_ns),
                count(thread.samples),
                count(of_gpu(thread.gpu_jobs)),
                self.share(of_gpu(thread.gpu_wait_ns)),
                self.share(thread.blocked_ns),
                label(&process.name, Some(process.pid)),
            ]
        });
        let headings = [
            ">tid",
            "name",
            ">CPU",
            ">samples",
            ">jobs",
            ">GPU wait",
            ">other blocks",
            "process",
        ];
        Table::new("Busiest threads", &headings).rows(self.rows, rows)
    }

    fn functions(&self, title: &str, rank: fn(&Function) -> u64) -> Table {
        let all: u64 = self
            .snapshot
            .processes
            .iter()
            .filter_map(|process| process.samples)
            .sum();
        let share = |samples: u64| percent(100.0 * samples as f64 / all as f64);
        let rows = self
            .ranked(|process| &process.functions, rank)
            .into_iter()
            .map(|(process, function)| {
                [
                    share(function.self_samples),
                    share(function.total_samples),
                    label(&process.name, Some(process.pid)),
                    function.module.clone(),
                    function.name.clone(),
                ]
            });
        let headings = [">self", ">total", "process", "module", "function"];
        Table::new(format!("{title} (of {all} samples)"), &headings).rows(self.rows, rows)
    }

    fn spans(&self) -> Table {
        let table = Table::new(
            "Events",
            &["category", ">count", ">time", ">size", "process", "name"],
        );
        let categories = self
            .snapshot
            .spans
            .chunk_by(|a, b| a.category == b.category)
            .filter(|spans| !Category::from(&*spans[0].category).nests());
        categories.fold(table, |table, spans| {
            let rows = spans.iter().map(|span| {
                [
                    span.category.clone(),
                    span.count.to_string(),
                    duration(Some(span.total_ns).filter(|&ns| ns > 0)),
                    bytes(span.bytes),
                    match span.pid {
                        Some(_) => label(span.process.as_deref().unwrap_or("[unknown]"), span.pid),
                        None => "-".into(),
                    },
                    span.name.clone(),
                ]
            });
            table.rows(self.rows, rows)
        })
    }

    fn counters(&self, title: String, device: Option<&str>, limit: usize) -> Table {
        let counters = self
            .snapshot
            .counters
            .iter()
            .filter(|counter| counter.device.as_deref() == device && counter.total.is_none())
            .filter(|counter| !super::scopes::is_programs(counter));
        let rows = counters.map(|counter| {
            [
                counter.name.clone(),
                count(counter.pid.map(u64::from)),
                count(counter.tid.map(u64::from)),
                reading(counter, counter.mean),
                reading(counter, counter.min),
                reading(counter, counter.max),
            ]
        });
        Table::new(title, &["name", ">pid", ">tid", ">mean", ">min", ">max"]).rows(limit, rows)
    }
}

pub(super) fn reading(counter: &Counter, value: f64) -> String {
    match &*counter.unit {
        "bytes" if value >= 0.0 => return bytes(value as u64),
        "ns" if value >= 0.0 => return duration(value as u64),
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
