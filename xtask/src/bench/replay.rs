//! Benchmarks on made-up events, through `tracer-user/examples/replay.rs`.

use anyhow::{Result, ensure};

use super::Bench;
use super::figures::{Row, Series, digits};
use super::timed::{Timed, timed};
use crate::perfetto;

impl Bench {
    /// On one core, so that its threads cannot overlap.
    fn replay(&self, options: &str) -> Result<Timed> {
        let program = self.built.join("examples/replay");
        timed(
            &format!(r#"taskset -c 0 "$1" {options}"#),
            &[&program, &self.file("replayed")],
        )
    }
}

pub fn pipeline(bench: &Bench) -> Result<Vec<Row>> {
    let (events, mut rows) = (bench.scaled(10_000_000), Vec::new());
    for cpus in [2, 128] {
        let rounds = bench.rounds(|| bench.replay(&format!("--cpus {cpus} --events {events}")))?;
        let rate = Series::of(&rounds, |run| events as f64 / run.cpu_s / 1e6);
        let allocations = digits(rounds[0].number_after("allocations:")? / events as f64 * 1e3);
        let shown = format!(
            "{}; {allocations} allocations a thousand",
            rate.show("million a second")
        );
        rows.push(Row::alone(
            &format!("pipeline on one core: switches and wake-ups of {cpus} CPUs"),
            shown,
        ));
    }
    let options = |events: u64, rate: u64, threads: u64, stacks: u64| {
        let events = bench.scaled(events);
        format!("--cpus 8 --events {events} --rate {rate} --threads {threads} --stacks {stacks}")
    };
    let base = options(1_000_000, 200_000, 1000, 1000);
    for (grown, options) in [
        ("threads", options(1_000_000, 200_000, 10_000, 1000)),
        (
            "events a second",
            options(10_000_000, 2_000_000, 1000, 1000),
        ),
        ("distinct stacks", options(1_000_000, 200_000, 1000, 10_000)),
        ("duration", options(10_000_000, 200_000, 1000, 1000)),
    ] {
        let rounds = bench.rounds(|| Ok([bench.replay(&base)?, bench.replay(&options)?]))?;
        let time = Series::of(&rounds, |[base, grown]| grown.cpu_s / base.cpu_s);
        let memory =
            |index: usize| digits(Series::of(&rounds, |runs| runs[index].peak_mb).median());
        let shown = format!(
            "{}; from {} to {} MB",
            time.show("times the time"),
            memory(0),
            memory(1)
        );
        rows.push(Row::alone(
            &format!("pipeline at ten times the {grown}"),
            shown,
        ));
    }
    Ok(rows)
}

pub fn report(bench: &Bench) -> Result<Vec<Row>> {
    let events = bench.scaled(10_000_000);
    bench.replay(&format!(
        r#"--cpus 8 --events {events} --rate 200000 --stacks 1000 --output "$2""#
    ))?;
    let trace = bench.file("replayed");
    let rounds = bench.rounds(|| {
        let ours = timed(r#""$1" report "$2""#, &[&bench.gputrace(), &trace])?;
        let started = std::time::Instant::now();
        let loaded: u64 = perfetto::query(&trace, &["select count(*) from sched"])?[0].scalar();
        ensure!(
            loaded > events / 3,
            "the trace processor has only {loaded} slices"
        );
        Ok((ours, started.elapsed().as_secs_f64()))
    })?;
    let figure = format!("`report` on {} million events", events as f64 / 1e6);
    let (ours, theirs) = (
        Series::of(&rounds, |round| round.0.wall_s),
        Series::of(&rounds, |round| round.1),
    );
    Ok(vec![
        Row::versus(
            &format!("{figure}: wall time"),
            "s",
            ours,
            "trace processor",
            theirs,
        ),
        Row::alone(
            &format!("{figure}: peak memory"),
            Series::of(&rounds, |round| round.0.peak_mb).show("MB"),
        ),
    ])
}
