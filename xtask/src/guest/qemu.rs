//! The emulator's process.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Gpu, Guest};
use crate::apt::{Archive, Suite};
use crate::cache;
use crate::command::{Process, tied_to_us};
use crate::x_server::XServer;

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
    _display: Option<XServer>,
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
        .args(match guest.counts_instructions {
            // virtio-gpu's work takes the host's time, so the clock must not skip the wait for it.
            true if guest.gpus.contains(&Gpu::Virtio) => ["-icount", "shift=0,sleep=on"],
            true => ["-icount", "shift=0,sleep=off"],
            false => ["-accel", "tcg,thread=multi"],
        })
        .args(["-cpu", "max,la57=off", "-m", "2G"])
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
            // QEMU gets its OpenGL from there.
            let server = XServer::start("1280x800x24")?;
            qemu.args(["-display", "sdl,gl=on"])
                .env("DISPLAY", &server.display)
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
