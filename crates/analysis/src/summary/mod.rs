//! The one place where figures are computed: timeline items in, a [`Snapshot`] out, in bounded
//! memory. `report` asks for one window of a file, and `top` for one interval after another.
//!
//! A duration is clipped to each window that it touches. A count goes to the window of its end.

pub(crate) mod brief;
pub(crate) mod coverage;
mod distribution;
mod frames;
pub mod hosts;
mod instructions;
mod jobs;
mod kernels;
mod options;
mod processes;
pub mod profile;
mod scopes;
mod series;
pub mod snapshot;
mod threads;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use gputrace_trace::{
    Category, Counter, Cut, Device, End, Engine, Item, Job, JobId, Join, Loss, LossClass, Nanos,
    Pid, Preemptions, Runs, Session, SourceName, Span, Tasks, Text, ThreadId, Time, Unfinished,
};
use rustc_hash::FxHashSet;

pub use self::jobs::queue_and_run_ns;
pub use self::options::Options;
use self::profile::{CallPath, Profiles};
use self::scopes::Scopes;
pub use self::snapshot::Snapshot;
pub use self::window::lose;
use self::window::{Pause, Window};
use crate::compute::idle::IdleGaps;
use crate::why::Limits;

/// No machine has more devices, engines or running jobs; a file that does has the rest ignored.
const MAX_HARDWARE: usize = 4096;
/// Stands for whatever did not fit a table.
const OTHERS: &str = "[others]";

/// What outlasts a window.
#[derive(Default)]
struct Known {
    session: Session,
    devices: BTreeSet<Arc<Device>>,
    engines: FxHashSet<Arc<Engine>>,
    tasks: Tasks,
}

/// Which figures the recording's sources give.
#[derive(Clone, Copy)]
struct Recorded {
    sched: bool,
    samples: bool,
    jobs: bool,
    waits: bool,
    blocks: bool,
}

impl Known {
    fn recorded(&self) -> Recorded {
        let sources = &self.session.sources;
        let has = |name| sources.contains(&name);
        Recorded {
            sched: has(SourceName::Sched),
            samples: self.session.sample_hz > 0,
            jobs: !self.engines.is_empty() || sources.iter().any(SourceName::gives_jobs),
            waits: has(SourceName::GpuWait),
            blocks: has(SourceName::Blocking),
        }
    }
}

pub struct Summary {
    options: Options,
    interval_ns: Option<Nanos>,
    /// Consecutive, and never empty.
    windows: VecDeque<Window>,
    known: Known,
    runs: Runs,
    preemptions: Preemptions,
    /// The end of the latest loss of switches.
    switches_lost_until: Time,
    begun: BTreeMap<JobId, Job>,
    unfinished: Unfinished,
    /// The stack that submitted a job, and the job's process and time.
    submissions: Join<CallPath, (Pid, Range<Time>), { 1 << 17 }>,
    scopes: Scopes,
    /// Only for a file with imported kernels.
    idle: Option<IdleGaps>,
    limits: Limits,
    latest: Time,
    end: Option<End>,
}

impl Summary {
    /// One window, which [`Self::finish`] gives.
    pub fn new(options: Options) -> Self {
        Self {
            windows: [Window::new(Time::ZERO..Time::MAX, &options)].into(),
            scopes: Scopes::new(&options, Some(Time::ZERO..Time::MAX)),
            options,
            interval_ns: None,
            known: Known::default(),
            runs: Runs::default(),
            preemptions: Preemptions::default(),
            switches_lost_until: Time::ZERO,
            begun: BTreeMap::new(),
            unfinished: Unfinished::default(),
            submissions: Join::default(),
            idle: None,
            limits: Limits::default(),
            latest: Time::ZERO,
            end: None,
        }
    }

    /// Consecutive windows from the start of the recording, which [`Self::next_interval`] gives.
    pub fn every(interval_ns: Nanos, options: Options) -> Self {
        Self {
            interval_ns: Some(interval_ns.max(Nanos(1))),
            ..Self::new(options)
        }
    }

