//! `doctor --self-test`: traces whatever the GPUs are doing, and compares the time that their jobs
//! took with the load that the hardware reports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gputrace_analysis::summary::{Options, Snapshot, Summary, snapshot};
use gputrace_record::drivers::{self, amdgpu::kfd::Kfd};
use gputrace_record::kernel::privileges;
use gputrace_record::sensors::Catalogue;
use gputrace_record::sources::{Role, Sched, Settings};
use gputrace_record::tracer::{Prepared, Target};
use gputrace_trace::text::printable;
use gputrace_trace::{Item, Job, Nanos, Sink, SourceName, Time};
use serde::Serialize;

use crate::cli::say;

const LENGTH: Duration = Duration::from_secs(3);
/// In a recording it comes from amdgpu's firmware or from Intel's PMU, never from fdinfo or jobs.
const HARDWARE_LOAD: &str = "gpu.busy";
/// amdgpu's figure is of the moment, so it is read often, and off the beat of frames.
const READING_INTERVAL: Duration = Duration::from_millis(11);
/// A job that starts sooner may well have been submitted before the recording.
const WARM_UP: Nanos = Nanos::secs(1);
/// In points. Below it a GPU counts as idle.
const TOLERANCE: f64 = 5.0;

#[derive(Serialize)]
pub struct SelfTest {
    duration_ns: Nanos,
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
    #[serde(flatten)]
    gaps: Gaps,
    /// Hooks that run for every job of its driver, and that never ran although the GPU was busy.
    missed_hooks: BTreeSet<String>,
}

/// What the records of a GPU's jobs lacked.
#[derive(Clone, Copy, Default, Serialize)]
struct Gaps {
    /// The jobs that were well inside the recording.
    checked_jobs: u64,
    without_submission: u64,
    without_hand_over: u64,
    /// Those that a dependency held back.
    dependent_jobs: u64,
    without_dependency_name: u64,
}

impl Gaps {
    fn add(&mut self, job: &Job) {
        self.checked_jobs += 1;
        self.without_submission += u64::from(job.submitted.is_none());
        self.without_hand_over += u64::from(job.handed.is_none());
        self.dependent_jobs += u64::from(job.ready.is_some());
        self.without_dependency_name += u64::from(job.ready.is_some() && job.depends_on.is_none());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Agrees,
    Differs,
    Idle,
    NoReference,
    /// ROCm's queues bypass the kernel, so the hardware can be busy without a job.
    UserModeQueues,
}

impl SelfTest {
    pub async fn run() -> Result<Self> {
        let mut settings = Settings {
            sched: Sched::None,
            call_graph: "none".parse().map_err(anyhow::Error::msg)?,
            ..Settings::default()
        };
        settings.counters.counter_interval = READING_INTERVAL;
        // The default counters leave it out where reading it keeps the GPU awake, as on xe.
        settings.counters.names = load_counters(Path::new("/sys"))?;
        let prepared = Prepared::with(&settings, |source| {
            matches!(source.role, Role::Required | Role::Jobs) || source.is(&SourceName::Sensors)
        })?;
        ensure!(!prepared.devices.is_empty(), "there is no GPU to test");
        let (kfd, gpus) = (Kfd::of(&prepared.devices), prepared.devices.clone());
        let mut computing = kfd.clients();
        let (sender, results) = mpsc::channel();
        let sink = Box::new(Summarising {
            summary: Some(Summary::new(Options::default())),
            gaps: BTreeMap::new(),
            sender,
        });
        // Every process's jobs are traced even when none is a target.
        let tracer = prepared.start(&Target::Processes(Vec::new()), String::new(), sink)?;
        privileges::keep_only(tracer.capabilities())?;
        say(format!("tracing the GPUs for {} s", LENGTH.as_secs()));
        tokio::time::sleep(LENGTH).await;
        computing.extend(kfd.clients());
        let outcome = tracer.finish()?;
        let (snapshot, gaps) = results.try_recv().context("the recording has no end")?;
        let compare = |device: &snapshot::Device| {
            let computes = computing
                .iter()
                .any(|client| gpus[client.device].bus_id == device.bus_id);
            let mut comparison = Comparison::new(&snapshot, device, computes);
            comparison.gaps = gaps.get(&device.bus_id).copied().unwrap_or_default();
            if comparison.jobs > 0 || comparison.verdict == Verdict::Differs {
                let expected = drivers::named(&device.driver).job_programs;
                let missed = outcome
                    .silent_programs
                    .iter()
                    .filter(|hook| expected.contains(&hook.program));
                comparison.missed_hooks = missed.map(|hook| hook.name().into()).collect();
            }
            comparison
        };
        Ok(Self {
            gpus: snapshot.devices.iter().map(compare).collect(),
            duration_ns: snapshot.duration_ns,
            lost: snapshot.lost,
            silent_hooks: outcome.silent_hooks,
        })
    }

