//! The figures of one stretch of time. Their JSON is a public interface: see `docs/report.md`.
//! `None` means unknown, never zero. Names are as the traced programs chose them.

use std::collections::BTreeMap;

use gputrace_trace::{Nanos, Pid, ProcessKey, Text, Tid};
use serde::Serialize;

pub use super::scopes::{PerFrame, Scope};
use crate::compute::idle::{IdleGap, ShortGaps};
use crate::compute::{ranks::Rank, split::Split};
pub use crate::why::Bound;

/// Rises only when a field is removed or changes its meaning.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Snapshot {
    pub version: u32,
    pub host: String,
    pub kernel: String,
    pub target: String,
    /// From the start of the recording.
    pub from_ns: Nanos,
    pub duration_ns: Nanos,
    /// False for a file that was cut.
    pub complete: bool,
    /// `None` unless samples are even in time, and so stand for some.
    pub sample_hz: Option<u64>,
    /// The cycles that each sample stands for, if they were taken on cycles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_cycles: Option<u64>,
    pub lost: BTreeMap<String, u64>,
    /// What else the whole recording lacks or only estimates, as `record` said it.
    pub notes: Vec<String>,
    pub devices: Vec<Device>,
    pub engines: Vec<Engine>,
    /// Those that did something, by GPU time and then by CPU time.
    pub processes: Vec<Process>,
    pub longest_jobs: Vec<Job>,
    /// Imported kernels and copies, by time.
    pub kernels: Vec<Kernel>,
    /// Each process's imported kernels on each GPU, the slowest first.
    pub ranks: Vec<Rank>,
    /// The longest gaps between imported kernels.
    pub idle_gaps: Vec<IdleGap>,
    pub counters: Vec<Counter>,
    pub spans: Vec<Spans>,
    /// Each by process, by kind and then by time.
    pub scopes: Vec<Scope>,
    pub groups: Vec<Scope>,
    /// The functions with the most IBS samples, for each unit.
    pub instructions: Vec<Instructions>,
    pub stack_frames: StackFrames,
    /// Short blocks that an older release left out, so that `blocked_ns` lacks them.
    pub thinned_blocks: Option<u64>,
}

impl Snapshot {
    pub fn empty(duration_ns: Nanos) -> Self {
        Self {
            version: VERSION,
            duration_ns,
            complete: true,
            ..Self::default()
        }
    }

