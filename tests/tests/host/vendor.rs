//! Vendor libraries: Debian's ROCm SMI, and stand-ins that are compiled against the real headers.

use std::fs;
use std::process::Command;

use gputrace_tests::{compile, gputrace};
use serde_json::{Value, json};
use tempfile::TempDir;
use xtask::{command::output, setup};

fn stand_in(name: &str, flag: &str) -> String {
    let headers = format!("-isystem{}/usr/include", setup::smi().unwrap().display());
    let source = format!("vendor/{name}.c");
    let library = compile(name, &[&source], &["-shared", "-fPIC", &headers, flag]);
    format!("--library={name}={}", library.display())
}

/// A sysfs folder with one GPU, whose own sensor says that it is 40 % busy.
fn machine() -> TempDir {
    let root = TempDir::new().unwrap();
    let device = root.path().join("class/drm/card0/device");
    fs::create_dir_all(&device).unwrap();
    fs::write(
        device.join("uevent"),
        "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:2f:00.0\n",
    )
    .unwrap();
    fs::write(device.join("gpu_busy_percent"), "40\n").unwrap();
    root
}

/// Each sample's counters, and the messages.
fn sample(command: &mut Command, names: &str, count: &str) -> (Vec<Value>, String) {
    let root = machine();
    command.args([
        "counters", "sample", names, "--json", "-i", "10ms", "-n", count, "--sysfs",
    ]);
    let result = command.arg(root.path()).output().unwrap();
    assert!(result.status.success(), "{result:?}");
    let lines = String::from_utf8(result.stdout).unwrap();
    let counters = |line| serde_json::from_str::<Value>(line).unwrap()["counters"].take();
    (
        lines.lines().map(counters).collect(),
        String::from_utf8(result.stderr).unwrap(),
    )
}

/// The host has no GPU to test.
#[test]
#[ignore = "needs root and set-up"]
fn a_closed_pipe_leaves_doctors_status_as_it_is() {
    for (arguments, status) in [(&[][..], 0), (&["--self-test"], 1)] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut doctor = Command::new(gputrace());
        let ended = doctor.arg("doctor").args(arguments).stdout(closed).output();
        assert_eq!(ended.unwrap().status.code(), Some(status), "{arguments:?}");
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn doctor_names_a_real_library_a_missing_symbol_a_version_and_no_library() {
    let real = setup::smi().unwrap().join("usr/lib/librocm_smi64.so.1.0");
    let mut doctor = Command::new(gputrace());
    doctor.args(["doctor", "--json", "--library=rocm-smi=/no/such.so"]);
    doctor.args([
        stand_in("amd-smi", "-DLACKS_ONE"),
        stand_in("rocprofiler-sdk", "-DNOTHING"),
    ]);
    doctor.env("ROCM_PATH", setup::smi().unwrap().join("usr"));
    let findings: Value = serde_json::from_str(&output(&mut doctor).unwrap()).unwrap();
    let [rocm, amd, old, sdk] = [0, 1, 2, 3].map(|index| &findings["libraries"][index]);
    let says =
        |line: &Value, words: &str| assert!(line.as_str().unwrap().contains(words), "{findings:#}");
    says(
        &rocm["notes"][0],
        real.canonicalize().unwrap().to_str().unwrap(),
    );
    says(&rocm["notes"][1], "/no/such.so: cannot open");
    says(&amd["reason"], "amd-smi lacks amdsmi_get_energy_count");
    says(&old["reason"], "librocprofiler64.so is not installed");
    says(&sdk["notes"][0], "version 1.2.3");
    assert_eq!(
        [rocm, amd, old, sdk].map(|library| library["available"] == true),
        [true, false, false, true]
    );
}

#[test]
#[ignore = "needs root and set-up"]
fn readings_join_the_catalogue_in_its_units_and_the_library_is_shut_down() {
    let witness = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(gputrace());
    command.args(["rocm-smi", "amd-smi"].map(|name| stand_in(name, "-DNOTHING")));
    let (samples, _) = sample(
        command.env("REMOVE_AT_SHUT_DOWN", witness.path()),
        "*_smi.*",
        "1",
    );
    let expected = json!({
        "rocm_smi.busy": 61, "rocm_smi.memory.busy": 17,
        "rocm_smi.memory.used": 5u64 << 30, "rocm_smi.memory.total": 8u64 << 30,
        "rocm_smi.temperature": 54.5, "rocm_smi.temperature.hotspot": 71.0, "rocm_smi.temperature.memory": null,
        "rocm_smi.power": 212.5, "rocm_smi.energy": 61.0,
        "amd_smi.busy": 62, "amd_smi.memory.busy": 18, "amd_smi.video.busy": null,
        "amd_smi.memory.used": 6u64 << 30, "amd_smi.memory.total": 8u64 << 30,
        "amd_smi.temperature": 55.0, "amd_smi.temperature.hotspot": 72.0, "amd_smi.temperature.memory": 66.0,
        "amd_smi.power": 0.0, "amd_smi.energy": 122.0,
    });
    assert_eq!(samples, [expected]);
    assert!(!witness.path().exists());
}

#[test]
#[ignore = "needs root and set-up"]
fn a_library_that_crashes_or_hangs_costs_only_its_own_readings() {
    for (function, message) in [("abort", "crashed (signal: 6"), ("pause", "hangs")] {
        let mut command = Command::new(gputrace());
        command.arg(stand_in("rocm-smi", &format!("-DMISBEHAVE={function}")));
        let (samples, messages) = sample(&mut command, "gpu.busy,rocm_smi.busy", "3");
        assert_eq!(samples[2], json!({"gpu.busy": 40, "rocm_smi.busy": null}));
        assert!(
            messages.contains(&format!("rocm-smi: the library {message}")),
            "{messages}"
        );
    }
}
