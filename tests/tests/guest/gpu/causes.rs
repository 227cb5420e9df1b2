//! Who waited for which job, what a job waited for, and which code it is charged to.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use gputrace_tests::{assert_near, gputrace, median, query_clean};
use serde::Deserialize;
use xtask::command::output;

use super::{BOOTS, each_driver, record};

#[derive(Debug, Deserialize)]
struct TrueWait {
    tid: u32,
    path: String,
    context: u64,
    seqno: u64,
    begin_ns: i64,
    end_ns: i64,
}

#[test]
#[ignore = "boots a guest"]
fn each_way_to_wait_shows_its_length_its_stack_and_a_flow_from_its_job() {
    for (boot, driver, label) in each_driver() {
        let mut shares: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for truth in record::<TrueWait>(&boot.outcome, &format!("{driver}-waited.tsv")) {
            let job = &boot.trace.jobs[&(truth.context, truth.seqno)];
            let during = |wait: &&super::Wait| {
                wait.tid == truth.tid && truth.begin_ns <= wait.start && wait.end <= truth.end_ns
            };
            let Some(wait) = boot
                .trace
                .waits
                .iter()
                .filter(during)
                .max_by_key(|wait| wait.end)
            else {
                // A stalled guest can come to one wait after its job has ended.
                shares.entry(truth.path).or_default().push(0.0);
                continue;
            };
            assert_eq!(
                (wait.job, wait.flow_job),
                (Some(job.id), Some(job.id)),
                "{label}: {truth:?}"
            );
            assert!(
                wait.stack
                    .as_ref()
                    .is_some_and(|stack| stack.contains("gpu_wait") && stack.contains("main")),
                "{wait:?}"
            );
            let share = (wait.end - wait.start) as f64 / (truth.end_ns - truth.begin_ns) as f64;
            shares.entry(truth.path).or_default().push(share);
        }
        assert_eq!(
            shares.len(),
            if driver == "mock_scheduler" { 4 } else { 5 },
            "{label}"
        );
        for (path, shares) in shares {
            let share = median(shares);
            println!(
                "{label}, {path}: a wait's slice is {:.1} % of the call",
                share * 100.0
            );
            assert_near(&format!("{label}, {path}"), share, 1.0, 0.1);
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_dependency_names_its_job_also_through_a_container_or_when_found_late() {
    let scenarios = |driver| {
        ["chain", "timeline", "merged"]
            .into_iter()
            .chain((driver == "mock_scheduler").then_some("late"))
    };
    let runs = each_driver().flat_map(|(boot, driver, label)| {
        scenarios(driver)
            .map(move |name| (boot, boot.truth(driver, name), format!("{label}, {name}")))
    });
    for (boot, truth, label) in runs {
        let held: Vec<_> = truth
            .windows(2)
            .filter(|pair| pair[1].submitted_ns + 30_000_000 < pair[0].end_ns)
            .collect();
        assert!(held.len() >= 4, "{label}");
        for pair in &held {
            let (before, job) = (boot.trace.job(&pair[0]), boot.trace.job(&pair[1]));
            assert_ne!(before.engine, job.engine);
            assert_eq!(
                (job.depends_on, job.ready),
                (Some(before.id), Some(before.end)),
                "{label}"
            );
        }
    }
}

#[derive(Deserialize)]
struct HostWaits {
    pid: u32,
    signaller: u32,
    waits: usize,
}

#[test]
#[ignore = "boots a guest"]
fn a_wait_that_a_thread_ends_is_a_block_with_its_waker() {
    for boot in &*BOOTS {
        let truths = boot.drivers.iter().map(|driver| {
            record::<HostWaits>(&boot.outcome, &format!("{driver}-host.tsv")).remove(0)
        });
        let blocks = "select tid, extract_arg(slice.arg_set_id, 'debug.waker') from slice
            join thread_track on thread_track.id = track_id join thread using (utid)
            where category = 'blocked' and extract_arg(slice.arg_set_id, 'debug.stack') like '%syncobj%'";
        let blocks: Vec<(u32, Option<u32>)> =
            query_clean(boot.outcome.path("all.pftrace"), &[blocks]).unwrap()[0].rows();
        for truth in truths {
            assert!(
                boot.trace.waits.iter().all(|wait| wait.tid != truth.pid),
                "{}",
                boot.kernel
            );
            // A stalled guest may come to a point that has been signalled already.
            let woken = blocks
                .iter()
                .filter(|&&block| block == (truth.pid, Some(truth.signaller)));
            assert!(woken.count() > truth.waits / 2, "{}", boot.kernel);
            assert!(
                blocks.contains(&(truth.pid, None)),
                "the wait that timed out"
            );
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_wait_for_a_user_fence_of_xe_is_a_wait_for_the_gpu() {
    let (boot, ..) = each_driver().find(|run| run.1 == "mock_scheduler").unwrap();
    let truth = record::<HostWaits>(&boot.outcome, "user-fence.tsv").remove(0);
    let waits = boot.trace.waits.iter().filter(|wait| wait.tid == truth.pid);
    assert_eq!(waits.count(), truth.waits);
}

#[test]
#[ignore = "boots a guest"]
fn powering_an_engine_up_is_not_the_jobs_time() {
    let (boot, driver, _) = each_driver().find(|run| run.1 == "mock_scheduler").unwrap();
    let truth = boot.truth(driver, "power-up");
    assert!(
        truth
            .iter()
            .all(|job| job.start_ns - job.submitted_ns >= 30_000_000)
    );
    let errors = truth
        .iter()
        .map(|job| (boot.trace.job(job).start - job.start_ns).abs() as f64 / 1e6);
    assert_near(
        "the start's error in ms",
        median(errors.collect::<Vec<_>>()),
        0.0,
        1.0,
    );
}

#[test]
#[ignore = "boots a guest"]
fn jobs_that_one_interrupt_ends_are_marked_and_keep_their_total() {
    for (boot, driver, label) in each_driver().filter(|run| run.1 == "i915") {
        let truth = boot.truth(driver, "together");
        let jobs = || truth.iter().map(|job| boot.trace.job(job));
        let shared = jobs().filter(|job| job.shared_end.is_some() && job.end > job.start);
        assert!(shared.count() >= truth.len() / 2, "{label}");
        let shown: i64 = jobs().map(|job| job.end - job.start).sum();
        let recorded: i64 = truth.iter().map(|job| job.end_ns - job.start_ns).sum();
        assert_near(&label, shown as f64 / recorded as f64, 1.0, 0.1);
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_job_stuck_behind_another_process_names_it() {
    for (boot, driver, label) in each_driver() {
        let hog = boot.truth(driver, "hog")[0].pid;
        let mut stuck = boot.truth(driver, "victim");
        stuck.retain(|job| job.start_ns - job.submitted_ns > 150_000_000);
        assert!(!stuck.is_empty(), "{label}");
        for truth in stuck {
            let job = boot.trace.job(&truth);
            assert_eq!(job.behind_pid, Some(hog), "{label}: {job:?}");
            assert!(
                job.submitted
                    .is_some_and(|submitted| job.start - submitted > 100_000_000),
                "{label}: {job:?}"
            );
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn the_gpu_flame_graph_splits_time_by_caller_through_a_helper_thread_but_not_through_a_lock() {
    for (boot, driver, label) in each_driver() {
        for mode in [
            "direct",
            "helper",
            "held",
            "held-pi",
            "held-kernel",
            "rivals",
        ] {
            let truth = boot.truth(driver, mode);
            let threads: BTreeSet<_> = truth.iter().map(|job| job.tid == job.pid).collect();
            assert_eq!(threads, [mode == "direct"].into());
            let mut report = Command::new(gputrace());
            report.arg("report").arg(boot.outcome.path("all.pftrace"));
            report.args([
                "--stacks",
                "gpu",
                "--format",
                "folded",
                "--pid",
                &truth[0].pid.to_string(),
            ]);
            let folded = output(&mut report).unwrap();
            let weight = |function: &str| -> f64 {
                let lines = folded.lines().filter(|line| line.contains(function));
                lines
                    .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
                    .sum()
            };
            if matches!(mode, "direct" | "rivals") {
                assert_eq!(weight("[helper thread]"), 0.0, "{label}, {mode}: {folded}");
            }
            // The two take turns, or have a thread each, and the scene's is started first.
            let first_thread = truth.iter().map(|job| job.tid).min().unwrap();
            let caller = |index: usize| match mode {
                "rivals" => usize::from(truth[index].tid != first_thread),
                _ => index % 2,
            };
            // A busy host lengthens their jobs, and so moves the scripted 75/25.
            let length = |index: usize| (truth[index].end_ns - truth[index].start_ns) as f64;
            let total: f64 = (0..truth.len()).map(length).sum();
            for (turn, function, asked) in [(0, "draw_scene", 75.0), (1, "draw_overlay", 25.0)] {
                let own = (0..truth.len()).filter(|&index| caller(index) == turn);
                let own: f64 = own.map(length).sum();
                let (shown, recorded) =
                    (100.0 * weight(function) / weight(""), 100.0 * own / total);
                let what = format!("{label}, {mode}, {function}");
                println!("{what}: {shown:.1} %, recorded {recorded:.1} %");
                assert_near(&what, shown, recorded, 2.0);
                assert_near("the share that was asked for", recorded, asked, 8.0);
            }
        }
    }
}
