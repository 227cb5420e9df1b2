//! Starts the sources, and gives one interval after another.

use std::collections::{BTreeMap, VecDeque};
use std::future::pending;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use caps::Capability::{self, CAP_DAC_READ_SEARCH, CAP_PERFMON, CAP_SYS_ADMIN, CAP_SYS_PTRACE};
use gputrace_analysis::summary::{self, Snapshot, Summary};
use gputrace_record::devices::{self, Device};
use gputrace_record::kernel::{self, clock, privileges};
use gputrace_record::sensors::{Catalogue, Monitor};
use gputrace_record::sources::{Blocks, Role, Sched, Settings, Source, calls, sdk::Switches};
use gputrace_record::tracer::{Prepared, Target, Tracer};
use gputrace_trace::{Item, Nanos, Pid, Sink, SourceName, Time, Unfinished};
use tokio::sync::mpsc;

use super::interval::{Interval, Scope};
use super::metrics::Metrics;
use super::readings::{self, Reading};
use super::tasks::{self, Tasks};
use super::web::Recent;
use crate::signals::{Interrupts, Set};

/// What the process table needs beside jobs. No other source runs, as this may go on for days.
const PROCESS_SOURCES: &[SourceName] = {
    use SourceName::*;
    &[Cpu, Sched, Blocking, GpuWait, Frames, Display, Sdk]
};
/// Enough to rank functions within seconds, and off the beat of timers and frames.
const SYSTEM_HZ: u64 = 49;
const PROCESS_HZ: u64 = 199;
/// Readings wait for the trace of their interval, which comes later.
const MAX_READINGS: usize = 256;
const STALE: Nanos = Nanos::secs(10);
const WHAT_TRACING_ADDS: &str = "jobs, latencies, waits and stacks";

#[derive(Clone)]
pub struct Options {
    pub pids: Vec<Pid>,
    pub interval: Duration,
    pub count: Option<u64>,
    /// How many frames the figures of scopes cover, if not the interval's.
    pub frames: Option<usize>,
    /// Which groups of scopes are switched on.
    pub switches: Switches,
    pub probes: calls::Options,
    pub counters: Vec<String>,
    pub definitions: Vec<PathBuf>,
    pub sysfs: PathBuf,
    pub procfs: PathBuf,
    pub trace: bool,
    /// Where jobs go to be counted. With it nothing but jobs is traced.
    pub metrics: Option<Metrics>,
    /// Where the last seconds are kept for the web page.
    pub recent: Option<Recent>,
}

pub struct Watch {
    // Closed before the tracer is dropped, so that its sink does not wait for room.
    summaries: mpsc::Receiver<Snapshot>,
    tracer: Option<Tracer>,
    sensors: mpsc::Receiver<Reading>,
    readings: VecDeque<Reading>,
    interrupts: Interrupts,
    scope: Scope,
    /// An untraced interval before its figures are filled in.
    blank: Snapshot,
    start: Time,
    interval_ns: Nanos,
    remaining: u64,
    /// Whether the processes that `-p` chose have all gone.
    pub has_exited: bool,
    lost: BTreeMap<String, u64>,
    gpus: Vec<Device>,
    /// Why there is no tracing, or what it lacks.
    pub remark: Option<String>,
    pub options: Options,
}

