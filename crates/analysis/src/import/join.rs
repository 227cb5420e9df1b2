//! Adds the rows to a recording of the same run. It is read three times: to match threads, to
//! find the calls that it has already, and to copy it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gputrace_trace::units::duration;
use gputrace_trace::{
    Category, Item, Nanos, Owner, Pid, Sink, SourceName, Span, ThreadId, Tid, Time,
};
use rustc_hash::FxHashMap;

use super::Import;
use super::items::Destination;
use super::launches::{self, Launches};
use super::run::{Form, Run, set_apart};
use super::stream::Stream;
use super::threads::Matcher;

/// What the first reading finds.
struct Survey {
    matcher: Matcher,
    launches: Launches,
    destination: Destination,
    time: Range<Time>,
}

impl Import {
    /// Writes the recording that `open` reads, with the rows added.
    pub fn join<I: Iterator<Item = Result<Item>>>(
        &mut self,
        open: impl Fn() -> Result<I>,
        definitions: &[PathBuf],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let definitions = self.link(definitions)?;
        if let Some(Item::Session(session)) = open()?.next().transpose()? {
            // PyTorch gives the time of day.
            let shift = session.start.signed_diff(session.realtime);
            let runs = self
                .runs
                .values_mut()
                .filter(|run| run.form == Form::Pytorch);
            runs.for_each(|run| run.shift(shift));
        }
        let survey = self.survey(open()?)?;
        self.keep_within(&survey.time)?;
        let mut unmatched = BTreeSet::new();
        for (position, run) in self.runs.values_mut().enumerate() {
            unmatched.extend(survey.adopt_ids(position, run));
        }
        if let Some(first) = unmatched.first() {
            self.notes.push(format!(
                "threads that match none in the recording stand apart, with 10000000 or more added \
                 to their ids ({}, such as {first}); run rocprofv3 with --hip-runtime-trace",
                unmatched.len()
            ));
        }

        let calls = self.calls_by_process();
        let mut runs: Vec<_> = self.runs.values_mut().collect();
        for item in open()? {
            if let Item::Span(span) = item? {
                recognise(&span, &calls, &mut runs);
            }
        }
        runs.into_iter().for_each(|run| survey.launches.attach(run));

        let mut rows = Stream::new(
            self.runs.values().collect(),
            &survey.destination,
            &definitions,
        );
        for item in open()? {
            let mut item = item?;
            if let Item::Session(session) = &mut item {
                session.sources.extend(self.sources());
                sink.item(item)?;
                rows.introduce(sink)?;
                continue;
            } else if let Item::Sample(_) | Item::Switch(_) = item {
                rows.write_until(item.extent().end, sink)?;
                sink.progress(item.extent().end)?;
            } else if let Item::Complete(complete) = &item {
                rows.write_until(complete.time + rows.longest_queue_ns, sink)?;
            } else if let Item::End(end) = &mut item {
                rows.write_until(Time::MAX, sink)?;
                end.notes.extend(self.gaps());
                return sink.item(item);
            }
            sink.item(item)?;
        }
        // A recording that was cut short stays so.
        rows.write_until(Time::MAX, sink)?;
        sink.progress(Time::MAX)
    }

    fn survey(&self, recording: impl Iterator<Item = Result<Item>>) -> Result<Survey> {
        let mut works = self.runs.values().flat_map(|run| &run.works);
        let needs_launches = works.any(|work| work.launch.is_none());
        let mut survey = Survey {
            matcher: Matcher::new(self.runs.values()),
            launches: Launches::default(),
            destination: Destination::default(),
            time: Time::ZERO..Time::ZERO,
        };
        let (destination, time) = (&mut survey.destination, &mut survey.time);
        destination.is_recording = true;
        for item in recording {
            let item = item?;
            survey.matcher.add(&item);
            if needs_launches {
                survey.launches.add(&item);
            }
            let latest = match item {
                Item::Session(session) => {
                    ensure!(
                        !session.sources.iter().any(SourceName::is_profiler),
                        "it holds a profiler's rows already; import all files at once, into the recording itself"
                    );
                    (time.start, destination.start) = (session.start, session.start);
                    session.start
                }
                Item::Device(device) => {
                    destination.devices.push(device);
                    continue;
                }
                Item::Job(job) | Item::JobBegun(job) => {
                    destination.last_job = destination.last_job.max(job.id);
                    job.end
                }
                // Its job may be missing from a recording that was cut short.
                Item::Submission(submission) => {
                    destination.last_job = destination.last_job.max(submission.job);
                    submission.end
                }
                Item::Switch(_) | Item::Sample(_) | Item::Span(_) => item.extent().end,
                Item::End(end) => end.time,
                Item::Process(_) | Item::Thread(_) | Item::Exit(_) | Item::Wakeup(_) => continue,
                Item::Block(_) | Item::ShortBlocks(_) | Item::Wait(_) => continue,
                Item::Counter(_) | Item::Loss(_) | Item::Complete(_) => continue,
            };
            time.end = time.end.max(latest);
        }
        Ok(survey)
    }

