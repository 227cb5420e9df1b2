//! A recording from start to finish: sources, programs and pipeline, with any sink at the end.

mod adopt;
mod changes;
mod machine;
mod needs;
mod prepare;
mod skipped;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use gputrace_correlate::Setup;
use gputrace_ebpf::tally::Class;
use gputrace_stacks::LateNames;
use gputrace_trace::{End, LossClass, Pid, Session, Sink, SourceName, Time, UnnamedFiles};
use nix::time::ClockId;
use tokio::sync::oneshot;

pub use self::adopt::Target;
pub use self::prepare::{Prepared, SourceState};
pub use self::watch::Watching;
use crate::drivers::{self, DRIVERS};
use crate::kernel::{Hook, clock};
use crate::pipeline::{self, Drained, Pipeline, Progress, Worker};
use crate::sources::{Sched, Source};

/// A program that passed the gate just before it shut has this long to write its record.
const STRAGGLER_TIME: Duration = Duration::from_millis(2);

pub struct Tracer {
    prepared: Prepared,
    machine: machine::Machine,
    start: Time,
    /// When [`Self::adopt`] was last called.
    adopted_at: Time,
    drain: Worker<Drained>,
    governor: Option<Worker<()>>,
    pipeline: JoinHandle<Result<End>>,
    pipeline_ended: oneshot::Receiver<()>,
}

/// How a recording went.
pub struct Outcome {
    pub duration: Duration,
    /// The counts that are also at the end of the trace.
    pub stats: BTreeMap<String, u64>,
    /// Hooks that were attached and never ran.
    pub silent_hooks: Vec<String>,
    /// As [`End::gaps`].
    pub gaps: Vec<String>,
    /// The same with their programs, and also where another program on the hook did run.
    pub silent_programs: Vec<Hook>,
    pub unnamed_files: UnnamedFiles,
    /// Names of generated code that came after the sink had its frames.
    pub late_names: LateNames,
}

impl Prepared {
    /// Begins recording.
    pub fn start(
        mut self,
        target: &Target,
        description: String,
        sink: Box<dyn Sink>,
    ) -> Result<Tracer> {
        // Holds the order back until the processes that are already there have been described.
        let snapshot = self.feed.producer();
        let drain = pipeline::drain(&self.programs, &self.feed)?;
        let machine = machine::Machine::watch(&self)?;
        let system = nix::sys::utsname::uname()?;
        let session = Session {
            host: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            cpus: aya::util::nr_cpus().map_err(|(_, error)| error)? as u32,
            target: description,
            arguments: self.settings.arguments,
            sources: self
                .running
                .iter()
                .map(|(source, _)| source.name.into())
                .collect(),
            sample_hz: self.sample_hz,
            sample_cycles: self
                .running
                .iter()
                .find_map(|(_, source)| source.sample_cycles()),
            realtime: clock::read(ClockId::CLOCK_REALTIME),
            monotonic: clock::read(ClockId::CLOCK_MONOTONIC),
            // Last, since events are missed from this time until the next line has run.
            start: clock::now(),
        };
        self.programs.set_recording(true)?;
        self.running
            .iter_mut()
            .for_each(|(_, source)| source.begin());

        let start = session.start;
        let setup = Setup {
            start,
            devices: self
                .devices
                .iter()
                .map(|device| Arc::new(device.into()))
                .collect(),
            quirks: drivers::QUIRKS,
            ioctls: DRIVERS
                .iter()
                .filter_map(|driver| Some(driver.ioctls?(&self.devices)))
                .collect(),
            sched: self.is_running(SourceName::Sched),
            arguments: self.settings.arguments,
            frame_every: self.settings.frame_every,
            counters: std::mem::take(&mut self.counters),
            counter_interval: self.settings.counters.interval_ns(),
            marking_drivers: self.marking_drivers(),
        };
        let mut pipeline = Pipeline::new(
            self.feed.clone(),
            self.files.clone(),
            self.settings.call_graph.mode,
            setup,
            sink,
        )?;
        pipeline.census = self.census.clone();
        let governor = Some(self.feed.background().govern()?);
        let inbox = self.inbox.take().expect("a recording starts once");
        let (alive, pipeline_ended) = oneshot::channel();
        let pipeline = thread::Builder::new()
            .name("pipeline".into())
            .spawn(move || {
                let _alive = alive;
                pipeline.run(session, inbox)
            })?;
        let sched = match self.is_running(SourceName::Sched) {
            true => self.settings.sched,
            false => Sched::None,
        };
        adopt::adopt(&self, &snapshot, target, start, sched)?;
        Ok(Tracer {
            prepared: self,
            machine,
            start,
            adopted_at: start,
            drain,
            governor,
            pipeline,
            pipeline_ended,
        })
    }
}

