//! All runs' rows in the order of time. The analyses keep only the last seconds of a trace, so a
//! kernel must stand near its launch and the scopes around that.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;
use std::vec::IntoIter;

use anyhow::Result;
use gputrace_counters::definitions::Definitions;
use gputrace_trace::{Item, Nanos, Pid, Process, Sink, Thread, Tid, Time};

use super::items::{self, Destination};
use super::rows::{AgentId, Call};
use super::run::Run;

/// A run's position, and that of a row in it.
type Place = (u32, u32);

pub struct Stream<'a> {
    runs: Vec<&'a Run>,
    destination: &'a Destination,
    definitions: &'a Definitions,
    /// By their ends.
    calls: Peekable<IntoIter<Place>>,
    /// Each run's next job, with its start.
    works: BinaryHeap<Reverse<(Option<Time>, Place)>>,
    off_thread: Vec<Vec<bool>>,
    jobs: u64,
    /// A submission is written with its job, and so up to this long after its own time.
    pub longest_queue_ns: Nanos,
}

fn call<'a>(runs: &[&'a Run], (run, position): Place) -> &'a Call {
    &runs[run as usize].calls[position as usize]
}

impl<'a> Stream<'a> {
    pub fn new(
        runs: Vec<&'a Run>,
        destination: &'a Destination,
        definitions: &'a Definitions,
    ) -> Self {
        let mut calls = Vec::with_capacity(runs.iter().map(|run| run.calls.len()).sum());
        let mut works = BinaryHeap::new();
        for (number, run) in (0..).zip(&runs) {
            calls.extend((0..run.calls.len() as u32).map(|position| (number, position)));
            works.extend((run.works.first()).map(|work| Reverse((work.start(), (number, 0)))));
        }
        // Of calls that end together, the inner one comes first.
        calls.sort_unstable_by_key(|&place| (call(&runs, place).time.end, Reverse(place)));
        let queued = runs.iter().flat_map(|run| {
            (run.works.iter())
                .filter_map(|work| work.start()?.checked_since(run.launch(work)?.time.start))
        });
        Self {
            longest_queue_ns: queued.max().unwrap_or(Nanos::ZERO),
            off_thread: (runs.iter().map(|run| items::off_thread(run, destination))).collect(),
            calls: calls.into_iter().peekable(),
            works,
            jobs: 0,
            runs,
            destination,
            definitions,
        }
    }

    /// Writes the GPUs, and the names of tasks where no recording has them.
    pub fn introduce(&self, sink: &mut dyn Sink) -> Result<()> {
        let time = self.destination.start;
        for run in &self.runs {
            for agent in run.agents.iter().filter(|agent| agent.device.is_some()) {
                let agent = AgentId::Node(agent.logical_node);
                sink.item(Item::Device(self.destination.device(run, agent)))?;
            }
            let names = run.names.iter().filter(|_| !self.destination.is_recording);
            for (id, name) in names.cloned() {
                sink.item(match id.tid {
                    Tid::NONE => Item::Process(Box::new(Process {
                        time,
                        pid: id.pid,
                        parent: Pid::NONE,
                        name,
                        arguments: Vec::new(),
                    })),
                    _ => Item::Thread(Thread { time, id, name }),
                })?;
            }
        }
        Ok(())
    }

    /// When the next call ends, and when the next job starts.
    fn ahead(&mut self) -> [Option<Time>; 2] {
        let runs = &self.runs;
        [
            self.calls.peek().map(|&place| call(runs, place).time.end),
            (self.works.peek()).map(|Reverse((start, _))| start.unwrap_or(Time::ZERO)),
        ]
    }

    /// The time of the next row.
    pub fn next_time(&mut self) -> Option<Time> {
        self.ahead().into_iter().flatten().min()
    }

    pub fn write_until(&mut self, until: Time, sink: &mut dyn Sink) -> Result<()> {
        while let Some(time) = self.next_time().filter(|&time| time <= until) {
            if self.ahead()[0] == Some(time)
                && let Some(place) = self.calls.next()
            {
                let call = call(&self.runs, place);
                if !call.recorded {
                    sink.item(items::span(
                        call,
                        self.off_thread[place.0 as usize][place.1 as usize],
                    ))?;
                }
            } else if let Some(Reverse((_, (number, position)))) = self.works.pop() {
                let run = self.runs[number as usize];
                let (work, next) = (
                    &run.works[position as usize],
                    run.works.get(position as usize + 1),
                );
                (self.works)
                    .extend(next.map(|next| Reverse((next.start(), (number, position + 1)))));
                (self.destination).write_job(run, work, self.jobs, self.definitions, sink)?;
                self.jobs += 1;
            }
        }
        Ok(())
    }
}
