//! `record --keep`: the flight recorder's options, and the thread that writes its traces.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use gputrace_analysis::flight::{Excerpt, Limits, Notice, Options, Recorder, Trigger};
use gputrace_record::kernel::clock;
use gputrace_record::pipeline::{Background, Duty};
use gputrace_trace::units;
use gputrace_trace::{Nanos, Pid, Time};
use tokio::sync::Notify;

use super::output::Output;
use crate::signals::{Interrupts, Set};

/// So many stay open, so that names which a runtime writes as it exits can be added to them.
const MAX_OPEN_DUMPS: usize = 64;
const SMALLEST_WINDOW: u64 = 1 << 20;
/// Writing a trace must not cause the next spike, so for this long it waits for an idle CPU.
const PATIENCE: Nanos = Nanos::secs(2);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Flight recorder")]
pub struct Args {
    /// Keep only this much, in memory. A GPU timeout or SIGUSR1 writes it to FILE-1, FILE-2, …
    #[arg(long, value_name = "TIME", value_parser = super::duration)]
    keep: Option<Duration>,
    /// Also write it when a frame takes longer than this on the CPU or the GPU, such as 30ms
    #[arg(long, value_name = "TIME", requires = "keep", value_parser = crate::cli::why::budget)]
    on_spike: Option<Nanos>,
    /// The most traces for each kind of trigger
    #[arg(long, value_name = "COUNT", requires = "keep", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    max_dumps: u32,
    /// The least time between two traces
    #[arg(long, value_name = "TIME", requires = "keep", default_value = "5s", value_parser = super::duration)]
    dump_gap: Duration,
    /// The most memory for the window
    #[arg(long, value_name = "SIZE", requires = "keep", default_value = "128MiB", value_parser = size)]
    keep_size: usize,
    /// The launcher's -o, as the tracer's own is a pipe to it
    #[arg(long, hide = true, requires = "launcher")]
    pub dumps_beside: Option<PathBuf>,
}

fn size(text: &str) -> Result<usize, &'static str> {
    gputrace_trace::text::size(text)
        .filter(|&bytes| bytes >= SMALLEST_WINDOW)
        .map(|bytes| bytes as usize)
        .ok_or("give a size of 1MiB or more, such as 128MiB")
}

impl Args {
    pub fn is_on(&self) -> bool {
        self.keep.is_some()
    }

    /// The signals that end the recording, and those that ask for a dump.
    pub fn listen(&self) -> std::io::Result<(Interrupts, Requests)> {
        let requests = Set::from_iter(self.is_on().then_some(libc::SIGUSR1));
        let interrupts = Interrupts::listen(Set::stopping().without(requests))?;
        Ok((interrupts, Requests(Interrupts::listen(requests)?)))
    }

    pub fn misuse(&self, output: &Path) -> Option<&'static str> {
        let path = self.dumps_beside.as_deref().unwrap_or(output);
        let is_stream = path == "-" || path.metadata().is_ok_and(|m| !m.is_file() && !m.is_dir());
        (self.is_on() && is_stream)
            .then_some("--keep writes several traces, so -o must name a plain file")
    }

    /// `last` gets the window as the recording ends.
    pub fn start(
        &self,
        output: &Path,
        last: File,
        background: Arc<Background>,
    ) -> Result<(Recorder, Flight)> {
        let options = Options {
            keep_ns: self.keep.unwrap_or_default().into(),
            max_bytes: self.keep_size,
            spike_ns: self.on_spike,
            limits: Limits {
                count: self.max_dumps,
                gap_ns: self.dump_gap.into(),
            },
        };
        let (request, requests) = mpsc::channel();
        let (notify, notices) = mpsc::sync_channel(1);
        let (tell, messages) = mpsc::channel();
        let written = Arc::<AtomicU64>::default();
        let files = Files {
            written: written.clone(),
            beside: self.dumps_beside.as_deref().unwrap_or(output).into(),
            number: 0,
            latest: VecDeque::new(),
            tell,
        };
        let writer = thread::Builder::new()
            .name("dumps".into())
            .spawn(move || files.write_all(notices, last, &background))?;
        let flight = Flight {
            written,
            keep_ns: options.keep_ns,
            request,
            messages,
            writer,
        };
        Ok((Recorder::new(options, requests, notify), flight))
    }
}

