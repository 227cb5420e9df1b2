//! Runs a shell script as root on one of Debian's kernels, in QEMU.
//!
//! ```no_run
//! use xtask::guest::{Gpu, Guest, Kernel};
//!
//! let outcome = Guest::new(Kernel::V6_12).gpu(Gpu::Virtio).run("ls /dev/dri > /out/nodes")?;
//! assert!(outcome.read("nodes")?.contains("renderD128"));
//! # anyhow::Ok(())
//! ```

mod gpu;
mod initramfs;
mod kernel;
mod module;
mod qemu;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

pub use self::gpu::Gpu;
pub use self::kernel::{Image, Kernel};
pub use self::module::{build_module, build_tree};
use self::qemu::Qemu;
pub use self::qemu::install as install_qemu;
use crate::command::{quote, tail};
use crate::{cache, paths};

/// The guest's unprivileged user. It may open GPUs.
pub const USER: &str = "tester";

const MAX_BOOTS: usize = 3;

/// A boot takes seconds, and nothing of gputrace's runs in it.
const BOOT_LIMIT: Duration = Duration::from_secs(120);

/// A failure that says nothing about the script, with the folder of the guest's logs.
#[derive(Debug)]
enum EmulatorFault {
    /// While one emulated CPU patches the kernel's code, QEMU can keep a translation of the passing
    /// breakpoint on the other, which then traps for ever.
    StaleBreakpoint(PathBuf),
    /// Rarely, an emulated CPU comes up and never gets a timer interrupt.
    HungBoot(PathBuf),
}

impl std::fmt::Display for EmulatorFault {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (fault, log) = match self {
            Self::StaleBreakpoint(log) => ("died of a breakpoint that QEMU left behind", log),
            Self::HungBoot(log) => ("hung as it booted", log),
        };
        write!(formatter, "the guest {fault}; see {}", log.display())
    }
}

/// How waiting for a guest ended.
enum End {
    PoweredOff,
    TimedOut,
    NeverBooted,
}

/// A guest, not yet started.
#[derive(Clone, Debug)]
pub struct Guest {
    kernel: Kernel,
    gpus: Vec<Gpu>,
    cpus: u32,
    counts_instructions: bool,
    timeout: Duration,
    shared: Vec<PathBuf>,
    name: Option<String>,
    echo: bool,
}

/// What a script that succeeded left behind.
#[derive(Debug)]
pub struct Outcome {
    /// The guest's `/out`. It stays until a guest of the same name runs.
    pub out: PathBuf,
    /// The script's standard output and standard error.
    pub output: String,
}

impl Outcome {
    /// Where the guest's `/out/NAME` is on the host.
    pub fn path(&self, name: &str) -> PathBuf {
        self.out.join(name)
    }

    /// The text of the guest's `/out/NAME`.
    pub fn read(&self, name: &str) -> Result<String> {
        read_text(&self.path(name))
    }
}

impl Guest {
    pub fn new(kernel: Kernel) -> Self {
        Self {
            kernel,
            gpus: Vec::new(),
            cpus: 2,
            counts_instructions: false,
            timeout: Duration::from_secs(900),
            shared: Vec::new(),
            name: None,
            echo: false,
        }
    }

    /// Adds a GPU. They come up in this order, before the script starts; a mock that is added
    /// twice gets two devices and is loaded once.
    pub fn gpu(mut self, gpu: Gpu) -> Self {
        self.gpus.push(gpu);
        self
    }

    pub fn cpus(mut self, count: u32) -> Self {
        self.cpus = count;
        self
    }

    /// One CPU, whose clock goes by the instructions that it runs: one a nanosecond. Its times then
    /// owe nothing to the host's speed.
    pub fn counting_instructions(mut self, counts: bool) -> Self {
        self.counts_instructions = counts;
        if counts { self.cpus(1) } else { self }
    }

    /// Limits the time from power-on to power-off.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Shows the guest a host folder under `/tmp`, `/root` or `/home`, which it otherwise has of
    /// its own. The checkout, `../shared`, the target folder and the cache are always shown.
    pub fn share(mut self, folder: impl Into<PathBuf>) -> Self {
        self.shared.push(folder.into());
        self
    }