impl Tracer {
    pub fn start_time(&self) -> Time {
        self.start
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.prepared.feed.progress().clone()
    }

    /// What a source has to say so far.
    pub fn notes(&self, source: &Source) -> Vec<String> {
        match self.prepared.state(source) {
            SourceState::Running(notes) => notes,
            SourceState::Skipped(_) | SourceState::Off => Vec::new(),
        }
    }

    /// Adds processes to the target, with their descendants. They have been unwatched since the
    /// last call.
    pub fn adopt(&mut self, pids: Vec<Pid>) -> Result<()> {
        let since = std::mem::replace(&mut self.adopted_at, clock::now());
        let new: Vec<Pid> = pids
            .into_iter()
            .filter(|&pid| !adopt::is_traced(&self.prepared, pid))
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        self.prepared.lose(LossClass::NewProcesses, since);
        adopt::adopt(
            &self.prepared,
            &self.prepared.feed.producer(),
            &Target::Processes(new),
            clock::now(),
            Sched::None,
        )
    }

    /// Completes when the sink has failed; [`Self::finish`] then says why. Await it no further.
    pub async fn failed(&mut self) {
        let _ = (&mut self.pipeline_ended).await;
    }

    /// Stops recording, and waits until the sink has had every item.
    pub fn finish(mut self) -> Result<Outcome> {
        self.governor = None;
        let prepared = &mut self.prepared;
        // Stacks are read while the hooks would still tell of a thread that wakes. Once they are
        // shut, each thread's state stays as it was at the end.
        prepared.census.take(&prepared.feed);
        prepared.programs.set_recording(false)?;
        let time = clock::now();
        thread::sleep(STRAGGLER_TIME);
        prepared.census.take_times(&prepared.feed);
        prepared
            .running
            .iter_mut()
            .for_each(|(_, source)| source.stop());
        let drained = self.drain.finish()?;

        for loss in self.machine.finish(time)? {
            prepared.feed.send_loss(Box::new(loss));
        }
        prepared.feed.finish(End {
            time,
            stats: kernel_stats(&drained),
            notes: prepared.notes(),
        });

        let fired = |program| {
            drained
                .tallies
                .iter()
                .any(|tally| tally.fired[program as usize] != 0)
        };
        let names = |fired_or_not| {
            prepared
                .programs
                .hooks()
                .filter(move |hook| fired(hook.program) == fired_or_not)
                .map(|hook| hook.name())
        };
        let mut silent_hooks: Vec<String> = names(false)
            .filter(|&name| names(true).all(|other| other != name))
            .map(str::to_owned)
            .collect();
        silent_hooks.sort();
        silent_hooks.dedup();
        let silent_programs = prepared
            .programs
            .hooks()
            .filter(|hook| !fired(hook.program))
            .cloned()
            .collect();
        // Detaching waits for the kernel, so it is done while the pipeline finishes.
        prepared.running.clear();
        let end = self
            .pipeline
            .join()
            .map_err(|_| anyhow!("the pipeline panicked"))??;
        Ok(Outcome {
            duration: (time - self.start).into(),
            gaps: end.gaps(),
            stats: end.stats,
            silent_hooks,
            silent_programs,
            unnamed_files: prepared.feed.progress().unnamed_files(),
            late_names: prepared.files.take_late_names(),
        })
    }
}

fn kernel_stats(drained: &Drained) -> BTreeMap<String, u64> {
    let mut stats = BTreeMap::new();
    for class in Class::ALL {
        let sent = drained
            .tallies
            .iter()
            .map(|tally| tally.classes[class as usize].sent)
            .sum();
        stats.insert(format!("sent.{}", class.name()), sent);
        stats.insert(
            format!("received.{}", class.name()),
            drained.received[class as usize],
        );
    }
    stats.insert(
        "summed_blocks".into(),
        drained
            .tallies
            .iter()
            .map(|tally| tally.summed_blocks)
            .sum(),
    );
    stats
}