    pub fn add(&mut self, item: &Item) {
        self.scopes.add(item, self.latest);
        if let Some(idle) = &mut self.idle {
            idle.add(item, &self.options.pids);
        }
        self.unfinished.strike(item);
        if let Some(time) = self.preemptions.overdue() {
            self.settle_preemptions(time);
        }
        match item {
            Item::Session(session) => self.begin(session),
            Item::Device(device) => self.device(device),
            Item::Process(process) => {
                for window in &mut self.windows {
                    window.processes.make_way(process);
                }
                self.known.tasks.add(item);
                self.refresh(ThreadId {
                    pid: process.pid,
                    tid: process.pid.main_thread(),
                });
            }
            Item::Thread(thread) => {
                self.appear(thread);
                self.known.tasks.add(item);
                self.refresh(thread.id);
            }
            Item::Exit(exit) => {
                self.known.tasks.add(item);
                self.refresh(exit.thread);
            }
            Item::Switch(switch) => self.switch(switch),
            Item::Wakeup(wakeup) => self.preemptions.wakeup(wakeup),
            Item::Sample(sample) => {
                self.mark_target(sample.thread);
                self.at(Some(sample.thread.pid), sample.time, |window, tasks| {
                    window.sample(sample.thread, &sample.stack, tasks);
                });
            }
            Item::Block(_) | Item::Wait(_) => Pause::of(item).iter().for_each(|p| self.pause(p)),
            Item::ShortBlocks(sum) => self.short_blocks(sum),
            Item::Submission(submission) => {
                if submission.stack.is_some() {
                    self.mark_target(submission.thread);
                }
                let (origin, stack) = (submission.origin.clone(), submission.stack.clone());
                let path = CallPath { origin, stack };
                if let Some((path, run)) = self.submissions.submission(submission.job, path) {
                    self.gpu_time(&path, run);
                }
            }
            Item::JobBegun(job) => self.job_begun(job),
            Item::Job(job) => self.job(job),
            Item::Span(span) => self.span(span),
            Item::Counter(counter) => self.counter(counter),
            Item::Loss(loss) => self.loss(loss),
            Item::Complete(_) => {}
            Item::End(end) => self.end = Some((**end).clone()),
        }
        self.limits.add(item);
        self.tally_bounds();
    }

    #[inline]
    fn tally_bounds(&mut self) {
        while let Some((frame, bound)) = self.limits.judged.pop() {
            let pid = frame.thread.pid;
            self.at(Some(pid), frame.end, |window, tasks| {
                (window.processes.process(pid, tasks).frames).add_bound(frame.surface, bound);
            });
        }
    }

    /// The oldest interval, if it has ended by `time`, up to which the items are complete.
    pub fn next_interval(&mut self, time: Time) -> Option<Snapshot> {
        self.interval_ns?;
        let end = self.windows[0].range.end;
        if time < end {
            return None;
        }
        self.extend_to(end);
        let (mut snapshot, _) =
            (self.close(end, false)).finish(&self.known, self.options.rows, end);
        snapshot.notes.clone_from(&self.unfinished.gaps);
        self.scopes.finish(Some(end), &self.known, &mut snapshot);
        Some(snapshot)
    }

    /// Whether an interval has ended by `time`, and lacks what was unfinished at its end.
    pub fn wants_unfinished(&self, time: Time) -> bool {
        let (start, interval) = (
            self.known.session.start,
            self.interval_ns.unwrap_or(Nanos::MAX),
        );
        let ended_by = |time: Time| (time - start) / interval;
        ended_by(self.unfinished.time) < ended_by(time)
    }

    /// Lets an interval count its part of what outlasts it.
    pub fn unfinished(&mut self, unfinished: Unfinished) {
        self.unfinished.update(unfinished);
    }

    pub fn session(&self) -> &Session {
        &self.known.session
    }

    /// How long the recording is, as far as it has been read.
    pub fn length_ns(&self) -> Nanos {
        self.end_time() - self.known.session.start
    }

    pub fn finish(self) -> Snapshot {
        self.finish_with_profiles().0
    }

