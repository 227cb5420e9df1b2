//! `gputrace import` on ftrace captures from real GPUs. The counts are those in the data's notes.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use gputrace_tests::{gputrace, query_clean, quote, shared_data};
use gputrace_trace::perfetto::Reader;
use gputrace_trace::{Item, Job, Nanos, Time, Timing};
use tempfile::TempDir;
use xtask::command::output;

const STEAMVR: &str = "ftrace/amdgpu-steamvr.dat.xz";
const ENCODE: &str = "ftrace/i915-encode.txt.xz";

fn shell(folder: &TempDir, script: &str) -> Output {
    let mut command = Command::new("bash");
    command.args(["-e", "-o", "pipefail", "-c", script]);
    let command = command.env("GPUTRACE", gputrace()).current_dir(folder);
    command.output().unwrap()
}

/// Returns what was said on standard error.
#[track_caller]
fn succeed(folder: &TempDir, script: &str) -> String {
    let outcome = shell(folder, script);
    let said = String::from_utf8_lossy(&outcome.stderr).into_owned();
    assert!(outcome.status.success(), "{script}: {said}");
    said
}

fn jobs(trace: &Path) -> Vec<Job> {
    let job = |item: anyhow::Result<Item>| match item.unwrap() {
        Item::Job(job) => Some(*job),
        _ => None,
    };
    Reader::open(trace).unwrap().filter_map(job).collect()
}

#[test]
#[ignore = "needs root and set-up"]
fn a_trace_dat_from_amdgpu_has_its_jobs_and_says_where_cpus_are_missing() {
    /// The first event of CPU 1, whose buffer begins last.
    const ALL_BEGUN: u64 = 904_057_028_467;
    let Some(capture) = shared_data(STEAMVR) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let script = format!(
        "$GPUTRACE import {} --frame-marker '] End Present'",
        quote(capture)
    );
    let said = succeed(&folder, &script);
    assert!(said.contains("102 amdgpu_vm_flush"), "{said}");

    let trace = folder.path().join("gputrace.pftrace");
    let count = |category| format!("select count(*) from slice where category = '{category}'");
    let loss = "select min(ts + dur), max(ts + dur) from slice where category = 'loss'";
    let queries = [
        &count("gpu.submit"),
        &count("display.vblank"),
        &count("marker"),
        loss,
    ];
    let tables = query_clean(&trace, &queries).unwrap();
    let counts: Vec<u64> = tables[..3].iter().map(|table| table.scalar()).collect();
    assert_eq!(counts, [14_900, 244, 25_371]);
    assert_eq!(tables[3].row::<(u64, u64)>(), (ALL_BEGUN, ALL_BEGUN));

    let jobs = jobs(&trace);
    let handed = || jobs.iter().filter(|job| job.handed.is_some());
    assert_eq!(handed().count(), 4420);
    let whole = handed().filter(|job| job.submitted.is_some() && !job.cut.end);
    assert_eq!(whole.count(), 2752);
    for job in jobs.iter().filter(|job| job.start < Time(ALL_BEGUN)) {
        assert!(job.cut.any() && job.run_ns() == Nanos::ZERO, "{job:?}");
    }

    let why = output(Command::new(gputrace()).arg("why").arg(&trace)).unwrap();
    // The headset shows 90 frames a second, and four of the markers' intervals are over 1.5 of those.
    assert!(
        why.starts_with("4 of ") && why.contains("usually 11."),
        "{why}"
    );
}

#[test]
#[ignore = "needs root and set-up"]
fn text_from_i915_has_each_programs_requests_on_their_engines() {
    let Some(capture) = shared_data(ENCODE) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    succeed(&folder, &format!("$GPUTRACE import {}", quote(capture)));
    let trace = folder.path().join("gputrace.pftrace");
    let by_engine =
        "select track.name, slice.name, count(*) from slice join track on track.id = track_id
                     where category = 'gpu.job' group by 1, 2 order by 3 desc";
    let lost = "select count(*) from slice where category = 'loss'";
    let tables = query_clean(&trace, &[by_engine, lost]).unwrap();
    let expected = [
        ("rcs0", "Xorg", 546),
        ("rcs0", "compiz", 177),
        ("rcs0", "h264encode", 120),
        ("rcs0", "code", 115),
        ("vcs0", "h264encode", 60),
    ]
    .map(|(engine, name, count)| (engine.to_owned(), name.to_owned(), count));
    assert_eq!(tables[0].rows::<(String, String, u64)>(), expected);
    assert_eq!(tables[1].scalar::<u64>(), 0, "a quiet CPU is no loss");

    // Of the 805 `i915_request_out`, one is a preemption.
    let jobs = jobs(&trace);
    assert!(jobs.iter().all(|job| !job.cut.any()));
    let exact = jobs.iter().filter(|job| job.timing != Timing::UpperBound);
    assert_eq!(exact.count(), 804);

    let report = super::import::report(&trace);
    assert!(report["processes"][0]["cpu_ns"].is_null(), "{report}");
}

#[test]
#[ignore = "needs root and set-up"]
fn every_packing_gives_the_same_trace() {
    let Some(capture) = shared_data(ENCODE) else {
        return;
    };
    let script = format!(
        "xz -dc {} > plain; $GPUTRACE import plain -o expected
        for pack in gzip xz zstd; do
            (head -n 3000 plain | $pack -1; tail -n +3001 plain | $pack -1) > packed
            $GPUTRACE import packed -o - | cmp - expected
        done
        gzip < plain | $GPUTRACE import - -o - | cmp - expected
        (printf '\\357\\273\\277'; sed 's/$/\\r/' plain) | $GPUTRACE import /dev/stdin -o - | cmp - expected",
        quote(capture)
    );
    succeed(&TempDir::new().unwrap(), &script);
}

#[test]
#[ignore = "needs root and set-up"]
fn bad_input_is_named_and_leaves_no_trace() {
    let (Some(text), Some(dat)) = (shared_data(ENCODE), shared_data(STEAMVR)) else {
        return;
    };
    let (text, dat) = (quote(text), quote(dat));
    let import = "$GPUTRACE import bad";
    for (script, complaint) in [
        (
            format!("xz -dc {text} | sed '40s/seqno=/seqno=x/' > bad; {import}"),
            "bad: line 40: ",
        ),
        (
            format!("xz -dc {text} {text} > bad; {import}"),
            "each capture on its own",
        ),
        (
            format!("head -c 30000 {text} > bad; {import}"),
            "cannot read line",
        ),
        (
            format!("cp {text} bad; {import} --frame-marker swap"),
            "none of its markers",
        ),
        (
            format!("cp {dat} bad; PATH=/none {import}"),
            "install the package trace-cmd",
        ),
        (
            format!("head -c 9000 <(xz -dc {dat}) > bad; {import}"),
            "trace-cmd cannot read it",
        ),
        (format!("printf PERFILE2 > bad; {import}"), "perf script"),
    ] {
        let folder = TempDir::new().unwrap();
        let outcome = shell(&folder, &script);
        let said = String::from_utf8_lossy(&outcome.stderr);
        assert!(
            !outcome.status.success() && said.contains(complaint),
            "{script}: {said}"
        );
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "{script}");
    }
}