/// SIGUSR1, which without `--keep` ends the recording as other signals do.
pub struct Requests(Interrupts);

impl Requests {
    pub async fn next(&mut self, forwarded: Option<Arc<Notify>>) {
        let forwarded = forwarded.unwrap_or_default();
        tokio::select! {
            _ = self.0.next() => {}
            () = forwarded.notified() => {}
        }
    }
}

pub struct Flight {
    pub written: Arc<AtomicU64>,
    keep_ns: Nanos,
    request: Sender<Time>,
    messages: Receiver<String>,
    writer: JoinHandle<Result<Vec<File>>>,
}

impl Flight {
    pub fn advice(&self, pid: Pid) -> String {
        let keep = units::duration(self.keep_ns);
        format!("keeping the last {keep} in memory; `kill -USR1 {pid}` writes them")
    }

    pub fn request_dump(&self) {
        let _ = self.request.send(clock::now());
    }

    pub fn messages(&self) -> impl Iterator<Item = String> {
        self.messages.try_iter()
    }

    /// Call it once the recording has finished. Returns the latest dumps, for names that came late.
    pub fn finish(self) -> Result<Vec<File>> {
        self.messages.iter().for_each(crate::cli::say);
        (self.writer.join()).map_err(|_| anyhow!("the thread that writes traces panicked"))?
    }
}

struct Files {
    beside: PathBuf,
    number: u64,
    latest: VecDeque<File>,
    written: Arc<AtomicU64>,
    tell: Sender<String>,
}

impl Files {
    /// A dump that fails does not end the recording: the next may find room.
    fn write_all(
        mut self,
        notices: Receiver<Notice>,
        last: File,
        background: &Arc<Background>,
    ) -> Result<Vec<File>> {
        let _membership = background.join(Duty::Dumps);
        let mut failures = 0;
        for notice in notices {
            background.set_due(Duty::Dumps, Some(clock::now() + PATIENCE));
            let message = match notice {
                Notice::Dump(excerpt, trigger) => {
                    self.dump(&excerpt, &trigger).unwrap_or_else(|error| {
                        failures += 1;
                        format!("{}: {error:#}", trigger.reason)
                    })
                }
                Notice::Exhausted(kind) => format!(
                    "--max-dumps is reached, so no further {} is written",
                    kind.name()
                ),
                Notice::Last(excerpt) => {
                    self.write(&excerpt, &last, &self.beside)?;
                    format!("wrote the last {}", describe(&excerpt, &self.beside))
                }
            };
            background.set_due(Duty::Dumps, None);
            let _ = self.tell.send(message);
        }
        ensure!(failures == 0, "{failures} of the traces were not written");
        Ok(self.latest.into())
    }

    fn dump(&mut self, excerpt: &Excerpt, trigger: &Trigger) -> Result<String> {
        let path = self.free_path();
        let (mut output, file) = Output::create(&path, &[])?;
        self.write(excerpt, &file, &path)?;
        output.commit()?;
        if self.latest.len() == MAX_OPEN_DUMPS {
            self.latest.pop_front();
        }
        self.latest.push_back(file);
        Ok(format!(
            "{}; wrote {}",
            trigger.reason,
            describe(excerpt, &path)
        ))
    }

    fn write(&self, excerpt: &Excerpt, file: &File, path: &Path) -> Result<()> {
        (excerpt.write(file))
            .map_err(|error| anyhow!("cannot write {}: {}", path.display(), error.root_cause()))?;
        self.written.fetch_add(file.metadata()?.len(), Relaxed);
        Ok(())
    }

    /// An earlier run's dumps keep their numbers.
    fn free_path(&mut self) -> PathBuf {
        loop {
            self.number += 1;
            let mut name = self.beside.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-{}", self.number));
            let extension = self.beside.extension().unwrap_or_default();
            let path = (self.beside.with_file_name(name)).with_added_extension(extension);
            if path.symlink_metadata().is_err() {
                return path;
            }
        }
    }
}

fn describe(excerpt: &Excerpt, path: &Path) -> String {
    let length = units::duration(excerpt.time.end - excerpt.time.start);
    let remark = match excerpt.shortened {
        true => "; raise --keep-size for more",
        false => "",
    };
    format!("{length} to {}{remark}", path.display())
}