    /// Keeps `/out` in `target/guest/NAME`. The default is the test's name and the kernel's.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.to_owned());
        self
    }

    /// Copies the script's output to our standard output as it comes.
    pub fn echo(mut self) -> Self {
        self.echo = true;
        self
    }

    /// Runs `script` under `bash -e -o pipefail`, in the checkout, with the dev profile's binaries
    /// on the `PATH`. It is an error if the script fails, time runs out or the kernel warns.
    pub fn run(&self, script: impl AsRef<str>) -> Result<Outcome> {
        for _ in 1..MAX_BOOTS {
            match self.boot(script.as_ref()) {
                Err(error) if error.is::<EmulatorFault>() => eprintln!("{error}; booting again"),
                outcome => return outcome,
            }
        }
        self.boot(script.as_ref())
    }

    fn boot(&self, script: &str) -> Result<Outcome> {
        // Guests that compete for the host's cores keep poor time.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

        let image = self.kernel.image()?;
        let mut gpus = Vec::new();
        for gpu in &self.gpus {
            let command = gpu.prepare(self.kernel)?;
            if !gpus.contains(&command) {
                gpus.push(command);
            }
        }
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let out = new_out_folder(&self.name.clone().unwrap_or_else(|| self.default_name()))?;
        let settings = format!(
            "checkout={}\nbinaries={}\nmodules={}\nuser={USER}\n",
            quote(paths::workspace()),
            quote(paths::target().join("debug")),
            quote(image.modules.join("lib/modules")),
        );
        let scratch = tempfile::tempdir()?;
        let files = [
            ("settings", settings.as_str()),
            ("shared", &self.shared_folders()?),
            ("gpus", &gpus.join("\n")),
            ("script", script),
        ];
        let initramfs = initramfs::build(&image, &files, scratch.path())?;

        let log = out.join("log");
        File::create(log.join("output"))?;
        let qemu = Qemu::start(
            self,
            &image.binary,
            &initramfs,
            &out,
            File::create(log.join("console"))?,
        )?;
        let end = self.wait(qemu, &log)?;

        let output = read_text(&log.join("output"))?;
        let verdict = match (read_text(&log.join("verdict")), end) {
            (Ok(verdict), _) if verdict.trim() == "ok" => return Ok(Outcome { out, output }),
            (Ok(verdict), _) => verdict.trim().to_owned(),
            (Err(_), End::PoweredOff) => "the guest stopped before the script ended".to_owned(),
            (Err(_), End::TimedOut) => format!("timed out after {} s", self.timeout.as_secs()),
            (Err(_), End::NeverBooted) => bail!(EmulatorFault::HungBoot(log)),
        };
        let console = read_text(&log.join("console"))?;
        if console.contains("int3: 0000 [#1]") {
            bail!(EmulatorFault::StaleBreakpoint(log));
        }
        bail!(
            "Linux {}: {verdict}; see {}\n--- console\n{}\n--- output\n{}",
            image.release,
            out.display(),
            tail(&console, 70),
            tail(&output, if self.echo { 0 } else { 60 }),
        )
    }

    fn wait(&self, mut qemu: Qemu, log: &Path) -> Result<End> {
        let (started, mut output) = (Instant::now(), File::open(log.join("output"))?);
        loop {
            let ended = qemu.has_ended()?;
            if self.echo {
                io::copy(&mut output, &mut io::stdout())?;
            }
            if ended {
                return Ok(End::PoweredOff);
            } else if started.elapsed() > self.timeout {
                return Ok(End::TimedOut);
            } else if started.elapsed() > BOOT_LIMIT && !log.join("booted").exists() {
                return Ok(End::NeverBooted);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn default_name(&self) -> String {
        let test = std::thread::current()
            .name()
            .unwrap_or("guest")
            .replace("::", "-");
        format!("{test}-{}", self.kernel)
    }

    /// Calls of the `share` function in `tests/guest/init.sh`.
    fn shared_folders(&self) -> Result<String> {
        let checkout = paths::workspace();
        let mut folders = vec![
            checkout.to_owned(),
            paths::target(),
            cache::dir()?,
            checkout.join("../shared"),
        ];
        folders.retain(|folder| folder.exists());
        folders.extend_from_slice(&self.shared);
        let mut lines = Vec::new();
        for folder in folders {
            let real = folder
                .canonicalize()
                .with_context(|| format!("cannot share {}", folder.display()))?;
            // The folder appears where it was named too, in case a link led from there.
            for place in [std::path::absolute(&folder)?, real.clone()] {
                lines.push(format!("share {} {}\n", quote(&real), quote(place)));
            }
        }
        lines.dedup();
        Ok(lines.concat())
    }
}

fn new_out_folder(name: &str) -> Result<PathBuf> {
    let out = paths::target().join("guest").join(name);
    cache::recreate(&out)?;
    fs::set_permissions(&out, fs::Permissions::from_mode(0o777))?; // for `USER`
    fs::create_dir(out.join("log"))?;
    Ok(out)
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
