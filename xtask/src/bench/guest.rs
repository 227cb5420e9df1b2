//! Benchmarks that need a GPU driver or a kernel setting. Their times are emulated.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use super::figures::{Row, Series, digits};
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
    let (jobs, processes, watch_ms) = (
        bench.scaled(2000),
        bench.scaled(1000),
        bench.scaled(6000).max(1500),
    );
    let load = gpu_program("gpu-load");
    let compute = compile("compute", &["compute.c"], &["-fomit-frame-pointer"]);
    let script = format!(
        "GPUTRACE={} SAMPLY={} COMPUTE={} LOAD={} REPEATS={} COMPUTE_MS={} JOBS={jobs} \
         PROCESSES={processes} WATCH_MS={watch_ms} bash tests/bench/guest.sh",
        quote(bench.gputrace()),
        quote(samply()?),
        quote(compute),
        quote(load),
        bench.repeats,
        bench.scaled(3000),
    );
    let guest = Guest::new(Kernel::V6_12).gpu(Gpu::MockAmdgpu).name("bench");
    let outcome = guest
        .timeout(Duration::from_secs(600) * bench.repeats)
        .run(script)?;
    for round in 0..bench.repeats {
        bench.recorded(
            &outcome.read(&format!("summary-stacks-{round}"))?,
            "samples",
        )?;
        for mode in ["plain", "stacked"] {
            let count = bench.recorded(
                &outcome.read(&format!("summary-{mode}-{round}"))?,
                "GPU jobs",
            )?;
            ensure!(count >= jobs as f64, "{count} of {jobs} jobs were recorded");
        }
    }

    let added =
        |name: &str, untraced: &str, figure: fn([f64; 2]) -> f64, scale: f64| -> Result<Series> {
            let rounds: Vec<_> = pairs(&outcome, name)?
                .into_iter()
                .zip(pairs(&outcome, untraced)?)
                .collect();
            Ok(Series::of(&rounds, |&(own, base)| {
                (figure(own) - figure(base)) * scale
            }))
        };
    let stacks = |name| {
        added(
            &format!("stacks-{name}"),
            "stacks-untraced",
            |[user, system]| user + system,
            1.0,
        )
    };
    let job = |name| {
        added(
            &format!("jobs-{name}"),
            "jobs-untraced",
            |[before, after]| after - before,
            1e6 / jobs as f64,
        )
    };
    let top = |name| -> Result<Series> {
        let share = |[before, after]: &[f64; 2]| (after - before) / watch_ms as f64 / 1e4;
        Ok(Series::of(&pairs(&outcome, &format!("top-{name}"))?, share))
    };
    let mut rows = vec![
        Row::versus(
            "emulated, stacks: added CPU time",
            "s",
            stacks("gputrace")?,
            "samply",
            stacks("samply")?,
        ),
        Row::versus(
            "emulated, a GPU job: added CPU time",
            "µs",
            job("plain")?,
            "trace-cmd",
            job("trace-cmd")?,
        ),
        Row::versus(
            "emulated, a GPU job with its stacks",
            "µs",
            job("stacked")?,
            "trace-cmd",
            job("trace-cmd")?,
        ),
        Row::versus(
            &format!("emulated, `top` among {processes} processes"),
            "% of a CPU",
            top("gputrace")?,
            "top",
            top("top")?,
        ),
    ];
    rows.extend(programs(&outcome)?);
    Ok(rows)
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

/// From the kernel's own statistics, in each program's fdinfo.
fn programs(outcome: &Outcome) -> Result<Vec<Row>> {
    let (names, infos) = (outcome.read("program-names")?, outcome.read("programs")?);
    let mut rows = BTreeMap::new();
    for info in infos.split("prog_tag:") {
        let words: Vec<&str> = info.split_whitespace().collect();
        let [
            tag,
            "run_time_ns:",
            time,
            "run_cnt:",
            runs,
            "verified_insns:",
            verified,
        ] = words[..]
        else {
            continue;
        };
        let name = names
            .split(&format!("bpf_prog_{tag}_"))
            .nth(1)
            .and_then(|rest| rest.split_whitespace().next());
        let each = match (time.parse::<f64>()?, runs.parse::<f64>()?) {
            (_, 0.0) => "did not run".to_owned(),
            (time, runs) => format!("{} µs a run", digits(time / runs / 1e3)),
        };
        rows.insert(
            name.unwrap_or(tag),
            format!("{each}; {verified} instructions verified"),
        );
    }
    ensure!(rows.contains_key("on_switch"), "no statistics in:\n{infos}");
    Ok(rows
        .into_iter()
        .map(|(name, shown)| Row::alone(&format!("emulated, `{name}`"), shown))
        .collect())
}
