//! Opening a trace that may be merged, and summarising each of its hosts.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gputrace_analysis::report;
use gputrace_analysis::summary::{Options, Summary, hosts::Fleet};
use gputrace_trace::Item;
use gputrace_trace::perfetto::Reader;
use gputrace_trace::perfetto::{Hosts, recordings};

use super::say;
use super::steps::FrameScope;

type Input = BufReader<Box<dyn io::Read>>;

/// A trace of which only the start has been looked at.
pub struct Opened {
    input: Input,
    name: String,
    /// `None` unless it is merged.
    recordings: Option<u32>,
}

impl Opened {
    /// `-` is standard input.
    pub fn new(path: &Path) -> Result<Self> {
        let name = match path == "-" {
            true => "standard input".into(),
            false => path.display().to_string(),
        };
        let open = || -> io::Result<_> {
            let mut input = match path == "-" {
                true => buffered(io::stdin().lock()),
                false => buffered(File::open(path)?),
            };
            Ok((recordings(input.fill_buf()?), input))
        };
        let (recordings, input) = open().with_context(|| format!("cannot read {name}"))?;
        Ok(Self {
            input,
            name,
            recordings,
        })
    }

    pub fn has_several_hosts(&self) -> bool {
        self.recordings > Some(1)
    }

    /// The recording of `host`, or the only one.
    pub fn reader(self, host: Option<&str>) -> Result<Reader<Input>> {
        let is_ambiguous = host.is_none() && self.has_several_hosts();
        let open = || {
            ensure!(
                !is_ambiguous,
                "it holds several hosts; choose one with --host"
            );
            if self.recordings.is_none() {
                ensure!(host.is_none(), "it is not a merged trace; leave out --host");
                return Reader::new(self.input);
            }
            Reader::new(buffered(Hosts::new(self.input).select(host)?))
        };
        open().with_context(|| format!("cannot read {}", self.name))
    }

    pub fn fleet(self, options: &Options, frame_scope: &FrameScope) -> Result<Fleet> {
        let (mut hosts, mut snapshots) = (Hosts::new(self.input), Vec::new());
        let mut read = || -> Result<()> {
            while let Some(name) = hosts.advance()? {
                // The file was cut just here.
                if hosts.fill_buf()?.is_empty() {
                    break;
                }
                let (mut summary, mut steps) = (Summary::new(options.clone()), frame_scope.steps());
                for item in Reader::new(&mut hosts)? {
                    let mut item = item.with_context(|| format!("in the part of {name}"))?;
                    if let Item::Session(session) = &mut item {
                        session.host.clone_from(&name);
                    }
                    steps.adapt(item).for_each(|item| summary.add(&item));
                }
                let snapshot = summary.finish();
                for warning in report::gaps(&snapshot).into_iter().chain(steps.lack()) {
                    say(format!("{name}: {warning}"));
                }
                snapshots.push(snapshot);
            }
            Ok(())
        };
        read().with_context(|| format!("cannot read {}", self.name))?;
        Ok(Fleet::new(snapshots, self.recordings.unwrap_or(0) as usize))
    }
}

fn buffered(input: impl io::Read + 'static) -> Input {
    BufReader::with_capacity(1 << 16, Box::new(input))
}
