use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use xtask::guest::{Gpu, Guest, Kernel};

/// Sets up, builds and tests gputrace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a shell script as root in a QEMU guest
    Guest(GuestOptions),
}

#[derive(clap::Args)]
struct GuestOptions {
    #[arg(long, default_value = "6.12")]
    kernel: Kernel,
    /// Add a GPU (repeatable)
    #[arg(long, value_delimiter = ',')]
    gpu: Vec<Gpu>,
    #[arg(long, default_value_t = 2)]
    cpus: u32,
    #[arg(long, default_value_t = 300, value_name = "SECONDS")]
    timeout: u64,
    /// Show the guest a folder under /tmp, /root or /home (repeatable)
    #[arg(long, value_name = "FOLDER")]
    share: Vec<PathBuf>,
    /// Runs under `bash -e`. What it writes to /out is kept in target/guest/last
    #[arg(required = true)]
    script: Vec<String>,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Guest(options) => guest(options),
    }
}

fn guest(options: GuestOptions) -> Result<()> {
    let guest = Guest::new(options.kernel)
        .cpus(options.cpus)
        .timeout(Duration::from_secs(options.timeout))
        .name("last")
        .echo();
    let guest = options.gpu.into_iter().fold(guest, Guest::gpu);
    let guest = options.share.into_iter().fold(guest, Guest::share);
    guest.run(options.script.join(" "))?;
    Ok(())
}
