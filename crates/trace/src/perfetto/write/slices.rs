//! Items that become slices and counter values.

use std::io::Write;
use std::ops::Range;

use gputrace_proto::{
    DebugAnnotation, TrackEvent, debug_annotation::Value as Stored, trace_packet::Data,
    track_event::Type,
};

use super::Writer;
use super::intern::{Interner, Table};
use super::tracks::{Rank, Row, Track};
use crate::perfetto::category;
use crate::timeline::{
    Block, Category, Counter, Cut, Job, JobId, JobKey, JobRef, Loss, Owner, Presented, ShortBlocks,
    Span, Stack, Submission, ThreadId, TimeKey, Timing, Value, Wait,
};
use crate::{Nanos, Tid, Time};

/// Edge 0 of a job comes from its submission; the others go to its waiters.
fn flow(job: JobId, edge: u8) -> u64 {
    job.0 << 8 | u64::from(edge)
}

/// Builds one end of a slice.
struct Event<'a> {
    interner: &'a mut Interner,
    event: TrackEvent,
}

impl<'a> Event<'a> {
    fn new(interner: &'a mut Interner) -> Self {
        Self {
            interner,
            event: TrackEvent::default(),
        }
    }

    fn named(interner: &'a mut Interner, category: &str, name: &str) -> Self {
        let event = TrackEvent {
            category_iids: vec![interner.string(Table::Category, category)],
            name_iid: Some(interner.string(Table::EventName, name)),
            ..TrackEvent::default()
        };
        Self { interner, event }
    }

    fn argument(mut self, name: &str, value: Option<Stored>) -> Self {
        if value.is_some() {
            let name_iid = Some(self.interner.string(Table::ArgumentName, name));
            self.event
                .debug_annotations
                .push(DebugAnnotation { name_iid, value });
        }
        self
    }

    fn number(self, name: &str, value: impl Into<Option<u64>>) -> Self {
        self.argument(name, value.into().map(Stored::UintValue))
    }

    fn time(self, key: TimeKey, time: Option<Time>) -> Self {
        self.number(key.name(), time.map(|time| time.0))
    }

    fn job(self, key: JobKey, job: impl Into<Option<JobId>>) -> Self {
        self.number(key.name(), job.into().map(|job| job.0))
    }

    fn flag(self, name: &str, set: bool) -> Self {
        self.argument(name, set.then_some(Stored::BoolValue(true)))
    }

    fn text(self, name: &str, text: &str) -> Self {
        let id = self.interner.string(Table::ArgumentValue, text);
        self.argument(name, Some(Stored::StringValueIid(id)))
    }

    fn stack(self, name: &str, stack: Option<&Stack>) -> Self {
        let id = stack.map(|stack| self.interner.stack_text(stack));
        self.argument(name, id.map(Stored::StringValueIid))
    }

    fn value(self, name: &str, value: &Value) -> Self {
        match *value {
            Value::Flag(flag) => self.argument(name, Some(Stored::BoolValue(flag))),
            Value::Integer(integer) => self.argument(name, Some(Stored::IntValue(integer))),
            Value::Number(number) => self.argument(name, Some(Stored::DoubleValue(number))),
            Value::Address(address) => self.argument(name, Some(Stored::PointerValue(address))),
            Value::Text(ref text) => self.text(name, text),
        }
    }

    fn cut(self, cut: Cut) -> Self {
        self.flag("cut", cut.any())
            .flag("cut_start", cut.start)
            .flag("cut_end", cut.end)
    }

    fn job_reference(self, key: JobKey, pid_name: &str, job: Option<JobRef>) -> Self {
        self.job(key, job.map(|job| job.id)).number(
            pid_name,
            job.and_then(|job| job.pid).map(|pid| pid.0.into()),
        )
    }
}

/// What is known once a job has started.
fn job_opening<'a>(interner: &'a mut Interner, job: &Job) -> Event<'a> {
    let tid = job.thread().map(|thread| thread.tid);
    let tid = tid.filter(|&tid| tid != Tid::NONE || job.submitted.is_some());
    let mut opening = Event::named(interner, category::JOB, &job.name)
        .job(JobKey::Job, job.id)
        .number("pid", job.pid().map(|pid| pid.0.into()))
        .number("tid", tid.map(|tid| tid.0.into()))
        .number("context", job.fence.context)
        .number("seqno", job.fence.seqno)
        .time(TimeKey::Submitted, job.submitted.map(|(_, time)| time))
        .time(TimeKey::Handed, job.handed)
        .time(TimeKey::Ready, job.ready)
        .flag("internal", job.internal)
        .number("frame", job.frame)
        .job_reference(JobKey::DependsOn, "depends_on_pid", job.depends_on)
        .job_reference(JobKey::Behind, "behind_pid", job.behind)
        .text("timing", Timing::name(job.timing == Timing::Measured));
    if let Some(imported) = &job.imported {
        opening = opening.text("kind", imported.kind.name());
        opening = (imported.arguments.iter())
            .fold(opening, |event, (name, value)| event.value(name, value));
    }
    opening
        .event
        .terminating_flow_ids
        .extend(job.submitted.map(|_| flow(job.id, 0)));
    let of_frame = job.pid().zip(job.frame);
    (opening.event.flow_ids).extend(of_frame.map(|(pid, index)| Presented::flow(pid, index)));
    opening
}

