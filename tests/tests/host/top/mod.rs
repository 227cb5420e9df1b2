//! `gputrace top`, as a user runs it. Here it traces only with `-p`.

mod figures;
mod hang;
mod metrics;
mod probes;
mod screen;

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use gputrace_tests::{compile, gputrace};
use serde_json::Value;

/// A made-up machine, with `sys` and `proc` folders.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        for folder in ["sys", "proc"] {
            fs::create_dir(machine.path(folder)).unwrap();
        }
        machine
    }

    /// A working GPU with a game and a ROCm program on it, and a suspended one.
    fn laptop(game: &str) -> Self {
        let machine = Self::new();
        for (card, status) in [(0, "active"), (1, "suspended")] {
            machine.gpu(card, "amdgpu", &format!("0000:0{card}:00.0"));
            for (file, value) in [
                ("power/runtime_status", status),
                ("gpu_busy_percent", "37"),
                ("mem_info_vram_used", "1073741824"),
                ("mem_info_vram_total", "8589934592"),
                ("hwmon/hwmon0/temp1_input", "61000"),
                ("hwmon/hwmon0/temp1_label", "edge"),
                ("hwmon/hwmon0/power1_average", "garbage"),
            ] {
                machine.write(&format!("sys/card{card}/device/{file}"), value);
            }
        }
        for (pid, name, mib) in [(10, game, 300), (11, "trainer", 200)] {
            let fdinfo = format!(
                "drm-driver: amdgpu\ndrm-pdev: 0000:00:00.0\ndrm-client-id: {pid}\n\
                 drm-memory-vram: {mib} MiB\ndrm-engine-gfx: 0 ns\n"
            );
            machine.write(&format!("proc/{pid}/comm"), name);
            machine.open(pid, 3, "/dev/dri/renderD128", &fdinfo);
            machine.open(pid, 4, "/dev/dri/renderD128", &fdinfo);
        }
        machine.open(11, 5, "/dev/kfd", "");
        machine
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: &str, contents: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn gpu(&self, card: u32, driver: &str, slot: &str) {
        let uevent = format!("DRIVER={driver}\nPCI_SLOT_NAME={slot}\n");
        self.write(&format!("sys/card{card}/device/uevent"), &uevent);
    }

    fn open(&self, pid: u32, fd: u32, target: &str, fdinfo: &str) {
        self.write(&format!("proc/{pid}/fdinfo/{fd}"), fdinfo);
        fs::create_dir_all(self.path(&format!("proc/{pid}/fd"))).unwrap();
        std::os::unix::fs::symlink(target, self.path(&format!("proc/{pid}/fd/{fd}"))).unwrap();
    }

    fn top(&self, arguments: &str) -> Command {
        let mut command = top(&format!("--sysfs sys --procfs proc {arguments}"));
        command.current_dir(&self.0);
        command
    }
}

fn top(arguments: &str) -> Command {
    let mut command = Command::new(gputrace());
    command.arg("top").args(arguments.split_whitespace());
    command
}

#[track_caller]
fn text(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn intervals(command: &mut Command) -> Vec<Value> {
    let text = text(command.arg("--json"));
    let lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
    lines.collect()
}

/// A child that ends with the test.
struct Running(Child);

impl Running {
    /// Uses a fifth of a CPU, in the function `burn`.
    fn fifth_busy(name: &str) -> Self {
        // Built first, so that the workload does not compete with the compiler.
        gputrace();
        let program = compile("fifth-busy", &["fifth-busy.c"], &[]);
        Self(Command::new(program).arg(name).spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Tries until `attempt` succeeds, and otherwise panics with what it last saw.
#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(seen) if Instant::now() > deadline => panic!("{seen}"),
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}
