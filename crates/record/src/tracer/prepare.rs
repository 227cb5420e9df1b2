//! Probes each source, loads the programs with what the probes found, and attaches them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use bytemuck::Zeroable;
use gputrace_counters::Selection;
use gputrace_ebpf::config::{Config, call_graph};
use gputrace_stacks::Files;
use gputrace_trace::SourceName;
use nix::errno::Errno;

use crate::devices::{self, Device};
use crate::drivers::DRIVERS;
use crate::kernel::{self, Buffers, Kernel, Programs, Unavailable};
use crate::pipeline::{Background, Census, Feed, Inbox};
use crate::process;
use crate::sources::{self, CallGraph, Probe, Role, Running, Settings, Source, Start};

/// Everything is attached, and nothing is recorded yet.
pub struct Prepared {
    // Sources come first, so that they are dropped while their programs and feed remain.
    pub(super) running: Vec<(&'static Source, Box<dyn Running>)>,
    pub(super) programs: Programs,
    pub(super) census: Census,
    pub(super) feed: Feed,
    pub(super) inbox: Option<Inbox>,
    pub(super) files: Arc<Files>,
    pub(super) settings: Settings,
    /// Whether frame pointers stand in for the stack copies that were asked for.
    avoids_copies: bool,
    pub(super) sample_hz: u64,
    pub(super) counters: Vec<Selection>,
    pub devices: Vec<Device>,
    pub skipped: Vec<(&'static Source, Unavailable)>,
}

pub enum SourceState<'a> {
    Running(Vec<String>),
    Skipped(&'a Unavailable),
    Off,
}

impl Prepared {
    /// Fails if nothing can be traced, or if a source that was asked for cannot start.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::with(settings, |source| match settings.request(source) {
            Some(request) => !request.is_off(),
            None => source.role != Role::OnRequest,
        })
    }

    /// Tries each source that `wanted` picks.
    pub fn with(settings: &Settings, wanted: impl Fn(&Source) -> bool) -> Result<Self> {
        kernel::check_privileges()?;
        kernel::check_restrictions()?;
        process::raise_file_limit()?;
        let mut settings = settings.clone();
        let avoids_copies =
            settings.call_graph.mode == call_graph::COPY && kernel::stack_copies_can_lock_up();
        if avoids_copies {
            settings.call_graph = CallGraph::FRAME_POINTERS;
        }
        let counters = settings.counters.select()?;
        let has_counts = counters.iter().any(|own| own.cpu_events().next().is_some());
        let has_stacks = settings.call_graph.mode != call_graph::NONE;
        let ring_size = settings.ring_size;
        let buffers = std::thread::Builder::new()
            .name("buffers".into())
            .spawn(move || Buffers::new(ring_size, has_stacks, has_counts))?;
        let (kernel, devices) = (Kernel::load()?, devices::discover(Path::new("/sys")));
        let mut skipped = Vec::new();
        let mut skip = |source: &'static Source, why: Unavailable| {
            // The source is not at fault, and its own advice would mislead.
            if why.reason.contains(Errno::EMFILE.desc()) {
                return Err(io::Error::from(Errno::EMFILE).into());
            }
            if source.role == Role::Required || settings.asks_for(source) {
                bail!("the source {} cannot start: {why}", source.name);
            }
            skipped.push((source, why));
            Ok(())
        };

        let (mut config, mut probed) = (Config::zeroed(), Vec::new());
        for source in sources::all().filter(|source| wanted(source)) {
            let arguments = settings
                .request(source)
                .map_or(&[][..], |request| &request.arguments);
            let mut probe = Probe {
                kernel: &kernel,
                settings: &settings,
                devices: &devices,
                counters: &counters,
                arguments,
                config: &mut config,
            };
            match (source.probe)(&mut probe) {
                Ok(running) => probed.push((source, running)),
                Err(why) => skip(source, why)?,
            }
        }
        let buffers = buffers.join().map_err(|_| anyhow!("a thread panicked"))??;
        let mut programs = Programs::new(buffers, config, kernel.types())?;
        let census = Census::new(&programs)?;
        // Verified as the recording ends, they would make it longer than was asked.
        let for_census = match settings.ends_with_target {
            true => Vec::new(),
            false => census.programs(),
        };
        let for_sources = probed.iter().flat_map(|(_, own)| own.programs());
        let _readied = programs.prepare(
            probed.iter().flat_map(|(_, own)| own.hooks()).collect(),
            for_sources.chain(for_census.clone()).collect(),
        );
        drop(kernel);
        let mut names = programs.kernel_names()?;
        let files = Arc::new(Files::with_kernel(Box::new(move |at| names.name_at(at))));
        let (feed, inbox) = Feed::new(settings.tick());
        let (mut running, mut sample_hz) = (Vec::new(), 0);
        for (source, mut probed) in probed {
            let mut start = Start {
                programs: &mut programs,
                feed: &feed,
                files: &files,
                sample_hz: &mut sample_hz,
            };
            match probed.start(&mut start) {
                Ok(()) => running.push((source, probed)),
                Err(error) => skip(
                    source,
                    error
                        .downcast()
                        .unwrap_or_else(|error| Unavailable::unknown_kernel(format!("{error:#}"))),
                )?,
            }
        }
        let has_blocks = (running.iter()).any(|(source, _)| source.is(&SourceName::Blocking));
        (for_census.into_iter()).try_for_each(|own| programs.task_iterator(own).verify())?;
        process::check_spare_descriptors()?;
        Ok(Self {
            running,
            census: if has_blocks {
                census
            } else {
                Census::default()
            },
            programs,
            feed,
            inbox: Some(inbox),
            files,
            settings,
            avoids_copies,
            sample_hz,
            counters,
            devices,
            skipped,
        })
    }

    pub fn background(&self) -> Arc<Background> {
        self.feed.background().clone()
    }

    pub fn is_running(&self, name: SourceName) -> bool {
        self.running.iter().any(|(source, _)| source.is(&name))
    }

    /// The drivers whose source tells a program's jobs from the driver's own.
    pub fn marking_drivers(&self) -> Vec<&'static str> {
        let marking = DRIVERS.iter().filter(|driver| {
            driver.marks_user_jobs && self.is_running(driver.sources[0].name.into())
        });
        marking.map(|driver| driver.name).collect()
    }

    pub fn state(&self, source: &Source) -> SourceState<'_> {
        let running = self.running.iter().find(|(own, _)| own.name == source.name);
        let skipped = self.skipped.iter().find(|(own, _)| own.name == source.name);
        match (running, skipped) {
            (Some((_, running)), _) => SourceState::Running(running.stats()),
            (None, Some((_, why))) => SourceState::Skipped(why),
            (None, None) => SourceState::Off,
        }
    }

    /// The names of the hooks that are attached.
    pub fn hook_names(&self) -> Vec<String> {
        let hooks = self
            .programs
            .hooks()
            .map(|hook| format!("{} {}", hook.program.name(), hook.name()));
        let mut names: Vec<String> = hooks.collect();
        names.sort();
        names
    }

    /// Lines for the user on what the recording will lack.
    pub fn warnings(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.failures());
        if !self
            .running
            .iter()
            .any(|(source, _)| source.role == Role::Jobs)
        {
            let why = match self.devices.first() {
                None => "no GPU was found".to_owned(),
                Some(device) => format!("no source can trace the {} driver", device.driver),
            };
            lines.push(format!(
                "recording the CPU side only: {why}; `gputrace doctor` says more"
            ));
        }
        lines
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        let failed = self.skipped.iter().filter(|(_, why)| !why.absent);
        let skipped = failed.map(|(source, why)| format!("skipping {}: {why}", source.name));
        skipped.chain(self.avoids_copies.then(|| {
            "stacks follow frame pointers only, as copying them can lock this kernel up; \
             update it to 6.1.36, 6.3.10 or 6.4 and later"
                .into()
        }))
    }

    /// What the sources could not record so far.
    pub(super) fn notes(&self) -> Vec<String> {
        let lines = self.running.iter().flat_map(|(source, running)| {
            (running.stats().into_iter()).map(|line| format!("{}: {line}", source.name))
        });
        self.failures().chain(lines).collect()
    }
}
