//! The longest gaps between imported kernels, and what the threads that launch them were doing.
//! An import writes its jobs in the order in which they start, so a gap is known as it ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gputrace_trace::{
    Category, Device, Item, Job, Key, Nanos, Owner, Pid, Session, SourceName, Span, Tasks, Text,
    ThreadId, Tid, Time,
};
use serde::Serialize;

use super::doing::{Doing, Launching};
use crate::summary::Snapshot;
use crate::why::nesting::Scope;
use crate::why::{Activities, Cause, Stretches, Verdict};

const MAX_GAPS: usize = 100;
const MAX_GPUS: usize = 1 << 12;
/// Past this many scopes that a gap may need, or that one holds, the shorter half is dropped.
const MAX_RECENT: usize = 1 << 17;
const MAX_INSIDE: usize = 1 << 13;
/// A shorter gap is on the scale of a launch and of the code that leads up to it.
pub const SHORT: Nanos = Nanos::millis(1);

#[derive(Clone, Debug, Serialize)]
pub struct IdleGap {
    /// A device's `bus_id`.
    pub device: String,
    /// From the start of the recording.
    pub start_ns: Nanos,
    pub ns: Nanos,
    /// The job that ended it, unless it lasts until the end.
    pub next: Option<String>,
    pub pid: Option<Pid>,
    pub tid: Option<Tid>,
    pub thread: Option<String>,
    pub activity: Option<String>,
    /// Only where the thread was recorded too.
    pub cause: Option<Cause>,
    pub explanation: Option<String>,
    /// Those that the thread had open for most of the gap, the innermost first.
    pub scopes: Vec<String>,
}

/// A GPU's gaps of under [`SHORT`].
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ShortGaps {
    pub count: u64,
    pub ns: Nanos,
}

#[derive(Clone)]
struct Seen {
    thread: ThreadId,
    time: Range<Time>,
    category: Category,
    group: Text,
    name: Text,
}

#[derive(Default)]
struct Gpu {
    busy_until: Time,
    /// The thread and the length of the job that ended last.
    last: Option<(Option<ThreadId>, Nanos)>,
    short: ShortGaps,
}

struct Gap {
    device: Arc<Device>,
    time: Range<Time>,
    next: Option<Text>,
    launched: Option<Time>,
    previous_ns: Option<Nanos>,
    /// Those that launched the jobs after and before it, and their process's main thread. A thread
    /// that only takes over for a while, as PyTorch's does for the backward pass, explains little.
    threads: Vec<ThreadId>,
    scopes: Vec<Seen>,
    /// `None` until it has been walked.
    walked: Option<Option<Verdict>>,
}

pub struct IdleGaps {
    window: Range<Time>,
    limit: usize,
    gpus: BTreeMap<Arc<Device>, Gpu>,
    /// The longest first.
    gaps: Vec<Gap>,
    /// Roughly by their ends.
    recent: Vec<Seen>,
    /// Only for a recording with switches.
    stretches: Option<Stretches>,
    /// The items are complete up to this time.
    complete: Time,
}

fn length(time: &Range<Time>) -> Nanos {
    time.end - time.start
}

fn drop_shorter_half(scopes: &mut Vec<Seen>) {
    let mut lengths = Vec::from_iter(scopes.iter().map(|scope| length(&scope.time)));
    let median = *lengths.select_nth_unstable(scopes.len() / 2).1;
    scopes.retain(|scope| length(&scope.time) > median);
}

impl Gap {
    fn offer(&mut self, scope: &Seen) {
        if scope.time.start < self.time.end
            && self.time.start <= scope.time.end
            && self.threads.contains(&scope.thread)
        {
            if self.scopes.len() >= MAX_INSIDE {
                drop_shorter_half(&mut self.scopes);
            }
            self.scopes.push(scope.clone());
        }
    }

