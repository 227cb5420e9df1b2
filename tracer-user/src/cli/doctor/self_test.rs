//! `doctor --self-test`: traces whatever the GPUs are doing, and compares the time that their jobs
//! took with the load that the hardware reports.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gputrace_analysis::summary::{Options, Snapshot, Summary, snapshot};
use gputrace_record::kernel::privileges;
use gputrace_record::sources::{Role, Sched, Settings};
use gputrace_record::tracer::{Prepared, Target};
use gputrace_trace::text::printable;
use gputrace_trace::{Item, Sink, SourceName};
use serde::Serialize;

use crate::cli::say;

const LENGTH: Duration = Duration::from_secs(3);
/// In a recording it comes from amdgpu's firmware or from Intel's PMU, never from fdinfo or jobs.
const HARDWARE_LOAD: &str = "gpu.busy";
/// amdgpu's figure is of the moment, so it is read often, and off the beat of frames.
const READING_INTERVAL: Duration = Duration::from_millis(11);
/// In points. Below it a GPU counts as idle.
const TOLERANCE: f64 = 5.0;

#[derive(Serialize)]
pub struct SelfTest {
    duration_ns: u64,
    lost: BTreeMap<String, u64>,
    silent_hooks: Vec<String>,
    gpus: Vec<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    bus_id: String,
    driver: String,
    jobs: u64,
    /// Each engine's load.
    engines: BTreeMap<String, f64>,
    /// Engines may run at once or in turn, so their loads give a least and a most.
    traced_percent: [f64; 2],
    hardware_percent: Option<f64>,
    verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Agrees,
    Differs,
    Idle,
    NoReference,
}

impl SelfTest {
    pub async fn run() -> Result<Self> {
        let mut settings = Settings {
            sched: Sched::None,
            call_graph: "none".parse().map_err(anyhow::Error::msg)?,
            ..Settings::default()
        };
        settings.counters.counter_interval = READING_INTERVAL;
        let prepared = Prepared::with(&settings, |source| {
            matches!(source.role, Role::Required | Role::Jobs) || source.is(&SourceName::Sensors)
        })?;
        ensure!(!prepared.devices.is_empty(), "there is no GPU to test");
        let (sender, snapshots) = mpsc::channel();
        let sink = Box::new(Summarising(Some(Summary::new(Options::default())), sender));
        // Every process's jobs are traced even when none is a target.
        let tracer = prepared.start(&Target::Processes(Vec::new()), String::new(), sink)?;
        privileges::keep_only(tracer.capabilities())?;
        say(format!("tracing the GPUs for {} s", LENGTH.as_secs()));
        tokio::time::sleep(LENGTH).await;
        let silent_hooks = tracer.finish()?.silent_hooks;
        let snapshot = snapshots.try_recv().context("the recording has no end")?;
        let compare = |device| Comparison::new(&snapshot, device);
        Ok(Self {
            gpus: snapshot.devices.iter().map(compare).collect(),
            duration_ns: snapshot.duration_ns,
            lost: snapshot.lost,
            silent_hooks,
        })
    }

    /// A laptop's second GPU may well be idle.
    pub fn has_passed(&self) -> bool {
        let any = |verdict| self.gpus.iter().any(|gpu| gpu.verdict == verdict);
        any(Verdict::Agrees) && !any(Verdict::Differs)
    }
}

impl Comparison {
    fn new(snapshot: &Snapshot, device: &snapshot::Device) -> Self {
        let own = || (snapshot.engines.iter()).filter(|engine| engine.device == device.bus_id);
        let load = |engine: &snapshot::Engine| snapshot.percent(engine.busy_ns.unwrap_or(0));
        let counts = gputrace_record::drivers::named(&device.driver).counts_as_busy;
        let loads = || own().filter(|engine| counts(&engine.name)).map(load);
        let least = loads().fold(0.0, f64::max);
        let most = loads().fold(0.0, |sum, load| sum + load).min(100.0);
        let hardware_percent = device.counters.get(HARDWARE_LOAD).copied();
        let verdict = match hardware_percent {
            _ if most < TOLERANCE && hardware_percent < Some(TOLERANCE) => Verdict::Idle,
            None => Verdict::NoReference,
            Some(load) if (least - TOLERANCE..=most + TOLERANCE).contains(&load) => Verdict::Agrees,
            Some(_) => Verdict::Differs,
        };
        Self {
            bus_id: device.bus_id.clone(),
            driver: device.driver.clone(),
            jobs: own().filter_map(|engine| engine.jobs).sum(),
            engines: own().map(|own| (own.name.clone(), load(own))).collect(),
            traced_percent: [least, most],
            hardware_percent,
            verdict,
        }
    }
}

