//! Everything that is tallied for one stretch of time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gputrace_trace::{
    Category, Device, Engine, FrameApi, Item, Job, Key, Nanos, Pid, Presented, ShortBlocks, Span,
    Stack, Tasks, ThreadId, Time,
};
use rustc_hash::FxHashMap;

use super::brief;
use super::instructions::Instructions;
use super::jobs::{EngineTally, Longest};
use super::kernels::Kernels;
use super::processes::Processes;
use super::profile::{CallPath, Profile, Profiles, Weight};
use super::series::{Counters, Spans, span_pid};
use super::snapshot::{self, Snapshot};
use super::{Known, Options};
use crate::compute::ranks::Ranks;
use crate::compute::split::{Busy, Roles};

/// Adds to the events lost by class.
pub fn lose(lost: &mut BTreeMap<String, u64>, class: &str, count: u64) {
    /// Further classes count as one.
    const MAX_CLASSES: usize = 256;
    let fits = lost.len() < MAX_CLASSES || lost.contains_key(class);
    let class = if fits { class } else { super::OTHERS };
    let lost = lost.entry(class.into()).or_default();
    *lost = lost.saturating_add(count);
}

/// A block or a wait for the GPU.
pub struct Pause<'a> {
    pub thread: ThreadId,
    pub time: Range<Time>,
    on_gpu: bool,
    is_unfinished: bool,
    stack: &'a Option<Stack>,
}

impl<'a> Pause<'a> {
    pub fn of(item: &'a Item) -> Option<Self> {
        let (thread, cut, stack) = if let Item::Block(block) = item {
            (block.thread, block.cut, &block.stack)
        } else if let Item::Wait(wait) = item {
            (wait.thread, wait.cut, &wait.stack)
        } else {
            return None;
        };
        let time = item.extent();
        Some(Self {
            thread,
            time,
            on_gpu: matches!(item, Item::Wait(_)),
            is_unfinished: cut.end,
            stack,
        })
    }
}

#[derive(Default)]
pub struct Window {
    pub range: Range<Time>,
    pub processes: Processes,
    pub counters: Counters,
    pub spans: Spans,
    pub instructions: Instructions,
    pub lost: BTreeMap<String, u64>,
    engines: FxHashMap<Arc<Engine>, EngineTally>,
    devices: FxHashMap<Arc<Device>, Busy>,
    roles: Roles,
    ranks: Ranks,
    longest: Longest,
    kernels: Kernels,
    /// By [`Weight`].
    profiles: [Option<Profile>; 4],
}

impl Window {
    pub fn new(range: Range<Time>, options: &Options) -> Self {
        let profile = |weight| {
            let wanted = options.profiles.contains(&weight);
            wanted.then(|| Profile::new(options.source_lines))
        };
        Self {
            range,
            profiles: Weight::ALL.map(profile),
            ..Self::default()
        }
    }

    /// The part of `span` that is in the window; it may be empty.
    pub fn clip(&self, span: &Range<Time>) -> Range<Time> {
        let start = span.start.max(self.range.start);
        start..span.end.min(self.range.end).max(start)
    }

    pub fn overlap(&self, span: &Range<Time>) -> Nanos {
        let part = self.clip(span);
        part.end - part.start
    }

    pub fn running(&mut self, thread: ThreadId, span: &Range<Time>, tasks: &Tasks) {
        let ns = self.overlap(span);
        if ns > Nanos::ZERO {
            let tally = self.processes.thread(thread, tasks);
            tally.cpu_ns += ns;
        }
    }

    pub fn preempted(&mut self, thread: ThreadId, span: &Range<Time>, tasks: &Tasks) {
        let ns = self.overlap(span);
        if ns > Nanos::ZERO {
            let tally = self.processes.thread(thread, tasks);
            tally.preempted_ns += ns;
        }
    }

    pub fn short_blocks(&mut self, sum: &ShortBlocks, tasks: &Tasks) {
        let ns = sum.ns_within(&self.range);
        if ns > Nanos::ZERO {
            let tally = self.processes.thread(sum.thread, tasks);
            tally.short_blocks_ns += ns;
            let path = || sum.stack.clone().into();
            self.charge(Weight::OffCpu, sum.thread.pid, path, ns.0, tasks);
        }
    }

    pub fn sample(&mut self, thread: ThreadId, stack: &Stack, tasks: &Tasks) {
        self.processes.thread(thread, tasks).samples += 1;
        let path = || Some(stack.clone()).into();
        self.charge(Weight::Cpu, thread.pid, path, 1, tasks);
    }

    pub fn blocked(&mut self, pause: &Pause, tasks: &Tasks) {
        let (thread, on_gpu, stack) = (pause.thread, pause.on_gpu, pause.stack);
        let ns = self.overlap(&pause.time);
        if ns == Nanos::ZERO {
            return;
        }
        let tally = self.processes.thread(thread, tasks);
        if pause.is_unfinished || pause.time.end > self.range.end {
            tally.still_blocked = Some(snapshot::StillBlocked {
                ns: pause.time.end.min(self.range.end) - pause.time.start,
                on_gpu,
                brief: stack.as_ref().map(brief::blocking_call),
            });
        }
        let total = if on_gpu {
            &mut tally.wait_ns
        } else {
            &mut tally.blocked_ns
        };
        *total += ns;
        let path = || stack.clone().into();
        self.charge(Weight::OffCpu, thread.pid, path, ns.0, tasks);
        if on_gpu {
            self.charge(Weight::Wait, thread.pid, path, ns.0, tasks);
        }
    }