fn job_closing(interner: &mut Interner, job: &Job) -> TrackEvent {
    let error = (job.error != 0).then_some(Stored::IntValue(job.error.into()));
    let mut closing = Event::new(interner)
        .cut(job.cut)
        .flag("end_is_upper_bound", job.timing == Timing::UpperBound)
        .flag("shared_end", job.timing == Timing::SharedEnd)
        .argument("error", error)
        .event;
    closing
        .flow_ids
        .extend((1..=job.waiters).map(|edge| flow(job.id, edge)));
    closing
}

fn engine_row(job: &Job) -> Row {
    Row {
        owner: Owner::Device(job.engine.device.clone()),
        name: job.engine.name.clone(),
        rank: Rank::Engine,
    }
}

impl<W: Write> Writer<W> {
    pub(super) fn job_begun(&mut self, job: &Job) {
        let row = engine_row(job);
        let lane = self.tracks.claim_lane(&row, job.start, Time::MAX);
        self.begun_lanes.insert(job.id, lane);
        let track = self.tracks.uuid(&mut self.chunk, Track::Lane(row, lane));
        let opening = job_opening(&mut self.chunk.interner, job)
            .flag("long", true)
            .event;
        self.event(track, Type::SliceBegin, job.start, opening);
    }

    pub(super) fn job(&mut self, job: &Job) {
        if let Some((thread, _)) = job.submitted {
            self.tasks.mention(&mut self.chunk, thread.tid);
        }
        let row = engine_row(job);
        if let Some(lane) = self.begun_lanes.remove(&job.id) {
            self.tracks.release_lane(&row, lane, job.end);
            let track = self.tracks.uuid(&mut self.chunk, Track::Lane(row, lane));
            let closing = job_closing(&mut self.chunk.interner, job);
            return self.event(track, Type::SliceEnd, job.end, closing);
        }
        let track = self.lane(row, job.start, job.end);
        let opening = job_opening(&mut self.chunk.interner, job).event;
        let closing = job_closing(&mut self.chunk.interner, job);
        self.slice(track, job.start..job.end, opening, Some(closing));
    }

    pub(super) fn submission(&mut self, submission: &Submission) {
        let track = self.thread(submission.thread);
        let mut opening = Event::named(&mut self.chunk.interner, category::SUBMIT, "submit")
            .job(JobKey::Job, submission.job)
            .stack("stack", submission.stack.as_ref())
            .stack("origin_stack", submission.origin.as_ref())
            .event;
        opening.flow_ids.push(flow(submission.job, 0));
        self.slice(track, submission.start..submission.end, opening, None);
    }

    pub(super) fn wait(&mut self, wait: &Wait) {
        let track = self.thread(wait.thread);
        let opening = Event::named(&mut self.chunk.interner, category::WAIT, "wait for GPU")
            .job(JobKey::Job, wait.job)
            .number("waiter", wait.waiter.map(|waiter| waiter.number.into()))
            .time(
                TimeKey::JobStart,
                wait.waiter.map(|waiter| waiter.job_start),
            )
            .cut(wait.cut)
            .stack("stack", wait.stack.as_ref())
            .event;
        self.event(track, Type::SliceBegin, wait.start, opening);
        // Only the wait's end is sure to follow the job's, so the flow ends there.
        let mut closing = TrackEvent::default();
        closing.terminating_flow_ids.extend(
            wait.job
                .zip(wait.waiter)
                .map(|(job, waiter)| flow(job, waiter.number)),
        );
        // Perfetto turns a flow round to leave the slice that began first. To keep its direction,
        // it goes to an instant inside the wait instead.
        if wait
            .waiter
            .is_some_and(|waiter| wait.start < waiter.job_start)
        {
            let wake = TrackEvent {
                terminating_flow_ids: std::mem::take(&mut closing.terminating_flow_ids),
                ..Event::named(&mut self.chunk.interner, category::WAKE, "woken")
                    .job(JobKey::Job, wait.job)
                    .event
            };
            self.event(track, Type::Instant, wait.end - Nanos(1), wake);
        }
        self.event(track, Type::SliceEnd, wait.end, closing);
    }

