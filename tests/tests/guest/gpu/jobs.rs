//! Every job, once, where and when the mock says that it ran.

use std::collections::BTreeSet;

use gputrace_ebpf::program::Program;
use gputrace_tests::{assert_near, median, query};
use serde::Deserialize;
use serde_json::Value;

use super::{BOOTS, Boot, Trace, TrueJob, each_driver, record};

const MAX_MEDIAN_ERROR_NS: i64 = 500_000;

fn check(boot: &Boot, truth: &[TrueJob], label: &str) {
    for truth in truth {
        let job = boot.trace.job(truth);
        let seen = (
            &job.engine,
            job.pid,
            job.tid,
            job.flow_tid,
            job.cut,
            job.internal,
        );
        let expected = (
            &truth.engine,
            Some(truth.pid),
            Some(truth.tid),
            Some(truth.tid),
            None,
            None,
        );
        assert_eq!(seen, expected, "{label}: {truth:?}");
    }
    let pids: BTreeSet<_> = truth.iter().map(|job| Some(job.pid)).collect();
    let own = boot
        .trace
        .jobs
        .values()
        .filter(|job| pids.contains(&job.pid) && job.internal.is_none());
    assert_eq!(own.count(), truth.len(), "{label}");
}

fn check_times(boot: &Boot, truth: &[TrueJob], label: &str) {
    let start = median(
        truth
            .iter()
            .map(|truth| (boot.trace.job(truth).start - truth.start_ns).abs()),
    );
    let end = median(
        truth
            .iter()
            .map(|truth| (boot.trace.job(truth).end - truth.end_ns).abs()),
    );
    println!(
        "{label}: {} jobs, median error {start} ns at the start, {end} ns at the end",
        truth.len()
    );
    assert!(
        start.max(end) < MAX_MEDIAN_ERROR_NS,
        "{label}: {start} and {end} ns"
    );
}

#[test]
#[ignore = "boots a guest"]
fn two_processes_jobs_each_appear_once_at_their_true_times() {
    for (boot, driver, label) in each_driver() {
        let truth = boot.truth(driver, "mixed");
        assert_eq!(truth.len(), 550);
        check(boot, &truth, &label);
        check_times(boot, &truth, &label);
    }
}

/// i915 signals these fences only when it retires the whole burst.
#[test]
#[ignore = "boots a guest"]
fn jobs_that_nobody_waits_for_end_on_time() {
    for (boot, driver, label) in each_driver() {
        let truth = boot.truth(driver, "unwatched");
        check(boot, &truth, &label);
        check_times(boot, &truth, &format!("{label}, unwatched"));
    }
}

#[test]
#[ignore = "boots a guest"]
fn gpus_that_run_at_once_are_kept_apart() {
    for (boot, count) in BOOTS.iter().zip([2, 3, 2]) {
        let devices = (128..128 + count).flat_map(|minor| {
            let truth = boot.truth(&format!("renderD{minor}"), "together");
            check(boot, &truth, "together");
            truth
                .iter()
                .map(|job| (minor, &boot.trace.job(job).device))
                .collect::<Vec<_>>()
        });
        let devices: BTreeSet<_> = devices.collect();
        let names: BTreeSet<_> = devices.iter().map(|device| device.1).collect();
        assert_eq!((devices.len(), names.len()), (count, count), "{devices:?}");
        assert!(
            names.iter().all(|name| !name.contains("unknown")),
            "{names:?}"
        );
    }
}

