//! GPU drivers. A folder holds all that the recorder knows of one, and [`DRIVERS`] has its row.

pub mod amdgpu;
pub mod i915;
pub mod shared;
mod virtio;
mod xe;

use std::path::Path;

use gputrace_correlate::{IoctlDecoder, QuirkTable, Quirks};
use gputrace_counters::Counter;
use gputrace_counters::oa::Platform;

use self::shared::Feature;
use crate::devices::Device;
use crate::sources::Source;
use gputrace_ebpf::program::Program;

pub static DRIVERS: [&Driver; 4] = [&amdgpu::DRIVER, &i915::DRIVER, &xe::DRIVER, &virtio::DRIVER];

pub const QUIRKS: QuirkTable = QuirkTable(|name| &named(name).quirks);

type MakeDecoder = fn(&[Device]) -> Box<dyn IoctlDecoder>;

pub struct Driver {
    /// The name of its kernel module.
    pub name: &'static str,
    /// Drivers that sysfs may show in its place.
    pub transports: &'static [&'static str],
    /// How the names of its devices begin that are parts of a GPU, and have DRM cards of their own.
    pub partitions: Option<&'static str>,
    /// A BTF type that only its module defines.
    pub loaded_if: &'static str,
    /// The first of them records its jobs.
    pub sources: &'static [Source],
    /// The programs that run for each of a program's jobs.
    pub job_programs: &'static [Program],
    /// That source tells a program's jobs from the driver's own.
    pub marks_user_jobs: bool,
    /// Its hooks in the sources `gpu-wait`, `gpu-memory` and `gpu-trouble`.
    pub waits: &'static [Feature],
    pub memory: &'static [Feature],
    pub trouble: &'static [Feature],
    pub quirks: Quirks,
    pub ioctls: Option<MakeDecoder>,
    /// Reads its own events in an imported capture.
    pub ftrace: crate::ftrace::Parser,
    /// A device's counters, given the root of sysfs. It must not wake the GPU.
    pub sensors: fn(&Path, &Device) -> Vec<Counter>,
    pub oa_platform: fn(&Device) -> Option<Platform>,
    /// Whether `gpu.busy` includes the work of the engine with this name.
    pub counts_as_busy: fn(&str) -> bool,
    /// ROCm runs on it, with KFD's queues and the SMI libraries.
    pub has_rocm: bool,
    /// Reading a client's fdinfo wakes the GPU.
    pub fdinfo_wakes: bool,
    /// fdinfo leaves an engine out until the client has used it.
    pub fdinfo_omits_idle_engines: bool,
}

impl Driver {
    /// Any driver without a row. Its jobs are recorded if it uses the DRM scheduler.
    const GENERIC: Self = Self {
        name: "",
        transports: &[],
        partitions: None,
        loaded_if: "",
        sources: &[],
        job_programs: &[Program::JobQueue, Program::JobRun, Program::JobDone],
        marks_user_jobs: false,
        waits: &[],
        memory: &[],
        trouble: &[],
        quirks: Quirks::NONE,
        ioctls: None,
        ftrace: |_, _| Ok(None),
        sensors: |_, _| Vec::new(),
        oa_platform: |_| None,
        counts_as_busy: |_| true,
        has_rocm: false,
        fdinfo_wakes: false,
        fdinfo_omits_idle_engines: false,
    };
}

pub fn named(name: &str) -> &'static Driver {
    let found = DRIVERS.iter().find(|driver| driver.name == name);
    found.map_or(&Driver::GENERIC, |driver| driver)
}

/// The names are formats from `xe_exec_queue_assign_name` and `execlists_create_virtual`.
#[test]
fn queues_are_shown_on_their_engine_class() {
    let shown = |driver, queue| {
        let quirks = &named(driver).quirks;
        (
            (quirks.engine_name)(queue),
            (quirks.is_load_balanced)(queue),
        )
    };
    assert_eq!(shown("xe", "rcs13"), ("rcs", false));
    assert_eq!(shown("i915", "v1x2"), ("vcs", true));
    assert_eq!(shown("i915", "vcs1"), ("vcs1", false));
    assert_eq!(shown("amdgpu", "sdma0"), ("sdma0", false));
}
