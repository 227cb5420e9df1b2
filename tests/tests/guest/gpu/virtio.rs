//! A real OpenGL program on virtio-gpu, against ftrace's record of the same run.

use std::collections::BTreeSet;

use anyhow::Result;
use gputrace_tests::{Gpu, Guest, Kernel, Outcome, gputrace, query, quote};

use super::{Fence, Trace};

/// ftrace is on only inside the recording, so each of its fences must be in the trace.
const TRACED: &str = "cd /sys/kernel/tracing
    echo boot > trace_clock
    echo 1 > events/dma_fence/dma_fence_emit/enable
    echo 1 > events/drm/drm_vblank_event/enable
    echo 1 > events/drm/drm_vblank_event_delivered/enable
    glmark2-es2-drm --visual-config alpha=0 -b build:duration=3
    sleep 0.5
    echo 0 > tracing_on
    cat trace > /out/ftrace.txt";

fn fence(line: &str) -> Option<Fence> {
    let (context, seqno) = line
        .split_once("driver=virtio_gpu")?
        .1
        .split_once("context=")?
        .1
        .split_once(" seqno=")?;
    Some((context.parse().ok()?, seqno.trim().parse().ok()?))
}

/// The kernel's own commits deliver their events to no file. Only Linux 7's device has vblanks.
fn check_display(outcome: &Outcome, kernel: Kernel) -> Result<()> {
    let ftrace = outcome.read("ftrace.txt")?;
    let is_flip = |line: &&str| {
        line.contains("drm_vblank_event_delivered:") && !line.contains("file=0000000000000000")
    };
    let sequence = |line: &str| {
        let fields = line.split_once("drm_vblank_event:")?.1;
        fields.split_once("seq=")?.1.split(',').next()?.parse().ok()
    };
    let flips = ftrace.lines().filter(is_flip).count();
    let vblanks: BTreeSet<u64> = ftrace.lines().filter_map(sequence).collect();
    let queries = [
        "select count(*) from slice where category = 'display.flip'",
        "select ifnull(sum(extract_arg(arg_set_id, 'debug.count')), 0) from slice where name = 'lost skipped hooks'",
        "select extract_arg(arg_set_id, 'debug.sequence') from slice where category = 'display.vblank'",
    ];
    let tables = query(outcome.path("gl.pftrace"), &queries)?;
    println!(
        "{kernel}: {flips} flips and {} vblanks in ftrace",
        vblanks.len()
    );
    assert!(flips > 0 && (kernel != Kernel::V7 || !vblanks.is_empty()));
    let (shown, skipped): (usize, usize) = (tables[0].scalar(), tables[1].scalar());
    // There a flip comes from an interrupt, which may find another kprobe running and not be counted.
    let excused = match kernel {
        Kernel::V7 => skipped + 2 + shown / 20,
        _ => 0,
    };
    assert!(
        shown > 0 && (shown..=shown + excused).contains(&flips),
        "{kernel}: {shown} flips"
    );
    let traced = tables[2].rows::<(u64,)>().into_iter().map(|row| row.0);
    assert!(
        vblanks.difference(&traced.collect()).count() <= skipped,
        "{kernel}"
    );
    Ok(())
}

#[test]
#[ignore = "boots a guest"]
fn glmark2s_jobs_flips_and_vblanks_are_those_that_ftrace_saw() -> Result<()> {
    for kernel in Kernel::ALL {
        let script = format!(
            "{} record -F 49 -o /out/gl.pftrace -- bash -ec {}",
            quote(gputrace()),
            quote(TRACED)
        );
        let outcome = Guest::new(kernel).gpu(Gpu::Virtio).run(script)?;
        let fences: BTreeSet<Fence> = outcome
            .read("ftrace.txt")?
            .lines()
            .filter_map(fence)
            .collect();
        let trace = Trace::load(&outcome, "gl.pftrace");
        println!(
            "{kernel}: {} jobs, {} fences in ftrace",
            trace.jobs.len(),
            fences.len()
        );
        assert!(!outcome.output.contains("skipping"), "{}", outcome.output);
        assert!(fences.len() > 20, "{kernel}: {fences:?}");
        assert_eq!(
            trace.jobs.keys().copied().collect::<BTreeSet<_>>(),
            fences,
            "{kernel}"
        );
        assert!(trace.jobs.values().all(|job| job.cut.is_none()
            && job.flow_tid == job.tid
            && job.device.contains("virtio")));
        assert!(
            trace.waits.iter().any(|wait| wait.flow_job.is_some()),
            "{kernel}"
        );
        check_display(&outcome, kernel)?;
    }
    Ok(())
}
