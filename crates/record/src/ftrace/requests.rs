//! Jobs of a driver that schedules for itself, and signals a fence only when somebody asks.
//!
//! Distributions' kernels lack the events for a request's way to the engine and back, so each step is
//! taken from the best event that the capture has.

use std::collections::BTreeMap;

use gputrace_correlate::{Correlators, Recent};
use gputrace_ebpf::record::{EngineName, Fence, flag, kind};
use gputrace_trace::{Job, Tid};

use super::event::{Request, Stage};
use super::line::Header;
use super::records::engine;
use super::survey::Survey;

/// As many as the correlators keep open.
const MAX_PENDING: usize = 1 << 16;
/// The context of the fences that stand for all of a request's dependencies, which no event names.
const UNNAMED_DEPENDENCY: u64 = 1 << 61;

struct Pending {
    engine: EngineName,
    submitter: Option<Tid>,
    is_handed: bool,
}

pub struct Requests<'a> {
    survey: &'a Survey,
    /// The stage that is taken for the hand-over.
    hand_over: Stage,
    pending: BTreeMap<Fence, Pending>,
    asked: Recent<()>,
    /// Requests that are the driver's own, and those that have ended.
    ignored: Recent<()>,
    listened: Recent<()>,
    dependencies: u64,
}

impl<'a> Requests<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        let mut best_first = [Stage::Handed, Stage::Loaded, Stage::Ready].into_iter();
        Self {
            survey,
            hand_over: (best_first.find(|&stage| survey.has_stage(stage))).unwrap_or(Stage::Queued),
            pending: BTreeMap::new(),
            asked: Recent::default(),
            ignored: Recent::default(),
            listened: Recent::default(),
            dependencies: 0,
        }
    }

    /// The engine will interrupt as it finishes the request, so its signal is on time.
    pub fn listen(&mut self, fence: Fence) {
        self.listened.insert(fence, ());
    }

    /// Takes back a hand-over that only stood in for the true one.
    pub fn restore(&self, job: &mut Job) {
        let is_request = || self.survey.schedules_for_itself(&job.engine.device.bus_id);
        if matches!(self.hand_over, Stage::Queued | Stage::Ready) && is_request() {
            job.handed = None;
        }
    }

    pub fn request(&mut self, header: &Header, request: &Request, out: &mut Correlators) {
        let Request { stage, fence, .. } = *request;
        let engine = engine(&request.device, &request.engine);
        if self.ignored.get(fence).is_some() {
            return;
        }
        match stage {
            Stage::Asked => self.asked.insert(fence, ()),
            Stage::Queued
                if self.survey.has_stage(Stage::Asked) && self.asked.get(fence).is_none() =>
            {
                return self.ignored.insert(fence, ());
            }
            Stage::Queued => {
                self.entry(fence, engine).submitter = Some(header.tid);
                out.job(&header.job(kind::JOB_QUEUED, fence, engine));
            }
            Stage::Ready => self.ready(header, fence, out),
            Stage::Finished => {
                self.entry(fence, engine);
                self.finish(header, fence, true, out);
            }
            // One that is not pending may have ended long before the capture.
            Stage::Retired => self.finish(header, fence, false, out),
            Stage::Handed | Stage::Loaded | Stage::Preempted => {}
        }
        if stage == self.hand_over {
            self.entry(fence, engine).is_handed = false;
            for (&fence, pending) in self.pending.range_mut(up_to(fence)) {
                if !std::mem::replace(&mut pending.is_handed, true) {
                    // A load-balanced request learns its engine only now.
                    pending.engine = engine;
                    out.job(&header.job(kind::JOB_HANDED, fence, engine));
                }
            }
        }
    }

    pub fn signal(&mut self, header: &Header, fence: Fence, out: &mut Correlators) {
        self.finish(header, fence, self.listened.get(fence).is_some(), out);
    }

    fn entry(&mut self, fence: Fence, engine: EngineName) -> &mut Pending {
        if self.pending.len() >= MAX_PENDING {
            self.pending.clear();
        }
        self.pending.entry(fence).or_insert(Pending {
            engine,
            submitter: None,
            is_handed: false,
        })
    }

    /// A request that nothing holds back becomes ready within the call that queues it.
    fn ready(&mut self, header: &Header, fence: Fence, out: &mut Correlators) {
        let submitter = self
            .pending
            .get(&fence)
            .and_then(|pending| pending.submitter);
        if submitter.is_some_and(|tid| tid != header.tid) {
            self.dependencies += 1;
            let awaited = Fence {
                context: UNNAMED_DEPENDENCY,
                seqno: self.dependencies,
            };
            out.fence(&header.dependency(fence, awaited));
            out.fence(&header.fence(kind::SIGNAL, awaited));
        }
    }

    /// Also ends the earlier requests of its context, which may have finished well before.
    fn finish(&mut self, header: &Header, last: Fence, is_prompt: bool, out: &mut Correlators) {
        for (fence, pending) in self.pending.extract_if(up_to(last), |_, _| true) {
            let mut record = header.job(kind::JOB_FINISHED, fence, pending.engine);
            // Without its hand-over, a request's time may also include a wait for a dependency.
            let is_exact = is_prompt && fence == last && self.hand_over != Stage::Queued;
            record.header.flags = u8::from(!is_exact) * flag::UPPER_BOUND;
            out.job(&record);
            self.ignored.insert(fence, ());
        }
    }
}

fn up_to(last: Fence) -> std::ops::RangeInclusive<Fence> {
    Fence { seqno: 0, ..last }..=last
}
