//! `gputrace record`: chooses the target, and runs a recording until something ends it.

mod command;
mod elevate;
mod flight;
mod folder;
pub mod output;
mod rocprof;
mod selection;
mod status;
mod stream;

use std::future::pending;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use caps::Capability::{CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_KILL};
use gputrace_analysis::why::Explaining;
use gputrace_record::kernel;
use gputrace_record::process::{Interrupts, raise_file_limit};
use gputrace_record::sources::Settings;
use gputrace_record::tracer::{Prepared, Tracer};
use gputrace_trace::Sink;
use gputrace_trace::perfetto::Writer;
use gputrace_trace::text::duration;

use self::{
    flight::Flight, output::Output, selection::Selection, status::StatusLine, stream::Stream,
};
use super::say;

const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(skip)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    target: selection::Args,
    /// Stop after this long, such as 5s, 500ms or 2m
    #[arg(short, long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// The trace to write, or - for standard output. An existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "gputrace.pftrace")]
    output: PathBuf,
    /// Run the command under rocprofv3, and add its kernels, copies and counters to the trace
    #[arg(long, conflicts_with_all = ["pid", "name", "cgroup", "all"])]
    rocprof: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    flight: flight::Args,
}

fn drop_privileges(tracer: &Tracer, selection: &Selection, writes_later: bool) -> Result<()> {
    let mut needed = tracer.capabilities();
    // A command that outlives the recording is another user's to signal.
    needed.extend(matches!(selection, Selection::Command(_)).then_some(CAP_KILL));
    if writes_later {
        needed.extend([CAP_DAC_OVERRIDE, CAP_CHOWN, CAP_FOWNER]);
    }
    kernel::privileges::keep_only(needed)
}

impl Args {
    pub async fn run(mut self) -> Result<ExitCode> {
        if !self.rocprof || self.target.is_empty() {
            return self.record().await;
        }
        let counters = gputrace_counters::dispatch::take_hardware_counters(
            &mut self.settings.counters.names,
            &self.settings.counters.definitions,
        )?;
        // The process that started us runs the command, and imports.
        if self.target.launcher.is_some() {
            return self.record().await;
        }
        let rocprof = rocprof::Rocprof::wrap(&mut self.target.command, counters, &self.output)?;
        let definitions = self.settings.counters.definitions.clone();
        let status = self.record().await?;
        rocprof.import(&definitions).map(|()| status)
    }

    async fn record(mut self) -> Result<ExitCode> {
        if self.target.is_empty() {
            say("say what to record: -p PID, --name GLOB, --cgroup PATH, -a, or -- COMMAND");
            return Ok(ExitCode::from(super::WRONG_USAGE));
        }
        if let Some(problem) = self.flight.misuse(&self.output) {
            say(problem);
            return Ok(ExitCode::from(super::WRONG_USAGE));
        }
        let mut requests = self.flight.listen()?;
        let mut selection = Selection::resolve(&self.target)?;
        let mut interrupts = Interrupts::listen()?;
        let sdk = self
            .settings
            .request(&gputrace_record::sources::sdk::SOURCE);
        if let Selection::Command(command) = &mut selection
            && sdk.is_none_or(|request| !request.is_off())
        {
            command.announce_tracer();
        }
        if let (Selection::Command(command), Err(_)) = (&mut selection, kernel::check_privileges())
        {
            return elevate::record(command, &self.output, &mut interrupts, requests).await;
        }
        kernel::check_privileges()?;
        let (mut output, file) = Output::create(&self.output)?;
        raise_file_limit()?;
        self.settings.system_wide = matches!(selection, Selection::All);
        self.settings.launches =
            matches!(selection, Selection::Command(_) | Selection::Launcher(_));
        let prepared = Prepared::new(&self.settings)?;
        prepared.warnings().iter().for_each(say);
        let target = tokio::select! {
            target = selection.find() => target?,
            () = interrupts.next() => anyhow::bail!("interrupted before any process matched"),
        };

        let is_ending = Arc::new(AtomicBool::new(false));
        let (sink, written, flight): (Box<dyn Sink>, _, _) = if self.flight.is_on() {
            let (recorder, flight) = self.flight.start(&self.output, file)?;
            (Box::new(recorder), flight.written.clone(), Some(flight))
        } else {
            let writer = Writer::new(Stream::new(file, is_ending.clone())?);
            let written = writer.written();
            (Box::new(Explaining::new(writer)), written, None)
        };
        let mut tracer = prepared.start(&target, selection.to_string(), sink)?;
        selection.launch(&output)?;
        output.commit()?;
        drop_privileges(&tracer, &selection, self.rocprof || self.flight.is_on())?;
        let status = StatusLine::new(&selection, tracer.progress(), written.clone());
        if let Some(flight) = &flight {
            let launcher = selection.launcher().map(|launcher| launcher.pid);
            status.say(&flight.advice(launcher.unwrap_or(std::process::id())));
        }
        let forwarded = selection
            .launcher()
            .map(|launcher| launcher.requests.clone());

        let limit = async {
            match self.duration {
                Some(duration) => tokio::time::sleep(duration).await,
                None => pending().await,
            }
        };
        let (mut limit, mut tick) = (std::pin::pin!(limit), tokio::time::interval(TICK));
        loop {
            tokio::select! {
                () = &mut limit => break,
                () = interrupts.next() => break,
                () = selection.ended() => break,
                () = tracer.failed() => break,
                () = requests.next(forwarded.clone()) => flight.iter().for_each(Flight::request_dump),
                _ = tick.tick() => {
                    flight.iter().flat_map(Flight::messages).for_each(|line| status.say(&line));
                    tracer.adopt(selection.newcomers())?;
                    tracer.follow_machine()?.iter().for_each(|line| status.say(line));
                    status.update();
                }
            }
        }
        is_ending.store(true, Relaxed);
        let outcome = tracer.finish();
        drop(status);
        let outcome =
            outcome.and_then(|outcome| flight.map(Flight::finish).transpose().and(Ok(outcome)));
        if let Ok(outcome) = &outcome {
            status::summarise(outcome, written.load(Relaxed));
            output.announce();
        }
        // A failed recording is no reason to end the user's program.
        outcome?;
        selection.conclude(&mut interrupts).await
    }
}
