//! `gputrace top` on the whole machine, against what the mock GPU recorded.

use std::ops::Range;

use anyhow::Result;
use gputrace_tests::{
    Gpu, Guest, Kernel, Outcome, assert_near, gpu_program, gputrace, median, prometheus, quote,
};
use serde_json::Value;

/// Two loads, of 60 % and 20 %, in bursts of three jobs, so that jobs queue whatever the phase.
///
/// amdgpu's fdinfo counts a job that waits in the ring as running, and takes that back later. For
/// a steady unprivileged view the loads therefore run again, spaced and on an engine each.
const SCRIPT: &str = r#"
until_true() { for _ in $(seq 240); do "$@" && return; sleep 0.5; done; false; }
metrics() { curl -sf --noproxy '*' -o /out/metrics http://127.0.0.1:9835/metrics; }
shows() { tmux -u capture-pane -p > /out/$1; grep -q "$2" /out/$1; }
as_tester() { exec setpriv --reuid=tester --regid=1000 --clear-groups "$@"; }
load() { as_tester /tmp/$1 --jobs-tsv /out/$1.$2.jobs --waits-tsv /out/$1.$2.waits "${@:3}"; }
cp "$LOAD" /tmp/heavy; cp "$LOAD" /tmp/light; chmod a+rx /tmp/heavy /tmp/light

gputrace top --listen 9835 & listening=$!
gputrace top --json -i 1.2s > /out/root.json & tracing=$!
as_tester gputrace top --json -i 1.2s > /out/user.json 2> /out/user.txt & reading=$!
until_true metrics
until_true test -s /out/user.json
# The first symbols are slow to load under emulation.
for name in heavy light; do
    load $name warm --engines 2 --jobs 9999 --period-us 500000 & warming=$!
    until_true grep -Eq "\"name\":\"$name\".*gpu_submit" /out/root.json
    kill $warming
done

load heavy queued --threads 3 --jobs 15 --lengths-us 120000 --period-us 600000 & heavy=$!
load light queued --threads 3 --jobs 15 --lengths-us 40000 --period-us 600000 & light=$!
wait $heavy; wait $light
counted() { metrics && grep -q 'jobs_total.*"gfx"} 90' /out/metrics; }
until_true counted
load heavy spaced --jobs 25 --lengths-us 180000 --period-us 300000 --wait none & heavy=$!
load light spaced --jobs 25 --lengths-us 60000 --period-us 300000 --wait none --engines 1 & light=$!
wait $heavy; wait $light
for top in $listening $tracing $reading; do kill $top; wait $top; done

load heavy shown --jobs 9999 --lengths-us 120000 --period-us 200000 & heavy=$!
tmux -u new-session -d -x 80 -y 24 gputrace top
until_true shows table 'heavy .* 12[0-9]ms .*K$'
tmux send-keys Enter
until_true shows detail gpu_submit
tmux send-keys q
kill $heavy
"#;

/// A record's numeric columns; text reads as 0.
fn rows(outcome: &Outcome, name: &str) -> Result<Vec<Vec<u64>>> {
    let row = |line: &str| line.split('\t').map(|n| n.parse().unwrap_or(0)).collect();
    Ok(outcome.read(name)?.lines().skip(1).map(row).collect())
}

const THREAD: usize = 1;
const SUBMITTED: usize = 5;
const START: usize = 6;
const END: usize = 7;

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

/// One load's row in each interval that lies well inside its run.
struct Steady {
    rows: Vec<(Range<u64>, Value)>,
    span: Range<u64>,
}

impl Steady {
    fn new(json: &str, name: &str, jobs: &[Vec<u64>]) -> Self {
        const MARGIN: u64 = 1_000_000_000;
        let first = jobs.iter().map(|job| job[START]).min().unwrap();
        // A thread that is done closes its handle, and the driver runs a job of its own for that.
        let done = |thread| {
            jobs.iter()
                .filter(move |job| job[THREAD] == thread)
                .map(|job| job[END])
                .max()
        };
        let last = jobs
            .iter()
            .filter_map(|job| done(job[THREAD]))
            .min()
            .unwrap();
        let row = |line| {
            let interval: Value = serde_json::from_str(line).unwrap();
            assert_eq!(interval["lost"], serde_json::json!({}));
            let end = interval["boottime_ns"].as_u64().unwrap();
            let span = end - interval["duration_ns"].as_u64().unwrap()..end;
            let mut processes = interval["processes"].as_array().unwrap().iter();
            let row = processes
                .find(|process| process["pid"] == jobs[0][0])
                .cloned();
            (first + MARGIN < span.start && end < last).then(|| (span, row.unwrap()))
        };
        let rows: Vec<_> = json.lines().filter_map(row).collect();
        assert!(rows.len() >= 3 && rows[0].1["name"] == name, "{rows:?}");
        let span = rows[0].0.start..rows[rows.len() - 1].0.end;
        Self { rows, span }
    }

    fn sum(&self, pointer: &str) -> f64 {
        let figure = |row: &Value| number(row.pointer(pointer).unwrap_or(&Value::Null));
        self.rows.iter().map(|(_, row)| figure(row)).sum()
    }

    fn percent(&self, ns: f64) -> f64 {
        100.0 * ns / (self.span.end - self.span.start) as f64
    }

    /// The share of the time that a record's rows cover.
    fn recorded(&self, rows: &[Vec<u64>], start: usize, end: usize) -> f64 {
        let clip = |time: u64| time.clamp(self.span.start, self.span.end);
        let ns: u64 = rows
            .iter()
            .map(|row| clip(row[end]) - clip(row[start]))
            .sum();
        self.percent(ns as f64)
    }
}

#[track_caller]
fn check(what: String, shown: f64, recorded: f64, tolerance: f64) {
    println!("{what}: {shown:.2}, recorded {recorded:.2}");
    assert_near(&what, shown, recorded, tolerance);
}

#[test]
#[ignore = "boots a guest"]
fn two_loads_show_their_shares_and_latencies_with_root_and_without() -> Result<()> {
    gputrace();
    let load = gpu_program("gpu-load");
    let guest = Guest::new(Kernel::V6_1).gpu(Gpu::MockAmdgpu);
    let outcome = guest.run(format!("LOAD={}\n{SCRIPT}", quote(load)))?;

    let (mut queue_ns, mut run_ns) = (0, 0);
    for (name, load) in [("heavy", 60.0), ("light", 20.0)] {
        let jobs = rows(&outcome, &format!("{name}.queued.jobs"))?;
        let root = Steady::new(&outcome.read("root.json")?, name, &jobs);
        let (gpu, recorded) = (
            root.percent(root.sum("/gpu_ns")),
            root.recorded(&jobs, START, END),
        );
        check(format!("{name}'s GPU %"), gpu, recorded, 3.0);
        assert_near("the load that was asked for", recorded, load, 8.0);
        let costliest = &root.rows[0].1["submit_stacks"][0]["brief"];
        assert!(costliest.to_string().contains("gpu_submit"), "{costliest}");
        let stacks = root.percent(root.sum("/submit_stacks/0/ns"));
        check(format!("{name}'s costliest stack"), stacks, recorded, 3.0);
        let waits = root.recorded(&rows(&outcome, &format!("{name}.queued.waits"))?, 4, 5);
        let wait = root.percent(root.sum("/gpu_wait_ns"));
        check(format!("{name}'s wait %"), wait, waits, waits / 5.0);

        let queued = |span: &Range<u64>| {
            let ended = jobs.iter().filter(|job| span.contains(&job[END]));
            Vec::from_iter(ended.map(|job| (job[START] - job[SUBMITTED]) as f64 / 1e6))
        };
        let p50 = |(_, row): &(_, Value)| number(&row["queue"]["p50_ns"]) / 1e6;
        let recorded = median(root.rows.iter().map(|(span, _)| median(queued(span))));
        assert!(recorded > 10.0, "jobs queued for only {recorded} ms");
        let shown = median(root.rows.iter().map(p50));
        check(
            format!("{name}'s queue p50"),
            shown,
            recorded,
            recorded / 10.0,
        );
        let count = queued(&root.span).len() as f64;
        check(format!("{name}'s jobs"), root.sum("/gpu_jobs"), count, 1.0);
        queue_ns += jobs
            .iter()
            .map(|job| job[START] - job[SUBMITTED])
            .sum::<u64>();
        run_ns += jobs.iter().map(|job| job[END] - job[START]).sum::<u64>();

        let jobs = rows(&outcome, &format!("{name}.spaced.jobs"))?;
        let user = Steady::new(&outcome.read("user.json")?, name, &jobs);
        let (gpu, recorded) = (
            user.percent(user.sum("/gpu_ns")),
            user.recorded(&jobs, START, END),
        );
        check(format!("{name}'s GPU % without root"), gpu, recorded, 3.0);
        assert!(user.rows[0].1["gpu_jobs"].is_null());
    }
    assert!(outcome.read("user.txt")?.contains("Root would add"));

    prometheus::check(&outcome.path("metrics"))?;
    let page = outcome.read("metrics")?;
    for (metric, recorded, tolerance) in [
        ("gputrace_jobs_total", 90.0, 0.0),
        ("gputrace_job_run_seconds_count", 90.0, 0.0),
        ("gputrace_job_run_seconds_sum", run_ns as f64 / 1e9, 0.05),
        (
            "gputrace_engine_busy_seconds_total",
            run_ns as f64 / 1e9,
            0.05,
        ),
        ("gputrace_job_queue_seconds_sum", queue_ns as f64 / 1e9, 0.1),
    ] {
        let is_wanted = |line: &&str| line.starts_with(metric) && line.contains(r#""gfx""#);
        let line = page.lines().find(is_wanted).expect(metric);
        let shown = line.rsplit(' ').next().unwrap().parse()?;
        check(metric.into(), shown, recorded, recorded * tolerance);
    }
    Ok(())
}
