//! xe's sysfs files and its PMU. The GPU stays awake for as long as one of its events is open.

use std::path::{Path, PathBuf};

use gputrace_counters::Counter;

use crate::devices::{Device, sysfs};
use crate::drivers::shared::intel::GtFiles;
use crate::sensors::perf::Pmu;
use crate::sensors::pmu::Builder;

/// In the order of xe's class numbers.
const CLASSES: [&str; 5] = ["rcs", "bcs", "vcs", "vecs", "ccs"];
const MAX_INSTANCES: u64 = 9;

const GT_FILES: GtFiles = GtFiles {
    actual_clock: "freq0/act_freq",
    requested_clock: "freq0/cur_freq",
    max_clock: "freq0/max_freq",
    idle_time: "gtidle/idle_residency_ms",
    throttle_reason: "freq0/throttle/reason",
};

pub fn counters(sysfs_root: &Path, device: &Device) -> Vec<Counter> {
    let mut builder = Builder::default();
    for (gt, folder) in gts(device) {
        builder.counters.extend(GT_FILES.counters(gt, &folder));
    }
    if let Some(pmu) = Pmu::of_gpu(sysfs_root, device) {
        add_events(&mut builder, &pmu, device);
    }
    builder.finish()
}

/// The number and folder of each GT.
fn gts(device: &Device) -> Vec<(u32, PathBuf)> {
    let tiles = sysfs::numbered(&device.parent(), "tile", "");
    let gts = |(_, tile): (u32, PathBuf)| sysfs::numbered(&tile, "gt", "");
    tiles.into_iter().flat_map(gts).collect()
}

fn add_events(builder: &mut Builder, pmu: &Pmu, device: &Device) {
    let field = |name, value| pmu.encode(name, value).unwrap_or(0);
    let events = pmu.events();
    let (by_engine, by_gt): (Vec<_>, Vec<_>) = events
        .iter()
        .partition(|event| event.0.starts_with("engine-"));
    for (gt, folder) in gts(device) {
        let in_gt = field("gt", gt.into());
        for (name, config, unit) in &by_gt {
            let name = format!(
                "gt{gt}_{}",
                name.trim_start_matches("gt-").replace('-', "_")
            );
            builder.add_event(pmu, &name, unit, vec![config | in_gt], true);
        }
        for (number, class) in (0..).zip(CLASSES) {
            let seen = builder.engines.iter().any(|(engine, _)| engine == class);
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
                let instances = (0..MAX_INSTANCES).map(|n| config | field("engine_instance", n));
                let name = name.replace("engine", &engine).replace('-', "_");
                builder.add_event(pmu, &name, unit, instances.collect(), true);
            }
            let load =
                format!("100 * delta(pmu.{engine}_active_ticks) / delta(pmu.{engine}_total_ticks)");
            builder.engines.push((engine, load));
        }
    }
}

#[cfg(test)]
mod tests {
    use gputrace_counters::Origin;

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
