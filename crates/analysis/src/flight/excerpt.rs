//! A stretch of a window, made into the items of a recording that began and ended there.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use gputrace_trace::perfetto::Writer;
use gputrace_trace::{
    Category, Cut, End, Item, Job, Nanos, Session, Sink, Span, Switch, Tid, Time, Wait, breaks,
};

use super::segment::Segment;
use super::state::State;
use crate::why::Explaining;

/// Shares its bytes with the window, which may move on meanwhile.
pub struct Excerpt {
    pub(super) session: Session,
    pub(super) before: State,
    pub(super) segments: Vec<Arc<Segment>>,
    /// What had not ended when the excerpt was taken.
    pub(super) unfinished: Vec<Item>,
    pub(super) gaps: Vec<String>,
    pub time: Range<Time>,
    /// The window's limit on bytes made it begin later than was asked.
    pub shortened: bool,
}

impl Excerpt {
    /// Writes a whole trace, with its late frames explained.
    pub fn write(&self, output: impl Write + Send) -> Result<()> {
        let mut sink = Explaining::new(Writer::new(output));
        self.replay(|item| sink.item(item))
    }

    pub fn replay(&self, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let (state, edges) = self.survey()?;
        let start = edges.first();
        let passed = start - self.session.start;
        take(Item::Session(Box::new(Session {
            start,
            realtime: self.session.realtime + passed,
            monotonic: self.session.monotonic + passed,
            ..self.session.clone()
        })))?;

        let Range { start, end } = self.time;
        let mut open = State::default();
        let mut pass = |item: Item| {
            let item = edges.clip(item);
            item.iter().for_each(|item| open.add(item));
            match item {
                // It comes whole, or is closed below.
                None | Some(Item::JobBegun(_)) => Ok(()),
                Some(item) => take(item),
            }
        };
        state.restate(start).into_iter().try_for_each(&mut pass)?;
        self.each(|item| match item.extent().end >= start {
            true => pass(item),
            false => Ok(()),
        })?;

        for switch in open.busy_cpus() {
            take(Item::Switch(Switch {
                time: end,
                previous_state: Switch::PREEMPTED,
                next: Tid::NONE,
                ..*switch
            }))?;
        }
        for job in open.begun_jobs() {
            let unended = Job {
                end: Time::MAX,
                ..job.clone()
            };
            take(Item::Job(edges.job(Box::new(unended))))?;
        }
        take(Item::End(Box::new(End {
            time: end,
            notes: self.gaps.clone(),
            ..End::default()
        })))
    }

    /// The first pass: how things stand as the excerpt begins.
    fn survey(&self) -> Result<(State, Edges)> {
        let (mut state, mut earlier_starts) = (self.before.clone(), BTreeSet::new());
        self.each(|item| {
            let time = item.extent();
            if time.end < self.time.start {
                state.add(&item);
            } else if time.start < self.time.start {
                earlier_starts.insert(time.start);
            }
            Ok(())
        })?;
        let edges = Edges {
            time: self.time.clone(),
            earlier_starts: earlier_starts.into_iter().collect(),
        };
        Ok((state, edges))
    }

    fn each(&self, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
        for segment in &self.segments {
            segment.each(|item| {
                breaks::step();
                take(item)
            })?;
        }
        self.unfinished.iter().cloned().try_for_each(take)
    }
}

struct Edges {
    time: Range<Time>,
    /// Of the slices that cross the start, in order.
    earlier_starts: Vec<Time>,
}

impl Edges {
    fn first(&self) -> Time {
        self.start(Time::ZERO)
    }

    /// Slices that cross the start stay a nanosecond apart, or Perfetto would nest them wrongly.
    fn start(&self, start: Time) -> Time {
        if start >= self.time.start {
            return start.min(self.time.end);
        }
        let earlier = self.earlier_starts.partition_point(|&other| other < start);
        self.time.start - Nanos((self.earlier_starts.len() - earlier) as u64)
    }

    fn trim(&self, start: &mut Time, end: &mut Time) -> Cut {
        let cut = Cut {
            start: *start < self.time.start,
            end: *end > self.time.end,
        };
        (*start, *end) = (self.start(*start), (*end).min(self.time.end));
        cut
    }

    /// For an item that does not end before the start, or that is still in force there.
    fn clip(&self, item: Item) -> Option<Item> {
        let begins = match &item {
            Item::Job(job) | Item::JobBegun(job) => job.submitted.map_or(job.start, |(_, at)| at),
            // A job goes by the same time, so that neither comes without the other.
            Item::Submission(submission) => submission.end,
            other => other.extent().start,
        };
        if begins > self.time.end {
            return None;
        }
        Some(match item {
            Item::Job(job) => Item::Job(self.job(job)),
            Item::Wait(wait) => Item::Wait(self.wait(wait)),
            Item::Span(span) => Item::Span(self.span(span)?),
            Item::Block(mut block) => {
                let cut = self.trim(&mut block.start, &mut block.end);
                block.cut.start |= cut.start;
                block.cut.end |= cut.end;
                block.waker = block.waker.filter(|_| !cut.end);
                Item::Block(block)
            }
            Item::ShortBlocks(mut sum) => {
                sum.blocked_ns = sum.ns_within(&self.time);
                self.trim(&mut sum.start, &mut sum.end);
                Item::ShortBlocks(sum)
            }
            Item::Loss(mut loss) => {
                self.trim(&mut loss.start, &mut loss.end);
                Item::Loss(loss)
            }
            other => other,
        })
    }

    fn job(&self, mut job: Box<Job>) -> Box<Job> {
        let cut = self.trim(&mut job.start, &mut job.end);
        job.cut.start |= cut.start;
        if cut.end {
            (job.cut.end, job.waiters, job.error) = (true, 0, 0);
        }
        job
    }

    fn wait(&self, mut wait: Box<Wait>) -> Box<Wait> {
        let cut = self.trim(&mut wait.start, &mut wait.end);
        wait.cut.start |= cut.start;
        wait.cut.end |= cut.end;
        wait.waiter = wait.waiter.filter(|_| !cut.end);
        if let Some(waiter) = &mut wait.waiter {
            waiter.job_start = self.start(waiter.job_start);
        }
        wait
    }

    fn span(&self, mut span: Box<Span>) -> Option<Box<Span>> {
        let cut = self.trim(&mut span.start, &mut span.end);
        if cut.any() && span.category == Category::Frame {
            if cut.end {
                return None;
            }
            span.start = span.end;
        }
        span.set_cut(cut.any());
        Some(span)
    }
}
