//! `cargo xtask stutters`: plants known hitches in other people's programs, and scores `why` on them.

mod programs;
mod score;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::programs::Program;
use self::score::Late;
pub use self::score::Score;
use crate::command::{cargo, output, quote};
use crate::guest::{Gpu, Guest, Kernel};
use crate::workloads::gputrace;
use crate::{cache, paths, x_server::XServer};

#[derive(clap::Args)]
pub struct Options {
    /// How often each hitch is planted
    #[arg(long, default_value_t = 2)]
    pub rounds: u32,
    /// The length of a hitch, where the program lets it be chosen
    #[arg(long, default_value_t = 60, value_name = "MS")]
    pub hitch_ms: u64,
    /// Score a dump of the flight recorder
    #[arg(long)]
    pub flight: bool,
    /// Record with the release build, as users do
    #[arg(long)]
    pub release: bool,
    /// Score the recordings of the last run again
    #[arg(long)]
    pub again: bool,
    /// godot, wine, jvm, mpv, chromium, sway or weston [default: all]
    pub programs: Vec<String>,
}

/// The time from one hitch to the next.
const PERIOD_MS: u64 = 800;

/// The recordings stay under `target/stutters`.
pub fn run(options: &Options) -> Result<Score> {
    let is_known = |name: &String| programs::ALL.iter().any(|program| program.name == name);
    ensure!(
        options.programs.iter().all(is_known),
        "no such program; --help lists them"
    );
    // The dev build gives the answers, whichever records.
    gputrace();
    if options.release {
        output(cargo().args(["build", "--release", "--package", "gputrace"]))?;
    }
    let mut score = Score::default();
    for program in &programs::ALL {
        if !options.programs.is_empty() && !options.programs.iter().any(|name| name == program.name)
        {
            continue;
        }
        let mode = if options.flight { "flight" } else { "whole" };
        let folder = format!("stutters/{mode}-{}ms/{}", options.hitch_ms, program.name);
        let folder = paths::target().join(folder);
        if !options.again {
            cache::recreate(&folder)?;
            record(program, options, &folder).with_context(|| {
                format!("cannot record {}; see {}", program.name, folder.display())
            })?;
        }
        judge(program, options, &folder, &mut score)?;
    }
    Ok(score)
}

fn record(program: &Program, options: &Options, folder: &Path) -> Result<()> {
    let (period, hitch, rounds) = (PERIOD_MS, options.hitch_ms, options.rounds);
    // The window reaches back to two seconds before the first hitch.
    let window_ms = period * (u64::from(rounds) * program.hitches.len() as u64 + 1) + 2000;
    let keep = (options.flight).then(|| format!("--keep {window_ms}ms"));
    let kinds = Vec::from_iter(program.hitches.iter().map(|hitch| hitch.kind)).join(",");
    let profile = if options.release { "release" } else { "debug" };
    let script = |out: &str| {
        format!(
            "PATH={}:$PATH; export STUTTERS={period},{hitch},{kinds}; W={}; CACHE={}; cd {out}
            {}
            trap {} EXIT
            $W/plant.sh . {} {rounds} {}",
            quote(paths::target().join(profile)),
            quote(paths::workspace().join("tests/workloads/stutters")),
            quote(cache::dir().unwrap_or_default()),
            program.build,
            quote(program.clean_up),
            program.warm_up_s,
            program.command,
        )
    };
    if let Some(compositor) = program.compositor {
        let guest = Guest::new(Kernel::V7).gpu(Gpu::MockAmdgpu).gpu(Gpu::Virtio);
        // By the host's clock, each stall of the emulator would count against the thread that ran.
        let guest = guest.counting_instructions(true);
        let outcome = guest.name("stutters").run(format!(
            ". tests/guest/desktop.sh; {compositor}; export RECORD='{}'; mkdir /tmp/run
            ({}); cp /tmp/run/{{trace,hitches,output}} /out",
            keep.unwrap_or_default(),
            script("/tmp/run")
        ))?;
        for name in ["trace", "hitches", "output"] {
            fs::copy(outcome.path(name), folder.join(name))?;
        }
        return Ok(());
    }
    let server = XServer::start("640x480x24")?;
    let script = script(&quote(folder));
    let mut shell = Command::new("bash");
    shell.args(["-ec", &script]).env_remove("SUDO_UID");
    shell
        .env("DISPLAY", &server.display)
        .env("SERVER", server.pid().to_string());
    // One thread draws, so that a core stays free.
    shell.envs([
        (
            "RECORD",
            &*format!("--sched target -e sched:self {}", keep.unwrap_or_default()),
        ),
        ("LP_NUM_THREADS", "1"),
        ("MESA_SHADER_CACHE_DISABLE", "true"),
    ]);
    output(&mut shell).map(drop)
}

fn judge(program: &Program, options: &Options, folder: &Path, score: &mut Score) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Why {
        frames: Vec<Late>,
    }
    let ask = |words: &str| {
        output(
            Command::new(gputrace())
                .args(words.split(' '))
                .current_dir(folder),
        )
    };
    let why: Why = serde_json::from_str(&ask("why trace --json")?)?;
    let table = ask("report trace --list frames")?;
    let mut rows = table.lines().map(|row| row.split(','));
    let column = (rows
        .next()
        .and_then(|mut names| names.position(|name| name == "TimeInQPC")))
    .context("the list of frames has no times")?;
    let presents = rows.map(|mut row| Ok(100 * row.nth(column).unwrap_or("").parse::<u64>()?));
    let mut presents: Vec<u64> = presents.collect::<Result<_>>()?;
    presents.sort_unstable();
    let planted = fs::read_to_string(folder.join("hitches"))?;
    score.add(
        program,
        &planted,
        [PERIOD_MS, options.hitch_ms].map(|ms| ms * 1_000_000),
        &why.frames,
        &presents,
    )
}
