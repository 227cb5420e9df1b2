//! amdgpu's sysfs files and its `gpu_metrics` table.

use std::path::Path;

use gputrace_counters::{Counter, gpu_metrics};

use crate::devices::Device;
use crate::devices::power::Gate;
use crate::sensors::files;

/// File name, unit and description. `pcie_bw` is left out, as each read of it sleeps a second.
const FILES: [(&str, &str, &str); 9] = [
    ("gpu_busy_percent", "%", "Load of the graphics engine"),
    ("mem_busy_percent", "%", "Load of the memory controller"),
    ("vcn_busy_percent", "%", "Load of the video engine"),
    ("mem_info_vram_used", "bytes", "VRAM in use"),
    ("mem_info_vram_total", "bytes", "Size of VRAM"),
    ("mem_info_vis_vram_used", "bytes", "CPU-visible VRAM in use"),
    (
        "mem_info_vis_vram_total",
        "bytes",
        "Size of CPU-visible VRAM",
    ),
    ("mem_info_gtt_used", "bytes", "GTT in use"),
    ("mem_info_gtt_total", "bytes", "Size of GTT"),
];

pub fn counters(_: &Path, device: &Device) -> Vec<Counter> {
    let counter = |(file, unit, description): (&str, _, _)| {
        let sensor = gputrace_counters::SysfsFile {
            path: device.parent().join(file),
            divisor: 1,
            wakes: !file.starts_with("mem_info_"),
        };
        files::counter(sensor, &format!("amdgpu.{file}"), unit, description)
    };
    let mut counters: Vec<_> = FILES.into_iter().filter_map(counter).collect();
    let table = device.parent().join("gpu_metrics");
    if table.exists() {
        counters.extend(match Gate::of(device).is_asleep() {
            true => gpu_metrics::every_counter(),
            false => gpu_metrics::Table::read(&table).map_or_else(
                |error| {
                    log::warn!("{}: {error:#}", table.display());
                    Vec::new()
                },
                |table| table.counters(),
            ),
        });
    }
    counters
}
