//! A thread in the background that looks for CPUs that came online, for new GPUs, and for hooks
//! that the kernel skipped.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Result;
use gputrace_trace::{Loss, Nanos, Time, breaks};

use super::Prepared;
use super::skipped::Skipped;
use crate::devices::{self, Device};
use crate::kernel::{Cpus, SkippedRuns, clock};
use crate::pipeline::{Duty, Worker};

pub(super) const SYSFS: &str = "/sys";
const PERIOD: Nanos = Nanos::millis(500);
/// A look that is this late is worth competing for a CPU.
const PATIENCE: Nanos = Nanos::millis(500);

/// With the time from which it may have gone unseen.
pub(super) enum Change {
    Cpu(u32, Time),
    Gpu(Time),
}

pub(super) struct Machine {
    worker: Worker<Looks>,
    pub changes: Receiver<Result<Change>>,
}

struct Looks {
    cpus: Cpus,
    devices: Vec<Device>,
    runs: SkippedRuns,
    skipped: Skipped,
    /// The last two, as a CPU's brief absence shows one look late.
    times: [Time; 2],
}

impl Machine {
    pub fn watch(prepared: &Prepared) -> Result<Self> {
        let (sender, changes) = mpsc::channel();
        let mut looks = Looks {
            cpus: Cpus::watch(prepared.programs.tallies()?)?,
            devices: prepared.devices.clone(),
            runs: prepared.programs.skipped_runs(),
            skipped: Skipped::since(clock::now()),
            times: [clock::now(); 2],
        };
        let background = prepared.background();
        let worker = Worker::spawn("machine", move |waiter| {
            let _membership = background.join(Duty::Machine);
            loop {
                background.set_due(Duty::Machine, Some(clock::now() + PERIOD + PATIENCE));
                if !waiter.tick(PERIOD.into()) {
                    return Ok(looks);
                }
                if let Err(error) = looks.look(&sender) {
                    let _ = sender.send(Err(error));
                }
            }
        })?;
        Ok(Self { worker, changes })
    }

    /// Stops looking, and returns the stretches up to `end` in which hooks were skipped.
    pub fn finish(&mut self, end: Time) -> Result<Vec<Loss>> {
        let mut looks = self.worker.finish()?;
        looks.skipped.read(looks.runs.each().sum(), end);
        Ok(looks.skipped.losses)
    }
}

impl Looks {
    fn look(&mut self, changes: &Sender<Result<Change>>) -> Result<()> {
        let (now, [earlier, last]) = (clock::now(), self.times);
        // A stop by a signal ends the wait early.
        if now < last + PERIOD / 2 {
            return Ok(());
        }
        self.times = [last, now];
        if self.skipped.is_due(now) {
            self.skipped
                .read(self.runs.each().inspect(|_| breaks::offer()).sum(), now);
        }
        breaks::offer();
        for cpu in self.cpus.plugged_in()? {
            let _ = changes.send(Ok(Change::Cpu(cpu, earlier)));
        }
        breaks::offer();
        if devices::has_new(Path::new(SYSFS), &self.devices) {
            self.devices = devices::discover(Path::new(SYSFS));
            let _ = changes.send(Ok(Change::Gpu(last)));
        }
        Ok(())
    }
}
