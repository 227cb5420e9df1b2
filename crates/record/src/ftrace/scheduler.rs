//! Jobs on the DRM scheduler.
//!
//! Correlators know a job by its finished fence, but before Linux 6.17 the scheduler's events give only
//! that fence's address. The fence itself shows in the event that comes next in the same context: the
//! driver's own, or the signal of the job's `scheduled` or `finished` fence. A job that is queued before
//! its fence has shown goes under a stand-in, and gets the true one as it comes out of the correlators.

use gputrace_correlate::{Correlators, Recent};
use gputrace_ebpf::record::{EngineName, Fence, flag, kind};
use gputrace_trace::text::{kernel_buffer, kernel_text};
use gputrace_trace::{Job, Tid};

use super::event::{JobName, Kind, ScheduledJob, SchedulerEvent, Signal};
use super::line::Header;
use super::records::engine;
use super::survey::Survey;

/// Stand-ins have contexts from here on, which `dma_fence_context_alloc` never reaches.
const STAND_INS: u64 = 1 << 62;
const MAX_DEPENDENCIES: usize = 64;

/// A thread, or the interrupts of an idle CPU.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Context {
    Thread(Tid),
    Idle(u16),
}

impl Context {
    fn of(header: &Header) -> Self {
        match header.tid {
            Tid::NONE => Self::Idle(header.cpu),
            tid => Self::Thread(tid),
        }
    }
}

/// A job as the correlators know it.
#[derive(Clone, Copy)]
struct Known {
    key: Fence,
    engine: EngineName,
    id: Option<u64>,
}

pub struct Scheduler<'a> {
    survey: &'a Survey,
    stand_ins: u64,
    by_address: Recent<Known, u64>,
    by_id: Recent<Known, ([u8; 32], u64)>,
    /// The jobs that are queued and not yet handed over.
    queued: Recent<()>,
    stand_in_for: Recent<Fence>,
    true_fence: Recent<Fence>,
    /// The engine of each context of finished fences.
    engines: Recent<EngineName, u64>,
    /// What a job waits for, held until the fences on both sides are known.
    dependencies: Recent<Vec<Fence>>,
    /// The job that the driver has announced, and the same thread is about to queue.
    submitting: Recent<Fence, Context>,
    /// The job whose `scheduled` fence is about to signal.
    running: Recent<Known, Context>,
    /// The job whose `finished` fence is about to signal, if it is known.
    finishing: Recent<Option<Known>, Context>,
}

