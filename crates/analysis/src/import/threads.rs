//! Finds which recorded thread each of rocprofv3's is. In a container it sees other ids, but the
//! same clock: a call lies inside the recorded slice of that call, and its thread is on a CPU.

use std::collections::BTreeMap;
use std::ops::Range;

use gputrace_trace::{Category, Item, Owner, Pid, Runs, Text, ThreadId, Tid, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::run::Run;

/// This many of a thread's calls are tried.
const SAMPLES: usize = 256;

/// A run's position, and a thread as its files name it.
pub type Foreign = (usize, ThreadId);

struct Sample {
    thread: Foreign,
    name: Text,
    time: Range<Time>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Votes {
    inside_call: usize,
    on_cpu: usize,
}

#[derive(Default)]
pub struct Matcher {
    /// By start.
    samples: Vec<Sample>,
    /// By recorded thread id.
    votes: BTreeMap<Foreign, FxHashMap<Tid, Votes>>,
    runs: Runs,
    threads: FxHashMap<Tid, ThreadId>,
    /// Threads of which more than their switches was recorded.
    targets: FxHashSet<Tid>,
}

impl Matcher {
    pub fn new<'a>(runs: impl Iterator<Item = &'a Run>) -> Self {
        let mut samples = Vec::new();
        for (position, run) in runs.enumerate() {
            let mut by_thread: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for call in run.calls.iter().filter(|call| call.thread.tid != Tid::NONE) {
                by_thread.entry(call.thread).or_default().push(call);
            }
            for (thread, calls) in by_thread {
                let spread = calls.iter().step_by(calls.len().div_ceil(SAMPLES));
                samples.extend(spread.map(|call| Sample {
                    thread: (position, thread),
                    name: call.name.clone(),
                    time: call.time.clone(),
                }));
            }
        }
        samples.sort_by_key(|sample| sample.time.start);
        Self {
            samples,
            ..Self::default()
        }
    }

    pub fn add(&mut self, item: &Item) {
        let target = match item {
            Item::Thread(thread) => {
                self.threads.insert(thread.id.tid, thread.id);
                return;
            }
            Item::Switch(switch) => {
                if let Some(run) = self.runs.switch(switch) {
                    self.vote(run.tid, run.time, |_, votes| votes.on_cpu += 1);
                }
                return;
            }
            Item::Span(span) => {
                let Owner::Thread(thread) = span.owner else {
                    return;
                };
                if span.category == Category::Api {
                    self.vote(thread.tid, span.start..span.end, |sample, votes| {
                        let fits = sample.name == span.name && sample.time.end <= span.end;
                        votes.inside_call += usize::from(fits);
                    });
                }
                thread
            }
            Item::Sample(sample) => sample.thread,
            Item::Block(block) => block.thread,
            Item::Session(_) | Item::Device(_) | Item::Complete(_) | Item::End(_) => return,
            Item::Process(_) | Item::Exit(_) | Item::Wakeup(_) | Item::Counter(_) => return,
            Item::Submission(_) | Item::JobBegun(_) | Item::Job(_) | Item::Wait(_) => return,
            Item::ShortBlocks(_) | Item::Loss(_) => return,
        };
        self.targets.insert(target.tid);
        self.threads.entry(target.tid).or_insert(target);
    }

    fn vote(&mut self, tid: Tid, time: Range<Time>, count: impl Fn(&Sample, &mut Votes)) {
        let first = (self.samples).partition_point(|sample| sample.time.start < time.start);
        let inside = self.samples[first..].iter();
        for sample in inside.take_while(|sample| sample.time.start < time.end) {
            let votes = self.votes.entry(sample.thread).or_default();
            count(sample, votes.entry(tid).or_default());
        }
    }

    /// The one thread that fits the calls made during `recorded` best. A tie goes to the same id.
    pub fn by_calls(&self, foreign: Foreign, recorded: &Range<Time>) -> Option<ThreadId> {
        let is_tried =
            |sample: &&Sample| sample.thread == foreign && recorded.contains(&sample.time.start);
        let tried = self.samples.iter().filter(is_tried).count();
        // The margin is for lost switches.
        let is_likely = |votes: &Votes| votes.inside_call > 0 || votes.on_cpu * 10 >= tried * 9;
        let mut ranked: Vec<_> = (self.votes.get(&foreign)?.iter())
            .filter(|(_, votes)| is_likely(votes))
            .map(|(&tid, &votes)| ((votes, tid == foreign.1.tid), tid))
            .collect();
        ranked.sort_unstable();
        let (best, tid) = ranked.pop()?;
        let is_clear = ranked.pop().is_none_or(|second| second.0 < best);
        self.threads.get(&tid).copied().filter(|_| is_clear)
    }

    /// The recorded thread with this id, if it is a target's or belongs to the process `pid`.
    pub fn by_id(&self, tid: Tid, pid: Option<Pid>) -> Option<ThreadId> {
        let thread = self.threads.get(&tid).copied();
        thread.filter(|thread| pid.map_or(self.targets.contains(&tid), |pid| pid == thread.pid))
    }
}
