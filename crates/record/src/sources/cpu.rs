//! Stack samples from a perf event on each CPU.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use aya::programs::perf_event::{HardwareEvent, PerfEventConfig, SoftwareEvent};
use gputrace_ebpf::program::Program;

use super::{Probe, Probed, Role, Running, Source, Start};
use crate::kernel::{Link, Unavailable, perf};

pub const SOURCE: Source = Source {
    name: "cpu",
    summary: "stack samples; cpu:cycles or cpu:cpu-clock chooses the event",
    role: Role::Default,
    max_arguments: 1,
    probe,
};

const CYCLES: PerfEventConfig = PerfEventConfig::Hardware(HardwareEvent::CpuCycles);
const CLOCK: PerfEventConfig = PerfEventConfig::Software(SoftwareEvent::CpuClock);

struct Sampler {
    /// The first that the machine has is used.
    events: &'static [PerfEventConfig],
    asked_hz: u64,
    hz: u64,
    links: BTreeMap<u32, Link>,
}

fn probe(probe: &mut Probe) -> Probed {
    let mut counted = probe.counters.iter().flat_map(|chosen| chosen.cpu_events());
    let pmu_is_shared = counted.any(|(_, event)| event.is_hardware());
    let events: &[_] = match probe.arguments.first().map(String::as_str) {
        // The kernel would give the sampler only turns on the PMU, and count no loss between them.
        None if pmu_is_shared => &[CLOCK],
        None => &[CYCLES, CLOCK],
        Some("cycles") => &[CYCLES],
        Some("cpu-clock") => &[CLOCK],
        Some(other) => {
            return Err(Unavailable::new(
                format!("{other} is not an event"),
                "use cpu:cycles or cpu:cpu-clock",
            ));
        }
    };
    let limit = crate::devices::sysfs::text("/proc/sys/kernel/perf_event_max_sample_rate")
        .and_then(|text| text.parse().ok());
    let asked_hz = probe.settings.frequency;
    Ok(Box::new(Sampler {
        events,
        asked_hz,
        hz: asked_hz.min(limit.unwrap_or(asked_hz)),
        links: BTreeMap::new(),
    }))
}

impl Running for Sampler {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        for cpu in perf::online_cpus()? {
            self.cpu_online(start, cpu)?;
        }
        *start.sample_hz = self.hz;
        Ok(())
    }

    /// CPU by CPU, as a hybrid processor's cycles event may exist on only one kind of core.
    fn cpu_online(&mut self, start: &mut Start, cpu: u32) -> Result<()> {
        let mut attach = |&event| {
            start
                .programs
                .attach_sampler(Program::Sample, event, cpu, self.hz)
        };
        let first = attach(&self.events[0]);
        let link = self.events[1..]
            .iter()
            .fold(first, |link, event| link.or_else(|_| attach(event)))
            .with_context(|| {
                format!("cannot sample CPU {cpu} (without a PMU, use cpu:cpu-clock)")
            })?;
        self.links.insert(cpu, link);
        Ok(())
    }

    fn stats(&self) -> Vec<String> {
        let capped = || {
            format!(
                "sampled at {} Hz, the limit in kernel.perf_event_max_sample_rate",
                self.hz
            )
        };
        (self.hz < self.asked_hz).then(capped).into_iter().collect()
    }
}
