//! A GPU driver's perf PMU: engine time, clocks, RC6 and interrupts.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result};
use gputrace_counters::formula::Formula;
use gputrace_counters::{Counter, Origin, PmuEvent};
use perf_event_open_sys::bindings::{PERF_FORMAT_TOTAL_TIME_ENABLED, perf_event_attr};

use super::perf::Pmu;
use crate::kernel::perf;

pub struct OpenEvent {
    files: Vec<File>,
    enabled_ns: u64,
}

impl OpenEvent {
    pub fn open(event: &PmuEvent) -> Result<Self> {
        let open = |&config| {
            let attributes = perf_event_attr {
                type_: event.pmu_type,
                config,
                read_format: PERF_FORMAT_TOTAL_TIME_ENABLED.into(),
                ..Default::default()
            };
            perf::open_on_cpu(attributes, event.cpu)
        };
        let first = open(&event.configs[0])
            .context("cannot open the GPU's PMU, which needs root or CAP_PERFMON")?;
        let others = event.configs[1..].iter().flat_map(open);
        Ok(Self {
            files: [first].into_iter().chain(others).collect(),
            enabled_ns: 0,
        })
    }

    /// The total, and the time since the last call. The kernel takes both at one moment, which a
    /// clock read here would miss by however long this thread was preempted.
    pub fn read(&mut self) -> Result<(u64, u64)> {
        let (mut total, before) = (0, self.enabled_ns);
        for file in &mut self.files {
            let mut words = [0u64; 2];
            file.read_exact(bytemuck::bytes_of_mut(&mut words))
                .context("cannot read the GPU's PMU")?;
            (total, self.enabled_ns) = (total + words[0], words[1]);
        }
        Ok((total, self.enabled_ns.saturating_sub(before)))
    }
}

/// Collects a PMU's events, and adds a load for each engine and for the whole GPU.
#[derive(Default)]
pub struct Builder {
    pub counters: Vec<Counter>,
    /// Each engine's name, and the formula of its load.
    pub engines: Vec<(String, String)>,
}

impl Builder {
    pub fn add_event(
        &mut self,
        pmu: &Pmu,
        name: &str,
        unit: &str,
        configs: Vec<u64>,
        holds_awake: bool,
    ) {
        let origin = Origin::Pmu(PmuEvent {
            pmu_type: pmu.pmu_type,
            cpu: pmu.cpu(),
            configs,
            holds_awake,
        });
        let description = "A running total from the driver's PMU";
        self.counters.push(Counter::new(
            &format!("pmu.{name}"),
            unit,
            description,
            origin,
        ));
    }

    pub fn finish(mut self) -> Vec<Counter> {
        let mut add_load = |name: &str, description: &str, formula: String| {
            let formula = Formula::infix(&formula).ok();
            self.counters
                .extend(formula.map(|f| Counter::derived(name, "%", description, f)));
        };
        let mut loads = Vec::new();
        for (engine, load) in &self.engines {
            let name = format!("gpu.engine.{engine}.busy");
            add_load(
                &name,
                &format!("Load of the {engine} engine"),
                format!("min({load}, 100)"),
            );
            loads.push(name);
        }
        if !loads.is_empty() {
            add_load(
                "gpu.busy",
                "Load of the busiest engine",
                format!("max({})", loads.join(", ")),
            );
        }
        self.counters
    }
}
