//! i915's sysfs files, its PMU and its OA unit.

use std::path::Path;

use gputrace_counters::{Counter, oa};

use crate::devices::{Device, sysfs};
use crate::drivers::shared::intel::GtFiles;
use crate::sensors::perf::Pmu;
use crate::sensors::pmu::Builder;

/// Where Intel's integrated GPU always sits. Its i915 PMU has no address in its name.
const INTEGRATED: &str = "0000:00:02.0";

const GT_FILES: GtFiles = GtFiles {
    actual_clock: "rps_act_freq_mhz",
    requested_clock: "rps_cur_freq_mhz",
    max_clock: "rps_max_freq_mhz",
    idle_time: "rc6_residency_ms",
    throttle_reason: "throttle_reason",
};

/// The first GT's files, as the card's own folder has them on every kernel.
const CARD_FILES: GtFiles = GtFiles {
    actual_clock: "gt_act_freq_mhz",
    requested_clock: "gt_cur_freq_mhz",
    max_clock: "gt_max_freq_mhz",
    idle_time: "power/rc6_residency_ms",
    ..GT_FILES
};

pub fn counters(sysfs_root: &Path, device: &Device) -> Vec<Counter> {
    let mut builder = Builder::default();
    for (gt, folder) in sysfs::numbered(&device.path.join("gt"), "gt", "") {
        builder.counters.extend(GT_FILES.counters(gt, &folder));
    }
    if builder.counters.is_empty() {
        builder.counters = CARD_FILES.counters(0, &device.path);
    }
    let integrated = || Pmu::find(sysfs_root, "i915").filter(|_| device.bus_id == INTEGRATED);
    if let Some(pmu) = Pmu::of_gpu(sysfs_root, device).or_else(integrated) {
        add_events(&mut builder, &pmu);
    }
    let mut counters = builder.finish();
    if let Some(platform) = super::oa::platform(device) {
        counters.extend(oa::counters(platform.generation));
    }
    counters
}

fn add_events(builder: &mut Builder, pmu: &Pmu) {
    for (name, config, unit) in pmu.events() {
        let name = name.replace('-', "_");
        if let Some(engine) = name.strip_suffix("_busy") {
            let load = format!("rate(pmu.{name}) / 1e7");
            builder.engines.push((engine.to_owned(), load));
        }
        let unit = if unit == "M" { "MHz·s" } else { &unit };
        // An open event does not keep the GPU awake.
        builder.add_event(pmu, &name, unit, vec![config], false);
    }
}
