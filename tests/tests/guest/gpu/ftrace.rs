//! One run, recorded by gputrace and by trace-cmd, has the same jobs both ways.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use std::sync::LazyLock;

use gputrace_tests::{Kernel, gputrace, median};
use xtask::command::output;

use super::{BOOTS, Boot, Job, Trace, TrueJob, each_driver, record};

fn import(boot: &Boot, capture: &str) -> Trace {
    let trace = format!("{capture}.pftrace");
    let mut command = Command::new(gputrace());
    command.arg("import").arg(boot.outcome.path(capture));
    output(command.arg("-o").arg(boot.outcome.path(&trace))).unwrap();
    Trace::load(&boot.outcome, &trace)
}

fn imported(boot: &Boot) -> &'static Trace {
    static TRACES: LazyLock<Vec<Trace>> =
        LazyLock::new(|| BOOTS.iter().map(|boot| import(boot, "all.dat")).collect());
    &TRACES[(BOOTS.iter().position(|other| other.kernel == boot.kernel)).unwrap()]
}

#[test]
#[ignore = "boots a guest"]
fn both_ways_give_the_same_jobs() {
    const MARGIN_NS: i64 = 100_000_000;
    for boot in &*BOOTS {
        let (live, imported) = (&boot.trace, imported(boot));
        let inside = live.start + MARGIN_NS..live.end - MARGIN_NS;
        let is_inside = |job: &&Job| job.submitted.is_some_and(|time| inside.contains(&time));
        let jobs = live.jobs.values().chain(imported.jobs.values());
        let fences: BTreeSet<_> = jobs
            .filter(is_inside)
            .map(|job| (job.context, job.seqno))
            .collect();
        assert!(fences.len() > 1200, "{}: {}", boot.kernel, fences.len());
        for fence in fences {
            let [live, imported] = [live, imported].map(|trace| {
                let job = trace.jobs.get(&fence);
                job.map(|job| (&job.engine, job.pid, job.tid, job.flow_tid, job.internal))
            });
            assert_eq!(imported, live, "{}: {fence:?}", boot.kernel);
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn both_ways_give_the_same_times() {
    for (boot, driver, label) in each_driver() {
        // Distributions' i915 has no event for a hand-over, and none for an end that nobody waits for.
        let (scenarios, limit_ns) = match driver {
            "i915" => (&["waits"][..], 2_000_000),
            _ => (&["waits", "mixed", "unwatched", "chain"][..], 100_000),
        };
        for scenario in scenarios {
            let truth = boot.truth(driver, scenario);
            let difference = |time: fn(&Job) -> i64| {
                let of = |job| time(imported(boot).job(job)) - time(boot.trace.job(job));
                median(truth.iter().map(|job| of(job).abs()))
            };
            let differences = [difference(|job| job.start), difference(|job| job.end)];
            println!("{label}, {scenario}: starts and ends differ by {differences:?} ns");
            assert!(
                differences.iter().all(|&ns| ns < limit_ns),
                "{label}, {scenario}: {differences:?}"
            );
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn both_ways_name_the_same_dependencies() {
    for (boot, driver, label) in each_driver().filter(|each| each.1 != "i915") {
        let [live, imported] = [&boot.trace, imported(boot)].map(|trace| {
            let fences: HashMap<_, _> = (trace.jobs.iter())
                .map(|(&fence, job)| (job.id, fence))
                .collect();
            let awaited = |truth: &TrueJob| Some(fences[&trace.job(truth).depends_on?]);
            boot.truth(driver, "chain")
                .iter()
                .map(awaited)
                .collect::<Vec<_>>()
        });
        assert!(live.iter().any(Option::is_some), "{label}");
        assert_eq!(imported, live, "{label}");
    }
}

#[test]
#[ignore = "boots a guest"]
fn the_trace_file_and_perf_script_give_jobs_with_their_threads_and_waits() {
    let boot = (BOOTS.iter().find(|boot| boot.kernel == Kernel::V6_1)).unwrap();
    let truth: Vec<TrueJob> = record(&boot.outcome, "short.tsv");
    for capture in ["short.trace", "short.perf"] {
        let trace = import(boot, capture);
        let mut errors = Vec::new();
        let mut waited_for = 0;
        for truth in &truth {
            let job = trace.job(truth);
            let expected = (&truth.engine, Some(truth.pid), Some(truth.tid));
            assert_eq!((&job.engine, job.pid, job.flow_tid), expected, "{capture}");
            errors.push((job.end - job.start - (truth.end_ns - truth.start_ns)).abs());
            let waits = trace.waits.iter().filter(|wait| wait.tid == truth.tid);
            waited_for += waits.filter(|wait| wait.flow_job == Some(job.id)).count();
        }
        assert!(median(errors) < 2_000_000, "{capture}");
        assert!(waited_for > truth.len() / 2, "{capture}: {waited_for}");
    }
}