    pub fn finish_with_profiles(mut self) -> (Snapshot, Profiles) {
        let end = self.end_time();
        let (figures, profiles) =
            (self.close(end, true)).finish(&self.known, self.options.rows, end);
        let mut snapshot = Snapshot {
            complete: self.end.is_some(),
            notes: self.end.as_ref().map(End::gaps).unwrap_or_default(),
            thinned_blocks: (self.end)
                .map(|end| end.stats.get("thinned_blocks").copied().unwrap_or(0)),
            ..figures
        };
        self.scopes.finish(None, &self.known, &mut snapshot);
        if let Some(idle) = self.idle {
            idle.finish(
                self.known.session.start..end,
                &self.known.tasks,
                &mut snapshot,
            );
        }
        (snapshot, profiles)
    }

    fn end_time(&self) -> Time {
        self.end.as_ref().map_or(self.latest, |end| end.time)
    }

    /// Takes the oldest window, with whatever is still running taken to run until `time`.
    fn close(&mut self, time: Time, is_last: bool) -> Window {
        // A file has been read whole by now, and live switches come in order.
        self.settle_preemptions(Time::MAX);
        self.limits.judge_until(time);
        self.tally_bounds();
        let mut window = self.windows.pop_front().expect("there is always a window");
        let (tasks, unfinished) = (&self.known.tasks, self.unfinished.until(time));
        self.close_threads(&mut window, time, &unfinished);
        for item in &unfinished {
            if let Item::Span(span) = item
                && span.start < time
                && self.options.wants(series::span_pid(span))
            {
                let ns = window.overlap(&(span.start..span.end));
                window.spans.add(span, ns, false, tasks);
                self.scopes.unfinished_span(span, time, tasks);
            }
        }
        let ends_here = is_last && window.range.contains(&time);
        for job in self
            .begun
            .values()
            .filter(|job| self.options.wants(job.pid()))
        {
            let job = Job {
                end: time.max(job.start),
                cut: Cut {
                    end: true,
                    ..job.cut
                },
                ..job.clone()
            };
            window.job(&job, ends_here, self.options.rows, tasks);
            if let Some(pid) = job.pid() {
                let path = self.submissions.submissions.get(&job.id).cloned();
                window.gpu_time(pid, &path.unwrap_or_default(), &(job.start..job.end), tasks);
            }
        }
        for (pid, span) in self.submissions.jobs.values() {
            if self.options.wants(Some(*pid)) {
                window.gpu_time(*pid, &CallPath::default(), span, tasks);
            }
        }
        self.submissions.jobs.retain(|_, (_, span)| span.end > time);
        window
    }

    fn begin(&mut self, session: &Session) {
        self.windows[0].range = match self.interval_ns {
            Some(interval) => session.start..session.start + interval,
            None => self.options.chosen_time(session.start),
        };
        let window = (self.interval_ns.is_none()).then(|| self.windows[0].range.clone());
        self.idle =
            (window.as_ref()).and_then(|window| IdleGaps::new(session, window, self.options.rows));
        self.scopes = Scopes::new(&self.options, window);
        self.latest = session.start;
        self.known.session = session.clone();
    }

    fn device(&mut self, device: &Arc<Device>) {
        if self.known.devices.len() < MAX_HARDWARE {
            self.known.devices.insert(device.clone());
        }
    }

    fn admit_engine(&mut self, engine: &Arc<Engine>) -> bool {
        if self.known.engines.contains(engine) {
            return true;
        }
        self.device(&engine.device);
        self.known.engines.len() < MAX_HARDWARE && self.known.engines.insert(engine.clone())
    }

    fn span(&mut self, span: &Span) {
        let time = span.start..span.end;
        if matches!(span.category, Category::Vblank | Category::OverdueSample) {
            return self.latest = self.latest.max(span.end);
        }
        if self.options.wants(series::span_pid(span)) {
            self.scopes.span(span, &self.known.tasks);
        }
        self.during(series::span_pid(span), &time, |window, ends_here, tasks| {
            let ns = window.overlap(&time);
            if let Some(pid) = series::compute_pid(span) {
                window.processes.process(pid, tasks).computes = true;
            }
            if (ns > Nanos::ZERO || ends_here) && !window.frame(span, ends_here, tasks) {
                window.spans.add(span, ns, ends_here, tasks);
                window.instructions.add(span, tasks);
            }
        });
    }

