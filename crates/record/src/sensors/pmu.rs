//! The perf PMUs of i915 and xe: engine time, clocks, RC6 and interrupts.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use gputrace_counters::formula::Formula;
use gputrace_counters::{Counter, Origin, PmuEvent};
use perf_event_open_sys::bindings::{PERF_FORMAT_TOTAL_TIME_ENABLED, perf_event_attr};

use super::files;
use super::perf::Pmu;
use crate::devices::Device;
use crate::kernel::perf;

/// Where Intel's integrated GPU always sits. Its i915 PMU has no address in its name.
const INTEGRATED: &str = "0000:00:02.0";
/// In the order of xe's class numbers.
const XE_CLASSES: [&str; 5] = ["rcs", "bcs", "vcs", "vecs", "ccs"];
const XE_MAX_INSTANCES: u64 = 9;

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

/// The PMU's events, then a load for each engine and for the whole GPU.
pub fn counters(sysfs_root: &Path, device: &Device) -> Vec<Counter> {
    let name = format!("{}_{}", device.driver, device.bus_id.replace(':', "_"));
    let integrated = || Pmu::find(sysfs_root, "i915").filter(|_| device.bus_id == INTEGRATED);
    let mut builder = Builder::default();
    match (&*device.driver, Pmu::find(sysfs_root, &name)) {
        ("i915", pmu) => pmu.or_else(integrated).inspect(|pmu| builder.add_i915(pmu)),
        ("xe", pmu) => pmu.inspect(|pmu| builder.add_xe(pmu, device)),
        _ => None,
    };
    builder.finish()
}

#[derive(Default)]
struct Builder {
    counters: Vec<Counter>,
    /// Each engine's name, and the formula of its load.
    engines: Vec<(String, String)>,
}

impl Builder {
    fn add_i915(&mut self, pmu: &Pmu) {
        for (name, config, unit) in pmu.events() {
            let name = name.replace('-', "_");
            if let Some(engine) = name.strip_suffix("_busy") {
                let load = format!("rate(pmu.{name}) / 1e7");
                self.engines.push((engine.to_owned(), load));
            }
            let unit = if unit == "M" { "MHz·s" } else { &unit };
            self.add_event(pmu, &name, unit, vec![config], false);
        }
    }

    fn add_xe(&mut self, pmu: &Pmu, device: &Device) {
        let field = |name, value| pmu.encode(name, value).unwrap_or(0);
        let events = pmu.events();
        let (by_engine, by_gt): (Vec<_>, Vec<_>) = events
            .iter()
            .partition(|event| event.0.starts_with("engine-"));
        for (gt, folder) in files::xe_gts(device) {
            let in_gt = field("gt", gt.into());
            for (name, config, unit) in &by_gt {
                let name = format!(
                    "gt{gt}_{}",
                    name.trim_start_matches("gt-").replace('-', "_")
                );
                self.add_event(pmu, &name, unit, vec![config | in_gt], true);
            }
            for (number, class) in (0..).zip(XE_CLASSES) {
                let seen = self.engines.iter().any(|(engine, _)| engine == class);
                if by_engine.is_empty() || !folder.join("engines").join(class).exists() {
                    continue;
                }
                let engine = if seen {
                    format!("gt{gt}_{class}")
                } else {
                    class.to_owned()
                };
                for (name, config, unit) in &by_engine {
                    let config = config | in_gt | field("engine_class", number);
                    let instances =
                        (0..XE_MAX_INSTANCES).map(|n| config | field("engine_instance", n));
                    let name = name.replace("engine", &engine).replace('-', "_");
                    self.add_event(pmu, &name, unit, instances.collect(), true);
                }
                let load = format!(
                    "100 * delta(pmu.{engine}_active_ticks) / delta(pmu.{engine}_total_ticks)"
                );
                self.engines.push((engine, load));
            }
        }
    }

    fn add_event(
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

    fn finish(mut self) -> Vec<Counter> {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The files are those of the kernel's `xe_pmu.c`, and so are the expected bit positions.
    #[test]
    fn an_xe_event_is_addressed_by_gt_class_and_instance() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write(
            "class/drm/card0/device/uevent",
            "DRIVER=xe\nPCI_SLOT_NAME=0000:03:00.0",
        );
        write(
            "class/drm/card0/device/tile0/gt1/engines/vcs/job_timeout_ms",
            "1",
        );
        for (file, text) in [
            ("type", "23"),
            ("cpumask", "2-3"),
            ("format/event", "config:0-11"),
            ("format/engine_instance", "config:12-19"),
            ("format/engine_class", "config:20-27"),
            ("format/gt", "config:60-63"),
            ("events/gt-c6-residency", "event=0x01"),
            ("events/gt-c6-residency.unit", "ms"),
            ("events/engine-active-ticks", "event=0x02"),
            ("events/engine-total-ticks", "event=0x03"),
        ] {
            write(
                &format!("bus/event_source/devices/xe_0000_03_00.0/{file}"),
                text,
            );
        }
        let counters = counters(root.path(), &crate::devices::discover(root.path())[0]);

        let names: Vec<_> = counters.iter().map(|c| (&*c.name, &*c.unit)).collect();
        let expected = [
            ("pmu.gt1_c6_residency", "ms"),
            ("pmu.vcs_active_ticks", ""),
            ("pmu.vcs_total_ticks", ""),
            ("gpu.engine.vcs.busy", "%"),
            ("gpu.busy", "%"),
        ];
        assert_eq!(names, expected);
        let Origin::Pmu(event) = &counters[2].origin else {
            panic!("not a PMU event");
        };
        assert_eq!((event.pmu_type, event.cpu), (23, 2));
        assert_eq!(
            event.configs[..2],
            [0x1000_0000_0020_0003, 0x1000_0000_0020_1003]
        );
    }
}