    /// A laptop's second GPU may well be idle.
    pub fn has_passed(&self) -> bool {
        let any = |verdict| self.gpus.iter().any(|gpu| gpu.verdict == verdict);
        any(Verdict::Agrees) && !any(Verdict::Differs)
    }
}

/// The hardware's load, if any GPU gives it.
fn load_counters(sysfs_root: &Path) -> Result<Vec<String>> {
    let catalogue = Catalogue::for_names(sysfs_root, &[], &[HARDWARE_LOAD])?;
    let exists = catalogue
        .scopes
        .iter()
        .any(|scope| scope.position(HARDWARE_LOAD).is_some());
    Ok(Vec::from_iter(exists.then(|| HARDWARE_LOAD.into())))
}

impl Comparison {
    fn new(snapshot: &Snapshot, device: &snapshot::Device, computes: bool) -> Self {
        let own = || (snapshot.engines.iter()).filter(|engine| engine.device == device.bus_id);
        let load =
            |engine: &snapshot::Engine| snapshot.percent(engine.busy_ns.unwrap_or(Nanos::ZERO));
        let counts = drivers::named(&device.driver).counts_as_busy;
        let loads = || own().filter(|engine| counts(&engine.name)).map(load);
        let least = loads().fold(0.0, f64::max);
        let most = loads().fold(0.0, |sum, load| sum + load).min(100.0);
        let hardware_percent = device.counters.get(HARDWARE_LOAD).copied();
        let verdict = match hardware_percent {
            _ if most < TOLERANCE && hardware_percent < Some(TOLERANCE) => Verdict::Idle,
            None => Verdict::NoReference,
            Some(load) if (least - TOLERANCE..=most + TOLERANCE).contains(&load) => Verdict::Agrees,
            Some(load) if computes && load > most => Verdict::UserModeQueues,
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
            gaps: Gaps::default(),
            missed_hooks: BTreeSet::new(),
        }
    }
}

impl fmt::Display for SelfTest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "Self-test, {:.1} s", self.duration_ns.as_secs())?;
        for gpu in &self.gpus {
            let verdict = match gpu.verdict {
                Verdict::Agrees => "the trace agrees with the hardware",
                Verdict::Differs => "the trace DIFFERS from the hardware; please report this",
                Verdict::Idle => "too idle to tell; start a game or glmark2, and test again",
                Verdict::UserModeQueues => {
                    "ROCm is using it, and that work has no jobs; stop it, and test again"
                }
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
            let gaps = gpu.gaps;
            for (what, count, among) in [
                ("no submission", gaps.without_submission, gaps.checked_jobs),
                ("no hand-over", gaps.without_hand_over, gaps.checked_jobs),
                (
                    "no named dependency",
                    gaps.without_dependency_name,
                    gaps.dependent_jobs,
                ),
            ] {
                if among > 0 {
                    writeln!(
                        out,
                        "    {what}: {:.1} % of {among} jobs",
                        100.0 * count as f64 / among as f64
                    )?;
                }
            }
            if !gpu.missed_hooks.is_empty() {
                let hooks = Vec::from_iter(gpu.missed_hooks.iter().map(String::as_str));
                writeln!(
                    out,
                    "    should have fired, and did not: {}",
                    hooks.join(", ")
                )?;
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

struct Summarising {
    summary: Option<Summary>,
    /// By GPU.
    gaps: BTreeMap<String, Gaps>,
    sender: Sender<(Snapshot, BTreeMap<String, Gaps>)>,
}

impl Sink for Summarising {
    fn item(&mut self, item: Item) -> Result<()> {
        if let Some(summary) = &mut self.summary {
            summary.add(&item);
            if let Item::Job(job) = &item
                && job.start > summary.session().start + WARM_UP
                && !job.cut.end
            {
                self.gaps
                    .entry(job.engine.device.bus_id.clone())
                    .or_default()
                    .add(job);
            }
        }
        if let Some(summary) = self.summary.take_if(|_| matches!(item, Item::End(_))) {
            self.sender
                .send((summary.finish(), std::mem::take(&mut self.gaps)))?;
        }
        Ok(())
    }

    fn progress(&mut self, _: Time) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use gputrace_trace::Nanos;

    use super::{Verdict::*, *};

    fn verdict(driver: &str, hardware: Option<f64>, loads: &[(&str, u64)]) -> Verdict {
        let engine = |&(name, percent): &(&str, u64)| snapshot::Engine {
            name: name.into(),
            busy_ns: Some(Nanos(percent)),
            ..Default::default()
        };
        let snapshot = Snapshot {
            engines: loads.iter().map(engine).collect(),
            ..Snapshot::empty(Nanos(100))
        };
        let device = snapshot::Device {
            driver: driver.into(),
            counters: BTreeMap::from_iter(hardware.map(|load| (HARDWARE_LOAD.into(), load))),
            ..Default::default()
        };
        Comparison::new(&snapshot, &device, driver == "rocm").verdict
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

    #[test]
    fn rocm_excuses_only_a_load_that_has_no_jobs() {
        assert_eq!(verdict("rocm", Some(80.0), &[]), UserModeQueues);
        assert_eq!(verdict("rocm", Some(20.0), &[("gfx", 80)]), Differs);
    }

    /// The files are those of the kernel's `xe_pmu.c`.
    #[test]
    fn xe_has_a_load_to_compare_with() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write(
            "class/drm/card0/device/uevent",
            "DRIVER=xe\nPCI_SLOT_NAME=gpu",
        );
        assert!(load_counters(root.path()).unwrap().is_empty());
        write(
            "class/drm/card0/device/tile0/gt0/engines/rcs/job_timeout_ms",
            "1",
        );
        for (file, text) in [
            ("type", "23"),
            ("format/event", "config:0-11"),
            ("events/engine-active-ticks", "event=0x02"),
            ("events/engine-total-ticks", "event=0x03"),
        ] {
            write(&format!("bus/event_source/devices/xe_gpu/{file}"), text);
        }
        let catalogue = Catalogue::discover(root.path(), &[]).unwrap();
        let chosen = catalogue
            .select(&load_counters(root.path()).unwrap(), |_| Ok(()))
            .unwrap();
        assert_eq!(
            chosen[0].entries().next().unwrap().counter.name,
            HARDWARE_LOAD
        );
    }
}
