//! Notices CPUs that are plugged in. A CPU that goes offline loses its perf events for good, be it
//! only for a suspend. So each CPU has an event whose clock is watched. Reading one interrupts its
//! CPU and waits for it, so they are read only after a program has seen some CPU go up or down.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use anyhow::Result;
use perf_event_open_sys::bindings::PERF_FORMAT_TOTAL_TIME_ENABLED;

use super::{Tallies, perf};

pub struct Cpus {
    /// With the time for which the event had been enabled at the last look.
    events: BTreeMap<u32, (File, u64)>,
    tallies: Tallies,
    /// Their `hotplug_steps` at the last two calls.
    steps: [u64; 2],
}

impl Cpus {
    pub fn watch(tallies: Tallies) -> io::Result<Self> {
        let mut cpus = Self {
            events: BTreeMap::new(),
            tallies,
            steps: [0; 2],
        };
        cpus.renew().map(|_| cpus)
    }

    /// Those that have come online. One that left and came back between two calls shows at the next.
    pub fn plugged_in(&mut self) -> Result<Vec<u32>> {
        let steps = (self.tallies.read()?.iter())
            .map(|tally| tally.hotplug_steps)
            .sum();
        let [earlier, last] = self.steps;
        self.steps = [last, steps];
        Ok(if steps == earlier {
            Vec::new()
        } else {
            self.renew()?
        })
    }

    /// Gives each CPU without a running event a new one, and returns those CPUs.
    fn renew(&mut self) -> io::Result<Vec<u32>> {
        self.events.retain(|_, (event, enabled)| {
            let mut reading = [0u64; 2];
            let is_read = event.read_exact(bytemuck::bytes_of_mut(&mut reading));
            is_read.is_ok() && std::mem::replace(enabled, reading[1]) != reading[1]
        });
        let mut attributes = perf::dummy();
        attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
        let mut new = Vec::new();
        for cpu in perf::online_cpus()? {
            // It may have left again, or be only half up.
            if !self.events.contains_key(&cpu)
                && let Ok(event) = perf::open_on_cpu(attributes, cpu)
            {
                self.events.insert(cpu, (event, u64::MAX));
                new.push(cpu);
            }
        }
        Ok(new)
    }
}
