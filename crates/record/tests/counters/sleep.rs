//! Watching neither wakes a suspended GPU nor keeps an idle one awake.

use gputrace_record::devices::power::Power;
use gputrace_record::sensors::{Catalogue, Monitor};
use gputrace_trace::{Nanos, Time};

use crate::{Machine, SECOND};

/// Notices every opening of the files that would wake a real GPU.
struct Tripwire(std::fs::File);

impl Tripwire {
    fn on(machine: &Machine, files: &[&str]) -> Self {
        use std::os::fd::FromRawFd;
        // SAFETY: the call takes no pointer.
        let fd = unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) };
        for file in files {
            let path = std::ffi::CString::new(machine.path(file).to_str().unwrap()).unwrap();
            // SAFETY: `path` ends in NUL and outlives the call.
            assert!(unsafe { libc::inotify_add_watch(fd, path.as_ptr(), libc::IN_OPEN) } >= 0);
        }
        // SAFETY: the descriptor is valid, as the watches were added, and nothing else owns it.
        Self(unsafe { std::fs::File::from_raw_fd(fd) })
    }

    fn tripped(&mut self) -> bool {
        std::io::Read::read(&mut self.0, &mut [0; 4096]).is_ok()
    }
}

fn laptop(driver: &str, status: &str) -> (Machine, Tripwire) {
    let machine = Machine::with_gpus(&[driver]);
    machine.set(0, "power/runtime_status", status);
    machine.set(0, "power/control", "auto");
    machine.set(0, "power/autosuspend_delay_ms", "5000");
    machine.set(0, "hwmon/hwmon3/temp1_input", "41000");
    machine.client((10, 3), 0, 1, "total-vram0: 1 KiB");
    let mut waking = vec!["sys/class/drm/card0/device/hwmon/hwmon3/temp1_input"];
    if driver == "xe" {
        waking.push("proc/10/fdinfo/3");
    } else {
        machine.set(0, "mem_info_vram_used", "4096");
        machine.set(0, "gpu_busy_percent", "0");
        machine.set(
            0,
            "gpu_metrics",
            [[120, 0, 1, 3].as_slice(), &[0; 116]].concat(),
        );
        waking.push("sys/class/drm/card0/device/gpu_busy_percent");
        waking.push("sys/class/drm/card0/device/gpu_metrics");
    }
    let tripwire = Tripwire::on(&machine, &waking);
    (machine, tripwire)
}

fn monitor(machine: &Machine, counters: &str) -> Monitor {
    let catalogue = Catalogue::discover(&machine.path("sys"), &[]).unwrap();
    Monitor::new(
        &catalogue,
        &[counters],
        &machine.path("proc"),
        Nanos(SECOND),
    )
    .unwrap()
}

/// For each second, whether anything was read that restarts the autosuspend timer.
fn touches(
    monitor: &mut Monitor,
    tripwire: &mut Tripwire,
    seconds: std::ops::Range<u64>,
) -> String {
    let touch = |second| {
        monitor.sample(Time(second * SECOND));
        if tripwire.tripped() { 'x' } else { '.' }
    };
    seconds.map(touch).collect()
}

#[test]
fn a_suspended_gpu_is_not_read_until_something_else_wakes_it() {
    for driver in ["amdgpu", "xe"] {
        let (machine, mut tripwire) = laptop(driver, "suspended");
        let mut monitor = monitor(&machine, "default");
        let asleep = monitor.sample(Time(SECOND)).devices.remove(0);
        assert!(!tripwire.tripped(), "{driver}");
        assert_eq!(asleep.power, Power::Asleep);
        assert!(!asleep.counters.contains_key("gpu.temperature"));
        assert_eq!(
            asleep.counters.contains_key("gpu.memory.used"),
            driver == "amdgpu"
        );

        machine.set(0, "power/runtime_status", "active");
        let awake = monitor.sample(Time(2 * SECOND));
        assert!(tripwire.tripped());
        assert_eq!(awake.devices[0].counters["gpu.temperature"].0, 41.0);
        assert_eq!(
            awake.devices[0].counters.contains_key("gpu.throttled"),
            driver == "amdgpu"
        );
        assert_eq!(awake.processes[0].vram, Some(1024));
    }
}

#[test]
fn an_idle_gpu_is_left_alone_for_longer_than_its_autosuspend_delay() {
    for (driver, expected) in [("amdgpu", "xxx......xxx"), ("xe", "xx.......xxx")] {
        let (machine, mut tripwire) = laptop(driver, "active");
        let mut monitor = monitor(&machine, "default");
        let before = touches(&mut monitor, &mut tripwire, 0..5);
        let resting = monitor.sample(Time(4 * SECOND + 1));
        assert_eq!(resting.devices[0].power, Power::Resting);
        assert_eq!(resting.processes[0].vram, Some(1024));
        assert_eq!(
            before + &touches(&mut monitor, &mut tripwire, 5..12),
            expected
        );
    }
}

#[test]
fn a_gpu_that_works_or_drives_a_display_is_read_all_the_time() {
    let (working, _) = laptop("amdgpu", "active");
    working.set(0, "gpu_busy_percent", "30");
    let (lit, _) = laptop("amdgpu", "active");
    lit.write("sys/class/drm/card0/card0-DP-1/dpms", "On");
    lit.write("sys/class/drm/card0/card0-DP-1/enabled", "enabled");
    for machine in [working, lit] {
        let mut monitor = monitor(&machine, "gpu.temperature");
        for second in 0..12 {
            let status = monitor.sample(Time(second * SECOND)).devices.remove(0);
            assert!(status.counters.contains_key("gpu.temperature"));
        }
    }
}

#[test]
fn choosing_a_counter_reads_only_what_it_needs() {
    let (machine, mut tripwire) = laptop("amdgpu", "active");
    let mut monitor = monitor(&machine, "gpu.memory.used");
    tripwire.tripped();
    assert_eq!(touches(&mut monitor, &mut tripwire, 0..2), "..");
}

#[test]
fn intel_load_and_power_come_from_differences() {
    let machine = Machine::with_gpus(&["i915"]);
    machine.set(0, "hwmon/hwmon0/energy1_input", "0");
    let mut monitor = monitor(&machine, "default");
    let mut sample = |second: u64, microjoules: u64| {
        machine.set(0, "hwmon/hwmon0/energy1_input", microjoules.to_string());
        let lines = format!(
            "engine-render: {} ns, engine-copy: {second} ns",
            second * SECOND / 4
        );
        machine.client((10, 3), 0, 1, &lines);
        let counters = monitor
            .sample(Time(second * SECOND))
            .devices
            .remove(0)
            .counters;
        ["gpu.busy", "gpu.power"].map(|name| counters.get(name).map(|value| value.0))
    };
    assert_eq!(sample(1, 5_000_000), [None, None]);
    assert_eq!(sample(3, 65_000_000), [Some(25.0), Some(30.0)]);
    assert_eq!(
        sample(4, 1_000_000),
        [Some(25.0), None],
        "the energy counter restarted"
    );
}
