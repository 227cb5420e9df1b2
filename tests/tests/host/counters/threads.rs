//! CPU counters by thread, against `perf stat` watching the same run.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::Result;
use gputrace_tests::{compile, gputrace, query_clean};
use xtask::command::output;

const SCRIPT: &str = r#"
    mkfifo to from
    "$0" < to > from &
    exec 3> to 4< from
    read -r <&4
    perf stat --per-thread -x, -o perf.csv -p $! -e page-faults,minor-faults,context-switches \
        -e instructions,branches -- bash -c 'echo >&3; read -r <&4'
    echo >&3
    wait"#;

#[test]
#[ignore = "needs root and set-up"]
fn each_threads_counts_agree_with_perf_stat() -> Result<()> {
    let folder = tempfile::tempdir()?;
    output(
        Command::new(gputrace())
            .args([
                "record",
                "--sched",
                "target",
                "--counters",
                "cpu.*",
                "--counter-interval",
                "10ms",
            ])
            .args(["--", "bash", "-ec", SCRIPT])
            .arg(compile("faults", &["faults.c"], &[]))
            .env_remove("SUDO_UID")
            .current_dir(&folder),
    )?;
    let totals = query_clean(
        folder.path().join("gputrace.pftrace"),
        &["select tid || ' ' || t.name, sum(value) from counter c
           join thread_counter_track t on c.track_id = t.id join thread using (utid) group by 1"],
    )?;
    let totals = BTreeMap::from_iter(totals[0].rows::<(String, f64)>());

    let report = output(
        Command::new(gputrace())
            .args(["report", "gputrace.pftrace", "--format", "json"])
            .current_dir(&folder),
    )?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    let reported = report["counters"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|row| row["unit"] == "events");
    let reported: BTreeMap<_, _> = reported
        .map(|row| {
            (
                format!("{} {}", row["tid"], row["name"].as_str().unwrap()),
                row["total"].as_f64(),
            )
        })
        .collect();

    let mut by_perf = Vec::new();
    for line in std::fs::read_to_string(folder.path().join("perf.csv"))?.lines() {
        // Without a PMU, perf has no number for the hardware events.
        if let [thread, count, _, event, ..] = line.split(',').collect::<Vec<_>>()[..]
            && let Ok(count) = count.parse::<f64>()
        {
            by_perf.push((
                thread.trim_start_matches("faults-").parse::<u32>()?,
                event.to_owned(),
                count,
            ));
        }
    }
    // The main thread does its little work before perf attaches.
    let main_thread = by_perf
        .iter()
        .find(|row| row.1 == "page-faults" && row.2 < 1000.0)
        .map(|row| row.0);
    by_perf.retain(|row| Some(row.0) != main_thread && row.2 > 0.0);
    assert!(by_perf.len() >= 6, "{by_perf:?}");
    for (tid, event, expected) in by_perf {
        let key = format!("{tid} cpu.{}", event.replace('-', "_"));
        let counted = totals[&key];
        assert_eq!(reported[&key], Some(counted));
        println!("{tid} {event}: {counted}, and {expected} by perf");
        assert!((counted / expected - 1.0).abs() < 0.02);
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_wrong_counter_stops_a_recording_before_it_starts() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (option, message) in [
        ("--counters=cpu.page_fault", "did you mean cpu.page_faults?"),
        ("--counter-interval=10us", "between 1ms and 1h"),
        ("--event=ibs:load", "use ibs:op or ibs:fetch"),
        ("--event=ibs:op:often", "give a whole number"),
    ] {
        let mut record = Command::new(gputrace());
        record.args(["record", "--sched", "target", option, "--", "touch", "ran"]);
        let stderr = String::from_utf8(record.current_dir(&folder).output()?.stderr)?;
        assert!(stderr.contains(message), "{stderr}");
        assert_eq!(folder.path().read_dir()?.count(), 0);
    }
    Ok(())
}
