//! Joins what was traced in an interval with what sysfs and procfs say of it.
//!
//! A GPU's load comes from its traced jobs once it has shown one, and otherwise from fdinfo.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gputrace_analysis::summary::snapshot::{Device, Engine, Process, Snapshot};
use gputrace_record::devices::clients::{Engines, ProcessUsage, busiest};
use gputrace_record::devices::power::Power;
use gputrace_trace::{Nanos, Pid, Time};
use serde::Serialize;

use super::readings::Reading;

/// One line of `--json`: the summary, and what only a live view has.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Interval {
    #[serde(flatten)]
    pub summary: Snapshot,
    /// Its end, on the clock of traces and in milliseconds since 1970.
    pub boottime_ns: Time,
    pub unix_ms: u64,
    pub traced: bool,
    /// By `bus_id`.
    pub power: BTreeMap<String, Power>,
    /// Processes whose GPU work neither tracing nor fdinfo sees.
    pub not_measurable: BTreeSet<Pid>,
    /// How many processes this user may not look into.
    pub hidden_processes: usize,
    /// Why a function that was asked for is not, or no longer, timed.
    pub probe_notes: Vec<String>,
    #[serde(skip)]
    pub gpu_users: BTreeSet<Pid>,
    #[serde(skip)]
    pub lost_so_far: BTreeMap<String, u64>,
}

/// What is being watched, and how.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    pub narrowed: bool,
    pub traced: bool,
    pub switches: bool,
    pub waits: bool,
}

impl Interval {
    pub fn new(summary: Snapshot, reading: &Reading, scope: Scope) -> Self {
        let traced_gpus: BTreeSet<_> = summary.engines.iter().map(|e| e.device.clone()).collect();
        let mut interval = Self {
            summary,
            traced: scope.traced,
            hidden_processes: reading.gpus.hidden_processes,
            ..Self::default()
        };
        interval.add_devices(reading, &traced_gpus);
        interval.add_processes(reading, &traced_gpus, scope);
        interval
    }

    fn add_devices(&mut self, reading: &Reading, traced_gpus: &BTreeSet<String>) {
        let summary = &mut self.summary;
        let traced = std::mem::take(&mut summary.devices);
        for status in &reading.gpus.devices {
            let bus_id = &status.device.bus_id;
            let counters = status.counters.iter();
            let mut counters: BTreeMap<_, _> = counters.map(|(n, v)| (n.clone(), v.0)).collect();
            let own = traced
                .iter()
                .find(|device| device.bus_id == *bus_id && traced_gpus.contains(bus_id));
            let busy_ns = own.and_then(|device| device.busy_ns);
            if !traced_gpus.contains(bus_id) {
                let engines = from_fdinfo(bus_id, &status.engines, summary.duration_ns);
                summary.engines.extend(engines);
            } else if (counters.get("gpu.busy")).is_none_or(|&b| b == busiest(&status.engines)) {
                // No sensor gives the load, and traced jobs give it better than fdinfo.
                counters.insert(
                    "gpu.busy".into(),
                    summary.percent(busy_ns.unwrap_or(Nanos::ZERO)),
                );
            }
            self.power.insert(bus_id.clone(), status.power);
            summary.devices.push(Device {
                bus_id: bus_id.clone(),
                name: status.device.name.clone(),
                driver: status.device.driver.clone(),
                busy_ns,
                counters,
                ..Device::default()
            });
        }
    }

