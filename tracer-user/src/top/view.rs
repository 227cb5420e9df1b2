//! An interval as people read it: shares and rates, and names that are safe in a terminal.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use gputrace_analysis::report::blocked;
use gputrace_analysis::summary::snapshot::{self, Percentiles};
use gputrace_record::devices::power::Power;
use gputrace_trace::text::printable;
use gputrace_trace::{Nanos, Pid, Tid};

use super::interval::Interval;
use super::table::Column;

/// Past this many, a list that is being added up loses its smallest entries.
const MAX_ENTRIES: usize = 512;
/// A C++ symbol can run to megabytes.
const MAX_NAME: usize = 400;

pub struct View {
    pub time: SystemTime,
    pub seconds: f64,
    pub traced: bool,
    pub gpus: Vec<Gpu>,
    pub processes: Vec<Process>,
    /// Since the start, by class.
    pub lost: BTreeMap<String, u64>,
    pub hidden_processes: usize,
    pub probe_notes: Vec<String>,
    /// The report's tables of scopes and of programs' counters.
    pub scopes: String,
}

/// Shares are percentages.
pub struct Gpu {
    pub bus_id: String,
    pub name: String,
    pub driver: String,
    pub power: Power,
    pub busy: Option<f64>,
    pub engines: Vec<(String, f64)>,
    counters: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
    pub uses_gpu: bool,
    pub not_measurable: bool,
    pub cpu: Option<f64>,
    /// Its share of the engine that it uses most.
    pub gpu: Option<f64>,
    pub engines: Vec<(String, f64)>,
    /// A second.
    pub jobs: Option<f64>,
    /// The median and the 99th percentile.
    pub queue: Option<[Nanos; 2]>,
    pub run: Option<[Nanos; 2]>,
    /// The process whose jobs it queued behind for longest, other than itself.
    pub behind: Option<String>,
    pub wait: Option<f64>,
    /// The threads that have been blocked for longest, a line each.
    pub stuck: Vec<String>,
    /// Its frame figures, in a line.
    pub frames: Option<String>,
    pub fps: Option<f64>,
    /// The median time from a present to the screen, and the share of frames that never get there.
    pub latency: Option<Nanos>,
    pub dropped: Option<f64>,
    pub vram: Option<u64>,
    pub gtt: Option<u64>,
    pub profile: Profile,
}

/// Where a process's time went, in one interval or several.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub duration_ns: Nanos,
    pub samples: u64,
    pub threads: BTreeMap<Tid, Thread>,
    /// Samples in the function itself.
    pub functions: BTreeMap<String, u64>,
    /// GPU time by submitting stack.
    pub stacks: BTreeMap<String, Nanos>,
}

#[derive(Clone, Debug, Default)]
pub struct Thread {
    pub name: String,
    pub cpu_ns: Nanos,
    pub wait_ns: Nanos,
}

fn stuck(process: &snapshot::Process) -> Vec<String> {
    const LINES: usize = 3;
    const NAME_WIDTH: usize = 50;
    let places = Vec::from_iter(blocked::places(process).into_iter().take(LINES));
    let calls = Vec::from_iter(places.iter().map(|place| &*place.call));
    let line = |(place, call): (&blocked::Place, String)| {
        let time = gputrace_trace::units::duration(place.ns);
        safe(&format!("{} for {time} in {call}", place.threads))
    };
    let calls = gputrace_trace::labels::stacks(&calls, NAME_WIDTH);
    places.iter().zip(calls).map(line).collect()
}

fn scope_tables(summary: &snapshot::Snapshot) -> String {
    const ROWS: usize = 50;
    let mut text = Vec::new();
    for table in gputrace_analysis::report::scopes::tables(summary, ROWS) {
        table
            .write(Default::default(), &mut text)
            .expect("a vector takes every write");
    }
    String::from_utf8_lossy(&text).into()
}

impl View {
    pub fn new(interval: &Interval) -> Self {
        let summary = &interval.summary;
        let gpu = |device: &snapshot::Device| Gpu {
            bus_id: safe(&device.bus_id),
            name: safe(&device.name),
            driver: safe(&device.driver),
            power: *interval.power.get(&device.bus_id).unwrap_or(&Power::Awake),
            busy: device.counters.get("gpu.busy").copied(),
            engines: (summary.engines.iter())
                .filter(|engine| engine.device == device.bus_id)
                .filter_map(|engine| Some((safe(&engine.name), summary.percent(engine.busy_ns?))))
                .collect(),
            counters: device.counters.clone(),
        };
        let processes = summary.processes.iter();
        Self {
            time: UNIX_EPOCH + Duration::from_millis(interval.unix_ms),
            seconds: summary.duration_ns.as_secs(),
            traced: interval.traced,
            gpus: summary.devices.iter().map(gpu).collect(),
            processes: processes.map(|p| Process::new(p, interval)).collect(),
            lost: interval.lost_so_far.clone(),
            hidden_processes: interval.hidden_processes,
            probe_notes: interval.probe_notes.iter().map(|note| safe(note)).collect(),
            scopes: scope_tables(summary),
        }
    }

