//! The second pass over a capture, which feeds its events to the correlators.

use std::collections::BTreeMap;

use anyhow::Result;
use bytemuck::Zeroable;
use gputrace_correlate::{Correlators, Setup};
use gputrace_ebpf::record::MAX_MARKER_BYTES;
use gputrace_ebpf::record::{DisplayRecord, Fence, MarkerRecord, SchedRecord, flag, kind};
use gputrace_trace::{
    Complete, End, Item, Loss, Nanos, Session, Sink, SourceName, Switch, Tid, Time,
};
use rustc_hash::FxHashSet;

use super::event::{DriverEvent, Event, Kind, Signal, Stage, Task, Wake};
use super::gaps::Gap;
use super::line::{Header, Line};
use super::lines::Entry;
use super::requests::Requests;
use super::scheduler::Scheduler;
use super::survey::Survey;
use super::tasks::Tasks;
use super::waits::Waits;
use super::{Imported, Options};
use crate::drivers::{QUIRKS, shared::scheduler::SOURCE as SCHEDULER};

/// How often the correlators and the sink hear of the time, as in a live recording.
const STEP: Nanos = Nanos::millis(50);

pub struct Replay<'a> {
    survey: &'a Survey,
    options: &'a Options,
    sink: &'a mut dyn Sink,
    out: Correlators,
    tasks: Tasks<'a>,
    scheduler: Scheduler<'a>,
    requests: Requests<'a>,
    waits: Waits,
    /// Those that have not begun yet.
    gaps: &'a [Gap],
    lost_until: Time,
    /// The CPUs that have dropped events since their last switch or wake-up.
    after_loss: FxHashSet<u16>,
    advanced_to: Time,
    complete_until: Time,
    imported: Imported,
}

