//! From sources to a sink: events are put in time order, unwound and correlated on one thread,
//! while another names their frames.

mod background;
mod census;
mod drain;
mod feed;
mod naming;
mod order;
mod placement;
mod rings;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gputrace_correlate::{Correlators, Setup};
use gputrace_ebpf::record::{TaskRecord, flag, kind};
use gputrace_stacks::{Files, HipKernels, Unwinder};
use gputrace_trace::{Complete, End, Item, Nanos, Session, Sink, Time, Unfinished, breaks};

pub use self::background::{Background, Duty};
pub use self::census::Census;
pub use self::drain::{Drained, drain};
pub use self::feed::{Feed, Inbox, MAX_QUEUED_BYTES, Producer, Progress};
pub use self::placement::{on_cpu, wake_gently, yield_to_wakeups};
pub use self::rings::PerfRings;
pub use self::worker::{Waiter, Worker};
use self::{feed::Message, naming::Naming, order::Window};
use crate::devices::power::Gate;
use crate::event::Event;

/// How long the end of a recording waits for names.
const NAMING_PATIENCE: Duration = Duration::from_secs(30);

/// A pipeline that is so many ticks further behind than its producers make it is short of CPU time.
const PATIENCE_TICKS: u64 = 2;

/// The least time from one census to the next.
const CENSUS_GAP: Nanos = Nanos::millis(100);

pub struct Pipeline {
    feed: Feed,
    window: Window,
    unwinder: Unwinder,
    kernels: HipKernels,
    correlators: Correlators,
    naming: Naming,
    sink: Box<dyn Sink>,
    pub census: Census,
    /// From when a census may be asked for, or `None` while one is under way.
    next_census: Option<Time>,
    /// The sink has all that it wanted to know of unfinished items up to this time.
    census_until: Time,
    complete: Complete,
}

impl Pipeline {
    /// `call_graph` is the mode in which the stacks were taken.
    pub fn new(
        feed: Feed,
        files: Arc<Files>,
        call_graph: u32,
        setup: Setup,
        sink: Box<dyn Sink>,
    ) -> Result<Self> {
        Ok(Self {
            window: Window::default(),
            unwinder: Unwinder::new(files.clone(), call_graph),
            kernels: HipKernels::default(),
            correlators: Correlators::new(setup),
            naming: Naming::start(files, feed.clone())?,
            feed,
            sink,
            census: Census::default(),
            next_census: Some(Time::ZERO),
            census_until: Time::ZERO,
            complete: Complete::until(Time::ZERO),
        })
    }

    /// Runs until [`Feed::finish`], or until the sink fails. Returns the last item.
    pub fn run(mut self, session: Session, inbox: Inbox) -> Result<End> {
        let _membership = self.feed.background().join(Duty::Pipeline);
        self.reached(session.start);
        self.complete = Complete::until(session.start);
        self.sink.item(Item::Session(Box::new(session)))?;
        self.deliver()?;
        let mut end = loop {
            match inbox.next(&self.feed, None).context("the feed has ended")? {
                Message::Events {
                    producer,
                    events,
                    bytes,
                    watermark,
                } => {
                    self.feed.taken(bytes);
                    breaks::offer();
                    self.window.add(producer, events, watermark);
                    if let Some(time) = self.window.due() {
                        self.release(time)?;
                        self.correlators.advance(time);
                        self.deliver()?;
                        self.unwinder.spaces.advance(time);
                        self.naming.progress(time);
                        breaks::offer();
                        self.sink.progress(time)?;
                        self.ask_for_census(time)?;
                        self.mark_complete(time)?;
                        self.reached(time);
                    }
                }
                Message::Items { items, bytes } => {
                    self.feed.taken(bytes);
                    self.correlators.items.extend(items);
                    self.deliver()?;
                }
                Message::Named(items) => self.deliver_named(items)?,
                Message::NamedUnfinished(unfinished) => {
                    self.naming.returned_unfinished();
                    self.sink.unfinished(unfinished);
                }
                Message::Finish(end) => break end,
            }
        };
        self.release(Time::MAX)?;
        self.correlators.finish(end.time);
        self.deliver()?;
        self.naming.finish();
        let deadline = Instant::now() + NAMING_PATIENCE;
        while self.naming.is_busy() {
            let items = match inbox.next(&self.feed, Some(deadline)) {
                Some(Message::Named(items)) => items,
                Some(_) => continue,
                None => self.naming.give_up(),
            };
            self.deliver_named(items)?;
        }
        self.add_stats(&mut end);
        end.stats.extend(self.feed.progress().counts());
        self.sink.item(Item::End(Box::new(end.clone())))?;
        Ok(end)
    }

    fn reached(&self, time: Time) {
        let due = time + self.feed.delay_ns() + Nanos::from(self.feed.tick()) * PATIENCE_TICKS;
        self.feed.background().set_due(Duty::Pipeline, Some(due));
    }

    fn ask_for_census(&mut self, time: Time) -> Result<()> {
        if self.next_census.is_some_and(|next| next <= time) {
            if self.sink.wants_unfinished() {
                self.next_census = None;
                self.census.request(&self.feed)?;
            } else {
                self.census_until = time;
            }
        }
        Ok(())
    }

