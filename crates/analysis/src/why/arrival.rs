//! Works out up to what time a stream of items is complete. Kinds of item lag by different amounts:
//! stacks wait for their symbols, jobs for their waiters, and switches for a bundle to fill.

use std::collections::{BTreeMap, BTreeSet};

use gputrace_trace::{Item, JobId};

/// Covers the time for which a finished job is held back.
const MARGIN_NS: u64 = 500_000_000;
/// A kind that has been silent for this long is not waited for.
const MAX_LAG_NS: u64 = 15_000_000_000;
const MAX_JOBS: usize = 1 << 16;

#[derive(Default)]
pub struct Arrival {
    pub latest: u64,
    /// Each is `None` in a recording without that kind.
    switches: Option<u64>,
    stacks: Option<u64>,
    /// When each job was submitted that is still to come.
    submitted: BTreeMap<JobId, u64>,
    /// Jobs that overtook their submissions.
    early: BTreeSet<JobId>,
}

impl Arrival {
    #[inline]
    pub fn note(&mut self, item: &Item) {
        let time = match item {
            Item::Session(session) => {
                let has = |source: &str| session.sources.iter().any(|name| name.name() == source);
                self.switches = has("sched").then_some(session.start);
                self.stacks = (has("cpu") || has("blocking")).then_some(session.start);
                session.start
            }
            Item::Switch(switch) => {
                self.switches = self.switches.max(Some(switch.time));
                switch.time
            }
            Item::Submission(submission) => {
                if !self.early.remove(&submission.job) && self.submitted.len() < MAX_JOBS {
                    self.submitted.insert(submission.job, submission.end);
                }
                submission.end
            }
            Item::Job(job) => {
                if job.submitted.is_some() && self.submitted.remove(&job.id).is_none() {
                    self.early.insert(job.id);
                }
                if self.early.len() > MAX_JOBS {
                    self.early.pop_first();
                }
                job.end
            }
            Item::Sample(sample) => sample.time,
            Item::Block(block) => block.end,
            Item::ShortBlocks(sum) => sum.end,
            Item::Wait(wait) => wait.end,
            Item::Span(span) if span.category == gputrace_trace::Category::Frame => span.end,
            _ => return,
        };
        if item.stacks().next().is_some() {
            self.stacks = self.stacks.max(Some(time));
        }
        self.latest = self.latest.max(time);
    }

    /// Whatever ends before this time has come.
    pub fn settled(&mut self) -> u64 {
        let given_up = self.latest.saturating_sub(MAX_LAG_NS);
        while let Some(oldest) = self
            .submitted
            .first_entry()
            .filter(|job| *job.get() < given_up)
        {
            oldest.remove();
        }
        let jobs = self.submitted.values().next().copied();
        let slowest = [self.switches, self.stacks, jobs]
            .into_iter()
            .flatten()
            .fold(self.latest, u64::min);
        slowest.max(given_up).saturating_sub(MARGIN_NS)
    }
}
