//! The emulator's process.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Gpu, Guest};
use crate::apt::{Archive, Suite};
use crate::cache;
use crate::command::not_started;

/// `oops=panic panic=-1` ends a broken guest at once. The emulated CPUs share the host's time
/// stamp counter, and a busy host must not make the kernel doubt its timers.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=5 oops=panic panic=-1 tsc=reliable no_timer_check \
                                nosoftlockup mitigations=off cryptomgr.notests";

/// Unpacks QEMU from Debian 12's backports. Debian 12's own, 7.2, can keep running code that
/// another CPU has just patched, so a guest that attaches hooks now and then oopses or hangs.
pub fn install() -> Result<PathBuf> {
    let parts = ["x86", "common", "data", "gui", "modules-opengl"];
    let mut packages = parts.map(|part| format!("qemu-system-{part}")).to_vec();
    packages.push("seabios".into());
    let unpack = |stage: &_| Archive::open(Suite::Backports)?.unpack(&packages, stage);
    Ok(cache::install_once("qemu", unpack)?.join("usr"))
}

/// A running guest, which ends when this is dropped.
pub(super) struct Qemu {
    process: Process,
    _display: Option<Process>,
}

impl Qemu {
    /// Boots `kernel`. The guest's console and QEMU's own messages go to `console`.
    pub fn start(
        guest: &Guest,
        kernel: &Path,
        initramfs: &Path,
        out: &Path,
        console: File,
    ) -> Result<Self> {
        let root = install()?;
        let mut qemu = tied_to_us(root.join("bin/qemu-system-x86_64"));
        qemu.env("QEMU_MODULE_DIR", root.join("lib/x86_64-linux-gnu/qemu"));
        for firmware in ["share/qemu", "share/seabios"] {
            qemu.arg("-L").arg(root.join(firmware));
        }
        qemu.args([
            "-nodefaults",
            "-no-reboot",
            "-nic",
            "none",
            "-serial",
            "stdio",
        ])
        .args([
            "-accel",
            "tcg,thread=multi",
            "-cpu",
            "max,la57=off",
            "-m",
            "2G",
        ])
        .args(["-smp", &guest.cpus.to_string(), "-append", KERNEL_ARGUMENTS])
        .arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .args([
            "-virtfs",
            "local,mount_tag=host,security_model=none,multidevs=remap,readonly=on,path=/",
        ])
        .arg("-virtfs")
        .arg(format!(
            "local,mount_tag=out,security_model=none,path={}",
            out.to_string_lossy().replace(',', ",,")
        ))
        .args(
            guest
                .gpus
                .iter()
                .zip(0..)
                .flat_map(|(gpu, index)| gpu.qemu_arguments(index)),
        )
        .stdout(console.try_clone()?)
        .stderr(console);
        let _display = if guest.gpus.contains(&Gpu::Virtio) {
            let (server, display) = start_display()?;
            qemu.args(["-display", "sdl,gl=on"])
                .env("DISPLAY", display)
                .env("SDL_VIDEODRIVER", "x11");
            Some(server)
        } else {
            qemu.args(["-display", "none"]);
            None
        };
        Ok(Self {
            process: Process::spawn(&mut qemu)?,
            _display,
        })
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.process.0.try_wait()?.is_some())
    }
}

/// Starts an X server without a screen, from which QEMU gets OpenGL, and returns its `DISPLAY`.
fn start_display() -> Result<(Process, String)> {
    let mut server = Process::spawn(
        tied_to_us("Xvfb")
            .args([
                "-displayfd",
                "1",
                "-nolisten",
                "tcp",
                "-screen",
                "0",
                "1280x800x24",
            ])
            .stdout(Stdio::piped())
            .stderr(Stdio::null()),
    )?;
    let mut number = String::new();
    BufReader::new(server.0.stdout.as_mut().context("no pipe from Xvfb")?)
        .read_line(&mut number)?;
    ensure!(
        !number.is_empty(),
        "Xvfb did not start; `cargo xtask setup` installs it"
    );
    Ok((server, format!(":{}", number.trim())))
}

/// A command that cannot outlive this thread, even if we are killed.
fn tied_to_us(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL"])
        .arg(program)
        .stdin(Stdio::null());
    command
}

struct Process(Child);

impl Process {
    fn spawn(command: &mut Command) -> Result<Self> {
        command
            .spawn()
            .map(Self)
            .with_context(|| not_started(command))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