    fn counter(&mut self, counter: &Counter) {
        if series::owner_pid(&counter.track.owner).is_none_or(|pid| self.options.wants(Some(pid))) {
            self.each(&(counter.time..counter.time), |window, ends_here, tasks| {
                if ends_here {
                    window.counters.add(counter, tasks);
                }
            });
        }
    }

    /// Among consecutive intervals a loss counts once, where it ends. A single window reports every
    /// loss that overlaps it.
    fn loss(&mut self, loss: &Loss) {
        let (alone, time) = (self.interval_ns.is_none(), loss.start..loss.end);
        if loss.class == LossClass::Sched {
            self.preemptions.lose(&time);
            self.switches_lost_until = self.switches_lost_until.max(loss.end);
        }
        self.each(&time, |window, ends_here, _| {
            if ends_here || (alone && window.overlap(&time) > Nanos::ZERO) {
                lose(&mut window.lost, loss.class.name(), loss.count);
            }
        });
    }

    fn job_begun(&mut self, job: &Job) {
        if self.admit_engine(&job.engine) && self.begun.len() < MAX_HARDWARE {
            self.latest = self.latest.max(job.start);
            self.begun.insert(job.id, job.clone());
        }
    }

    fn job(&mut self, job: &Job) {
        self.begun.remove(&job.id);
        if !self.admit_engine(&job.engine) {
            return;
        }
        let (span, rows) = (job.start..job.end, self.options.rows);
        self.during(job.pid(), &span, |window, ends_here, tasks| {
            window.job(job, ends_here, rows, tasks)
        });
        if let Some(pid) = job.pid()
            && let Some((path, run)) = self.submissions.job(job.id, (pid, span))
        {
            self.gpu_time(&path.unwrap_or_default(), run);
        }
    }

    fn gpu_time(&mut self, path: &CallPath, (pid, span): (Pid, Range<Time>)) {
        self.during(Some(pid), &span, |window, _, tasks| {
            window.gpu_time(pid, path, &span, tasks)
        });
    }

    fn mark_target(&mut self, thread: ThreadId) {
        if !std::mem::replace(
            &mut self.known.tasks.process_mut(thread.pid).is_target,
            true,
        ) {
            self.refresh(thread);
        }
    }

    fn refresh(&mut self, thread: ThreadId) {
        for window in &mut self.windows {
            window.processes.refresh(thread, &self.known.tasks);
        }
    }

    fn at(&mut self, pid: Option<Pid>, time: Time, mut tally: impl FnMut(&mut Window, &Tasks)) {
        self.during(pid, &(time..time), |window, ends_here, tasks| {
            if ends_here {
                tally(window, tasks);
            }
        });
    }

    fn during(
        &mut self,
        pid: Option<Pid>,
        span: &Range<Time>,
        tally: impl FnMut(&mut Window, bool, &Tasks),
    ) {
        self.latest = self.latest.max(span.end);
        if self.options.wants(pid) {
            self.each(span, tally);
        }
    }

    /// Visits each window that `span` may touch, and says whether it ends there.
    fn each(&mut self, span: &Range<Time>, mut tally: impl FnMut(&mut Window, bool, &Tasks)) {
        self.latest = self.latest.max(span.end);
        self.extend_to(span.end);
        // What comes after its interval was given out still counts, in the next.
        let end = match self.interval_ns {
            Some(_) => span.end.max(self.windows[0].range.start),
            None => span.end,
        };
        let first = self
            .windows
            .partition_point(|window| window.range.end <= span.start.min(end));
        for window in self
            .windows
            .range_mut(first..)
            .take_while(|window| window.range.start <= end)
        {
            tally(window, window.range.contains(&end), &self.known.tasks);
        }
    }

    fn extend_to(&mut self, time: Time) {
        while let Some(interval) = self.interval_ns
            && let Some(end) = self.windows.back().map(|window| window.range.end)
            && end <= time
            && end < Time::MAX
        {
            self.windows
                .push_back(Window::new(end..end + interval, &self.options));
        }
    }
}

pub(crate) fn name_or_unknown(name: Option<Text>) -> String {
    name.as_deref().unwrap_or("[unknown]").into()
}
