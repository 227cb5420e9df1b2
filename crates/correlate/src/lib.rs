//! Correlators: state machines with no I/O, clock or kernel in them. Events go in, in time order,
//! and timeline items come out.

mod blocks;
mod calls;
mod counters;
mod driver;
mod frames;
mod incidents;
mod jobs;
mod markers;
mod quotas;
mod sched;
pub mod scopes;
mod tasks;
mod threads;

use std::sync::Arc;

use gputrace_counters::{SampleType, Selection, ibs};
use gputrace_ebpf::call::CallRecord;
use gputrace_ebpf::record::{
    BlockRecord, CensusRecord, CommitRecord, CountsRecord, DisplayRecord, FenceRecord, Header,
    IncidentRecord, IoctlRecord, JobRecord, MarkerRecord, PresentRecord, SchedRecord,
    ShortBlocksRecord, StackRecord, TaskRecord, flag, kind,
};
use gputrace_trace::{
    Category, Device, Item, Loss, LossClass, Nanos, Owner, Pid, Sample, Span, Stack, Text,
    ThreadId, Time,
};

use self::calls::Calls;
pub use self::calls::{Format, Function, Kind, rocm};
use self::counters::{Grid, Instructions, Life, Load, ThreadCounts};
pub use self::driver::{IoctlDecoder, QuirkTable, Quirks};
pub use self::jobs::Recent;
use self::{frames::Frames, incidents::Incidents, markers::Markers};
use self::{jobs::Jobs, quotas::Quotas, sched::Sched, tasks::Tasks, threads::Threads};

/// A GPU that appeared during the recording.
pub struct Arrival {
    pub time: Time,
    /// Records of its jobs may be missing until then.
    pub traced_from: Time,
    pub device: Arc<Device>,
    /// Whether its source tells a program's jobs from the driver's own.
    pub marks_jobs: bool,
}

/// A stretch in which a source could not see what one process did. It may begin before the
/// recording does.
pub struct Unwatched {
    pub subject: Subject,
    pub pid: Pid,
    pub start: Time,
    pub end: Time,
}

/// What may have gone unseen.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Frames,
    /// Calls of functions that had no probes before.
    FirstCalls,
    /// Any calls, and the returns of those that were under way.
    Calls,
    /// The scopes of a program that had not been attached to before.
    FirstScopes,
}

#[derive(Default)]
pub struct Setup {
    pub start: Time,
    pub devices: Vec<Arc<Device>>,
    pub quirks: QuirkTable,
    pub ioctls: Vec<Box<dyn IoctlDecoder>>,
    /// Whether switches are recorded.
    pub sched: bool,
    /// Whether processes keep their command-line arguments.
    pub arguments: bool,
    /// The length of the frames that a target gets if it presents none.
    pub frame_every: Option<Nanos>,
    /// The chosen counters of each device, and the nanoseconds between their values.
    pub counters: Vec<Selection>,
    pub counter_interval: Nanos,
    /// Drivers whose source tells a program's jobs from the driver's own.
    pub marking_drivers: Vec<&'static str>,
}

pub struct Correlators {
    start: Time,
    sched: Option<Sched>,
    quotas: Quotas,
    frames: Frames,
    tasks: Tasks,
    threads: Threads,
    jobs: Jobs,
    incidents: Incidents,
    ioctls: Vec<Box<dyn IoctlDecoder>>,
    markers: Markers,
    scopes: scopes::Scopes,
    calls: Calls,
    loads: Vec<Load>,
    thread_counts: Option<ThreadCounts>,
    instructions: Instructions,
    /// What has come out and is yet to be taken.
    pub items: Vec<Item>,
}