    /// The columns on frames that have something to show.
    pub fn frame_columns(&self) -> &'static [Column] {
        let any = |has: fn(&Process) -> bool| self.processes.iter().any(has);
        match (any(|p| p.latency.is_some()), any(|p| p.frames.is_some())) {
            (true, _) => &[Column::Fps, Column::Latency, Column::Dropped],
            (false, true) => &[Column::Fps],
            (false, false) => &[],
        }
    }

    pub fn losses(&self) -> Option<String> {
        let classes = self.lost.iter().map(|(class, n)| format!("{class} {n}"));
        let classes = Vec::from_iter(classes).join(", ");
        (!classes.is_empty()).then(|| format!("Events lost so far: {classes}."))
    }
}

impl Gpu {
    pub fn counter(&self, name: &str) -> Option<f64> {
        self.counters.get(name).copied()
    }
}

impl Process {
    fn new(process: &snapshot::Process, interval: &Interval) -> Self {
        let summary = &interval.summary;
        let share = |ns: Option<Nanos>| ns.map(|ns| summary.percent(ns));
        let spread = |times: Percentiles| [times.p50_ns, times.p99_ns];
        let engine = |engine: &snapshot::Engine| {
            let gpu = summary
                .devices
                .iter()
                .position(|d| d.bus_id == engine.device);
            let name = match gpu.filter(|_| summary.devices.len() > 1) {
                Some(index) => format!("{index}:{}", safe(&engine.name)),
                None => safe(&engine.name),
            };
            Some((name, share(engine.busy_ns)?))
        };
        let engines: Vec<_> = process.engines.iter().filter_map(engine).collect();
        let busiest = engines.iter().map(|(_, share)| *share).fold(0.0, f64::max);
        let frames = process.frames.as_ref();
        let mut ahead = process.queueing.iter().flat_map(|why| &why.behind);
        let ahead = ahead.find(|cause| cause.pid.is_some_and(|pid| pid != process.pid));
        Self {
            pid: process.pid,
            name: safe(&process.name),
            uses_gpu: interval.gpu_users.contains(&process.pid),
            not_measurable: interval.not_measurable.contains(&process.pid),
            cpu: share(process.cpu_ns),
            gpu: process.gpu_ns.and(Some(busiest)),
            engines,
            jobs: (process.gpu_jobs)
                .map(|n| n as f64 * 1e9 / summary.duration_ns.max(Nanos(1)).as_f64()),
            queue: process.queue.map(spread),
            run: process.run.map(spread),
            behind: ahead.map(|cause| safe(&cause.name)),
            wait: share(process.gpu_wait_ns),
            stuck: stuck(process),
            frames: frames.map(gputrace_analysis::report::frames::line),
            fps: frames.and_then(|frames| frames.fps),
            latency: frames.and_then(|frames| Some(frames.latency?.p50_ns)),
            dropped: frames
                .and_then(|frames| Some(100.0 * frames.dropped? as f64 / frames.count as f64)),
            vram: process.vram_bytes,
            gtt: process.gtt_bytes,
            profile: Profile::new(process, summary.duration_ns),
        }
    }
}

impl Profile {
    fn new(process: &snapshot::Process, duration_ns: Nanos) -> Self {
        let thread = |thread: &snapshot::Thread| Thread {
            name: safe(&thread.name),
            cpu_ns: thread.cpu_ns.unwrap_or(Nanos::ZERO),
            wait_ns: thread.gpu_wait_ns.unwrap_or(Nanos::ZERO),
        };
        let mut profile = Self {
            duration_ns,
            samples: process.samples.unwrap_or(0),
            threads: process.threads.iter().map(|t| (t.tid, thread(t))).collect(),
            ..Self::default()
        };
        for function in process.functions.iter().filter(|f| f.self_samples > 0) {
            *profile.functions.entry(safe(&function.name)).or_default() += function.self_samples;
        }
        for stack in &process.submit_stacks {
            *profile.stacks.entry(safe(&stack.brief)).or_default() += stack.ns;
        }
        profile
    }

    pub fn add(&mut self, later: &Self) {
        self.duration_ns += later.duration_ns;
        self.samples += later.samples;
        for (&tid, later) in &later.threads {
            let thread = self.threads.entry(tid).or_default();
            thread.name.clone_from(&later.name);
            thread.cpu_ns += later.cpu_ns;
            thread.wait_ns += later.wait_ns;
        }
        bound(&mut self.threads, |thread| thread.cpu_ns + thread.wait_ns);
        add_up(&mut self.functions, &later.functions);
        add_up(&mut self.stacks, &later.stacks);
    }
}

fn add_up<V: Copy + Ord + Default + std::ops::AddAssign>(
    sums: &mut BTreeMap<String, V>,
    later: &BTreeMap<String, V>,
) {
    for (name, &amount) in later {
        *sums.entry(name.clone()).or_default() += amount;
    }
    bound(sums, |&amount| amount);
}

fn bound<K: Ord, V, W: Ord>(list: &mut BTreeMap<K, V>, weight: impl Fn(&V) -> W) {
    if list.len() > MAX_ENTRIES {
        let mut entries = Vec::from_iter(std::mem::take(list));
        entries.sort_by_key(|(_, value)| std::cmp::Reverse(weight(value)));
        list.extend(entries.into_iter().take(MAX_ENTRIES / 2));
    }
}

fn safe(name: &str) -> String {
    printable(&name[..name.floor_char_boundary(MAX_NAME)]).into()
}