    fn explain(&self) -> (Option<ThreadId>, Doing) {
        let Range { start, end } = self.time;
        let launcher = self.threads.first().copied();
        let stretch = start..self.launched.map_or(end, |time| time.clamp(start, end));
        // A launch takes some microseconds to reach the GPU, so a short gap is still the thread's.
        let is_short = length(&self.time) < SHORT;
        let is_queued = 2 * length(&stretch) < length(&self.time);
        let of = |thread: ThreadId| {
            self.scopes
                .iter()
                .filter(move |scope| scope.thread == thread)
        };
        let is_launching = |scope: &Seen| {
            Some(scope.time.start) == self.launched && scope.time.end >= start.midpoint(end)
        };
        if is_queued && !launcher.is_some_and(|thread| of(thread).any(is_launching)) {
            let activity = Some(Launching::Queued.activity());
            return (
                launcher,
                Doing {
                    activity,
                    ..Doing::default()
                },
            );
        }
        let doings = self.threads.iter().map(|&thread| {
            let scopes = of(thread).map(|scope| Scope {
                time: scope.time.clone(),
                category: &scope.category,
                group: &scope.group,
                name: &scope.name,
            });
            let walked = self
                .walked
                .clone()
                .flatten()
                .filter(|_| Some(thread) == launcher);
            (
                Some(thread),
                Doing {
                    walked,
                    ..Doing::of(&self.time, scopes.collect())
                },
            )
        });
        let known = { doings }.find(|(_, doing)| doing.words().is_some());
        let (thread, mut doing) = known.unwrap_or((launcher, Doing::default()));
        let is_sync = |scope: &Seen| scope.time.start < start && Activities::is_sync(&scope.name);
        let is_outrun = is_short
            && self.launched.is_some()
            && self.previous_ns.is_some_and(|ns| ns < length(&self.time));
        let launching = (is_short && self.scopes.iter().any(is_sync))
            .then_some(Launching::AfterSync)
            .or(is_outrun.then_some(Launching::SmallKernels));
        doing.activity = doing.activity.or(launching.map(Launching::activity));
        (thread, doing)
    }
}

impl IdleGaps {
    /// `None` for a trace without imported kernels.
    pub fn new(session: &Session, window: &Range<Time>, rows: usize) -> Option<Self> {
        session
            .sources
            .iter()
            .any(SourceName::is_profiler)
            .then(|| Self {
                window: window.start.max(session.start)..window.end,
                limit: rows.min(MAX_GAPS),
                gpus: BTreeMap::new(),
                gaps: Vec::new(),
                recent: Vec::new(),
                complete: Time::ZERO,
                stretches: (session.sources.contains(&SourceName::Sched))
                    .then(|| Stretches::new(session)),
            })
    }

    /// Only the jobs of `pids` count, or everyone's if there are none.
    pub fn add(&mut self, item: &Item, pids: &[Pid]) {
        if let Item::Span(span) = item {
            self.span(span);
        } else if let Item::Job(job) = item
            && (pids.is_empty() || job.pid().is_some_and(|pid| pids.contains(&pid)))
        {
            self.job(job);
        }
        let Some(stretches) = &mut self.stretches else {
            return;
        };
        stretches.add(item);
        if let Item::Complete(complete) = item {
            self.complete = complete.time;
        }
        // As late as can be, since longer gaps displace most of those that are kept at first.
        if stretches.is_full() {
            self.walk_until(self.complete);
            self.stretches.iter_mut().for_each(Stretches::make_room);
        }
    }

    /// Explains the gaps that have ended by `time`. Too few samples fall into a short one.
    fn walk_until(&mut self, time: Time) {
        let Some(stretches) = &self.stretches else {
            return;
        };
        for gap in self
            .gaps
            .iter_mut()
            .filter(|gap| gap.walked.is_none() && gap.time.end <= time)
        {
            let launcher = gap.threads.first().filter(|_| length(&gap.time) >= SHORT);
            gap.walked = Some(launcher.and_then(|&own| stretches.explain(own, gap.time.clone())));
        }
    }

    fn span(&mut self, span: &Span) {
        let Owner::Thread(thread) = span.owner else {
            return;
        };
        if !span.category.nests() || span.category == Category::GpuScope {
            return;
        }
        let scope = Seen {
            thread,
            time: span.start..span.end.max(span.start),
            category: span.category.clone(),
            group: span.text(Key::Group).cloned().unwrap_or_default(),
            name: span.name.clone(),
        };
        self.gaps.iter_mut().for_each(|gap| gap.offer(&scope));
        if self.recent.len() >= MAX_RECENT {
            let needed = self.gpus.values().map(|gpu| gpu.busy_until).min();
            self.recent.retain(|scope| Some(scope.time.end) >= needed);
            if self.recent.len() > MAX_RECENT / 2 {
                drop_shorter_half(&mut self.recent);
            }
        }
        self.recent.push(scope);
    }

