//! `gputrace record`: chooses the target, and runs a recording until something ends it.

mod command;
mod elevate;
mod flight;
mod folder;
mod late;
pub mod output;
mod rocprof;
mod selection;
mod status;
mod stream;
mod witness;

use std::future::pending;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use caps::Capability::{CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_KILL};
use gputrace_analysis::why::Explaining;
use gputrace_record::kernel;
use gputrace_record::process::own_pid;
use gputrace_record::sources::Settings;
use gputrace_record::tracer::{Prepared, Tracer};
use gputrace_trace::perfetto::Writer;
use gputrace_trace::text::duration;
use gputrace_trace::{Sink, lock};
use tokio::time::Instant;

use self::command::Command;
use self::flight::{Flight, Requests};
use self::{output::Output, selection::Selection, status::StatusLine, stream::Stream};
use super::{explain, say};
use crate::signals::{Interrupts, Signal};

const TICK: Duration = Duration::from_millis(100);
const INTERRUPTED: &str = "interrupted before the recording began; no file was changed";

#[derive(clap::Args)]
#[group(skip)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten, next_help_heading = "What to record")]
    target: selection::Args,
    /// Stop after this long, such as 5s, 500ms or 2m
    #[arg(short, long, value_name = "TIME", value_parser = duration, help_heading = "When and where")]
    duration: Option<Duration>,
    /// The trace to write, or - for standard output. An existing file is kept as FILE.old
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "gputrace.pftrace",
        help_heading = "When and where"
    )]
    output: PathBuf,
    /// Run the command under rocprofv3, and add its kernels, copies and counters to the trace
    #[arg(long, conflicts_with_all = ["pid", "name", "cgroup", "all"], help_heading = "What to collect")]
    rocprof: bool,
    /// Take call stacks, as with perf. They are on unless --call-graph says otherwise
    #[arg(short = 'g', help_heading = "What to collect")]
    stacks: bool,
    #[command(flatten, next_help_heading = "What to collect")]
    settings: Settings,
    #[command(flatten)]
    flight: flight::Args,
}

fn drop_privileges(tracer: &Tracer, has_command: bool, writes_later: bool) -> Result<()> {
    let mut needed = tracer.capabilities();
    // A command that outlives the recording is another user's to signal.
    needed.extend(has_command.then_some(CAP_KILL));
    if writes_later {
        needed.extend([CAP_DAC_OVERRIDE, CAP_CHOWN, CAP_FOWNER]);
    }
    kernel::privileges::keep_only(needed)
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => pending().await,
    }
}

async fn ended(command: &mut Option<Command>) {
    match command {
        Some(command) => drop(command.wait().await),
        None => pending().await,
    }
}

impl Args {
    pub async fn run(mut self) -> Result<ExitCode> {
        let (interrupts, requests) = self.flight.listen()?;
        if !self.rocprof || self.target.is_empty() {
            return self.record(interrupts, requests).await;
        }
        let counters = gputrace_counters::dispatch::take_hardware_counters(
            &mut self.settings.counters.names,
            &self.settings.counters.definitions,
        )?;
        // The process that started us runs the command, and imports.
        if self.target.launcher.is_some() {
            return self.record(interrupts, requests).await;
        }
        let rocprof = rocprof::Rocprof::wrap(
            &mut self.target.command,
            counters,
            &self.output,
            self.settings.arguments,
        )?;
        let definitions = self.settings.counters.definitions.clone();
        let status = self.record(interrupts, requests).await?;
        rocprof.import(&definitions).map(|()| status)
    }