impl Correlators {
    pub fn new(setup: Setup) -> Self {
        let (start, interval) = (setup.start, setup.counter_interval);
        let grid = Grid { start, interval };
        let with = |sample_type| {
            setup
                .counters
                .iter()
                .filter(move |s| s.has(sample_type))
                .cloned()
        };
        Self {
            start,
            loads: with(SampleType::Traced)
                .filter_map(|s| Load::new(s, grid))
                .collect(),
            thread_counts: with(SampleType::Thread)
                .next()
                .map(|s| ThreadCounts::new(s, grid)),
            instructions: Instructions::default(),
            sched: setup.sched.then(|| Sched::new(setup.start)),
            quotas: Quotas::default(),
            frames: Frames::new(setup.devices.clone(), setup.frame_every),
            tasks: Tasks::new(setup.arguments),
            incidents: Incidents::default(),
            ioctls: setup.ioctls,
            markers: Markers::new(setup.start),
            scopes: scopes::Scopes::default(),
            calls: Calls::default(),
            threads: Threads::new(setup.start, setup.marking_drivers),
            items: setup.devices.iter().cloned().map(Item::Device).collect(),
            jobs: Jobs::new(setup.start, setup.devices, setup.quirks),
        }
    }

    #[inline]
    pub fn sched(&mut self, record: &SchedRecord) {
        if let Some(sched) = &mut self.sched {
            sched.record(record, &mut self.items);
            self.quotas.record(record, &self.tasks, &mut self.items);
        }
    }

    pub fn task(&mut self, record: &TaskRecord, arguments: &[u8]) {
        let header = record.header;
        let (thread, time) = (thread_of(record.pid, header), header.time);
        let is_last = header.flags & flag::LAST_THREAD != 0;
        match header.kind {
            kind::EXIT => {
                self.markers.exit(thread, is_last, time, &mut self.items);
                self.scopes.exit(thread, is_last, time, &mut self.items);
                self.calls.exit(thread, is_last, time, &mut self.items);
                self.threads.forget(thread.tid);
            }
            kind::EXEC => {
                self.scopes.exit(thread, true, time, &mut self.items);
                self.calls.exit(thread, true, time, &mut self.items);
            }
            kind::SEEN if header.flags & flag::TARGET != 0 => self.threads.adopt(thread.tid, time),
            _ => {}
        }
        self.tasks.record(record, arguments, &mut self.items);
        self.instructions.task(record);
        if is_last {
            for decoder in &mut self.ioctls {
                decoder.exit(record.pid);
            }
            self.frames.exit(record.pid, time, &mut self.items);
        }
    }

    pub fn stack(&mut self, record: &StackRecord, stack: Stack) {
        let header = record.header;
        // A process can be sampled after its exit, and a kernel thread has no frames.
        if record.ip != 0 && self.tasks.process_name(record.pid).is_some() {
            self.frames.active(record.pid, header.time);
        }
        self.calls.observe(record, &mut self.items);
        if header.kind != kind::SAMPLE {
            return self.threads.stack(record, stack);
        }
        if let Some(sched) = &mut self.sched {
            sched.observe(header.time, header.cpu, header.tid, &mut self.items);
        }
        let (time, cpu, thread) = (header.time, header.cpu, thread_of(record.pid, header));
        self.items.push(if header.flags & flag::OVERDUE == 0 {
            Item::Sample(Sample {
                time,
                cpu,
                thread,
                stack,
            })
        } else {
            let owner = Owner::Thread(thread);
            let mut span = Span::new(owner, Category::OverdueSample, "sample", time..time);
            span.stack = Some(stack);
            span.into()
        });
    }

    pub fn present(&mut self, record: &PresentRecord) {
        self.frames.call(record, &mut self.items);
    }

    pub fn commit(&mut self, record: &CommitRecord) {
        self.frames.commit(record, &mut self.items);
    }

    pub fn display(&mut self, record: &DisplayRecord) {
        self.frames.display(record, &mut self.items);
    }

    /// Ends a frame of the thread's process. One that began before `lost_until` is cut.
    pub fn mark_frame(&mut self, thread: ThreadId, time: Time, lost_until: Time) {
        let follows = self.frames.last_end(thread.pid) >= lost_until;
        self.frames.mark(thread, time, follows, &mut self.items);
    }

    /// Starts the frames of [`Setup::frame_every`] for a process that is never sampled.
    pub fn start_frame_timer(&mut self, pid: Pid, time: Time) {
        self.frames.active(pid, time);
    }