impl<'a> Replay<'a> {
    pub fn begin(survey: &'a Survey, options: &'a Options, sink: &'a mut dyn Sink) -> Result<Self> {
        let start = survey.time.start;
        sink.item(Item::Session(Box::new(Session {
            start,
            cpus: survey.cpus.into(),
            target: "an ftrace capture".into(),
            sources: sources(survey),
            ..Session::default()
        })))?;
        Ok(Self {
            out: Correlators::new(Setup {
                start,
                devices: survey.devices(),
                quirks: QUIRKS,
                sched: survey.has(Kind::Switch),
                frame_every: options.frame_every,
                marking_drivers: survey.marking_drivers(),
                ..Setup::default()
            }),
            tasks: Tasks::new(survey),
            scheduler: Scheduler::new(survey),
            requests: Requests::new(survey),
            waits: Waits::default(),
            gaps: &survey.gaps,
            lost_until: Time::ZERO,
            after_loss: FxHashSet::default(),
            advanced_to: start,
            complete_until: start,
            imported: Imported::default(),
            survey,
            options,
            sink,
        })
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Event(mut header, event) => {
                self.advance(header.time)?;
                // Its own fields name the task that leaves the CPU better than the header does.
                if let Event::Switch { previous, .. } = event {
                    header.tid = previous.tid;
                    self.tasks.named(&header, previous, &mut self.out);
                }
                header.pid = Some(self.tasks.current(&header, &mut self.out).pid);
                self.event(&header, event);
                self.deliver()?;
            }
            Entry::Other(Line::Dropped { cpu, .. }) => drop(self.after_loss.insert(cpu)),
            Entry::UnknownEvent(..) | Entry::Other(_) => {}
        }
        Ok(())
    }

    pub fn finish(mut self, notes: Vec<String>) -> Result<Imported> {
        let (survey, time) = (self.survey, self.survey.time.end);
        self.advance(time)?;
        self.out.finish(time);
        self.deliver()?;
        let unknown = survey.unknown_lines + survey.unknown_events.values().sum::<u64>();
        let mut stats = BTreeMap::from(self.out.stats());
        stats.insert("ftrace.events".into(), survey.events);
        stats.insert("ftrace.unknown_lines".into(), unknown);
        let end = End { time, stats, notes };
        self.imported.notes = end.gaps();
        self.sink.item(Item::End(Box::new(end)))?;
        Ok(self.imported)
    }

    /// A gap is announced as it begins, so that nothing inside it is given a time that it may not have had.
    fn advance(&mut self, time: Time) -> Result<()> {
        while let Some((gap, later)) = self
            .gaps
            .split_first()
            .filter(|next| next.0.time.start < time)
        {
            self.gaps = later;
            self.lose(gap);
        }
        if time >= self.advanced_to + STEP {
            self.advanced_to = time;
            self.out.advance(time - Nanos(1));
            self.deliver()?;
            self.sink.progress(time - Nanos(1))?;
            self.complete_until = self
                .out
                .complete_until(time - Nanos(1))
                .max(self.complete_until);
            self.sink
                .item(Item::Complete(Complete::until(self.complete_until)))?;
        }
        Ok(())
    }

    /// ftrace does not say what it lost, so its count is shared out as the kept events are.
    fn lose(&mut self, gap: &Gap) {
        for (class, kept) in self.survey.classes() {
            let share = u128::from(gap.count) * u128::from(kept) / u128::from(self.survey.events);
            let count = (share as u64).max(1);
            self.out.loss(Loss::new(class, count, gap.time.clone()));
        }
        self.lost_until = gap.time.end;
        self.scheduler.lost();
        self.waits.lost();
    }

    fn deliver(&mut self) -> Result<()> {
        for mut item in self.out.items.drain(..) {
            if let Item::Job(job) | Item::JobBegun(job) = &mut item {
                self.scheduler.restore(job);
                self.requests.restore(job);
            }
            self.imported.jobs += u64::from(matches!(item, Item::Job(_)));
            self.sink.item(item)?;
        }
        Ok(())
    }

    fn event(&mut self, header: &Header, event: Event) {
        let (survey, out) = (self.survey, &mut self.out);
        let is_submission = matches!(
            event.kind(),
            Kind::DriverSubmit | Kind::SchedulerQueue | Kind::Request(Stage::Queued)
        );
        if is_submission {
            out.start_frame_timer(self.tasks.id(header.tid).pid, header.time);
        }
        match event {
            Event::Switch {
                state,
                next,
                priority,
                ..
            } => self.switch(header, state, next, priority),
            Event::Wake {
                stage: Wake::Woken, ..
            } if survey.has(Kind::Wake(Wake::Waking)) => {}
            Event::Wake {
                task,
                priority,
                cpu,
                ..
            } => {
                self.tasks.named(header, task, out);
                // Where the capture gives no way to tell, no task is blamed.
                let flags = u8::from(header.in_interrupt != Some(false)) * flag::INTERRUPT;
                self.sched(
                    header.record(kind::WAKING, flags, header.tid),
                    task.tid,
                    priority,
                    cpu,
                );
            }
            Event::Fork {
                is_thread: None, ..
            } if survey.has(Kind::NewTask) => {}
            Event::Fork { child, is_thread } => self.tasks.fork(header, child, is_thread, out),
            Event::Exec(name) => self.tasks.exec(header, name, out),
            Event::Rename { tid, name } => {
                let tid = tid.unwrap_or(header.tid);
                self.tasks.named(header, Task { tid, name }, out);
            }
            Event::Exit { is_last } => self.tasks.exit(header, is_last, out),
            Event::Marker(text) => self.marker(header, text),
            Event::Vblank { crtc, sequence } => out.display(&DisplayRecord {
                header: header.record(kind::VBLANK, 0, Tid::NONE),
                // The event's own `time` is on CLOCK_MONOTONIC, and a capture does not name its clock.
                key: header.time.0,
                sequence,
                crtc,
                ..DisplayRecord::zeroed()
            }),
            Event::Signal(signal) => self.signal(header, signal),
            Event::Listen(fence) => self.requests.listen(fence),
            Event::WaitBegin(fence) | Event::Driver(_, DriverEvent::WaitBegin(fence)) => {
                self.begin_wait(header, fence);
            }
            Event::WaitEnd | Event::Driver(_, DriverEvent::WaitEnd) => {
                (self.waits).resume(header, self.tasks.id(header.tid), &self.scheduler, out);
                self.waits.end(header.tid);
            }
            Event::Driver(_, DriverEvent::Request(request)) if survey.has_requests() => {
                self.requests.request(header, &request, out);
            }
            Event::Scheduler(event) if survey.has_scheduled_jobs() => {
                self.scheduler.event(header, event, out);
            }
            Event::Driver(_, DriverEvent::Submit { ring, fence })
                if survey.has_scheduled_jobs() =>
            {
                self.scheduler.submit(header, ring, fence, out);
            }
            Event::Driver(_, DriverEvent::Run { ring, fence, id })
                if survey.has_scheduled_jobs() =>
            {
                self.scheduler.run(header, ring, fence, id, out);
            }
            Event::Scheduler(_) | Event::Driver(..) => {}
        }
    }

    fn switch(&mut self, header: &Header, state: u16, next: Task, priority: i16) {
        self.tasks.named(header, next, &mut self.out);
        self.sched(
            header.record(kind::SWITCH, 0, header.tid),
            next.tid,
            priority,
            state,
        );
        let (previous, next) = (self.tasks.id(header.tid), self.tasks.id(next.tid));
        if !matches!(state, Switch::RUNNABLE | Switch::PREEMPTED) {
            (self.waits).block(header, previous, &self.scheduler, &mut self.out);
        }
        (self.waits).resume(header, next, &self.scheduler, &mut self.out);
    }

    fn sched(
        &mut self,
        mut header: gputrace_ebpf::record::Header,
        subject: Tid,
        priority: i16,
        detail: u16,
    ) {
        if self.after_loss.remove(&header.cpu) {
            header.flags |= flag::AFTER_LOSS;
        }
        self.out.sched(&SchedRecord {
            header,
            subject,
            priority,
            detail,
        });
    }

    fn signal(&mut self, header: &Header, signal: Signal) {
        if signal.is_schedulers {
            self.scheduler.signal(header, signal, &mut self.out);
        } else {
            self.requests.signal(header, signal.fence, &mut self.out);
        }
        let fence = self.scheduler.key(signal.fence);
        self.out.fence(&header.fence(kind::SIGNAL, fence));
    }

    fn begin_wait(&mut self, header: &Header, fence: Fence) {
        // Inside a gap, the next end that is seen may be that of a later wait.
        if header.time < self.lost_until || header.tid == Tid::NONE {
            return;
        }
        self.waits.begin(header.tid, fence);
        if !self.survey.has(Kind::Switch) {
            let thread = self.tasks.id(header.tid);
            (self.waits).block(header, thread, &self.scheduler, &mut self.out);
        }
    }

    fn marker(&mut self, header: &Header, text: &str) {
        let thread = self.tasks.id(header.tid);
        let record = MarkerRecord {
            header: header.record(kind::MARKER, 0, thread.tid),
            pid: thread.pid,
            written: text.len() as u32,
        };
        (self.out).marker(
            &record,
            &text.as_bytes()[..text.len().min(MAX_MARKER_BYTES)],
        );
        if (self.options.frame_marker.as_ref()).is_some_and(|wanted| text.contains(wanted)) {
            self.imported.marked_frames += 1;
            // Inside a gap no frame has a known length, and a run of such would be taken for the usual.
            if header.time >= self.lost_until {
                self.out.mark_frame(thread, header.time, self.lost_until);
            }
        }
    }
}

/// The sources of a live recording whose events the capture has. Reports leave the others' figures out.
fn sources(survey: &Survey) -> Vec<SourceName> {
    let sources = [
        (SourceName::Sched, survey.has(Kind::Switch)),
        (
            SourceName::from(SCHEDULER.name),
            survey.has_scheduled_jobs(),
        ),
        (SourceName::GpuWait, survey.has(Kind::Wait)),
        (SourceName::Display, survey.has(Kind::Vblank)),
        (SourceName::Markers, survey.has(Kind::Marker)),
    ];
    let present = sources.into_iter().filter(|source| source.1);
    present.map(|source| source.0).collect()
}