    fn job(&mut self, job: &Job) {
        let device = &job.engine.device;
        if job.imported.is_some() && !job.cut.any() {
            if self.gpus.len() >= MAX_GPUS && !self.gpus.contains_key(device) {
                return;
            }
            self.end_gap(device, job.start, Some(job));
        } else if job.start < job.end {
            // A recorded job comes as it ends, and may have filled a gap.
            for gap in self.gaps.iter_mut().filter(|gap| gap.device == *device) {
                if job.start < gap.time.end && gap.time.start < job.end {
                    (gap.time.start, gap.walked) = (job.end.min(gap.time.end), None);
                }
            }
            self.gaps.retain(|gap| !gap.time.is_empty());
            self.gaps
                .sort_by_key(|gap| std::cmp::Reverse(length(&gap.time)));
        }
        if let Some(gpu) = self
            .gpus
            .get_mut(device)
            .filter(|gpu| job.end >= gpu.busy_until)
        {
            (gpu.busy_until, gpu.last) = (job.end, Some((job.thread(), job.run_ns())));
        }
    }

    fn end_gap(&mut self, device: &Arc<Device>, end: Time, next: Option<&Job>) {
        let gpu = self.gpus.entry(device.clone()).or_default();
        let time = gpu.busy_until.max(self.window.start)..end.min(self.window.end);
        if time.is_empty() {
            return;
        }
        if length(&time) < SHORT {
            (gpu.short.count, gpu.short.ns) = (gpu.short.count + 1, gpu.short.ns + length(&time));
        }
        let position = self
            .gaps
            .partition_point(|gap| length(&gap.time) >= length(&time));
        if position >= self.limit {
            return;
        }
        let launchers = [next.and_then(Job::thread), gpu.last.and_then(|last| last.0)];
        let mut threads = Vec::from_iter(launchers.into_iter().flatten());
        threads.extend(
            threads
                .first()
                .map(|&ThreadId { pid, .. }| ThreadId::main(pid)),
        );
        threads.retain(|thread| thread.tid != Tid::NONE);
        let mut gap = Gap {
            device: device.clone(),
            next: next.map(|job| job.name.clone()),
            launched: next.and_then(|job| Some(job.submitted?.1)),
            previous_ns: gpu.last.map(|last| last.1),
            threads,
            scopes: Vec::new(),
            walked: None,
            time,
        };
        // Recorded scopes stand among the imported ones up to about this far out of order.
        const DISORDER: Nanos = Nanos::secs(1);
        let oldest = gap.time.start - DISORDER;
        let recent = self
            .recent
            .iter()
            .rev()
            .take_while(|scope| scope.time.end >= oldest);
        recent.for_each(|scope| gap.offer(scope));
        self.gaps.insert(position, gap);
        self.gaps.truncate(self.limit);
    }

    /// Gives `snapshot` the longest gaps, and each GPU's short ones. `recording` is its whole time.
    pub fn finish(mut self, recording: Range<Time>, tasks: &Tasks, snapshot: &mut Snapshot) {
        for device in Vec::from_iter(self.gpus.keys().cloned()) {
            self.end_gap(&device, recording.end, None);
        }
        self.walk_until(Time::MAX);
        let gaps = self.gaps.iter().map(|gap| {
            let (thread, doing) = gap.explain();
            let name = thread.and_then(|thread| tasks.thread(thread.tid));
            IdleGap {
                device: gap.device.bus_id.clone(),
                start_ns: gap.time.start - recording.start,
                ns: length(&gap.time),
                next: gap.next.as_deref().map(Into::into),
                pid: thread.map(|thread| thread.pid),
                tid: thread.map(|thread| thread.tid),
                thread: name.map(|thread| thread.name.to_string()),
                activity: doing.name(),
                cause: doing.cause(),
                explanation: doing.words(),
                scopes: doing.scopes.iter().map(|name| name.to_string()).collect(),
            }
        });
        snapshot.idle_gaps = gaps.collect();
        for (device, gpu) in &self.gpus {
            let same = snapshot
                .devices
                .iter_mut()
                .filter(|own| own.bus_id == device.bus_id);
            same.for_each(|own| own.short_gaps = Some(gpu.short));
        }
    }
}