    pub(super) fn block(&mut self, block: &Block) {
        let track = self.thread(block.thread);
        let opening = Event::named(&mut self.chunk.interner, category::BLOCKED, "blocked")
            .number("waker", block.waker.map(|tid| tid.0.into()))
            .number("holder", block.holder.map(|tid| tid.0.into()))
            .cut(block.cut)
            .stack("stack", block.stack.as_ref())
            .event;
        self.slice(track, block.start..block.end, opening, None);
    }

    /// They have a row of their own, as they lie among the thread's other slices.
    pub(super) fn short_blocks(&mut self, sum: &ShortBlocks) {
        const NAME: &str = "short blocks";
        self.tasks.mention(&mut self.chunk, sum.thread.tid);
        let row = Row {
            owner: Owner::Thread(sum.thread),
            name: NAME.into(),
            rank: Rank::Other,
        };
        let track = self.lane(row, sum.start, sum.end);
        let opening = Event::named(&mut self.chunk.interner, category::SHORT_BLOCKS, NAME)
            .number("blocked_ns", sum.blocked_ns.0)
            .stack("stack", sum.stack.as_ref())
            .event;
        self.slice(track, sum.start..sum.end, opening, None);
    }

    pub(super) fn span(&mut self, span: &Span) {
        let track = match (&span.owner, span.row()) {
            (&Owner::Thread(thread), None) if !span.is_stacked() => self.thread(thread),
            (owner, name) => {
                if let Owner::Thread(thread) = owner {
                    self.tasks.mention(&mut self.chunk, thread.tid);
                }
                let row = Row {
                    owner: span.owner.clone(),
                    name: name.map_or_else(|| span.category.name().into(), Clone::clone),
                    rank: Rank::of(&span.category),
                };
                if span.is_stacked() && self.tracks.claim_stack(&row, span.start, span.end) {
                    self.tracks.uuid(&mut self.chunk, Track::Stack(row))
                } else {
                    self.lane(row, span.start, span.end)
                }
            }
        };
        let opening = Event::named(&mut self.chunk.interner, span.category.name(), &span.name);
        let mut opening = (span.arguments.iter())
            .fold(opening, |event, (key, value)| {
                event.value(key.name(), value)
            })
            .stack("stack", span.stack.as_ref())
            .event;
        // A flow visits its slices in the order of these events, and only a flip's end is sure to
        // follow the frame's jobs.
        let mut closing = TrackEvent::default();
        match span.category {
            Category::Flip => closing.terminating_flow_ids.clone_from(&span.flows),
            _ => opening.flow_ids.clone_from(&span.flows),
        }
        self.slice(track, span.start..span.end, opening, Some(closing));
    }

    pub(super) fn loss(&mut self, loss: &Loss) {
        let row = Row {
            owner: Owner::System,
            name: "lost events".into(),
            rank: Rank::Other,
        };
        let track = self.lane(row, loss.start, loss.end);
        let name = format!("lost {}", loss.class.name());
        let opening = Event::named(&mut self.chunk.interner, category::LOSS, &name)
            .text("class", loss.class.name())
            .number("count", loss.count)
            .event;
        self.slice(track, loss.start..loss.end, opening, None);
    }

    pub(super) fn counter(&mut self, counter: &Counter) {
        let track = self
            .tracks
            .uuid(&mut self.chunk, Track::Counter(counter.track.clone()));
        let event = TrackEvent {
            double_counter_value: Some(counter.value),
            ..TrackEvent::default()
        };
        self.event(track, Type::Counter, counter.time, event);
    }

    fn thread(&mut self, thread: ThreadId) -> u64 {
        self.tasks.mention(&mut self.chunk, thread.tid);
        self.tracks
            .uuid(&mut self.chunk, Track::Owner(Owner::Thread(thread)))
    }

    fn lane(&mut self, row: Row, start: Time, end: Time) -> u64 {
        let lane = self.tracks.claim_lane(&row, start, end);
        self.tracks.uuid(&mut self.chunk, Track::Lane(row, lane))
    }

    fn slice(&mut self, track: u64, time: Range<Time>, begin: TrackEvent, end: Option<TrackEvent>) {
        self.event(track, Type::SliceBegin, time.start, begin);
        self.event(track, Type::SliceEnd, time.end, end.unwrap_or_default());
    }

    fn event(&mut self, track: u64, kind: Type, time: Time, event: TrackEvent) {
        let event = TrackEvent {
            track_uuid: Some(track),
            r#type: Some(kind.into()),
            ..event
        };
        self.chunk.push(Some(time), Data::TrackEvent(event));
    }
}
