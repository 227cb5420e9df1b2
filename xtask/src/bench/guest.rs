//! Benchmarks that need a GPU driver or a kernel setting. Their times are emulated.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::figures::{Row, Series};
use super::{Bench, frames};
use crate::command::{cargo, output, quote};
use crate::guest::{Gpu, Guest, Kernel, Outcome};
use crate::workloads::{compile, gpu_program};
use crate::{cache, setup};

const SAMPLY: &str = "0.13.1";

fn samply() -> Result<PathBuf> {
    let root = cache::install_once(&format!("samply-{SAMPLY}"), |stage| {
        if Command::new("micromamba").arg("--version").output().is_ok() {
            return setup::from_conda(&format!("samply={SAMPLY}"), stage);
        }
        output(
            cargo()
                .args([
                    "install",
                    "--locked",
                    "samply",
                    "--version",
                    SAMPLY,
                    "--root",
                ])
                .arg(stage),
        )
        .map(drop)
    })?;
    Ok(root.join("bin/samply"))
}

pub fn all(bench: &Bench) -> Result<Vec<Row>> {
    setup::install_packages(&[setup::Purpose::Boot, setup::Purpose::Guest])?;
    let (processes, watch_ms) = (bench.scaled(1000), bench.scaled(6000).max(1500));
    let load = gpu_program("gpu-load");
    let compute = compile("compute", &["compute.c"], &["-fomit-frame-pointer"]);
    let script = format!(
        "GPUTRACE={} SAMPLY={} COMPUTE={} LOAD={} REPEATS={} COMPUTE_MS={} \
         PROCESSES={processes} WATCH_MS={watch_ms} bash tests/bench/guest.sh",
        quote(bench.gputrace()),
        quote(samply()?),
        quote(compute),
        quote(load),
        bench.repeats,
        bench.scaled(3000),
    );
    let guest = || Guest::new(Kernel::V6_12).timeout(Duration::from_secs(600) * bench.repeats);
    let without_gpu = guest().name("bench-without-gpu").run(script.clone())?;
    let outcome = guest().gpu(Gpu::MockAmdgpu).name("bench").run(script)?;
    for round in 0..bench.repeats {
        for outcome in [&without_gpu, &outcome] {
            let summary = outcome.read(&format!("summary-stacks-{round}"))?;
            bench.recorded(&summary, "samples")?;
        }
    }

    let stacks = |figure, outcome| -> Result<Row> {
        let time = |name| added(outcome, "stacks", name, |[user, system]| user + system);
        Ok(Row::versus(
            figure,
            "s",
            time("gputrace")?,
            "samply",
            time("samply")?,
        ))
    };
    let top = |name| -> Result<Series> {
        let share = |[before, after]: &[f64; 2]| (after - before) / watch_ms as f64 / 1e4;
        Ok(Series::of(&pairs(&outcome, &format!("top-{name}"))?, share))
    };
    Ok(vec![
        stacks("emulated, stacks: added CPU time", &without_gpu)?,
        stacks("emulated, stacks with a GPU's hooks on too", &outcome)?,
        Row::versus(
            &format!("emulated, `top` among {processes} processes"),
            "% of a CPU",
            top("gputrace")?,
            "top",
            top("top")?,
        ),
    ])
}

/// By instructions, as the host's drift would hide all that trace-cmd costs.
pub fn jobs(bench: &Bench) -> Result<Vec<Row>> {
    setup::install_packages(&[setup::Purpose::Boot, setup::Purpose::Guest])?;
    let jobs = bench.scaled(10_000);
    let guest = Guest::new(Kernel::V6_12).timeout(Duration::from_secs(600) * bench.repeats);
    let guest = guest.counting_instructions(!bench.once);
    let outcome = guest.gpu(Gpu::MockAmdgpu).name("bench-jobs").run(format!(
        "GPUTRACE={} LOAD={} REPEATS={} JOBS={jobs} bash tests/bench/jobs.sh",
        quote(bench.gputrace()),
        quote(gpu_program("gpu-load")),
        bench.repeats,
    ))?;
    for round in 0..bench.repeats {
        for mode in ["plain", "kept", "stacked"] {
            let count = bench.recorded(
                &outcome.read(&format!("summary-{mode}-{round}"))?,
                "GPU jobs",
            )?;
            ensure!(count >= jobs as f64, "{count} of {jobs} jobs were recorded");
        }
    }
    let job = |name| {
        added(&outcome, "jobs", name, |[before, after]| {
            (after - before) * 1e6 / jobs as f64
        })
    };
    Ok(vec![
        Row::versus(
            "by instructions, a GPU job: added CPU time",
            "µs",
            job("plain")?,
            "trace-cmd",
            job("trace-cmd")?,
        ),
        Row::versus(
            "by instructions, a GPU job, beside recording and reporting it",
            "µs",
            job("plain")?,
            "trace-cmd",
            job("reported")?,
        ),
        Row::versus(
            "by instructions, a GPU job, `--keep`",
            "µs",
            job("kept")?,
            "trace-cmd",
            job("trace-cmd")?,
        ),
        Row::versus(
            "by instructions, a GPU job with its stacks",
            "µs",
            job("stacked")?,
            "trace-cmd",
            job("trace-cmd")?,
        ),
    ])
}

pub fn defaults(bench: &Bench) -> Result<Vec<Row>> {
    setup::install_packages(&[setup::Purpose::Boot, setup::Purpose::Guest])?;
    let guest = Guest::new(Kernel::V6_12).name("bench-defaults");
    let outcome = guest.gpu(Gpu::MockAmdgpu).gpu(Gpu::Virtio).run(format!(
        "GPUTRACE={} GAPS={} REPEATS={} GAPS_MS={} bash tests/bench/defaults.sh",
        quote(bench.gputrace()),
        quote(frames::gaps_program()),
        bench.repeats,
        bench.scaled(3000),
    ))?;
    let mut rows = frames::loop_rows("emulated, the loop", pairs(&outcome, "gaps")?.as_chunks().0);
    let attach = Series::of(&pairs(&outcome, "attach")?, |[from, to]| to - from);
    let figure = "emulated, `record -p`: time until it records";
    rows.push(Row::alone(figure, attach.show("s")));
    Ok(rows)
}

/// What a tracer added to some work's figure, in each round.
fn added(
    outcome: &Outcome,
    work: &str,
    tracer: &str,
    figure: impl Fn([f64; 2]) -> f64,
) -> Result<Series> {
    let results = |name| pairs(outcome, &format!("{work}-{name}"));
    let rounds: Vec<_> = results(tracer)?
        .into_iter()
        .zip(results("untraced")?)
        .collect();
    Ok(Series::of(&rounds, |&(own, base)| {
        figure(own) - figure(base)
    }))
}

/// The two numbers on each line of a result file.
fn pairs(outcome: &Outcome, name: &str) -> Result<Vec<[f64; 2]>> {
    let text = outcome.read(name)?;
    let numbers: Vec<f64> = text
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    Ok(numbers.as_chunks().0.to_vec())
}
