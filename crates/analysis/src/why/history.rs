//! The facts: the last seconds of a timeline, indexed for walking a critical path.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputrace_trace::{
    Category, CounterTrack, Engine, FrameApi, Item, Job, JobId, Key, KnownProcess, LossClass,
    Nanos, Owner, Pid, Runs, SourceName, Span, Stack, Switch, Tasks, ThreadId, Tid, Time, Waker,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::series::{Interval, Series};

/// Without events of these classes, the path itself is in doubt and not just a name on it.
const PATH_CLASSES: [LossClass; 3] = [LossClass::Sched, LossClass::Jobs, LossClass::Blocks];
const MAX_ENTRIES: usize = 400_000;
const MAX_FLIPPERS: usize = 256;

#[derive(Clone, Copy)]
pub struct Run {
    pub cpu: u16,
    /// As [`Switch::previous_state`].
    pub left_as: u16,
}

/// A block or a wait for the GPU that has an item of its own.
pub struct Pause {
    pub on: Awaited,
    pub stack: Option<Stack>,
    pub is_unfinished: bool,
}

#[derive(Clone, Copy)]
pub enum Awaited {
    /// The thread that woke it, or else that holds its lock.
    Thread(Option<Tid>),
    Gpu(Option<JobId>),
}

#[derive(Default)]
pub struct Thread {
    pub runs: Series<Run>,
    pub wakeups: Series<Waker>,
    pub pauses: Series<Pause>,
    pub short_blocks: Series<Stack>,
    pub samples: Series<Stack>,
    pub throttles: Series<()>,
}

/// A flip or a vblank.
#[derive(Clone, Copy)]
pub struct Refresh {
    pub crtc: i64,
    pub sequence: i64,
    /// Who asked for a flip.
    pub thread: Option<ThreadId>,
}

#[derive(Default)]
pub struct History {
    /// Nothing but names is kept until there is a frame to explain.
    pub wanted: bool,
    pub ignores_samples: bool,
    /// The trace has a profiler's rows.
    pub is_profiled: bool,
    /// A step may take any time, so nothing is forgotten while there is room.
    pub has_steps: bool,
    pub sample_period: Option<Nanos>,
    pub threads: FxHashMap<Tid, Thread>,
    /// The threads that have samples.
    sampled: BTreeSet<ThreadId>,
    pub running: Runs,
    /// The threads of each CPU's runs that have ended.
    pub cpus: FxHashMap<u16, Series<Tid>>,
    pub jobs: BTreeMap<JobId, Job>,
    pub engines: FxHashMap<Arc<Engine>, Series<JobId>>,
    pub jobs_of: FxHashMap<Pid, Series<JobId>>,
    /// When each job was submitted, and by which code.
    pub submissions: BTreeMap<JobId, (Time, Option<Stack>)>,
    pub flips: Series<Refresh>,
    pub vblanks: Series<Refresh>,
    /// The processes that flip. To any other, they are its compositor.
    pub flippers: FxHashSet<Pid>,
    pub moved_bytes: Series<u64>,
    pub counters: FxHashMap<Arc<CounterTrack>, Series<f64>>,
    pub losses: Series<LossClass>,
    pub scopes: super::scopes::Stacks,
    /// Worked out from the above, as it is needed.
    pub habits: RefCell<super::path::Habits>,
    /// Roughly how much all of the above holds.
    pub entries: usize,
    pub tasks: Tasks,
    /// The latest time that the kernel gave an item.
    latest: Time,
    pub forgotten_until: Time,
}