    /// Leaves out the rows that the recording does not cover, which would inflate its shares.
    fn keep_within(&mut self, recorded: &Range<Time>) -> Result<()> {
        let Some(imported) = self.time() else {
            return Ok(());
        };
        let gap = (imported.start.checked_since(recorded.end))
            .or(recorded.start.checked_since(imported.end));
        (gap.is_none().then_some(())).with_context(|| {
            format!(
                "it and the profiler's files are {} apart, so they are not of the same run; \
                 record both at once, as `gputrace record --rocprof` does",
                duration(gap)
            )
        })?;
        let within = |time: &Range<Time>| recorded.start <= time.start && time.end <= recorded.end;
        let mut left_out = 0;
        for run in self.runs.values_mut() {
            let before = run.works.len() + run.calls.len();
            run.works
                .retain(|work| work.time.as_ref().is_none_or(within));
            run.calls.retain(|call| within(&call.time));
            left_out += before - run.works.len() - run.calls.len();
            run.find_launches();
        }
        if left_out > 0 {
            (self.notes).push(format!(
                "rows outside the recording's time are left out ({left_out})"
            ));
        }
        Ok(())
    }

    /// Each process's calls by start: the time, the run's position and the call's.
    fn calls_by_process(&self) -> FxHashMap<Pid, Vec<(Time, usize, usize)>> {
        let mut calls: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (run, rows) in self.runs.values().enumerate() {
            for (position, call) in rows.calls.iter().enumerate() {
                let own = calls.entry(call.thread.pid).or_default();
                own.push((call.time.start, run, position));
            }
        }
        calls.values_mut().for_each(|own| own.sort_unstable());
        calls
    }
}

impl Survey {
    /// Gives the run's threads the recording's ids. Returns those that match no recorded thread.
    fn adopt_ids(&self, position: usize, run: &mut Run) -> Vec<Tid> {
        let threads: BTreeSet<_> = run
            .threads()
            .filter(|thread| thread.tid != Tid::NONE)
            .collect();
        let dispatches = launches::unlaunched(run);
        let by_time = |&thread: &ThreadId| {
            let by_launches = || (self.launches).thread(thread.tid, run, dispatches.get(&thread)?);
            let by_calls = self.matcher.by_calls((position, thread), &self.time);
            Some((thread, by_calls.or_else(by_launches)?))
        };
        let mut found: BTreeMap<_, _> = threads.iter().filter_map(by_time).collect();
        let pids = |found: &BTreeMap<ThreadId, ThreadId>| -> BTreeMap<_, _> {
            found.iter().map(|(own, id)| (own.pid, id.pid)).collect()
        };
        if found.iter().all(|(own, id)| own.tid == id.tid) {
            let pids = pids(&found);
            for &thread in &threads {
                if let Some(id) = (self.matcher).by_id(thread.tid, pids.get(&thread.pid).copied()) {
                    found.entry(thread).or_insert(id);
                }
            }
        }
        let pids = pids(&found);
        run.rename_threads(|thread| {
            let apart = set_apart(thread, position);
            let same_process = || {
                self.matcher
                    .by_id(thread.pid.main_thread(), None)
                    .filter(|_| threads.is_empty())
            };
            let pid = pids
                .get(&thread.pid)
                .copied()
                .or(same_process().map(|id| id.pid));
            found.get(&thread).copied().unwrap_or(ThreadId {
                pid: pid.unwrap_or(apart.pid),
                ..apart
            })
        });
        let unmatched = threads.iter().filter(|thread| !found.contains_key(thread));
        unmatched.map(|thread| thread.tid).collect()
    }
}

/// Gives the calls inside a recorded slice its stack, and marks the one that is that slice.
fn recognise(
    span: &Span,
    calls: &FxHashMap<Pid, Vec<(Time, usize, usize)>>,
    runs: &mut [&mut Run],
) {
    let (pid, tid) = match span.owner {
        Owner::Thread(thread) => (thread.pid, Some(thread.tid)),
        Owner::Process(pid) => (pid, None),
        _ => return,
    };
    let is_marker = match span.category {
        Category::Api => false,
        Category::Scope => true,
        _ => return,
    };
    // A mark is recorded on entry to ROCTX, and rocprofv3 takes its time a little later.
    const MARK_DELAY: Nanos = Nanos::millis(1);
    let end = match is_marker && span.start == span.end {
        true => span.end + MARK_DELAY,
        false => span.end,
    };
    let calls = calls.get(&pid).map_or(&[][..], Vec::as_slice);
    let inside = &calls[calls.partition_point(|call| call.0 < span.start)..];
    let mut found = false;
    for &(_, run, position) in inside.iter().take_while(|call| call.0 <= end) {
        let call = &mut runs[run].calls[position];
        if call.is_marker() != is_marker || tid.is_some_and(|tid| tid != call.thread.tid) {
            continue;
        }
        if !found && !call.recorded && call.name == span.name {
            (found, call.recorded) = (true, true);
        }
        if call.stack.is_none() {
            call.stack.clone_from(&span.stack);
        }
    }
}