    pub fn job(&mut self, job: &Job, ends_here: bool, rows: usize, tasks: &Tasks) {
        let ran = self.clip(&(job.start..job.end));
        if ran.is_empty() && !ends_here {
            return;
        }
        self.engines
            .entry(job.engine.clone())
            .or_default()
            .add(job, ran.clone(), ends_here);
        let role = self.roles.of(job);
        self.devices
            .entry(job.engine.device.clone())
            .or_default()
            .add(role, ran.clone());
        if ends_here {
            self.ranks.add(job, role);
        }
        self.longest.add(job, rows);
        self.kernels.add(job, ran.end - ran.start, ends_here);
        let Some(thread) = job.thread() else {
            return;
        };
        self.processes.thread(thread, tasks).jobs += u64::from(ends_here);
        let process = self.processes.process(thread.pid, tasks);
        process
            .engines
            .entry(job.engine.clone())
            .or_default()
            .add(job, ran, ends_here);
        if ends_here {
            process.queueing.add(job, tasks);
        }
    }

    /// Returns whether the frame figures say all there is to say of the span.
    pub fn frame(&mut self, span: &Span, ends_here: bool, tasks: &Tasks) -> bool {
        if let Some(frame) = Presented::of(span) {
            // A timer's frames have no rate worth knowing.
            if frame.api != FrameApi::Timer {
                let process = self.processes.process(frame.thread.pid, tasks);
                process.frames.add(&frame, ends_here);
            }
            return span.argument(Key::Cause).is_none();
        }
        if let Some(pid) = span_pid(span).filter(|_| span.category == Category::Flip) {
            self.processes.process(pid, tasks).frames.flips += u64::from(ends_here);
        }
        false
    }

    pub fn gpu_time(&mut self, pid: Pid, path: &CallPath, span: &Range<Time>, tasks: &Tasks) {
        let ns = self.overlap(span);
        if ns > Nanos::ZERO {
            self.charge(Weight::Gpu, pid, || path.clone(), ns.0, tasks);
        }
    }

    fn charge(
        &mut self,
        weight: Weight,
        pid: Pid,
        path: impl FnOnce() -> CallPath,
        amount: u64,
        tasks: &Tasks,
    ) {
        if let Some(profile) = &mut self.profiles[weight as usize] {
            profile.add(self.processes.admit(pid, tasks), path(), amount);
        }
    }

    /// `end` is where the recording ends, as far as is known.
    pub fn finish(mut self, known: &Known, rows: usize, end: Time) -> (Snapshot, Profiles) {
        let session = &known.session;
        let start = self.range.start.max(session.start);
        let counters = self.counters.finish(session.start);
        let duration_ns = self.range.end.min(end) - start;
        let unused = Busy::default();
        let busy =
            |device| (known.recorded().jobs).then(|| self.devices.get(device).unwrap_or(&unused));
        let devices = known.devices.iter().map(|device| snapshot::Device {
            bus_id: device.bus_id.clone(),
            name: device.name.clone(),
            driver: device.driver.clone(),
            busy_ns: busy(device).map(Busy::total),
            split: busy(device)
                .map(|busy| busy.split(duration_ns))
                .unwrap_or_default(),
            short_gaps: None,
            counters: (counters.iter())
                .filter(|counter| counter.device.as_ref() == Some(&device.bus_id))
                .map(|counter| (counter.name.clone(), counter.mean))
                .collect(),
        });
        let mut engines: Vec<_> = known.engines.iter().collect();
        engines.sort();
        let engines = engines.into_iter().map(|engine| {
            self.engines
                .remove(engine)
                .unwrap_or_default()
                .finish(engine)
        });
        let mut snapshot = Snapshot {
            host: session.host.clone(),
            kernel: session.kernel.clone(),
            target: session.target.clone(),
            from_ns: start - session.start,
            sample_hz: Some(session.sample_hz)
                .filter(|&hz| hz > 0 && session.sample_cycles.is_none()),
            sample_cycles: session.sample_cycles,
            lost: self.lost,
            devices: devices.collect(),
            engines: engines.collect(),
            processes: self.processes.finish(known.recorded(), duration_ns),
            longest_jobs: self.longest.finish(session.start),
            kernels: self.kernels.finish(),
            ranks: self.ranks.finish(&session.host, &known.tasks),
            counters,
            spans: self.spans.finish(),
            instructions: self.instructions.finish(rows),
            ..Snapshot::empty(duration_ns)
        };
        snapshot.processes.sort_by_key(|process| {
            let times = [process.gpu_ns, process.cpu_ns].map(Option::unwrap_or_default);
            (Reverse((times, process.samples.unwrap_or(0))), process.pid)
        });
        for weight in [Weight::Cpu, Weight::Gpu, Weight::Wait] {
            if let Some(profile) = &self.profiles[weight as usize] {
                add_stacks(&mut snapshot, weight, profile, rows);
            }
        }
        let profiles = Weight::ALL.into_iter().zip(self.profiles);
        (
            snapshot,
            profiles
                .filter_map(|(weight, profile)| Some((weight, profile?)))
                .collect(),
        )
    }
}

fn add_stacks(snapshot: &mut Snapshot, weight: Weight, profile: &Profile, rows: usize) {
    /// Bounds the names that a snapshot copies.
    const MAX_DETAILED_PROCESSES: usize = 1024;
    profile.count_frames(&mut snapshot.stack_frames);
    let stacks = profile.stacks_by_process();
    let processes = (snapshot.processes.iter_mut())
        .filter_map(|process| Some((stacks.get(&process.key)?, process)));
    for (stacks, process) in processes.take(MAX_DETAILED_PROCESSES) {
        match weight {
            Weight::Cpu => process.functions = profile.hottest(stacks, rows),
            Weight::Gpu => process.submit_stacks = profile.costliest(stacks, rows),
            _ => process.wait_stacks = profile.costliest(stacks, rows),
        }
    }
}