    pub fn job(&mut self, record: &JobRecord) {
        match record.header.kind {
            // Where the kernel may skip a hook, a submission is sent twice.
            kind::JOB_QUEUED if self.jobs.is_submitted(record.fence) => {}
            kind::JOB_QUEUED => {
                let job = self.jobs.queued(record, &mut self.items);
                self.threads
                    .submit(job, self.tasks.process_name(record.pid), &mut self.items);
                self.frames.submitted(job);
            }
            kind::JOB_HANDED => self.jobs.handed(record, &mut self.items),
            _ => self.jobs.finished(record, &mut self.items),
        }
    }

    pub fn fence(&mut self, record: &FenceRecord) {
        match record.header.kind {
            kind::DEPENDENCY => self.jobs.depend(record.fence, record.awaited),
            kind::SIGNAL => self.jobs.signalled(record, &mut self.items),
            _ => self.threads.note(record),
        }
    }

    pub fn block(&mut self, record: &BlockRecord) {
        self.threads.resume(record, &mut self.jobs, &mut self.items);
        if let Some(Item::Wait(wait)) = self.items.last()
            && let Some(job) = self.jobs.in_flight(record.fence)
        {
            for load in &mut self.loads {
                load.wait(job, wait.start, wait.end);
            }
        }
    }

    pub fn short_blocks(&mut self, record: &ShortBlocksRecord) {
        self.items.push(self.threads.short_blocks(record));
    }

    pub fn census(&mut self, record: &CensusRecord, stack: Option<Stack>) {
        self.threads.census(record, stack);
    }

    /// The census has copied a blocked thread's stack.
    pub fn blocked_stack(&mut self, record: &StackRecord, data: &[u8]) {
        self.calls.confirm(record, data);
    }

    pub fn counts(&mut self, record: &CountsRecord) {
        if let Some(threads) = &mut self.thread_counts {
            threads.record(record, &mut self.items);
        }
    }

    /// `locate` gives the stack for a process and an address in it.
    pub fn instruction(&mut self, sample: &ibs::Sample, locate: impl FnOnce(Pid, u64) -> Stack) {
        self.items.extend(self.instructions.item(sample, locate));
    }

    pub fn incident(&mut self, record: &IncidentRecord) {
        self.incidents
            .record(record, &mut self.jobs, &mut self.items);
    }

    pub fn ioctl(&mut self, record: &IoctlRecord) {
        let stack = self.threads.take_stack(record.header);
        let mut decoders = self.ioctls.iter_mut();
        self.items
            .extend(decoders.find_map(|decoder| decoder.item(record, stack.clone())));
    }

    pub fn marker(&mut self, record: &MarkerRecord, text: &[u8]) {
        self.markers.record(record, text, &mut self.items);
    }

    pub fn scopes(&mut self, batch: scopes::Batch) {
        (self.scopes).batch(batch, &self.tasks, &mut self.frames, &mut self.items);
    }

    pub fn function(&mut self, function: Arc<Function>) {
        self.calls.define(function);
    }

    /// `kernel_at` names a HIP kernel by an address in the calling process.
    pub fn call(
        &mut self,
        call: &(CallRecord, Vec<u8>),
        kernel_at: impl FnOnce(u64) -> Option<Text>,
    ) {
        let stack = self.threads.take_stack(call.0.header);
        self.calls.record(call, stack, kernel_at, &mut self.items);
    }

    pub fn gpu(&mut self, arrival: &Arrival) {
        self.jobs.add_device(&arrival.device, &mut self.items);
        self.frames.add_device(arrival.device.clone());
        self.jobs.lost(arrival.traced_from, &mut self.items);
        self.threads.lost(arrival.traced_from);
        if arrival.marks_jobs {
            self.threads.expect_marks(&arrival.device.driver);
        }
    }

    pub fn unwatched(&mut self, stretch: &Unwatched) {
        let (start, end) = (stretch.start.max(self.start), stretch.end);
        if start >= end {
            return;
        }
        let class = match stretch.subject {
            Subject::Frames => {
                self.frames.unwatched(stretch.pid, end);
                LossClass::UnwatchedFrames
            }
            Subject::Calls => {
                self.calls.lost(end, &mut self.items);
                LossClass::UnwatchedCalls
            }
            Subject::FirstCalls => LossClass::UnwatchedCalls,
            Subject::FirstScopes => LossClass::UnwatchedScopes,
        };
        self.items.push(Item::Loss(Loss::new(class, 1, start..end)));
    }