impl History {
    #[inline]
    pub fn add(&mut self, item: &Item) {
        match item {
            Item::Session(session) => {
                self.forgotten_until = session.start;
                if session.sources.iter().any(SourceName::is_profiler) {
                    (self.is_profiled, self.has_steps, self.wanted) = (true, true, true);
                }
                let period = Nanos::period(session.sample_hz);
                self.sample_period = period.filter(|_| !self.ignores_samples);
            }
            Item::Process(_) | Item::Thread(_) | Item::Exit(_) => self.tasks.add(item),
            Item::Switch(switch) => self.switch(switch),
            Item::Device(_) | Item::Complete(_) | Item::End(_) | Item::JobBegun(_) => {}
            _ if !self.wanted => {}
            Item::Wakeup(wakeup) => {
                let wakeups = &mut self.thread(wakeup.tid, wakeup.time).wakeups;
                wakeups.insert(wakeup.time..wakeup.time, wakeup.waker);
            }
            Item::Sample(sample) => self.sample(sample.thread, sample.time, &sample.stack),
            Item::Block(block) => {
                let pause = Pause {
                    on: Awaited::Thread(block.waker.or(block.holder)),
                    stack: block.stack.clone(),
                    is_unfinished: block.cut.end,
                };
                (self.thread(block.thread.tid, block.end).pauses).insert(item.extent(), pause);
            }
            Item::Wait(wait) => {
                let pause = Pause {
                    on: Awaited::Gpu(wait.job),
                    stack: wait.stack.clone(),
                    is_unfinished: wait.cut.end,
                };
                (self.thread(wait.thread.tid, wait.end).pauses).insert(item.extent(), pause);
            }
            Item::ShortBlocks(sum) => {
                if let Some(stack) = sum.stack.clone() {
                    (self.thread(sum.thread.tid, sum.end).short_blocks)
                        .insert(item.extent(), stack);
                }
            }
            Item::Submission(submission) => {
                let stack = submission.origin.clone().or(submission.stack.clone());
                self.submissions
                    .insert(submission.job, (submission.end, stack));
                self.count(submission.end);
            }
            Item::Job(job) => {
                let on_engine = self.engines.entry(job.engine.clone()).or_default();
                on_engine.insert(job.start..job.end, job.id);
                if let Some(pid) = job.pid().filter(|_| !job.internal) {
                    let own = self.jobs_of.entry(pid).or_default();
                    own.insert(job.start..job.end, job.id);
                }
                self.jobs.insert(job.id, (**job).clone());
                self.count(job.end);
            }
            Item::Span(span) => self.span(span),
            Item::Counter(counter) => {
                let name = &*counter.track.name;
                if name == "gpu.clock" || name.starts_with("gpu.throttled") {
                    let values = self.counters.entry(counter.track.clone()).or_default();
                    values.insert(counter.time..counter.time, counter.value);
                    self.entries += 1;
                }
            }
            Item::Loss(loss) => {
                if PATH_CLASSES.contains(&loss.class) {
                    self.losses.insert(loss.start..loss.end, loss.class.clone());
                    self.entries += 1;
                }
            }
        }
    }

    #[inline]
    pub fn count(&mut self, time: Time) {
        self.entries += 1;
        self.latest = self.latest.max(time);
    }

    #[inline]
    fn sample(&mut self, thread: ThreadId, time: Time, stack: &Stack) {
        if !self.ignores_samples {
            self.sampled.insert(thread);
            (self.thread(thread.tid, time).samples).insert(time..time, stack.clone());
        }
    }

    fn span(&mut self, span: &Span) {
        self.entries += 1;
        let (interval, integer) = (span.start..span.end, |name| span.integer(name));
        let refresh = || Refresh {
            crtc: integer(Key::Crtc).unwrap_or(0),
            sequence: integer(Key::Sequence).unwrap_or(0),
            thread: integer(Key::Pid).map(|pid| ThreadId {
                pid: Pid(pid as u32),
                tid: Tid(integer(Key::Tid).unwrap_or(pid) as u32),
            }),
        };
        match (&span.category, &span.owner) {
            (category, _) if span.is_stacked() && self.is_profiled => {
                self.latest = self.latest.max(span.end);
                match self.ignores_samples && *category != Category::Api {
                    true => self.entries -= 1,
                    false => self.scopes.add(span),
                }
            }
            _ if span.is_stacked() && self.ignores_samples => {}
            _ if span.is_stacked() => self.scopes.add(span),
            (Category::Frame, _) => {
                self.has_steps |= span
                    .text(Key::Api)
                    .is_some_and(|api| **api == *FrameApi::Step.name());
            }
            (Category::Flip, _) => {
                let flipper = refresh()
                    .thread
                    .filter(|_| self.flippers.len() < MAX_FLIPPERS);
                self.flippers.extend(flipper.map(|thread| thread.pid));
                self.flips.insert(interval, refresh());
            }
            (Category::Vblank, _) => self.vblanks.insert(interval, refresh()),
            (Category::CpuThrottle, Owner::Thread(thread)) => {
                (self.thread(thread.tid, span.end).throttles).insert(interval, ());
            }
            (Category::OverdueSample, &Owner::Thread(thread)) => {
                (span.stack.iter()).for_each(|stack| self.sample(thread, span.end, stack));
            }
            (Category::GpuMemory, Owner::Device(_)) if &*span.name != Span::CREATE => {
                let bytes = integer(Key::Bytes).unwrap_or(0).max(0);
                self.moved_bytes.insert(interval, bytes as u64);
            }
            _ => {}
        }
    }

    #[inline]
    fn switch(&mut self, switch: &Switch) {
        if let Some(run) = self.running.switch(switch).filter(|_| self.wanted) {
            let (cpu, left_as) = (run.cpu, run.left_as);
            (self.cpus.entry(cpu).or_default()).insert(run.time.clone(), run.tid);
            (self.thread(run.tid, switch.time).runs).insert(run.time, Run { cpu, left_as });
        }
    }

