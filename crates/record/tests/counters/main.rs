//! The readers and decoders of `devices` and `counters`, against data from real hardware and
//! against made-up sysfs and procfs trees.

mod clients;
mod formulas;
mod ibs;
mod oa;
mod sleep;

use std::path::PathBuf;

use gputrace_record::sensors::{Catalogue, Sampler};
use gputrace_testing::{seeded, shared_data};
use gputrace_trace::{Nanos, Time};

const SECOND: u64 = 1_000_000_000;

/// A made-up machine, with `sys` and `proc` folders.
struct Machine(tempfile::TempDir);

impl Machine {
    /// GPU N is `cardN` and `renderD(128+N)`, in PCI slot `0000:0N:00.0`.
    fn with_gpus(drivers: &[&str]) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for (card, driver) in drivers.iter().enumerate() {
            let uevent = format!("DRIVER={driver}\nPCI_SLOT_NAME=0000:0{card}:00.0\n");
            machine.set(card, "uevent", uevent);
            machine.set(card, &format!("drm/renderD{}/dev", 128 + card), "");
        }
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Writes a file of a GPU's `device` folder.
    fn set(&self, card: usize, file: &str, contents: impl AsRef<[u8]>) {
        self.write(&format!("sys/class/drm/card{card}/device/{file}"), contents);
    }

    fn open(&self, pid: u32, fd: u32, target: &str, fdinfo: &str) {
        self.write(&format!("proc/{pid}/fdinfo/{fd}"), fdinfo);
        let link = self.path(&format!("proc/{pid}/fd/{fd}"));
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        if !link.is_symlink() {
            std::os::unix::fs::symlink(target, link).unwrap();
        }
    }

    /// Opens, or updates, a DRM client. `lines` are `key: value` without `drm-`, split by commas.
    fn client(&self, (pid, fd): (u32, u32), card: usize, id: u32, lines: &str) {
        let driver = &gputrace_record::devices::discover(&self.path("sys"))[card].driver;
        let head = format!("driver: {driver}, pdev: 0000:0{card}:00.0, client-id: {id}, {lines}");
        let text: String = head
            .split(", ")
            .map(|line| format!("drm-{line}\n"))
            .collect();
        self.open(pid, fd, &format!("/dev/dri/renderD{}", 128 + card), &text);
    }
}

#[test]
fn an_i915_card_without_folders_for_its_gts_has_a_clock() {
    let machine = Machine::with_gpus(&["i915"]);
    machine.write("sys/class/drm/card0/gt_act_freq_mhz", "450");
    machine.write("sys/class/drm/card0/gt_cur_freq_mhz", "300");
    let catalogue = Catalogue::discover(&machine.path("sys"), &[]).unwrap();
    let chosen = catalogue
        .select(&["gpu.clock"], |_| Ok(()))
        .unwrap()
        .remove(0);
    let readings = Sampler::new(chosen, Nanos(SECOND))
        .unwrap()
        .sample(Time(SECOND));
    assert_eq!(readings[0].value.as_f64(), 450.0);
}
