//! Tracers that come and go, and programs that fork, crash, flood or scribble.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use gputrace_tests::{compile, gputrace, query_clean};
use serde_json::Value;
use xtask::command::output;

use super::{Trace, named, number};

const SCOPES: &str = "
    select slice.name, depth, count(*), count(distinct utid), count(extract_arg(slice.arg_set_id, 'debug.cut'))
    from slice join thread_track track on track.id = track_id
    where category = 'scope' group by 1, 2 order by 1";
type Scopes = Vec<(String, u64, u64, u64, u64)>;

fn workload() -> PathBuf {
    compile("lifecycle", &["sdk/lifecycle.c"], &[])
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
#[ignore = "needs root and set-up"]
fn forks_thread_exits_and_a_crash_lose_nothing() -> Result<()> {
    let trace = Trace::new();
    let ran = trace.run(workload(), &["endings"]).output()?;
    assert_eq!(ran.status.code(), Some(128 + libc::SIGKILL));
    let timed = "select ts, ts + dur from slice where name = 'timed' order by ts";
    let counters =
        "select max(value) from counter join process_counter_track track on track.id = track_id
                    where name = 'inherited' group by upid order by 1";
    let tables = query_clean(&trace.path, &[SCOPES, timed, counters])?;
    let expected = [
        ("child", 1, 1, 1),
        ("crashing", 1, 1, 1),
        ("forking", 1, 1, 0),
        ("timed", 20, 1, 0),
        ("worker", 50, 50, 0),
    ];
    let expected =
        expected.map(|(name, count, threads, cut)| (name.to_owned(), 0, count, threads, cut));
    assert_eq!(tables[0].rows::<(String, u64, u64, u64, u64)>(), expected);
    assert_eq!(tables[2].rows::<(f64,)>(), [(7.0,), (105.0,)]);

    const SLACK_NS: u64 = 5000;
    for (line, (start, end)) in str::from_utf8(&ran.stdout)?
        .lines()
        .zip(tables[1].rows::<(u64, u64)>())
    {
        let own = Vec::from_iter(line.split(' ').map(|time| time.parse::<u64>().unwrap()));
        for (time, around) in [(start, &own[..2]), (end, &own[2..])] {
            assert!(
                (around[0] - SLACK_NS..around[1] + SLACK_NS).contains(&time),
                "{time}, {line}"
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn a_full_ring_counts_what_it_drops_and_makes_no_system_call() -> Result<()> {
    let trace = Trace::new();
    output(&mut trace.run(workload(), &["flood"]))?;
    let lost =
        "select sum(extract_arg(arg_set_id, 'debug.count')) from slice where name = 'lost scopes'";
    let tables = query_clean(&trace.path, &[SCOPES, lost])?;
    let (scopes, lost): (Scopes, u64) = (tables[0].rows(), tables[1].scalar());
    assert!(scopes.iter().all(|row| row.4 == 0), "{scopes:?}");
    let recorded: u64 = scopes.iter().map(|row| row.2).sum();
    assert!(recorded > 1000 && lost > 1000);
    assert_eq!(recorded + lost, 200_000);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn nothing_is_made_up_across_the_time_in_which_a_program_had_given_up() -> Result<()> {
    let trace = Trace::new();
    let printed = output(&mut trace.run(workload(), &["stall"]))?;
    let (from, to) = printed.trim().split_once(' ').unwrap();
    let across = format!("select name from slice where ts < {from} and ts + dur > {to}");
    let after = format!("select count(*) from slice where category = 'frame' and ts > {to}");
    let tables = query_clean(&trace.path, &[&format!("{across} and dur > 0"), &after])?;
    assert_eq!(tables[0].rows::<(String,)>(), [("lost scopes".into(),)]);
    assert_eq!(tables[1].scalar::<u64>(), 10);
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn scopes_named_at_run_time_read_back_as_the_program_timed_them() -> Result<()> {
    let printed = output(&mut Trace::new().run(workload(), &["named"]))?;
    let agrees = |line: &&str| {
        let times = Vec::from_iter(line.split(' ').map(|ns| ns.parse::<f64>().unwrap()));
        (times[0] * 0.95..times[2] * 1.05).contains(&times[1])
    };
    // The first two are unknown, and a thread can lose its CPU between the SDK's two clocks.
    assert!(printed.lines().filter(agrees).count() >= 15, "{printed}");
    Ok(())
}

/// The program is in a pid namespace of its own, and another tracer stays attached throughout the
/// second recording, with other switches.
#[test]
#[ignore = "needs root and set-up"]
fn tracers_attach_leave_come_back_and_share_a_program() -> Result<()> {
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--pid", "--kill-child"])
        .arg(workload())
        .arg("forever");
    let mut program = Killed(unshare.stdout(Stdio::piped()).spawn()?);
    let mut states = BufReader::new(program.0.stdout.take().unwrap()).lines();
    let mut expect = |state: &str| assert_eq!(states.next().unwrap().unwrap(), state);
    let pid = program.0.id().to_string();
    expect("alone");

    let whole = Trace::new();
    output(&mut whole.record(&["-p", &pid, "-d", "300ms"]))?;
    expect("attached");
    expect("alone");
    let mut top = Command::new(gputrace());
    top.args("top --json -i 200ms --frames 10 --groups -game -p".split(' '))
        .arg(&pid);
    let mut top = Killed(top.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    expect("attached");
    let part = Trace::new();
    output(&mut part.record(&["-p", &pid, "-d", "300ms", "--groups", "game"]))?;

    let shape = |trace: &Trace| -> Result<Vec<(String, u64)>> {
        let scopes: Scopes = query_clean(&trace.path, &[SCOPES])?[0].rows();
        Ok(Vec::from_iter(
            scopes
                .into_iter()
                .filter(|row| row.2 > 3)
                .map(|row| (row.0, row.1)),
        ))
    };
    assert_eq!(shape(&whole)?, [("mix".into(), 1), ("tick".into(), 0)]);
    assert_eq!(shape(&part)?, [("tick".into(), 0)]);
    let report = part.json("report --format json")?;
    assert_eq!(named(&report["counters"], "before any tracer")["last"], 7.0);
    assert!(
        report["processes"]
            .to_string()
            .contains("the main thread of forever")
    );

    let intervals = BufReader::new(top.0.stdout.take().unwrap())
        .lines()
        .take(20);
    let mut intervals =
        intervals.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let interval = intervals
        .find(|interval| interval["scopes"][0]["per_frame"]["frames"] == 10)
        .unwrap();
    let mix = named(&interval["scopes"], "mix");
    assert_eq!(interval["scopes"].as_array().unwrap().len(), 1);
    assert!(
        number(&mix["calls"]) == 10.0 && number(&mix["blocked_ns"]) > 10e6,
        "{mix:#}"
    );
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn scribbling_and_shrinking_harm_nothing_but_the_programs_own_scopes() -> Result<()> {
    let trace = Trace::new();
    let mut record = trace.run("sh", &["-ec", r#""$0" scribble & "$0" shrink; wait $!"#]);
    let ran = record.arg(workload()).output()?;
    let messages = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.success(), "{messages}");
    for reason in ["has layout 2", "cut short", "not sealed against shrinking"] {
        assert!(messages.contains(reason), "{messages}");
    }
    let honest = "select count(distinct track_id) from slice where name = 'worker' and dur < 1e8
                  and not extract_arg(arg_set_id, 'debug.cut') is 1";
    let foreign = "select count(*) from thread where tid between 1 and 7";
    let tables = query_clean(&trace.path, &[honest, foreign, "select trace_dur()"])?;
    assert!(tables[0].scalar::<u64>() >= 2);
    assert_eq!(tables[1].scalar::<u64>(), 0);
    let report = trace.json("report --format json")?;
    assert!(tables[2].scalar::<f64>() < number(&report["duration_ns"]) + 5e9);
    assert!(number(&report["lost"]["scopes"]) > 0.0);
    trace.text("report")?;
    trace.text("why").map(drop)
}