    fn mark_complete(&mut self, time: Time) -> Result<()> {
        let out = self.correlators.complete_until(time).min(self.census_until);
        let without_stacks = out.max(self.complete.without_stacks);
        let time = self
            .naming
            .complete_until(without_stacks)
            .max(self.complete.time);
        self.complete = Complete {
            time,
            without_stacks,
        };
        self.sink.item(Item::Complete(self.complete))
    }

    fn add_stats(&self, end: &mut End) {
        end.stats.insert("late_events".into(), self.window.late);
        end.stats.extend(self.correlators.stats());
    }

    /// Gives the sink what is still going on at `time`, up to which events have been taken.
    fn give_unfinished(&mut self, time: Time) -> Result<()> {
        self.deliver()?;
        (self.census_until, self.next_census) = (time, Some(time + CENSUS_GAP));
        let mut end = End {
            notes: self.feed.progress().notes(),
            ..End::default()
        };
        self.add_stats(&mut end);
        let mut unfinished = Unfinished::new(time, self.correlators.unfinished(time));
        unfinished.gaps = end.gaps();
        let bare = unfinished.without_stacks();
        if !bare.has_stacks {
            self.naming
                .send_unfinished(unfinished, self.complete.without_stacks);
        }
        self.sink.unfinished(bare);
        Ok(())
    }

    fn release(&mut self, time: Time) -> Result<()> {
        /// Keeps the items between correlators and sink in the cache.
        const BATCH: usize = 512;
        while let Some(event) = self.window.take_until(time) {
            breaks::step();
            if let Event::CensusTaken { time } = event {
                self.give_unfinished(time)?;
            }
            self.correlate(event);
            if self.correlators.items.len() >= BATCH {
                self.deliver()?;
            }
        }
        self.deliver()
    }

    #[inline]
    fn correlate(&mut self, event: Event) {
        match event {
            Event::Sched(record) => self.correlators.sched(&record),
            Event::Task(task) => {
                let TaskRecord {
                    header,
                    pid,
                    parent,
                    ..
                } = task.0;
                if header.kind == kind::FORK
                    && header.flags & flag::TARGET != 0
                    && header.tid == pid.main_thread()
                {
                    log::debug!("following process {pid}, a child of {parent}");
                }
                self.unwinder.spaces.task(&task.0);
                self.correlators.task(&task.0, &task.1);
            }
            Event::Stack(stack) => {
                breaks::offer();
                (self.correlators).stack(&stack.0, self.unwinder.stack(&stack.0, &stack.1));
            }
            Event::Present(record) => self.correlators.present(&record),
            Event::Commit(record) => self.correlators.commit(&record),
            Event::Display(record) => self.correlators.display(&record),
            Event::Job(record) => self.correlators.job(&record),
            Event::Fence(record) => self.correlators.fence(&record),
            Event::Block(record) => self.correlators.block(&record),
            Event::ShortBlocks(record) => self.correlators.short_blocks(&record),
            Event::Census(record, stack) => {
                let stack = stack.map(|stack| {
                    self.correlators.blocked_stack(&stack.0, &stack.1);
                    self.unwinder.stack(&stack.0, &stack.1)
                });
                self.correlators.census(&record, stack);
            }
            Event::CensusTaken { .. } => {}
            Event::Incident(record) => self.correlators.incident(&record),
            Event::Ioctl(record) => self.correlators.ioctl(&record),
            Event::Marker(marker) => self.correlators.marker(&marker.0, &marker.1),
            Event::Scopes(batch) => self.correlators.scopes(*batch),
            Event::Call(call) => {
                let kernel_at = |at| self.kernels.find(&self.unwinder.spaces.get(call.0.pid), at);
                self.correlators.call(&call, kernel_at);
            }
            Event::Function { function, .. } => self.correlators.function(function),
            Event::Counts(record) => self.correlators.counts(&record),
            Event::Instruction(sample) => {
                let locate = |pid, address| self.unwinder.instruction(pid, address);
                self.correlators.instruction(&sample, locate);
            }
            Event::Mapping(mapping) => self.unwinder.spaces.map(*mapping),
            Event::Unmapped { pid, .. } => self.unwinder.spaces.clear(pid),
            Event::Gpu(arrival) => self.correlators.gpu(&arrival),
            Event::Unwatched(stretch) => self.correlators.unwatched(&stretch),
            Event::Loss(loss) => self.correlators.loss(loss),
        }
    }

    fn deliver(&mut self) -> Result<()> {
        for item in self.correlators.items.drain(..) {
            breaks::step();
            if let Item::Job(job) = &item {
                Gate::note_job(&job.engine.device.bus_id, job.end);
            }
            if let Some(item) = self.naming.offer(item) {
                self.feed.progress().count(&item);
                self.sink.item(item)?;
            }
        }
        self.naming.send(self.complete.without_stacks);
        Ok(())
    }

    fn deliver_named(&mut self, items: Vec<Item>) -> Result<()> {
        self.naming.returned(items.len());
        items.into_iter().try_for_each(|item| {
            breaks::offer();
            self.feed.progress().count(&item);
            self.sink.item(item)
        })
    }
}
