//! `record --keep`, against the workload's own record and Perfetto's reading of the traces.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use gputrace_analysis::flight::Window;
use gputrace_tests::{compile, gputrace, query_clean};
use gputrace_trace::perfetto::Reader;
use gputrace_trace::{Item, Nanos, Sink, Time};
use xtask::command::output;

use super::{Guarded, Place, succeeded, text, wait_until};

const MS: i64 = 1_000_000;
const FRAMES: &str = "select ts + dur, dur, coalesce(extract_arg(arg_set_id, 'debug.stack'), '')
    from slice where category = 'frame' and dur > 0 order by ts";
const TIMES: &str = "select (select int_value from metadata where name = 'cr-gputrace_start'),
        (select int_value from metadata where name = 'cr-gputrace_end'), max(ts)
    from slice where category = 'trigger'";

fn dumps(place: &Place) -> Vec<PathBuf> {
    let paths =
        (1..).map(|number| (place.folder.path()).join(format!("gputrace-{number}.pftrace")));
    paths.take_while(|path| path.exists()).collect()
}

fn resident_kib(pid: &str) -> Option<i64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|l| l.strip_prefix("RssAnon:"))?;
    line.split_whitespace().next()?.parse().ok()
}

fn spiky() -> PathBuf {
    let sources = ["frames/spiky.c", "frames/swap.c"];
    compile("spiky", &sources, &["-rdynamic"])
}

/// Checks that each spike has one clean trace. Returns the tracer's memory, read once a second.
fn fly(keep_ms: i64, spikes: usize, every: usize) -> Result<Vec<i64>> {
    let place = Place::new();
    // It runs for 20 ms in a dump, which the default rate would now and then miss altogether.
    let options =
        format!("--keep {keep_ms}ms -F 999 --on-spike 500ms --dump-gap 1s --max-dumps 99 --");
    let mut command = place.record(&Vec::from_iter(options.split(' ')));
    let record = place.folder.path().join("frames.txt");
    command
        .arg(spiky())
        .args([spikes, every, 600].map(|number| number.to_string()));
    let mut tracer = Guarded::spawn(command.stdout(std::fs::File::create(&record)?));
    let memory = std::iter::from_fn(|| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        resident_kib(&tracer.pid())
    });
    let memory = memory.collect();
    succeeded(tracer.finish());

    let record = std::fs::read_to_string(record)?;
    let numbers: Vec<i64> = record.split_whitespace().flat_map(str::parse).collect();
    let truth = numbers.as_chunks::<2>().0;
    let planted: Vec<_> = truth.iter().skip(every).step_by(every).collect();
    assert_eq!((planted.len(), dumps(&place).len()), (spikes, spikes));
    for (&[end, length], dump) in planted.into_iter().zip(dumps(&place)) {
        let tables = query_clean(
            &dump,
            &[
                FRAMES,
                TIMES,
                "select count(*) from sched join thread using (utid) where thread.name = 'spiky'",
                "select count(*) from stack_profile_frame where name = 'simulate'",
            ],
        )?;
        let frames: Vec<(i64, i64, String)> = tables[0].rows();
        let (first, last, trigger): (i64, i64, i64) = tables[1].row();
        let spike = frames.iter().find(|frame| frame.0 == trigger).unwrap();
        assert!(
            (spike.0 - end).abs() < 100 * MS && (spike.1 - length).abs() < 100 * MS,
            "{spike:?}"
        );
        assert!(spike.2.contains("load_level"), "{spike:?}");
        assert!(
            (trigger - first - keep_ms * MS).abs() < MS,
            "{first} {trigger}"
        );
        assert!(
            (500 * MS..=1000 * MS).contains(&(last - trigger)),
            "{trigger} {last}"
        );
        let inside = |&&[end, length]: &&[i64; 2]| first <= end - length && end <= last;
        let drawn = truth.iter().filter(inside).count();
        assert!(
            frames.len().abs_diff(drawn) <= 1,
            "{} of {drawn} frames from {first} to {last}: {frames:?} {truth:?}",
            frames.len()
        );
        assert!(tables[2].scalar::<i64>() >= drawn as i64 && tables[3].scalar::<i64>() > 0);
    }
    let report = output(
        Command::new(gputrace())
            .args(["report", "-f", "json"])
            .arg(&place.trace),
    )?;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    assert_eq!(report["processes"][0]["name"], "spiky");
    assert_eq!(
        report["duration_ns"].as_i64().map(|ns| ns / MS),
        Some(keep_ms)
    );
    Ok(memory)
}

/// With `LONG_FLIGHT` set it takes ten minutes, over which memory must stay flat.
#[test]
#[ignore = "needs root and set-up"]
fn each_spike_gives_one_clean_trace_that_holds_it() -> Result<()> {
    if std::env::var_os("LONG_FLIGHT").is_none() {
        return fly(1200, 2, 70).map(drop);
    }
    let memory = fly(10_000, 20, 1440)?;
    let peaks: Vec<_> = (memory.chunks(60))
        .filter_map(|minute| minute.iter().max())
        .collect();
    println!(
        "{} s; the peak of each minute, in KiB: {peaks:?}",
        memory.len()
    );
    assert!(peaks[2..].iter().all(|&&peak| peak < peaks[1] * 11 / 10));
    Ok(())
}