    /// `ns` as a percentage of the duration.
    pub fn percent(&self, ns: Nanos) -> f64 {
        100.0 * ns.as_f64() / self.duration_ns.max(Nanos(1)).as_f64()
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Device {
    pub bus_id: String,
    pub name: String,
    pub driver: String,
    /// The time for which any of its engines had a job.
    pub busy_ns: Option<Nanos>,
    #[serde(flatten)]
    pub split: Split,
    /// The part of `idle_ns` in short gaps, for a GPU with imported kernels.
    pub short_gaps: Option<ShortGaps>,
    /// The mean of each counter's readings.
    pub counters: BTreeMap<String, f64>,
}

/// The jobs of an engine, or one process's part of them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Engine {
    /// A device's `bus_id`.
    pub device: String,
    pub name: String,
    /// Jobs count where they end.
    pub jobs: Option<u64>,
    /// The time in which at least one job ran.
    pub busy_ns: Option<Nanos>,
    /// From submission to start.
    pub queue: Option<Percentiles>,
    pub run: Option<Percentiles>,
    /// Jobs whose start was inferred from the job before.
    pub estimated_jobs: Option<u64>,
    /// Jobs that may have finished well before their recorded end.
    pub upper_bound_jobs: Option<u64>,
    /// Jobs that one interrupt ended together, whose time is shared out among them.
    pub shared_end_jobs: Option<u64>,
    pub failed_jobs: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Percentiles {
    pub count: u64,
    pub mean_ns: Nanos,
    pub p50_ns: Nanos,
    pub p90_ns: Nanos,
    pub p99_ns: Nanos,
    pub max_ns: Nanos,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Process {
    pub pid: Pid,
    /// What a profile calls it: its pid, unless an earlier process had that too.
    #[serde(skip)]
    pub key: Pid,
    /// A later process has its pid.
    #[serde(skip)]
    pub is_replaced: bool,
    pub name: String,
    pub cpu_ns: Option<Nanos>,
    pub samples: Option<u64>,
    pub gpu_jobs: Option<u64>,
    /// The sum of `busy_ns` over its engines.
    pub gpu_ns: Option<Nanos>,
    /// Blocked on the GPU, summed over its threads.
    pub gpu_wait_ns: Option<Nanos>,
    /// Blocked on anything else.
    pub blocked_ns: Option<Nanos>,
    /// Known only live, from fdinfo.
    pub vram_bytes: Option<u64>,
    pub gtt_bytes: Option<u64>,
    pub queue: Option<Percentiles>,
    pub run: Option<Percentiles>,
    pub queueing: Option<Queueing>,
    /// `None` for a process that presented nothing.
    pub frames: Option<Frames>,
    pub engines: Vec<Engine>,
    pub threads: Vec<Thread>,
    /// The hottest by self samples, then any others among the hottest by total.
    pub functions: Vec<Function>,
    /// The costliest, by the GPU time of their jobs.
    pub submit_stacks: Vec<CostlyStack>,
    /// The costliest, by time blocked on the GPU.
    pub wait_stacks: Vec<CostlyStack>,
}

impl Process {
    /// The figures of each of its windows, the main one first.
    pub fn surfaces(&self) -> impl Iterator<Item = &Frames> {
        (self.frames.iter()).flat_map(|main| std::iter::once(main).chain(&main.other_surfaces))
    }

    /// Whether more than its jobs and its switches was recorded.
    pub fn is_target(&self) -> bool {
        self.samples.is_some() || self.blocked_ns.or(self.gpu_wait_ns).is_some()
    }
}

/// `docs/frames.md` defines these.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Frames {
    pub surface: u32,
    pub count: u64,
    pub fps: Option<f64>,
    pub low_1_percent_fps: Option<f64>,
    /// What MangoHud calls the 1 % low.
    pub p99_fps: Option<f64>,
    pub time: Option<Percentiles>,
    pub cpu_time: Option<Percentiles>,
    pub gpu_time: Option<Percentiles>,
    pub displayed: Option<u64>,
    pub dropped: Option<u64>,
    pub latency: Option<Percentiles>,
    pub display_interval: Option<Percentiles>,
    pub flips: Option<u64>,
    pub bound: Option<Bound>,
    pub bound_percent: Option<BTreeMap<Bound, f64>>,
    pub other_surfaces: Vec<Frames>,
}

/// Why a process's jobs waited to start, summed over them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Queueing {
    pub dependency_ns: Nanos,
    pub engine_ns: Nanos,
    /// Whose jobs they depended on.
    pub depended_on: Vec<Cause>,
    /// Whose jobs had the engine.
    pub behind: Vec<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Cause {
    /// `None` for a job whose submitter is not known.
    pub pid: Option<Pid>,
    pub name: String,
    pub ns: Nanos,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Thread {
    pub tid: Tid,
    pub name: String,
    pub cpu_ns: Option<Nanos>,
    /// Ready to run, and off the CPU without having blocked.
    pub preempted_ns: Option<Nanos>,
    pub samples: Option<u64>,
    pub gpu_jobs: Option<u64>,
    pub gpu_wait_ns: Option<Nanos>,
    pub blocked_ns: Option<Nanos>,
    pub still_blocked: Option<StillBlocked>,
}

/// The block or wait that a thread is in as the window ends.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StillBlocked {
    /// From its start, or from that of the trace, to the end of the window.
    pub ns: Nanos,
    pub on_gpu: bool,
    /// The call that it is in, and that call's callers.
    pub brief: Option<String>,
}

impl StillBlocked {
    /// A shorter block is ordinary, so views for people leave it out.
    pub const NOTABLE: Nanos = Nanos::millis(100);
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Function {
    pub name: String,
    pub module: String,
    pub self_samples: u64,
    pub total_samples: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CostlyStack {
    pub ns: Nanos,
    /// Jobs, or waits.
    pub count: u64,
    /// From the root to the leaf, without the kernel's frames.
    pub frames: Vec<String>,
    /// One line, with the frames that tell it from the process's other stacks.
    pub brief: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Job {
    pub id: u64,
    pub device: String,
    pub engine: String,
    pub pid: Option<Pid>,
    pub name: String,
    /// From the start of the recording.
    pub start_ns: Nanos,
    pub run_ns: Nanos,
    pub queue_ns: Option<Nanos>,
    /// The recording missed its start or its end.
    pub cut: bool,
    pub error: i32,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Kernel {
    pub name: String,
    /// `kernel` or `copy`.
    pub kind: &'static str,
    pub count: u64,
    pub total_ns: Option<Nanos>,
    pub run: Option<Percentiles>,
    /// The mean of each counter over its dispatches.
    pub counters: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Counter {
    pub name: String,
    pub unit: String,
    pub device: Option<String>,
    pub pid: Option<Pid>,
    /// Which of the processes that had that id, and its name.
    #[serde(skip)]
    pub process: Option<(ProcessKey, Option<Text>)>,
    pub tid: Option<Tid>,
    pub readings: u64,
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    pub last: f64,
    /// For a thread's CPU counter, its value over the whole time: a sum, or a ratio of sums.
    pub total: Option<f64>,
    /// These two are for a program's own counter. The history is evenly chosen readings, each with
    /// its time from the start of the recording.
    pub limit: Option<f64>,
    pub history: Vec<(Nanos, f64)>,
}

impl Counter {
    pub fn key(&self) -> Option<ProcessKey> {
        self.process.as_ref().map(|(key, _)| *key)
    }
}

/// The IBS samples of one function.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Instructions {
    /// `op` or `fetch`.
    pub unit: String,
    pub pid: Pid,
    pub process: String,
    pub module: String,
    pub function: String,
    /// The events that at least one sample met. A latency is the sum of its samples' cycles.
    pub events: BTreeMap<String, u64>,
}

/// The slices of one category, name and process, such as a process's evictions.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Spans {
    pub category: String,
    pub name: String,
    pub pid: Option<Pid>,
    pub process: Option<String>,
    pub count: u64,
    pub total_ns: Nanos,
    pub bytes: Option<u64>,
}

/// The frames of every sample, submission and wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StackFrames {
    pub total: u64,
    /// By reason.
    pub unresolved: BTreeMap<String, u64>,
    #[serde(serialize_with = "by_path")]
    pub unresolved_files: gputrace_trace::UnnamedFiles,
}

fn by_path<S: serde::Serializer>(
    files: &gputrace_trace::UnnamedFiles,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(files.0.iter().map(|(path, count)| (&**path, count)))
}