    async fn record(
        mut self,
        mut interrupts: Interrupts,
        mut requests: Requests,
    ) -> Result<ExitCode> {
        if self.target.is_empty() {
            say("say what to record: -p PID, --name GLOB, --cgroup PATH, -a, or a COMMAND");
            return Ok(ExitCode::from(super::WRONG_USAGE));
        }
        if let Some(problem) = self.flight.misuse(&self.output) {
            say(problem);
            return Ok(ExitCode::from(super::WRONG_USAGE));
        }
        let mut selection = Selection::resolve(&self.target)?;
        let sdk = self
            .settings
            .request(&gputrace_record::sources::sdk::SOURCE);
        let mut inputs = self.settings.counters.definitions.clone();
        if let Selection::Command(command) = &mut selection {
            inputs.push(command.program().into());
            command.watch_group();
            if sdk.is_none_or(|request| !request.is_off()) {
                command.announce_tracer();
            }
            if kernel::check_privileges().is_err() {
                let (path, interrupts) = (&self.output, &mut interrupts);
                return elevate::record(
                    command,
                    path,
                    &inputs,
                    self.duration,
                    interrupts,
                    requests,
                )
                .await;
            }
        }
        let mut timer = self.target.timer()?;
        if super::sudo::would_help() {
            super::sudo::run_again();
        }
        kernel::check_privileges()?;
        if let Some(timer) = &mut timer {
            inputs.push(timer.program().into());
            timer.watch_group();
        }
        let (mut output, file) = Output::create(&self.output, &inputs)?;
        self.settings.system_wide = matches!(selection, Selection::All);
        self.settings.launches =
            matches!(selection, Selection::Command(_) | Selection::Launcher(_));
        self.settings.is_flight = self.flight.is_on();
        self.settings.ends_with_target =
            self.settings.launches && self.duration.is_none() && !self.flight.is_on();
        let prepared = Prepared::new(&self.settings)?;
        prepared.warnings().iter().for_each(say);
        let target = tokio::select! {
            target = selection.find() => target?,
            _ = interrupts.next() => bail!(INTERRUPTED),
        };
        let watching = prepared.watch(&target)?;
        tokio::select! {
            () = crate::progress::await_probes(&watching) => {}
            _ = interrupts.next() => bail!(INTERRUPTED),
        }

        let rewritable = late::rewritable(&file);
        let is_ending = Arc::new(AtomicBool::new(false));
        let mut tally = Arc::default();
        let (sink, written, flight): (Box<dyn Sink>, _, _) = if self.flight.is_on() {
            let (recorder, flight) =
                (self.flight).start(&self.output, file, prepared.background())?;
            (Box::new(recorder), flight.written.clone(), Some(flight))
        } else {
            let writer = Writer::new(Stream::new(file, is_ending.clone())?);
            let written = writer.written();
            let explaining = Explaining::new(writer);
            tally = explaining.tally();
            (Box::new(explaining), written, None)
        };
        let mut tracer = prepared.start(&target, selection.title(self.settings.arguments), sink)?;
        // A stream's reader may have seen the trace begin, and then must see it end.
        let can_withdraw = self.settings.launches || output.is_staged();
        let is_orphaned = selection
            .launcher()
            .is_some_and(|launcher| launcher.has_ended());
        if is_orphaned || can_withdraw && interrupts.take().is_some() {
            bail!(INTERRUPTED);
        }
        selection.launch(&output)?;
        (timer.iter_mut()).try_for_each(|timer| timer.spawn(output.is_standard_output()))?;
        // Not sooner, or the commands would inherit it.
        gputrace_record::pipeline::yield_to_wakeups();
        let has_command = timer.is_some() || matches!(selection, Selection::Command(_));
        let begun = output.commit().and_then(|()| {
            drop_privileges(&tracer, has_command, self.rocprof || self.flight.is_on())
        });
        let status = StatusLine::new(&selection, has_command, tracer.progress(), written.clone());
        if let Some(flight) = &flight {
            let launcher = selection.launcher().map(|launcher| launcher.pid);
            status.say(&flight.advice(launcher.unwrap_or(own_pid())));
        }
        let forwarded = selection
            .launcher()
            .map(|launcher| launcher.requests.clone());

        let deadline = (self.duration).and_then(|duration| Instant::now().checked_add(duration));
        // What joins a cgroup is unwatched until the next tick.
        let mut tick = tokio::time::interval(match selection {
            Selection::Cgroup(_) => TICK,
            _ => self.settings.tick().max(2 * TICK),
        });
        let follow = async {
            begun?;
            loop {
                tokio::select! {
                    () = until(deadline) => return Ok(None),
                    signal = interrupts.next() => return match signal.is_cpu_limit() {
                        true => Err(anyhow!("the tracer has used up its CPU time; raise the limit with `ulimit -t`")),
                        false => Ok(Some(signal)),
                    },
                    () = selection.ended() => return Ok(None),
                    () = ended(&mut timer) => return Ok(None),
                    () = tracer.failed() => return Ok(None),
                    () = requests.next(forwarded.clone()) => flight.iter().for_each(Flight::request_dump),
                    _ = tick.tick() => {
                        flight.iter().flat_map(Flight::messages).for_each(|line| status.say(&line));
                        tracer.adopt(selection.newcomers())?;
                        tracer.follow_machine()?.iter().for_each(|line| status.say(line));
                        status.update();
                    }
                }
            }
        };
        let ending: Result<Option<Signal>> = follow.await;
        is_ending.store(true, Relaxed);
        let outcome = tracer.finish();
        drop(status);
        let mut dumps = Vec::new();
        let mut outcome = outcome.and_then(|outcome| {
            dumps = flight.map(Flight::finish).transpose()?.unwrap_or_default();
            Ok(outcome)
        });
        if let Some(outcome) = outcome.as_mut().ok().filter(|_| !output.is_staged()) {
            let traces = dumps.into_iter().map(Some).chain([rewritable]);
            if let Err(error) = late::add_names(traces, outcome, &written) {
                say(format!(
                    "cannot add the names that were written late: {error:#}"
                ));
            }
            let path = self.flight.dumps_beside.as_ref().unwrap_or(&self.output);
            let tally = lock(&tally);
            status::summarise(outcome, written.load(Relaxed), path, &tally);
        }
        let mut signal = ending.as_ref().ok().copied().flatten();
        let result = ending.and(outcome);
        let command = match (&mut selection, &mut timer) {
            (Selection::Command(command), _) | (_, Some(command)) => command,
            _ => return result.map(|_| ExitCode::SUCCESS),
        };
        if let (Err(error), None, Some(_)) = (&result, signal, command.pid()) {
            say(format!("{command} runs on unrecorded: {}", explain(error)));
            signal = command.run_on(deadline, &mut interrupts).await;
        }
        let code = command.conclude(signal, &mut interrupts).await;
        result.and(code)
    }
}
