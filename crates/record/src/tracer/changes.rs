//! Follows the machine as it changes under a recording: CPUs that are plugged in, and GPUs whose
//! driver is loaded late. What went unseen meanwhile is a loss.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use gputrace_correlate::Arrival;
use gputrace_trace::{Loss, LossClass, Time};

use super::machine::{Change, SYSFS};
use super::{Prepared, Tracer};
use crate::devices::{self, Device};
use crate::event::Event;
use crate::kernel::{Kernel, clock};
use crate::sources::{Probe, Role, Start};

impl Tracer {
    /// Call it often. Returns lines for the user.
    pub fn follow_machine(&mut self) -> Result<Vec<String>> {
        let (prepared, mut lines) = (&mut self.prepared, Vec::new());
        prepared.feed.progress().set_notes(prepared.notes());
        for change in self.machine.changes.try_iter() {
            match change? {
                Change::Cpu(cpu, since) => {
                    lines.push(match prepared.follow_cpu(cpu) {
                        Ok(()) => format!("CPU {cpu} came online, and is followed from here on"),
                        Err(error) => {
                            format!("CPU {cpu} came online, and cannot be followed: {error:#}")
                        }
                    });
                    prepared.lose(LossClass::NewCpus, since);
                }
                Change::Gpu(since) => {
                    lines.extend(prepared.follow_gpus());
                    prepared.lose(LossClass::NewGpus, since);
                }
            }
        }
        Ok(lines)
    }
}

impl Prepared {
    fn follow_cpu(&mut self, cpu: u32) -> Result<()> {
        let mut start = Start {
            programs: &mut self.programs,
            feed: &self.feed,
            files: &self.files,
            sample_hz: &mut self.sample_hz,
        };
        (self.running.iter_mut()).try_for_each(|(_, source)| source.cpu_online(&mut start, cpu))
    }

    fn follow_gpus(&mut self) -> Vec<String> {
        // Holds the order back, so that no job comes before its GPU.
        let (producer, time) = (self.feed.producer(), clock::now());
        let known = std::mem::replace(&mut self.devices, devices::discover(Path::new(SYSFS)));
        let mut new = self.devices.clone();
        new.retain(|device| known.iter().all(|known| known.bus_id != device.bus_id));
        let started = self.start_absent_sources(&new);
        let mut lines = Vec::new();
        for device in &new {
            let arrival = Arrival {
                time,
                traced_from: clock::now(),
                device: Arc::new(device.into()),
                marks_jobs: self.marking_drivers().contains(&&*device.driver),
            };
            producer.send(vec![Event::Gpu(Box::new(arrival))], None);
            let has_jobs = (self.running.iter()).any(|(source, _)| source.role == Role::Jobs);
            let outcome = match &started {
                Err(error) => format!("may not be traced ({error:#}); record again"),
                Ok(_) if !has_jobs => "no source can trace it".into(),
                Ok(names) if names.is_empty() => "needs no further source".into(),
                Ok(names) => format!("is traced from here on by {}", names.join(", ")),
            };
            let (bus_id, driver) = (&device.bus_id, &device.driver);
            lines.push(format!("GPU {bus_id} ({driver}) appeared, and {outcome}"));
        }
        lines
    }

    /// Tries again the sources that found no driver, and returns the names of those that now run.
    fn start_absent_sources(&mut self, new: &[Device]) -> Result<Vec<&'static str>> {
        let (kernel, mut config) = (Kernel::load()?, self.programs.config());
        let mut counters = self.settings.counters.select()?;
        counters.retain(|chosen| chosen.scope.device.iter().any(|own| new.contains(own)));
        let mut found = Vec::new();
        for &(source, _) in self.skipped.iter().filter(|(_, why)| why.absent) {
            let mut probe = Probe {
                kernel: &kernel,
                settings: &self.settings,
                devices: &self.devices,
                counters: &counters,
                arguments: &[],
                config: &mut config,
            };
            match (source.probe)(&mut probe) {
                Ok(probed) => found.push((source, probed)),
                Err(why) if source.role == Role::Jobs && !why.absent => return Err(why.into()),
                Err(_) => {}
            }
        }
        if !found.is_empty() {
            self.programs.reconfigure(config, kernel.types())?;
        }
        let mut names = Vec::new();
        for (source, mut probed) in found {
            probed.start(&mut Start {
                programs: &mut self.programs,
                feed: &self.feed,
                files: &self.files,
                sample_hz: &mut self.sample_hz,
            })?;
            probed.begin();
            self.skipped.retain(|(own, _)| own.name != source.name);
            self.running.push((source, probed));
            names.push(source.name);
        }
        Ok(names)
    }

    pub(super) fn lose(&self, class: LossClass, start: Time) {
        self.feed
            .send_loss(Loss::new(class, 1, start..clock::now()));
    }
}
