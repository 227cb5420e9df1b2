use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use xtask::guest::{Gpu, Guest, Kernel};
use xtask::steps::Steps;
use xtask::{bench, demo, dist, ebpf, layers, lint, perfetto, setup, soak, stutters, suite};

/// Sets up, builds and tests gputrace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what is missing, then run every linter and test
    Test {
        /// Leave out the guests and the eBPF toolchain
        #[arg(long)]
        quick: bool,
    },
    /// Install what the tests need: Debian packages, kernels, Perfetto and the eBPF toolchain
    Setup,
    /// Run the formatters' checks, the linters and the type checkers
    Lint {
        /// Format the Rust and C sources first
        #[arg(long)]
        fix: bool,
        /// Leave out clippy, which has to compile
        #[arg(long)]
        quick: bool,
    },
    /// Measure gputrace beside its peers; needs root and a quiet machine
    Bench(bench::Options),
    /// Plant hitches in real programs, and score `why` on them; needs root and a quiet machine
    Stutters(stutters::Options),
    /// Rebuild the checked-in eBPF object
    Ebpf,
    /// Record an OpenGL program in a guest; needs no GPU
    Demo,
    /// Build a tarball and a Debian package that also run on older distributions
    Dist {
        /// `dev` reuses an ordinary build, to try the packaging
        #[arg(long, default_value = "release")]
        profile: String,
    },
    /// Record a light load for long, and check memory, descriptors and counts; needs root
    Soak {
        #[arg(long, default_value_t = 30)]
        minutes: u64,
    },
    /// Run a shell script as root in a QEMU guest
    Guest(GuestOptions),
    /// Query a trace in Perfetto's trace processor
    Sql {
        /// Fail unless the trace is whole and loads with no error and no loss
        #[arg(long)]
        clean: bool,
        trace: PathBuf,
        #[arg(required_unless_present = "clean")]
        queries: Vec<String>,
    },
    /// Photograph a trace in the Perfetto UI
    Screenshot {
        trace: PathBuf,
        png: PathBuf,
        #[command(flatten)]
        view: perfetto::View,
    },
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
    /// Give it one CPU, whose clock goes by instructions, so that CPU times repeat. It is slow
    #[arg(long, conflicts_with = "cpus")]
    count_instructions: bool,
    #[arg(long, default_value_t = 900, value_name = "SECONDS")]
    timeout: u64,
    /// Show the guest a folder under /tmp, /root or /home (repeatable)
    #[arg(long, value_name = "FOLDER")]
    share: Vec<PathBuf>,
    /// Runs under `bash -e`. What it writes to /out is kept in target/guest/last
    #[arg(required = true)]
    script: Vec<String>,
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Test { quick } => suite::test(quick),
        Task::Setup => setup::full(),
        Task::Lint { fix, quick } => lint(fix, quick),
        Task::Bench(options) => bench::run(&options),
        Task::Stutters(options) => {
            setup::full()?;
            stutters::run(&options).map(|score| print!("\n{score}"))
        }
        Task::Ebpf => ebpf::build(),
        Task::Demo => demo::run(),
        Task::Dist { profile } => dist::build(&profile),
        Task::Soak { minutes } => soak::run(Duration::from_secs(60 * minutes)),
        Task::Guest(options) => guest(options),
        Task::Sql {
            clean,
            trace,
            queries,
        } => sql(clean, &trace, &queries),
        Task::Screenshot { trace, png, view } => perfetto::screenshot(trace, png, &view),
    }
}

fn lint(fix: bool, quick: bool) -> Result<()> {
    setup::install_packages(&[setup::Purpose::Lint])?;
    if fix {
        lint::format()?;
    }
    let mut steps = Steps::default();
    lint::sources_only(&mut steps);
    if !quick {
        steps.run("clippy", lint::clippy);
        steps.run("portable crates", layers::check_portable);
        steps.run("eBPF clippy", ebpf::lint);
    }
    steps.finish()
}

fn guest(options: GuestOptions) -> Result<()> {
    let guest = Guest::new(options.kernel)
        .cpus(options.cpus)
        .counting_instructions(options.count_instructions)
        .timeout(Duration::from_secs(options.timeout))
        .name("last")
        .echo();
    let guest = options.gpu.into_iter().fold(guest, Guest::gpu);
    let guest = options.share.into_iter().fold(guest, Guest::share);
    guest.run(options.script.join(" "))?;
    Ok(())
}

fn sql(clean: bool, trace: &Path, queries: &[String]) -> Result<()> {
    let queries: Vec<&str> = queries.iter().map(String::as_str).collect();
    let query = if clean {
        perfetto::query_clean
    } else {
        perfetto::query
    };
    let tables: Vec<String> = query(trace, &queries)?
        .iter()
        .map(ToString::to_string)
        .collect();
    Ok(std::io::stdout().write_all(tables.join("\n").as_bytes())?)
}