/// Every 80th frame works for 25 ms more, by the workload's own clock.
#[test]
#[ignore = "needs root and set-up"]
fn an_overdue_frame_is_sampled_densely_and_the_profile_stays_even() -> Result<()> {
    let place = Place::new();
    let mut command = place.record(&["--keep", "1m", "--"]);
    succeeded(command.arg(spiky()).args(["4", "80", "-25"]).output()?);
    let queries = [
        "select count(*) from slice where category = 'sample.overdue'
            and extract_arg(arg_set_id, 'debug.stack') glob '*find_paths*'",
        // Only the dense timer can fire this soon after itself on one CPU.
        "select count(*) from (select ts - lag(ts) over (partition by cpu order by ts) as gap from perf_sample)
            where gap < 1.5e6",
        "select count(*) from slice where category = 'frame'
            and extract_arg(arg_set_id, 'debug.stack') glob '*find_paths*'",
    ];
    let counts = query_clean(&place.trace, &queries)?;
    let [dense, uneven, named] = [0, 1, 2].map(|query| counts[query].scalar::<i64>());
    assert!((20..=104).contains(&dense), "{dense} in 100 ms");
    assert!(uneven < 5 && named >= 3, "{uneven} uneven, {named} named");
    Ok(())
}

#[test]
#[ignore = "needs root and set-up"]
fn sigusr1_writes_an_idle_programs_trace_up_to_the_limit_and_spares_earlier_ones() -> Result<()> {
    let place = Place::new();
    std::fs::write(place.folder.path().join("gputrace-1.pftrace"), "earlier")?;
    let arguments = Vec::from_iter("--keep 1h --max-dumps 1 -- sleep 100".split(' '));
    let mut tracer = Guarded::spawn(place.record(&arguments).stderr(Stdio::piped()));
    wait_until(|| place.trace.exists());
    tracer.signal(libc::SIGUSR1);
    wait_until(|| dumps(&place).len() == 2);
    tracer.signal(libc::SIGUSR1);
    std::thread::sleep(std::time::Duration::from_millis(500));
    tracer.signal(libc::SIGINT);
    let said = succeeded(tracer.finish()).stderr;
    assert!(
        text(&said).contains("no further SIGUSR1"),
        "{}",
        text(&said)
    );
    let [earlier, dump] = &dumps(&place)[..] else {
        panic!("{:?}", dumps(&place));
    };
    assert_eq!(std::fs::read(earlier)?, b"earlier");
    let (_, last, trigger): (i64, i64, i64) = query_clean(dump, &[TIMES])?[0].row();
    assert_eq!(last - trigger, 1000 * MS);

    let refused = place
        .record(&["--keep", "1s", "-o", "-", "--", "true"])
        .output()?;
    assert_eq!(refused.status.code(), Some(2));
    assert!(text(&refused.stderr).contains("-o must name a plain file"));
    Ok(())
}

/// The stored recording has jobs, waits and flows. Perfetto cuts the whole one to the same time.
#[test]
#[ignore = "needs root and set-up"]
fn an_excerpt_has_what_perfetto_finds_in_that_part_of_the_whole_trace() -> Result<()> {
    let whole = Path::new(env!("CARGO_MANIFEST_DIR")).join("released/format-1.pftrace");
    let mut window = Window::new(Nanos(u32::MAX as u64 * 1000), 1 << 30);
    for item in Reader::open(&whole)? {
        let item = item?;
        if let Item::Sample(sample) = &item {
            window.progress(sample.time)?;
        }
        window.item(item)?;
    }
    // One edge falls inside a job, and one between a job's end and the end of the wait for it.
    let edges = "with pair as (
            select job.ts + job.dur as job_end, job.dur, wait.ts + wait.dur as wait_end
            from flow join slice job on job.id = slice_out join slice wait on wait.id = slice_in
            where job.category = 'gpu.job' and job.dur > 1000 order by 1)
        select * from (select job_end + 1, job_end - dur / 2 from pair limit 1 offset 2)
        union all select * from (select job_end + 1, job_end - dur / 2 from pair order by 1 desc limit 1 offset 2)";
    let edges: Vec<(i64, i64)> = query_clean(&whole, &[edges])?[0].rows();
    for (from, to) in [(edges[0].0, edges[1].1), (edges[0].1, edges[1].0)] {
        let place = Place::new();
        window
            .excerpt(Time(from as u64)..Time(to as u64))?
            .write(std::fs::File::create(&place.trace)?)?;
        let time = format!("sum(min(ts + dur, {to}) - max(ts, {from})) t");
        let meets = format!("ts + dur > {from} and ts < {to} and dur > 0");
        let sql = format!(
            "select category || name, {time} from slice where {meets} and category != 'frame' group by 1
             union all select thread.name, {time} from sched join thread using (utid)
                where {meets} and tid != 0 group by tid
             union all select 'samples', count(*) from perf_sample where ts between {from} and {to}
             order by 1, 2"
        );
        let rows = |trace: &Path| {
            Ok::<Vec<(String, i64)>, anyhow::Error>(query_clean(trace, &[&sql])?[0].rows())
        };
        let expected = rows(&whole)?;
        assert!(expected.iter().any(|row| row.0.starts_with("gpu.wait")));
        assert_eq!(rows(&place.trace)?, expected);
    }
    Ok(())
}