impl Watch {
    pub async fn start(options: Options) -> Result<Self> {
        let mut interrupts = Interrupts::listen(Set::stopping())?;
        let pids = options.pids.iter();
        let pids = pids.map(|&id| tasks::process_of(&options.procfs, id));
        let pids: Vec<Pid> = pids.collect::<Result<_>>()?;
        let interval_ns = Nanos::from(options.interval);
        let catalogue =
            Catalogue::for_names(&options.sysfs, &options.definitions, &options.counters)?;
        let monitor = Monitor::new(&catalogue, &options.counters, &options.procfs, interval_ns)?;
        options
            .recent
            .iter()
            .for_each(|recent| recent.restart(&catalogue, !pids.is_empty()));
        let gpus = Vec::from_iter(catalogue.gpus().cloned());

        let (prepared, remark) = match prepare(&options) {
            Ok(prepared) => {
                let warnings = prepared.warnings().join(". ");
                (Some(prepared), Some(warnings).filter(|w| !w.is_empty()))
            }
            Err(remark) if !options.probes.is_empty() => bail!("probes need tracing. {remark}"),
            Err(remark) if !gpus.is_empty() => (None, Some(remark)),
            Err(remark) => (None, Some(format!("No GPU was found. {remark}"))),
        };
        // Every process's jobs are traced even when none is a target.
        let target = match pids.is_empty() && options.metrics.is_none() {
            true => Target::All,
            false => Target::Processes(pids.clone()),
        };
        if let Some(prepared) = &prepared {
            let watching = prepared.watch(&target)?;
            tokio::select! {
                () = crate::progress::await_probes(&watching) => {}
                _ = interrupts.next() => bail!("interrupted before the first interval"),
            }
        }
        let runs = |source| prepared.as_ref().is_some_and(|p| p.is_running(source));
        let scope = Scope {
            narrowed: !pids.is_empty(),
            traced: prepared.is_some(),
            switches: runs(SourceName::Sched),
            waits: runs(SourceName::GpuWait),
        };
        let needs_tasks = scope.narrowed || (!scope.switches && options.metrics.is_none());
        let tasks = needs_tasks.then(|| Tasks::new(&options.procfs, &pids));
        let system = nix::sys::utsname::uname()?;
        let blank = Snapshot {
            host: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            target: match &Vec::from_iter(pids.iter().map(Pid::to_string)).join(",")[..] {
                "" => "every process".into(),
                pids => format!("pid {pids}"),
            },
            ..Snapshot::empty(Nanos::ZERO)
        };

        let start = clock::now();
        let sensors = readings::start(monitor, tasks, interval_ns)?;
        let (sender, summaries) = mpsc::channel(1);
        let sink = Box::new(Live {
            summary: Summary::every(
                interval_ns,
                summary::Options {
                    frames: options.frames,
                    ..summary::Options::default()
                },
            ),
            metrics: options.metrics.clone(),
            recent: options.recent.clone(),
            sender,
            time: Time::ZERO,
        });
        let tracer = prepared.map(|prepared| prepared.start(&target, blank.target.clone(), sink));
        let tracer = tracer.transpose()?;
        // A traced interval's times count from the recording's own start.
        let start = tracer.as_ref().map_or(start, Tracer::start_time);
        privileges::keep_only(
            tracer
                .as_ref()
                .map_or_else(untraced_needs, Tracer::capabilities),
        )?;
        Ok(Self {
            summaries,
            tracer,
            sensors,
            readings: VecDeque::new(),
            interrupts,
            scope,
            blank,
            start,
            interval_ns,
            remaining: options.count.unwrap_or(u64::MAX),
            has_exited: false,
            lost: BTreeMap::new(),
            gpus,
            remark,
            options,
        })
    }

    pub fn host(&self) -> &str {
        &self.blank.host
    }

    pub fn is_narrowed(&self) -> bool {
        self.scope.narrowed
    }

    /// Whether a table of GPU users alone would leave out what was asked for.
    pub fn shows_every_process(&self) -> bool {
        self.scope.narrowed || self.gpus.is_empty()
    }

    /// Takes the hooks out, and waits until the last items have come.
    pub fn stop_tracing(&mut self) -> Result<()> {
        self.summaries.close();
        self.tracer.take().map(Tracer::finish).transpose().map(drop)
    }

    pub async fn interrupted(&mut self) {
        self.interrupts.next().await;
    }

