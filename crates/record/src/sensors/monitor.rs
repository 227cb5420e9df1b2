//! All that can be known of the GPUs without tracing: sensors, and use by process.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use gputrace_counters::SampleType;
use gputrace_trace::{Nanos, Time};

use super::{Catalogue, Sampler};
use crate::devices::Device;
use crate::devices::clients::{self, Clients, Engines, ProcessUsage};
use crate::devices::power::{Gate, Power};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub devices: Vec<DeviceStatus>,
    pub processes: Vec<ProcessUsage>,
    /// How many processes this user may not look into; root would see them.
    pub hidden_processes: usize,
}

#[derive(Clone, Debug)]
pub struct DeviceStatus {
    pub device: Device,
    pub power: Power,
    /// The value and unit of each counter that has a value now.
    pub counters: BTreeMap<String, (f64, String)>,
    /// From fdinfo, summed over the visible processes.
    pub engines: Engines,
}

pub struct Monitor {
    devices: Vec<(Device, Option<Sampler>)>,
    clients: Clients,
}

impl Monitor {
    /// `patterns` choose the counters, as in [`Catalogue::select`]; usually `["default"]`.
    pub fn new(
        catalogue: &Catalogue,
        patterns: &[impl AsRef<str>],
        procfs: &Path,
        interval_ns: Nanos,
    ) -> Result<Self> {
        let mut selections = catalogue.select(patterns, SampleType::without_tracing)?;
        let devices = Vec::from_iter(catalogue.gpus().cloned());
        let with_sampler = |device: &Device| {
            let own = selections
                .iter()
                .position(|s| s.scope.device.as_ref() == Some(device));
            let sampler = own.and_then(|own| Sampler::new(selections.remove(own), interval_ns));
            (device.clone(), sampler)
        };
        Ok(Self {
            clients: Clients::new(procfs, &devices),
            devices: devices.iter().map(with_sampler).collect(),
        })
    }

    /// Shares and rates cover the time since the previous call, so the first call has none.
    /// It blocks for as long as the slowest sensor does. `now_ns` is CLOCK_BOOTTIME.
    pub fn sample(&mut self, now_ns: Time) -> Snapshot {
        let mut statuses: Vec<_> = self
            .devices
            .iter_mut()
            .map(|(d, s)| status(d, s, now_ns))
            .collect();
        let mut usage = self.clients.sample(now_ns);
        for status in &mut statuses {
            if let Some(engines) = usage.engines.remove(&status.device.bus_id) {
                // Intel GPUs have no load sensor that works without root.
                let load = (clients::busiest(&engines), "%".to_owned());
                status.counters.entry("gpu.busy".to_owned()).or_insert(load);
                status.engines = engines;
            }
        }
        Snapshot {
            devices: statuses,
            processes: usage.processes,
            hidden_processes: usage.hidden_processes,
        }
    }
}

fn status(device: &Device, sampler: &mut Option<Sampler>, now_ns: Time) -> DeviceStatus {
    let mut counters = BTreeMap::new();
    let power = match sampler {
        Some(sampler) => {
            sampler.sample(now_ns);
            for (counter, value) in sampler.evaluator.latest() {
                counters.extend(
                    value.map(|v| (counter.name.clone(), (v.as_f64(), counter.unit.clone()))),
                );
            }
            sampler.power
        }
        None if Gate::of(device).is_asleep() => Power::Asleep,
        None => Power::Awake,
    };
    DeviceStatus {
        device: device.clone(),
        power,
        counters,
        engines: Engines::new(),
    }
}
