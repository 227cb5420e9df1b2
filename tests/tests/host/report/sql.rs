//! `report` against SQL over the same file, in the real trace processor.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{Table, gputrace, query_clean};
use serde_json::Value;

use super::json;
use super::scene::{Dice, GAME, OTHER, Scene, at};

const SAMPLES: &str = "select pid, count(*) from perf_sample join thread using (utid) join process using (upid) group by 1";

fn by_key(table: &Table) -> BTreeMap<u64, u64> {
    table.rows::<(u64, u64)>().into_iter().collect()
}

/// One figure of each process that has any of it.
fn by_pid(report: &Value, figure: &str) -> BTreeMap<u64, u64> {
    let processes = report["processes"].as_array().unwrap().iter();
    let figures =
        processes.filter_map(|process| Some((process["pid"].as_u64()?, process[figure].as_u64()?)));
    figures.filter(|figure| figure.1 > 0).collect()
}

/// For each engine: the jobs that end in a window, and the union of their parts of it.
fn engines(from: u64, to: u64) -> String {
    format!(
        "with job as (
            select extract_arg(arg_set_id, 'debug.context') engine, ts + dur finish,
                max(ts, {from}) a, min(ts + dur, {to}) b
            from slice where category = 'gpu.job' and ts < {to} and ts + dur >= {from}),
        reach as (
            select *, max(b) over (partition by engine order by a rows between unbounded preceding and 1 preceding) covered
            from job)
        select sum(finish < {to}), sum(max(0, b - max(a, ifnull(covered, 0)))) from reach group by engine order by engine"
    )
}

#[test]
#[ignore = "needs set-up"]
fn jobs_busy_time_and_samples_equal_sql() -> Result<()> {
    let (mut scene, mut dice) = (Scene::new("game"), Dice(1));
    for index in 0..3000 {
        let (thread, time) = ([GAME, OTHER][dice.below(2) as usize], 10 + 5 * index);
        // Jobs on one engine overlap, as xe's do.
        scene.job(
            thread,
            dice.below(2),
            [time, time + 1, time + 2 + dice.below(14)],
            &["main"],
        );
        scene.samples(thread, time..time + dice.below(3), &["main"]);
    }
    let trace = scene.end(16_000).file();
    let jobs = "select extract_arg(arg_set_id, 'debug.pid'), count(*) from slice where category = 'gpu.job' group by 1";
    let tables = query_clean(
        &trace,
        &[
            &engines(0, at(99_000)),
            &engines(at(2503), at(7008)),
            jobs,
            SAMPLES,
        ],
    )?;

    let reports = [
        json(trace.path(), ""),
        json(trace.path(), "--from 2.503 --to 7008ms"),
    ];
    for (report, table) in reports.iter().zip(&tables) {
        let engines = report["engines"].as_array().unwrap().iter();
        let figures: Vec<_> = engines
            .map(|engine| {
                (
                    engine["jobs"].as_u64().unwrap(),
                    engine["busy_ns"].as_u64().unwrap(),
                )
            })
            .collect();
        assert_eq!((figures.len(), figures), (2, table.rows::<(u64, u64)>()));
    }
    assert_eq!(by_pid(&reports[0], "gpu_jobs"), by_key(&tables[2]));
    assert_eq!(by_pid(&reports[0], "samples"), by_key(&tables[3]));
    Ok(())
}

#[test]
#[ignore = "needs set-up"]
fn a_real_recordings_samples_cpu_time_and_blocks_equal_sql() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trace = folder.path().join("real.pftrace");
    let recorded = Command::new(gputrace())
        .args(["record", "--sched", "target", "-o"])
        .arg(&trace)
        .args([
            "--",
            "sh",
            "-c",
            "head -c 40M /dev/zero | sha256sum; sleep 0.05",
        ])
        .output()?;
    assert!(recorded.status.success(), "{recorded:?}");
    let cpu = "select pid, sum(dur) from sched join thread using (utid) join process using (upid)
        where tid != 0 and dur > 0 group by 1";
    let blocked = "select pid, sum(ifnull(extract_arg(slice.arg_set_id, 'debug.blocked_ns'), dur))
        from slice join thread_track track on track.id = track_id join thread using (utid)
        join process using (upid) where category glob 'blocked*' group by 1";
    let tables = query_clean(&trace, &[SAMPLES, cpu, blocked])?;

    let report = json(&trace, "");
    for (figure, table) in ["samples", "cpu_ns", "blocked_ns"].into_iter().zip(&tables) {
        assert!(!table.is_empty());
        assert_eq!(by_pid(&report, figure), by_key(table), "{figure}");
    }
    Ok(())
}