    pub fn loss(&mut self, loss: Box<Loss>) {
        match loss.class {
            LossClass::Calls => self.calls.lost(loss.end, &mut self.items),
            LossClass::Blocks => self.threads.lost_blocks(loss.end),
            LossClass::Markers => self.markers.lost(loss.end),
            LossClass::Jobs => {
                self.frames.lost(loss.end);
                self.jobs.lost(loss.end, &mut self.items);
                self.threads.lost(loss.end);
            }
            LossClass::Sched => {
                self.quotas = Quotas::default();
                self.sched.iter_mut().for_each(|sched| sched.lost(loss.end));
            }
            _ => {}
        }
        self.items.push(Item::Loss(loss));
    }

    /// No event before `time` is still to come.
    pub fn advance(&mut self, time: Time) {
        let first = self.items.len();
        self.jobs.advance(time, &mut self.items);
        self.frames.ran(&self.items[first..]);
        self.frames.advance(time, &mut self.items);
        self.sum_loads(time - jobs::HOLD, first);
        self.incidents.advance(time, &mut self.items);
        if let Some(threads) = &mut self.thread_counts {
            threads.advance(time, &mut self.items);
        }
    }

    /// Up to when all items are out, after an advance to `time`. Only jobs and frames are held for long.
    pub fn complete_until(&self, time: Time) -> Time {
        (self.jobs.complete_until(time)).min(self.frames.complete_until())
    }

    /// The jobs that have just come out are among the items from `first` on.
    fn sum_loads(&mut self, time: Time, first: usize) {
        for load in &mut self.loads {
            let released = self.items[first..].iter().filter_map(|item| {
                let Item::Job(job) = item else { return None };
                Some(Life::ended(job))
            });
            let values = load.advance(time, released.chain(self.jobs.lives()));
            self.items.extend(values);
        }
    }

    /// Closes whatever is open, as cut.
    pub fn finish(&mut self, time: Time) {
        if let Some(sched) = &mut self.sched {
            sched.finish(time, &mut self.items);
        }
        self.incidents.finish(time, &mut self.items);
        self.markers.finish(time, &mut self.items);
        self.scopes.finish(time, &self.tasks, &mut self.items);
        self.calls.finish(time, &mut self.items);
        self.threads
            .unfinished(time, &self.tasks, &mut self.jobs, &mut self.items);
        let first = self.items.len();
        self.jobs.finish(time, &mut self.items);
        self.frames.ran(&self.items[first..]);
        self.frames.finish(time, &mut self.items);
        self.sum_loads(time, first);
        self.items
            .extend(self.loads.iter_mut().flat_map(|load| load.finish(time)));
        if let Some(threads) = &mut self.thread_counts {
            threads.finish(time, &mut self.items);
        }
    }

    /// The blocks, waits, calls, scopes and markers that [`Self::finish`] would close at `time`.
    pub fn unfinished(&mut self, time: Time) -> Vec<Item> {
        let mut items = Vec::new();
        self.markers.clone().finish(time, &mut items);
        self.scopes.clone().finish(time, &self.tasks, &mut items);
        self.calls.clone().finish(time, &mut items);
        self.threads
            .unfinished(time, &self.tasks, &mut self.jobs, &mut items);
        items
    }

    /// What had to be cut short, as a trace's closing counts name it.
    pub fn stats(&self) -> [(String, u64); 2] {
        let unseen_switches = self.sched.as_ref().map_or(0, |sched| sched.unseen_switches);
        [
            ("evicted_jobs".into(), self.jobs.evicted),
            ("unseen_switches".into(), unseen_switches),
        ]
    }
}

/// The thread that a record is from.
fn thread_of(pid: Pid, header: Header) -> ThreadId {
    ThreadId {
        pid,
        tid: header.tid,
    }
}