impl<'a> Scheduler<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        Self {
            survey,
            stand_ins: 0,
            by_address: Recent::default(),
            by_id: Recent::default(),
            queued: Recent::default(),
            stand_in_for: Recent::default(),
            true_fence: Recent::default(),
            engines: Recent::default(),
            dependencies: Recent::default(),
            submitting: Recent::default(),
            running: Recent::default(),
            finishing: Recent::default(),
        }
    }

    /// What the correlators call a fence.
    pub fn key(&self, fence: Fence) -> Fence {
        // A job's `scheduled` fence has the context before that of its finished one.
        let scheduled = || {
            let context = fence.context.checked_add(1)?;
            let finished = self.stand_in_for.get(Fence { context, ..fence })?;
            Some(Fence {
                context: finished.context - 1,
                ..*finished
            })
        };
        (self.stand_in_for.get(fence).copied().or_else(scheduled)).unwrap_or(fence)
    }

    /// Gives a job its true fence, or zeros if the capture never showed it.
    pub fn restore(&self, job: &mut Job) {
        let gputrace_trace::Fence { context, seqno } = job.fence;
        if context >= STAND_INS {
            let fence = self.true_fence.get(Fence { context, seqno });
            let Fence { context, seqno } = fence.copied().unwrap_or_default();
            job.fence = gputrace_trace::Fence { context, seqno };
        }
    }

    /// The event that was to come next in a context may be among those lost.
    pub fn lost(&mut self) {
        (self.submitting, self.running, self.finishing) = Default::default();
    }

    pub fn event(&mut self, header: &Header, event: SchedulerEvent, out: &mut Correlators) {
        let context = Context::of(header);
        match event {
            SchedulerEvent::Queue(job) => {
                let announced = self.submitting.remove(context);
                let known = self.introduce(job, announced);
                self.queue(header, known.key, known.engine, out);
            }
            SchedulerEvent::Run(job) => {
                let queued = match job.name {
                    // After a loss, the address may be that of a job whose end was not seen.
                    JobName::Address(address) => self
                        .by_address
                        .get(address)
                        .filter(|known| known.id == job.id),
                    JobName::Fence(_) => None,
                };
                let queued = queued.map(|known| known.key);
                let known = self.introduce(job, queued);
                self.running.insert(context, known);
                self.hand_over(header, known.key, known.engine, out);
            }
            SchedulerEvent::Done(name) => {
                let known = match name {
                    JobName::Address(address) => self.by_address.remove(address),
                    JobName::Fence(key) => (self.engines.get(key.context)).map(|&engine| Known {
                        key,
                        engine,
                        id: None,
                    }),
                };
                self.finishing.insert(context, known);
                if let Some(known) = known {
                    out.job(&header.job(kind::JOB_FINISHED, known.key, known.engine));
                }
            }
            SchedulerEvent::Dependency { job, awaited } => self.depend(header, job, awaited, out),
            SchedulerEvent::DependencyById { ring, id, awaited } => {
                if let Some(job) = self.find_id(ring, id) {
                    self.depend(header, job.key, awaited, out);
                }
            }
        }
    }

    /// The driver's word that a program submits a job.
    pub fn submit(&mut self, header: &Header, ring: &str, fence: Fence, out: &mut Correlators) {
        out.fence(&header.fence(kind::USER_JOB, fence));
        if self.survey.has(Kind::SchedulerQueue) {
            return self.submitting.insert(Context::of(header), fence);
        }
        let engine = self.engine_of(fence, ring);
        self.queue(header, fence, engine, out);
    }

    /// The driver's word that a job goes to the ring.
    pub fn run(
        &mut self,
        header: &Header,
        ring: &str,
        fence: Fence,
        id: Option<u64>,
        out: &mut Correlators,
    ) {
        let running = self.running.remove(Context::of(header));
        if let Some(known) = running.or_else(|| self.find_id(ring, id?)) {
            self.identify(header, known, fence, out);
        }
        let engine = self.engine_of(fence, ring);
        self.hand_over(header, self.key(fence), engine, out);
    }

    /// Comes before the signal's own record.
    pub fn signal(&mut self, header: &Header, signal: Signal, out: &mut Correlators) {
        let (context, fence) = (Context::of(header), signal.fence);
        let is_on_ring = |known: &Known| kernel_text(&known.engine.engine) == signal.timeline;
        match self.finishing.remove(context) {
            Some(Some(known)) if is_on_ring(&known) => self.identify(header, known, fence, out),
            Some(None) if self.survey.rings.contains_key(signal.timeline) => {
                self.engine_of(fence, signal.timeline);
            }
            // Without the event for a job's end, an interrupt's signal could pass for this one.
            None if self.survey.has(Kind::SchedulerDone) => {
                if let Some(known) = self.running.remove(context).filter(is_on_ring) {
                    // `drm_sched_fence_init` gives the finished fence the next context.
                    let context = fence.context.saturating_add(1);
                    self.identify(header, known, Fence { context, ..fence }, out);
                }
            }
            _ => {}
        }
        // Even a job of which nothing else was seen has held up the ones behind it.
        if let Some(&known) = self.engines.get(fence.context) {
            let engine = EngineName {
                engine: kernel_buffer(signal.timeline.as_bytes()),
                ..known
            };
            let mut record = header.job(kind::JOB_FINISHED, self.key(fence), engine);
            // A job that was cancelled signals without having run, and no event shows its error.
            if self.queued.remove(record.fence).is_some() && self.shows_runs() {
                record.header.flags = flag::UPPER_BOUND;
            }
            out.job(&record);
        }
    }

    fn queue(&mut self, header: &Header, key: Fence, engine: EngineName, out: &mut Correlators) {
        self.queued.insert(key, ());
        out.job(&header.job(kind::JOB_QUEUED, key, engine));
    }

    fn hand_over(
        &mut self,
        header: &Header,
        key: Fence,
        engine: EngineName,
        out: &mut Correlators,
    ) {
        self.queued.remove(key);
        self.send_dependencies(header, key, out);
        out.job(&header.job(kind::JOB_HANDED, key, engine));
    }

    fn find_id(&self, ring: &str, id: u64) -> Option<Known> {
        self.by_id
            .get((kernel_buffer(ring.as_bytes()), id))
            .copied()
    }

    fn introduce(&mut self, job: ScheduledJob, key: Option<Fence>) -> Known {
        let device = job.device.unwrap_or(self.survey.device_of(job.ring));
        let engine = engine(device, job.ring);
        let key = match job.name {
            JobName::Fence(fence) => fence,
            JobName::Address(_) => {
                key.unwrap_or_else(|| {
                    // Even contexts only, so that none is taken for another's `scheduled` fence.
                    self.stand_ins += 2;
                    Fence {
                        context: STAND_INS + self.stand_ins,
                        seqno: 1,
                    }
                })
            }
        };
        let known = Known {
            key,
            engine,
            id: job.id,
        };
        if let JobName::Address(address) = job.name {
            self.by_address.insert(address, known);
        }
        if let Some(id) = job.id {
            self.by_id.insert((engine.engine, id), known);
        }
        if key.context < STAND_INS {
            self.engines.insert(key.context, engine);
        }
        known
    }

    /// A context stays on its device, but may move to another ring.
    fn engine_of(&mut self, fence: Fence, ring: &str) -> EngineName {
        let mut name = engine(self.survey.device_of(ring), ring);
        if let Some(known) = self.engines.get(fence.context) {
            name.device = known.device;
        }
        self.engines.insert(fence.context, name);
        name
    }

    fn identify(&mut self, header: &Header, known: Known, fence: Fence, out: &mut Correlators) {
        if known.key.context < STAND_INS || self.true_fence.get(known.key).is_some() {
            return;
        }
        self.true_fence.insert(known.key, fence);
        self.stand_in_for.insert(fence, known.key);
        self.engines.insert(fence.context, known.engine);
        self.send_dependencies(header, known.key, out);
    }

    fn shows_runs(&self) -> bool {
        self.survey.has(Kind::SchedulerRun) || self.survey.has(Kind::DriverRun)
    }

    fn depend(&mut self, header: &Header, job: Fence, awaited: Fence, out: &mut Correlators) {
        let mut list = self.dependencies.remove(job).unwrap_or_default();
        list.extend((list.len() < MAX_DEPENDENCIES).then_some(awaited));
        self.dependencies.insert(job, list);
        if !self.shows_runs() {
            self.send_dependencies(header, job, out);
        }
    }

    /// By a job's hand-over, the jobs that it waited for have run, and so have shown their fences.
    fn send_dependencies(&mut self, header: &Header, job: Fence, out: &mut Correlators) {
        let own = Some(job).filter(|job| job.context < STAND_INS);
        let Some(own) = own.or(self.true_fence.get(job).copied()) else {
            return;
        };
        for awaited in self.dependencies.remove(job).unwrap_or_default() {
            // A context's own earlier jobs are its queue, not a dependency.
            if awaited.context != own.context {
                out.fence(&header.dependency(job, self.key(awaited)));
            }
        }
    }
}