    /// For an entry that ends at `time`.
    #[inline]
    fn thread(&mut self, tid: Tid, time: Time) -> &mut Thread {
        self.count(time);
        self.threads.entry(tid).or_default()
    }

    /// A thread's runs that end after `time`, with one that has not ended yet.
    pub fn runs_after(&self, tid: Tid, time: Time) -> impl Iterator<Item = (Interval, Run)> {
        let ended = (self.threads.get(&tid).into_iter())
            .flat_map(move |thread| thread.runs.after(time).cloned());
        let open = self
            .running
            .open(Time::MAX)
            .filter(move |run| run.tid == tid);
        let open = open.map(|run| {
            let (cpu, left_as) = (run.cpu, run.left_as);
            (run.time, Run { cpu, left_as })
        });
        ended.chain(open)
    }

    pub fn has_runs(&self, tid: Tid) -> bool {
        self.runs_after(tid, Time::ZERO).next().is_some()
    }

    /// A process's own jobs that end in `window`, in the order of their ends.
    pub fn jobs_ending_in(
        &self,
        pid: Pid,
        window: &Interval,
    ) -> impl DoubleEndedIterator<Item = &Job> + use<'_> {
        let ids = self.jobs_of.get(&pid).map(|jobs| jobs.ending_in(window));
        (ids.into_iter().flatten()).filter_map(|(_, id)| self.jobs.get(id))
    }

    /// The shortest recent time from one refresh to the next, if a display is in sight.
    pub fn refresh_period(&self, time: Time) -> Option<Nanos> {
        let period = |refreshes: &Series<Refresh>| {
            let crtc = refreshes.before(time).next()?.1.crtc;
            let recent = refreshes
                .before(time)
                .take(16)
                .filter(|(_, own)| own.crtc == crtc);
            let times = Vec::from_iter(recent.map(|(at, _)| at.end));
            times.windows(2).map(|pair| pair[0] - pair[1]).min()
        };
        period(&self.vblanks).or_else(|| period(&self.flips))
    }

    pub fn sampled_threads(&self, pid: Pid) -> impl Iterator<Item = &ThreadId> {
        (self.sampled).range(ThreadId::all_of(pid))
    }

    pub fn process_of(&self, tid: Tid) -> Pid {
        self.tasks.thread_id(tid).pid
    }

    pub fn is_kernel_thread(&self, tid: Tid) -> bool {
        (self.tasks.process(self.process_of(tid))).is_some_and(KnownProcess::is_kernel_thread)
    }

    pub fn describe_process(&self, pid: Pid, time: Time) -> String {
        match self.tasks.name_of(self.tasks.key(pid, time)) {
            Some(name) => format!("{name} (pid {pid})"),
            None => format!("pid {pid}"),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.entries > MAX_ENTRIES
    }

    /// In a storm, or in a trace that never says how far it is complete: up to when to judge what
    /// is left, and up to when to forget. `None` once there is room.
    pub fn next_to_forget(&mut self) -> Option<(Time, Time)> {
        if self.entries <= MAX_ENTRIES * 3 / 4 {
            self.forgotten_until = self.forgotten_until.min(self.latest);
            return None;
        }
        Some(match (self.latest - self.forgotten_until) / 4 {
            Nanos::ZERO => (Time::MAX, Time::MAX),
            quarter => (
                self.forgotten_until + quarter * 2,
                self.forgotten_until + quarter,
            ),
        })
    }

    pub fn forget_until(&mut self, time: Time) {
        self.forgotten_until = self.forgotten_until.max(time);
        self.jobs.retain(|_, job| job.end > time);
        (self.submissions).retain(|id, (at, _)| *at > time || self.jobs.contains_key(id));
        let mut entries = self.jobs.len() + self.submissions.len();
        let mut keep = |left: usize| {
            entries += left;
            left > 0
        };
        self.threads.retain(|_, thread| {
            let activity = thread.runs.forget_until(time) + thread.wakeups.forget_until(time);
            let blocks = thread.pauses.forget_until(time) + thread.short_blocks.forget_until(time);
            keep(
                activity
                    + blocks
                    + thread.samples.forget_until(time)
                    + thread.throttles.forget_until(time),
            )
        });
        (self.sampled).retain(|thread| self.threads.contains_key(&thread.tid));
        self.cpus
            .values_mut()
            .for_each(|runs| _ = runs.forget_until(time));
        self.engines.retain(|_, jobs| jobs.forget_until(time) > 0);
        self.jobs_of.retain(|_, jobs| jobs.forget_until(time) > 0);
        self.counters
            .retain(|_, values| keep(values.forget_until(time)));
        keep(self.flips.forget_until(time) + self.vblanks.forget_until(time));
        keep(self.moved_bytes.forget_until(time) + self.losses.forget_until(time));
        keep(self.scopes.forget_until(time));
        self.entries = entries;
    }
}
