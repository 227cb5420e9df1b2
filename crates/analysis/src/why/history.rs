//! The last seconds of a timeline, indexed for walking a critical path.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_trace::{
    Category, CounterTrack, Engine, Item, Job, JobId, Key, LossClass, Owner, Runs, Span, Stack,
    Switch, Tasks, Waker,
};
use rustc_hash::FxHashMap;

use super::series::{Interval, Series};

/// Without events of these classes, the path itself is in doubt and not just a name on it.
const PATH_CLASSES: [LossClass; 3] = [LossClass::Sched, LossClass::Jobs, LossClass::Blocks];

#[derive(Clone, Copy)]
pub struct Run {
    pub cpu: u16,
    /// As [`Switch::previous_state`].
    pub left_as: u16,
}

pub enum Pause {
    Block { waker: Option<u32> },
    Wait { job: Option<JobId> },
}

#[derive(Default)]
pub struct Thread {
    pub runs: Series<Run>,
    pub wakeups: Series<Waker>,
    pub pauses: Series<(Pause, Option<Stack>)>,
    pub samples: Series<Stack>,
}

#[derive(Default)]
pub struct History {
    /// Nothing but names is kept until there is a frame to explain.
    pub wanted: bool,
    pub start: u64,
    pub sample_period: Option<u64>,
    pub threads: FxHashMap<u32, Thread>,
    pub running: Runs,
    /// The threads of each CPU's runs that have ended.
    pub cpus: FxHashMap<u16, Series<u32>>,
    pub jobs: BTreeMap<JobId, Job>,
    pub engines: FxHashMap<Arc<Engine>, Series<JobId>>,
    pub jobs_of: FxHashMap<u32, Series<JobId>>,
    /// When each job was submitted, and by which code.
    pub submissions: BTreeMap<JobId, (u64, Option<Stack>)>,
    /// With the process that asked for each.
    pub flips: Series<Option<u32>>,
    /// With the CRTC and the sequence number.
    pub vblanks: Series<(i64, i64)>,
    pub moved_bytes: Series<u64>,
    pub counters: FxHashMap<Arc<CounterTrack>, Series<f64>>,
    pub losses: Series<LossClass>,
    pub scopes: super::scopes::Stacks,
    /// Roughly how much all of the above holds.
    pub entries: usize,
    pub tasks: Tasks,
}

impl History {
    #[inline]
    pub fn add(&mut self, item: &Item) {
        self.entries += 1;
        match item {
            Item::Session(session) => {
                self.start = session.start;
                self.sample_period = 1_000_000_000u64.checked_div(session.sample_hz);
            }
            Item::Process(_) | Item::Thread(_) | Item::Exit(_) => self.tasks.add(item),
            Item::Switch(switch) => self.switch(switch),
            Item::Device(_) | Item::Complete(_) | Item::End(_) => {}
            Item::ShortBlocks(_) | Item::JobBegun(_) => {}
            _ if !self.wanted => {}
            Item::Wakeup(wakeup) => {
                let wakeups = &mut self.thread(wakeup.tid).wakeups;
                wakeups.insert(wakeup.time..wakeup.time, wakeup.waker);
            }
            Item::Sample(sample) => {
                let samples = &mut self.thread(sample.thread.tid).samples;
                samples.insert(sample.time..sample.time, sample.stack.clone());
            }
            Item::Block(block) => {
                let pause = (Pause::Block { waker: block.waker }, block.stack.clone());
                (self.thread(block.thread.tid).pauses).insert(block.start..block.end, pause);
            }
            Item::Wait(wait) => {
                let pause = (Pause::Wait { job: wait.job }, wait.stack.clone());
                (self.thread(wait.thread.tid).pauses).insert(wait.start..wait.end, pause);
            }
            Item::Submission(submission) => {
                let stack = submission.origin.clone().or(submission.stack.clone());
                self.submissions
                    .insert(submission.job, (submission.end, stack));
            }
            Item::Job(job) => {
                let on_engine = self.engines.entry(job.engine.clone()).or_default();
                on_engine.insert(job.start..job.end, job.id);
                if let Some(pid) = job.pid().filter(|_| !job.internal) {
                    let own = self.jobs_of.entry(pid).or_default();
                    own.insert(job.start..job.end, job.id);
                }
                self.jobs.insert(job.id, (**job).clone());
            }
            Item::Span(span) => self.span(span),
            Item::Counter(counter) => {
                let name = &*counter.track.name;
                if name == "gpu.clock" || name.starts_with("gpu.throttled") {
                    let values = self.counters.entry(counter.track.clone()).or_default();
                    values.insert(counter.time..counter.time, counter.value);
                }
            }
            Item::Loss(loss) => {
                if PATH_CLASSES.contains(&loss.class) {
                    self.losses.insert(loss.start..loss.end, loss.class.clone());
                }
            }
        }
    }

    fn span(&mut self, span: &Span) {
        let (interval, integer) = (span.start..span.end, |name| span.integer(name));
        match (&span.category, &span.owner) {
            _ if span.is_stacked() => self.scopes.add(span),
            (Category::Flip, _) => self
                .flips
                .insert(interval, integer(Key::Pid).map(|pid| pid as u32)),
            (Category::Vblank, _) => {
                let numbers = integer(Key::Crtc).zip(integer(Key::Sequence));
                self.vblanks.insert(interval, numbers.unwrap_or_default());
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
            (self.thread(run.tid).runs).insert(run.time, Run { cpu, left_as });
        }
    }

    #[inline]
    fn thread(&mut self, tid: u32) -> &mut Thread {
        self.threads.entry(tid).or_default()
    }

    /// A thread's runs that end after `time`, with one that has not ended yet.
    pub fn runs_after(&self, tid: u32, time: u64) -> impl Iterator<Item = (Interval, Run)> {
        let ended = (self.threads.get(&tid).into_iter())
            .flat_map(move |thread| thread.runs.after(time).cloned());
        let open = self
            .running
            .open(u64::MAX)
            .filter(move |run| run.tid == tid);
        let open = open.map(|run| {
            let (cpu, left_as) = (run.cpu, run.left_as);
            (run.time, Run { cpu, left_as })
        });
        ended.chain(open)
    }

    pub fn process_of(&self, tid: u32) -> Option<u32> {
        Some(self.tasks.thread(tid)?.id.pid)
    }

    pub fn describe_process(&self, pid: u32, time: u64) -> String {
        match self.tasks.name_of(self.tasks.key(pid, time)) {
            Some(name) => format!("{name} (pid {pid})"),
            None => format!("pid {pid}"),
        }
    }

    /// As seen from the process `own`.
    pub fn describe_thread(&self, tid: u32, own: u32, time: u64) -> String {
        match self.tasks.thread(tid) {
            Some(thread) if thread.id.pid == own => {
                format!("its thread {} (tid {tid})", thread.name)
            }
            Some(thread) => self.describe_process(thread.id.pid, time),
            None => format!("thread {tid}"),
        }
    }

    pub fn forget_until(&mut self, time: u64) {
        self.jobs.retain(|_, job| job.end > time);
        (self.submissions).retain(|id, (at, _)| *at > time || self.jobs.contains_key(id));
        let mut entries = self.jobs.len() + self.submissions.len();
        let mut keep = |left: usize| {
            entries += left;
            left > 0
        };
        self.threads.retain(|_, thread| {
            let activity = thread.runs.forget_until(time) + thread.wakeups.forget_until(time);
            keep(activity + thread.pauses.forget_until(time) + thread.samples.forget_until(time))
        });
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