    /// `None` after a signal, the last interval asked for, or the target's exit. It may be cancelled.
    pub async fn next(&mut self) -> Result<Option<Interval>> {
        while self.remaining > 0 {
            self.follow_machine().await?;
            let ready = self.tracer.is_some() && !self.readings.is_empty();
            let summary = async {
                match ready {
                    true => self.summaries.recv().await,
                    false => pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = self.interrupts.next() => break,
                reading = self.sensors.recv() => {
                    let reading = reading.context("the sensors are no longer read")?;
                    if let Some(summary) = self.keep(reading) {
                        return Ok(Some(self.join(summary)));
                    }
                }
                summary = summary => return match summary {
                    Some(summary) => Ok(Some(self.join(summary))),
                    None => {
                        let outcome = self.tracer.take().map(Tracer::finish);
                        outcome.transpose().and(Err(anyhow!("tracing has stopped")))
                    }
                },
            }
        }
        Ok(None)
    }

    /// A service may well start before the GPU's driver. Everything then starts afresh.
    async fn follow_machine(&mut self) -> Result<()> {
        if !devices::has_new(&self.options.sysfs, &self.gpus) {
            let followed = self.tracer.as_mut().map(Tracer::follow_machine);
            return followed.transpose().map(drop);
        }
        self.stop_tracing()?;
        *self = Self {
            remaining: self.remaining,
            lost: std::mem::take(&mut self.lost),
            ..Self::start(self.options.clone()).await?
        };
        Ok(())
    }

    /// Without tracing, each reading but the first ends an interval.
    fn keep(&mut self, reading: Reading) -> Option<Snapshot> {
        let (previous, time) = (self.readings.back().map(|r| r.time), reading.time);
        if self.readings.len() == MAX_READINGS || !self.scope.traced {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
        let previous = previous.filter(|_| !self.scope.traced)?;
        Some(Snapshot {
            from_ns: previous - self.start,
            duration_ns: time - previous,
            ..self.blank.clone()
        })
    }

    fn join(&mut self, summary: Snapshot) -> Interval {
        let end = self.start + summary.from_ns + summary.duration_ns;
        let is_due = |reading: &Reading| reading.time <= end + self.interval_ns / 2;
        while self.readings.get(1).is_some_and(is_due) {
            self.readings.pop_front();
        }
        let reading = &self.readings[0];
        self.has_exited = self.scope.narrowed && reading.tasks.is_empty();
        self.remaining = if self.has_exited {
            0
        } else {
            self.remaining - 1
        };
        for (class, count) in &summary.lost {
            *self.lost.entry(class.clone()).or_default() += count;
        }
        let age = Duration::from(clock::now() - end);
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
        Interval {
            boottime_ns: end,
            unix_ms: time.as_millis() as u64,
            probe_notes: (self.tracer.iter())
                .flat_map(|tracer| tracer.notes(&calls::SOURCE))
                .collect(),
            lost_so_far: self.lost.clone(),
            ..Interval::new(summary, reading, self.scope)
        }
    }
}

/// Other users' fdinfo, and the GPUs' own counters.
fn untraced_needs() -> Vec<Capability> {
    let mut needed = vec![CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH, CAP_PERFMON];
    needed.extend(privileges::is_perf_restricted().then_some(CAP_SYS_ADMIN));
    needed
}

/// The error is a remark for the user, as sysfs and fdinfo still work.
fn prepare(options: &Options) -> Result<Prepared, String> {
    if !options.trace {
        return Err(format!("Tracing is off. It would add {WHAT_TRACING_ADDS}."));
    }
    if kernel::check_privileges().is_err() {
        return Err(format!("Root would add {WHAT_TRACING_ADDS}."));
    }
    let narrowed = !options.pids.is_empty();
    let (settings, extras) = match options.metrics {
        Some(_) => {
            let settings = Settings {
                call_graph: "none".parse()?,
                ..Settings::default()
            };
            (settings, &[][..])
        }
        None => {
            let settings = Settings {
                frequency: Some(if narrowed { PROCESS_HZ } else { SYSTEM_HZ }),
                blocks: match (narrowed, &options.recent) {
                    (false, _) => Blocks::GpuWaits,
                    (true, None) => Blocks::Times,
                    (true, Some(_)) => Blocks::WithStacks,
                },
                groups: Some(options.switches.clone()),
                sched: if narrowed { Sched::Target } else { Sched::All },
                system_wide: !narrowed,
                calls: options.probes.clone(),
                ..Settings::default()
            };
            (settings, PROCESS_SOURCES)
        }
    };
    let wanted = |source: &Source| {
        matches!(source.role, Role::Required | Role::Jobs)
            || extras.iter().any(|name| source.is(name))
            || settings.asks_for(source)
    };
    Prepared::with(&settings, wanted).map_err(|error| format!("Cannot trace: {error:#}."))
}

struct Live {
    summary: Summary,
    metrics: Option<Metrics>,
    recent: Option<Recent>,
    sender: mpsc::Sender<Snapshot>,
    /// The last progress.
    time: Time,
}

impl Live {
    /// Waits for a slow reader; the pipeline then sheds events, and counts them.
    fn send_intervals(&mut self, time: Time) {
        while let Some(summary) = self.summary.next_interval(time) {
            // A machine that was suspended has hours of empty intervals behind it.
            let end = self.summary.session().start + summary.from_ns + summary.duration_ns;
            let is_idle = summary
                .engines
                .iter()
                .all(|e| e.busy_ns == Some(Nanos::ZERO));
            if time < end + STALE || !is_idle || !summary.lost.is_empty() {
                let _ = self.sender.blocking_send(summary);
            }
        }
    }
}

impl Sink for Live {
    fn item(&mut self, item: Item) -> Result<()> {
        if let (Item::Job(job), Some(metrics)) = (&item, &self.metrics) {
            metrics.observe(job);
        }
        self.summary.add(&item);
        if let Item::Complete(complete) = item {
            self.send_intervals(complete.without_stacks);
        }
        (self.recent.as_ref()).map_or(Ok(()), |recent| recent.item(item))
    }

    fn wants_unfinished(&mut self) -> bool {
        let for_page = |recent: &Recent| recent.trace(Sink::wants_unfinished);
        self.summary.wants_unfinished(self.time) || self.recent.as_ref().is_some_and(for_page)
    }

    fn unfinished(&mut self, unfinished: Unfinished) {
        if let Some(recent) = &self.recent {
            recent.trace(|trace| trace.unfinished(unfinished.clone()));
        }
        self.summary.unfinished(unfinished);
    }

    fn progress(&mut self, time: Time) -> Result<()> {
        self.time = time;
        (self.recent.as_ref()).map_or(Ok(()), |recent| recent.trace(|trace| trace.progress(time)))
    }
}
