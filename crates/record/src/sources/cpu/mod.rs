//! Stack samples from a perf event on each CPU.

mod bursts;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use gputrace_ebpf::program::Program;
use perf_event_open_sys::bindings as sys;

use self::bursts::Bursts;
use super::{Probe, Probed, Role, Running, Source, Start};
use crate::devices::sysfs;
use crate::kernel::{Unavailable, perf};

pub const SOURCE: Source = Source {
    name: "cpu",
    summary: "stack samples, even in time; cpu:cycles takes them evenly in cycles",
    role: Role::Default,
    max_arguments: 1,
    probe,
};

/// What samples are evenly spaced in.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Spacing {
    Time,
    /// With a fixed period. Asked for a frequency, the kernel's `perf_adjust_period` would shorten
    /// the period on a CPU that idles, and code that runs in bursts would get too many samples.
    Cycles(u64),
}

struct Sampler {
    spacing: Spacing,
    asked_hz: u64,
    hz: u64,
    /// Whether counters compete with the sampler for the PMU.
    shares_pmu: bool,
    events: BTreeMap<u32, perf::Sampler>,
    bursts: Option<Bursts>,
}

/// The most samples a second that the kernel allows.
pub(super) fn rate_limit() -> Option<u64> {
    let limit = sysfs::text("/proc/sys/kernel/perf_event_max_sample_rate")?;
    limit.parse().ok().filter(|&hz| hz > 0)
}

fn probe(probe: &mut Probe) -> Probed {
    let asked_hz = probe.settings.sample_hz();
    let hz = asked_hz.min(rate_limit().unwrap_or(asked_hz));
    let spacing = Spacing::choose(probe.arguments.first().map(String::as_str), hz, top_clock)?;
    probe.config.watches_pace = (probe.settings.is_sparse() && spacing == Spacing::Time).into();
    let mut counted = probe.counters.iter().flat_map(|chosen| chosen.cpu_events());
    Ok(Box::new(Sampler {
        spacing,
        asked_hz,
        hz,
        shares_pmu: spacing != Spacing::Time && counted.any(|(_, event)| event.is_hardware()),
        events: BTreeMap::new(),
        bursts: None,
    }))
}

impl Spacing {
    fn choose(event: Option<&str>, hz: u64, top_clock: fn() -> u64) -> Result<Self, Unavailable> {
        match event {
            None | Some("cpu-clock") => Ok(Self::Time),
            Some("cycles") => Ok(Self::Cycles(top_clock().div_ceil(hz))),
            Some(other) => Err(Unavailable::new(
                format!("{other} is not an event"),
                "use cpu:cycles or cpu:cpu-clock",
            )),
        }
    }

    fn event(self, hz: u64) -> sys::perf_event_attr {
        let Self::Cycles(period) = self else {
            return perf::timer(hz);
        };
        let mut attributes = sys::perf_event_attr {
            type_: sys::PERF_TYPE_HARDWARE,
            config: sys::PERF_COUNT_HW_CPU_CYCLES.into(),
            ..Default::default()
        };
        attributes.sample_period = period;
        attributes
    }
}

/// The fastest CPU's highest clock, in Hz, so that none is sampled more often than was asked.
fn top_clock() -> u64 {
    /// For a machine without cpufreq, as most virtual ones are.
    const ASSUMED_KHZ: u64 = 4_000_000;
    let policies = sysfs::numbered("/sys/devices/system/cpu/cpufreq".as_ref(), "policy", "");
    let clocks = (policies.into_iter())
        .filter_map(|(_, folder)| sysfs::text(folder.join("cpuinfo_max_freq"))?.parse().ok());
    clocks.max().unwrap_or(ASSUMED_KHZ) * 1000
}

impl Running for Sampler {
    fn programs(&self) -> Vec<Program> {
        vec![Program::Sample]
    }

    fn start(&mut self, start: &mut Start) -> Result<()> {
        if start.programs.config().watches_pace != 0 {
            self.bursts = Some(Bursts::start(start.programs)?);
        }
        for cpu in perf::online_cpus()? {
            self.cpu_online(start, cpu)?;
        }
        *start.sample_hz = self.hz;
        Ok(())
    }

    fn sample_cycles(&self) -> Option<u64> {
        match self.spacing {
            Spacing::Time => None,
            Spacing::Cycles(period) => Some(period),
        }
    }

    fn cpu_online(&mut self, start: &mut Start, cpu: u32) -> Result<()> {
        let event = self.spacing.event(self.hz);
        let programs = &*start.programs;
        let event = programs.attach_sampler(Program::Sample, event, cpu, 0);
        let event = event.with_context(|| match self.spacing {
            Spacing::Time => format!("cannot sample CPU {cpu}"),
            Spacing::Cycles(_) => {
                format!("cannot sample CPU {cpu} (without a PMU, use cpu:cpu-clock)")
            }
        })?;
        self.events.insert(cpu, event);
        (self.bursts.iter()).try_for_each(|bursts| bursts.add_cpu(programs, cpu))
    }

    fn stats(&self) -> Vec<String> {
        let capped = (self.hz < self.asked_hz).then(|| {
            format!(
                "sampled at {} Hz, the limit in kernel.perf_event_max_sample_rate",
                self.hz
            )
        });
        let shared = self.shares_pmu.then(|| {
            "samples may have gaps, as the counters take turns with them on the PMU; use cpu:cpu-clock".into()
        });
        capped.into_iter().chain(shared).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_even_in_time_unless_cycles_are_asked_for_with_a_fixed_period() {
        let event = |name| {
            Spacing::choose(name, 1000, || 3_000_000_000)
                .unwrap()
                .event(1000)
        };
        let (time, cycles) = (event(None), event(Some("cycles")));
        // SAFETY: both members of the union are integers.
        let period = unsafe { cycles.__bindgen_anon_1.sample_period };
        assert_eq!((time.type_, time.config, time.freq()), (1, 0, 1));
        assert_eq!(
            (cycles.type_, cycles.config, cycles.freq(), period),
            (0, 0, 0, 3_000_000)
        );
    }
}