#[test]
#[ignore = "boots a guest"]
fn amdgpus_own_jobs_are_there_and_marked() {
    #[derive(Deserialize)]
    struct Row {
        origin: String,
        context: u64,
        seqno: u64,
        handed_ns: i64,
        end_ns: i64,
    }
    const MARGIN_NS: i64 = 100_000_000;
    for boot in &*BOOTS {
        let mut rows: Vec<Row> = record(&boot.outcome, "amdgpu-mock.tsv");
        rows.retain(|row| {
            boot.trace.start < row.handed_ns && row.end_ns + MARGIN_NS < boot.trace.end
        });
        assert!(rows.iter().any(|row| row.origin == "kernel"));
        for row in rows {
            let job = &boot.trace.jobs[&(row.context, row.seqno)];
            assert_eq!(job.internal.is_some(), row.origin == "kernel", "{job:?}");
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn jobs_in_flight_at_either_end_are_cut_and_neither_dropped_nor_endless() {
    /// A job that ends this close to an edge may fall on either side.
    const MARGIN_NS: i64 = 50_000_000;
    for boot in &*BOOTS {
        let trace = Trace::load(&boot.outcome, "cut.pftrace");
        assert!(trace.jobs.values().all(|job| trace.start <= job.start
            && job.start <= job.end
            && job.end <= trace.end + MARGIN_NS));
        for driver in boot.drivers {
            let (truth, mut cut) = (boot.truth(driver, "cut"), [0, 0]);
            for truth in truth.iter().filter(|job| {
                job.end_ns > trace.start + MARGIN_NS && job.start_ns + MARGIN_NS < trace.end
            }) {
                // One that spans the whole recording has no event in it; these are shorter.
                let job = trace.job(truth);
                let across = [
                    truth.submitted_ns + MARGIN_NS < trace.start,
                    truth.end_ns > trace.end + MARGIN_NS,
                ];
                (0..2).for_each(|edge| cut[edge] += usize::from(across[edge]));
                assert!(
                    job.cut.is_some() || across == [false; 2],
                    "{driver}: {job:?}"
                );
                let overlap = truth.end_ns.min(trace.end) - truth.start_ns.max(trace.start);
                assert_near(
                    &format!("{driver} {job:?}"),
                    (job.end - job.start) as f64,
                    overlap as f64,
                    2.0 * MARGIN_NS as f64,
                );
            }
            assert!(cut[0] + cut[1] > 0, "{driver}: no job was in flight");
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn kprobes_share_two_links_where_the_kernel_has_them() {
    for boot in &*BOOTS {
        let links = boot.outcome.read("links").unwrap();
        let shared = links.matches("probe_multi").count() - links.matches("uprobe_multi").count();
        // Debian's 6.1 is built without them.
        let expected = if boot.kernel == gputrace_tests::Kernel::V6_1 {
            0
        } else {
            2
        };
        assert_eq!(shared, expected, "on {}: {links}", boot.kernel);
    }
}

#[test]
#[ignore = "boots a guest"]
fn the_tracer_has_longer_time_slices_than_its_command() {
    let has_slices = |boot: &&Boot| boot.kernel != gputrace_tests::Kernel::V6_1;
    for boot in BOOTS.iter().filter(has_slices) {
        let slices = boot.outcome.read("slices").unwrap();
        let slice = |name: &str| -> u64 {
            let mut lines = slices.lines().filter_map(|line| line.split_once(' '));
            lines
                .find(|line| line.0 == name)
                .unwrap()
                .1
                .parse()
                .unwrap()
        };
        for thread in ["gputrace", "drain", "sensors"] {
            assert!(
                slice(thread) > slice("bash"),
                "on {}: {slices}",
                boot.kernel
            );
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn every_program_passes_the_verifier_and_attaches_to_the_real_modules() {
    for boot in &*BOOTS {
        let doctor: Value =
            serde_json::from_str(&boot.outcome.read("doctor.json").unwrap()).unwrap();
        let hooks = doctor["hooks"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|hook| hook.as_str()?.split_once(' '));
        let (programs, points): (BTreeSet<_>, BTreeSet<_>) = hooks.unzip();
        let renamed = boot.kernel == gputrace_tests::Kernel::V7;
        assert!(points.contains(if renamed {
            "drm_sched_job_run"
        } else {
            "drm_run_job"
        }));
        let is_expected = |program: Program| match program {
            // These attach to perf events and to a target's libraries.
            Program::Sample | Program::CounterTick => false,
            Program::Present | Program::PresentReturn | Program::VulkanQueue => false,
            // Only for a kernel that refuses `SocketSend`.
            Program::SocketSent => false,
            Program::SyncobjEventfd => boot.kernel != gputrace_tests::Kernel::V6_1,
            // These have tests of their own: five are only called, and the others need an option or KFD.
            Program::NameAddress
            | Program::CountRunnable
            | Program::Function
            | Program::Census
            | Program::CensusWithStacks
            | Program::Call
            | Program::NewCode
            | Program::KfdCall
            | Program::KfdReturn => false,
            Program::Resume
            | Program::XeCreate
            | Program::JobQueueAgain
            | Program::I915AddAgain => renamed,
            Program::ResumeProbe => !renamed,
            _ => {
                !program.name().starts_with("on_xe_") || boot.kernel != gputrace_tests::Kernel::V6_1
            }
        };
        let missing: Vec<_> = (Program::ALL.iter())
            .filter(|&&program| is_expected(program) && !programs.contains(program.name()))
            .collect();
        assert!(missing.is_empty(), "on {}: {missing:?}", boot.kernel);
        for name in [
            "process",
            "cpu",
            "sched",
            "blocking",
            "drm-sched",
            "amdgpu",
            "i915",
            "xe",
            "virtio-gpu",
            "gpu-wait",
        ] {
            let source = doctor["sources"]
                .as_array()
                .unwrap()
                .iter()
                .find(|source| source["name"] == name)
                .unwrap();
            // xe came with Linux 6.8.
            let expected = name != "xe" || boot.kernel != gputrace_tests::Kernel::V6_1;
            assert!(
                source["available"] == expected && source["notes"] == serde_json::json!([]),
                "on {}: {source}",
                boot.kernel
            );
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_real_vulkan_drivers_jobs_are_charged_to_the_program() {
    for boot in &*BOOTS {
        let pid = "select pid from process where name = 'vulkan-frames'";
        let pid: u32 = query(boot.outcome.path("all.pftrace"), &[pid]).unwrap()[0].scalar();
        let drawn = |stack: &Option<String>| {
            stack
                .as_ref()
                .is_some_and(|stack| stack.contains("draw_frame") && !stack.contains("[cut"))
        };
        let jobs = boot
            .trace
            .jobs
            .values()
            .filter(|job| job.pid == Some(pid) && job.internal.is_none());
        assert_eq!(
            jobs.filter(|job| drawn(&job.stack)).count(),
            20,
            "on {}",
            boot.kernel
        );
    }
}

#[test]
#[ignore = "boots a guest"]
fn report_agrees_with_sql_on_real_drivers_traces() {
    for boot in &*BOOTS {
        gputrace_tests::assert_report_matches_sql(&boot.outcome.path("all.pftrace"));
    }
}