impl fmt::Display for SelfTest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "Self-test, {:.1} s", self.duration_ns as f64 / 1e9)?;
        for gpu in &self.gpus {
            let verdict = match gpu.verdict {
                Verdict::Agrees => "the trace agrees with the hardware",
                Verdict::Differs => "the trace DIFFERS from the hardware; please report this",
                Verdict::Idle => "too idle to tell; start a game or glmark2, and test again",
                Verdict::NoReference => "the hardware gives no load to compare with",
            };
            let name = format!("{} ({})", gpu.bus_id, gpu.driver);
            writeln!(out, "GPU {}: {verdict}", printable(&name))?;
            let hardware = (gpu.hardware_percent).map_or("-".into(), |load| format!("{load:.1} %"));
            let traced = match gpu.traced_percent.map(|load| format!("{load:.1}")) {
                [least, most] if least == most => least,
                [least, most] => format!("{least} to {most}"),
            };
            writeln!(out, "    hardware  {hardware}")?;
            writeln!(out, "    traced    {traced} % in {} jobs", gpu.jobs)?;
            for (engine, load) in &gpu.engines {
                writeln!(out, "      {:7} {load:.1} %", printable(engine))?;
            }
        }
        for (class, count) in &self.lost {
            writeln!(out, "lost {class}: {count}")?;
        }
        if !self.silent_hooks.is_empty() {
            writeln!(out, "never fired: {}", self.silent_hooks.join(", "))?;
        }
        Ok(())
    }
}

struct Summarising(Option<Summary>, Sender<Snapshot>);

impl Sink for Summarising {
    fn item(&mut self, item: Item) -> Result<()> {
        self.0.iter_mut().for_each(|summary| summary.add(&item));
        if let Some(summary) = self.0.take_if(|_| matches!(item, Item::End(_))) {
            self.1.send(summary.finish())?;
        }
        Ok(())
    }

    fn progress(&mut self, _: u64) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn verdict(driver: &str, hardware: Option<f64>, loads: &[(&str, u64)]) -> Verdict {
        let engine = |&(name, percent): &(&str, u64)| snapshot::Engine {
            name: name.into(),
            busy_ns: Some(percent),
            ..Default::default()
        };
        let snapshot = Snapshot {
            engines: loads.iter().map(engine).collect(),
            ..Snapshot::empty(100)
        };
        let device = snapshot::Device {
            driver: driver.into(),
            counters: BTreeMap::from_iter(hardware.map(|load| (HARDWARE_LOAD.into(), load))),
            ..Default::default()
        };
        Comparison::new(&snapshot, &device).verdict
    }

    #[test]
    fn the_hardware_must_fall_between_engines_at_once_and_in_turn() {
        let loads = [("gfx_0.0.0", 40), ("comp_1.0.0", 20), ("sdma0", 90)];
        for (hardware, expected) in [(30., Differs), (36., Agrees), (64., Agrees), (70., Differs)] {
            assert_eq!(verdict("amdgpu", Some(hardware), &loads), expected);
        }
        assert_eq!(verdict("i915", Some(90.0), &[("vcs0", 88)]), Agrees);
    }

    #[test]
    fn nothing_to_compare_is_no_agreement_and_unseen_work_is_a_difference() {
        assert_eq!(verdict("amdgpu", Some(1.0), &[("gfx", 1)]), Idle);
        assert_eq!(verdict("amdgpu", None, &[]), Idle);
        assert_eq!(verdict("amdgpu", None, &[("gfx", 50)]), NoReference);
        assert_eq!(verdict("amdgpu", Some(80.0), &[]), Differs);
    }
}