    fn add_processes(&mut self, reading: &Reading, traced_gpus: &BTreeSet<String>, scope: Scope) {
        let traced = std::mem::take(&mut self.summary.processes).into_iter();
        // Everyone's jobs are traced; only a target, be it gone by now, has its CPU time traced.
        let wanted =
            |pid, timed: bool| !scope.narrowed || timed || reading.tasks.contains_key(&pid);
        let (replaced, current): (Vec<_>, Vec<_>) = traced
            .filter(|process| wanted(process.pid, process.cpu_ns.is_some()))
            .partition(|process| process.is_replaced);
        let mut processes: BTreeMap<_, _> = current.into_iter().map(|p| (p.pid, p)).collect();
        let with_jobs = processes.values().filter(|p| !p.engines.is_empty());
        self.gpu_users.extend(with_jobs.map(|process| process.pid));

        for usage in (reading.gpus.processes.iter()).filter(|usage| wanted(usage.pid, false)) {
            let process = entry(&mut processes, usage.pid, &usage.name);
            let is_traced = traced_gpus.contains(&usage.bus_id);
            add_client(process, usage, is_traced, self.summary.duration_ns);
            self.gpu_users.insert(usage.pid);
            self.not_measurable
                .extend(usage.uses_kfd.then_some(usage.pid));
        }
        for (&pid, task) in &reading.tasks {
            if scope.narrowed || task.cpu_ns > Some(Nanos::ZERO) || processes.contains_key(&pid) {
                let process = entry(&mut processes, pid, &task.name);
                if !scope.switches {
                    process.cpu_ns = task.cpu_ns;
                }
            }
        }
        for process in processes.values_mut() {
            process.cpu_ns = process.cpu_ns.or(scope.switches.then_some(Nanos::ZERO));
            process.gpu_wait_ns = process.gpu_wait_ns.or(scope.waits.then_some(Nanos::ZERO));
            // Of the whole machine's blocks, only waits for the GPU are traced.
            if !scope.narrowed {
                process.blocked_ns = None;
                (process.threads.iter_mut()).for_each(|thread| thread.blocked_ns = None);
            }
            // The driver's own jobs on its behalf, which have no run time, are not its work.
            let has_own_jobs = match process.gpu_jobs {
                Some(1..) => process.run.is_some(),
                _ => process.gpu_ns > Some(Nanos::ZERO),
            };
            if has_own_jobs {
                self.not_measurable.remove(&process.pid);
            } else if self.not_measurable.contains(&process.pid) {
                (process.gpu_ns, process.gpu_jobs, process.gpu_wait_ns) = (None, None, None);
                process.engines.clear();
            }
        }
        self.summary.processes = processes.into_values().chain(replaced).collect();
        (self.summary.processes)
            .sort_by_key(|p| Reverse((p.gpu_ns.unwrap_or(Nanos::ZERO), p.cpu_ns)));
    }
}

fn entry<'a>(processes: &'a mut BTreeMap<Pid, Process>, pid: Pid, name: &str) -> &'a mut Process {
    processes.entry(pid).or_insert_with(|| Process {
        pid,
        name: name.into(),
        ..Process::default()
    })
}

fn add_client(process: &mut Process, usage: &ProcessUsage, is_traced: bool, duration_ns: Nanos) {
    let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
    process.vram_bytes = sum(process.vram_bytes, usage.vram);
    process.gtt_bytes = sum(process.gtt_bytes, usage.gtt);
    if is_traced {
        process.gpu_ns.get_or_insert(Nanos::ZERO);
        process.gpu_jobs.get_or_insert(0);
    } else if usage.busy.is_some() {
        let engines = from_fdinfo(&usage.bus_id, &usage.engines, duration_ns);
        let busy_ns = engines
            .iter()
            .filter_map(|engine| engine.busy_ns)
            .sum::<Nanos>();
        process.gpu_ns = Some(process.gpu_ns.unwrap_or_default() + busy_ns);
        process.gpu_jobs = process
            .gpu_jobs
            .filter(|&jobs| jobs > 0 || busy_ns == Nanos::ZERO);
        process.engines.extend(engines);
    }
}

fn from_fdinfo(device: &str, shares: &Engines, duration_ns: Nanos) -> Vec<Engine> {
    let engine = |(name, percent): (&String, &f64)| Engine {
        device: device.into(),
        name: name.clone(),
        busy_ns: Some(Nanos(
            (percent / 100.0 * duration_ns.as_f64()).round() as u64
        )),
        ..Engine::default()
    };
    shares.iter().map(engine).collect()
}
