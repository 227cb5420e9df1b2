//! CPU counters by thread: a perf event for each counter and CPU, read by eBPF at each switch.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use bytemuck::Zeroable;
use gputrace_counters::cpu::Event;
use gputrace_ebpf::program::Program;
use gputrace_ebpf::record::Count;
use gputrace_trace::Nanos;
use perf_event_open_sys::bindings::{
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING,
};

use crate::kernel::{Unavailable, perf};
use crate::sources::{Hooks, Probe, Probed, Role, Running, Source, Start};

pub const SOURCE: Source = Source {
    name: "cpu-counters",
    summary: "cycles, instructions, faults and more by thread, as --counters chooses",
    role: Role::Default,
    max_arguments: 0,
    probe,
};

/// A thread that keeps its CPU is read at least this often, which bounds what the two ends of a
/// recording miss.
const SLOWEST_TICK_HZ: u64 = 100;

struct Threads {
    hooks: Hooks,
    events: Vec<(String, Event)>,
    tick_hz: u64,
    /// Whether the programs learn enough to scale a multiplexed count.
    timed: bool,
    /// For each CPU, a file for each event, and its tick.
    cpus: BTreeMap<u32, (Vec<File>, perf::Sampler)>,
}

fn probe(probe: &mut Probe) -> Probed {
    let events = probe
        .counters
        .iter()
        .flat_map(|selection| selection.cpu_events());
    let events: Vec<_> = events
        .map(|(name, event)| (name.to_owned(), event))
        .collect();
    if events.is_empty() {
        return Err(Unavailable::absent(
            "no CPU counter is chosen",
            "use --counters 'default,cpu.*'",
        ));
    }
    let mut hooks = Hooks::default();
    let arguments = ["_", "task_struct", "task_struct"];
    hooks.tracepoint(
        probe.kernel,
        Program::CounterSwitch,
        "sched_switch",
        &arguments,
    )?;
    // Some stable kernels, such as 6.12.122, have lost this helper.
    let helper = BpfHelper::BPF_FUNC_perf_event_read_value;
    let timed = is_helper_supported(ProgramType::RawTracePoint, helper).unwrap_or(false);
    probe.config.cpu_counters.timed = timed.into();
    probe.config.cpu_counters.events = events.len() as u32;
    Ok(Box::new(Threads {
        hooks,
        events,
        tick_hz: (Nanos::SECOND / probe.settings.counters.interval_ns()).max(SLOWEST_TICK_HZ),
        timed,
        cpus: BTreeMap::new(),
    }))
}

impl Running for Threads {
    fn start(&mut self, start: &mut Start) -> Result<()> {
        for cpu in perf::online_cpus()? {
            self.cpu_online(start, cpu)?;
        }
        self.hooks.start(start)
    }

    fn cpu_online(&mut self, start: &mut Start, cpu: u32) -> Result<()> {
        let mut files = Vec::new();
        for (slot, (name, event)) in self.events.iter().enumerate() {
            let mut attributes = crate::sensors::cpu::attributes(*event);
            attributes.read_format =
                (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
            let file = perf::open_on_cpu(attributes, cpu)
                .with_context(|| format!("cannot count {name} on CPU {cpu}"))?;
            start.programs.set_cpu_event(slot, cpu, &file)?;
            files.push(file);
        }
        let timer = perf::timer(self.tick_hz);
        let tick = (start.programs).attach_sampler(Program::CounterTick, timer, cpu, 0);
        self.cpus.insert(cpu, (files, tick?));
        Ok(())
    }

    /// Names each event that had to share a hardware counter.
    fn stats(&self) -> Vec<String> {
        let note = |(slot, (name, _)): (usize, &(String, Event))| {
            let (mut enabled, mut running) = (0, 0);
            for mut file in self.cpus.values().map(|(files, _)| &files[slot]) {
                let mut count = Count::zeroed();
                file.read_exact(bytemuck::bytes_of_mut(&mut count)).ok()?;
                (enabled, running) = (enabled + count.enabled, running + count.running);
            }
            let percent = (100.0 * running as f64 / enabled as f64).round();
            let outcome = match self.timed {
                true => "is scaled up",
                false => {
                    "is too low, as this kernel gives no way to scale it; choose fewer counters"
                }
            };
            (percent < 100.0)
                .then(|| format!("{name} was counted for {percent} % of the time, and {outcome}"))
        };
        self.events.iter().enumerate().filter_map(note).collect()
    }
}
