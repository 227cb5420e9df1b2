//! A real OpenGL program on virtio-gpu, against ftrace's record of the same run.

use std::collections::BTreeSet;

use anyhow::Result;
use gputrace_tests::{Gpu, Guest, Kernel, gputrace, quote};

use super::{Fence, Trace};

/// ftrace is on only inside the recording, so each of its fences must be in the trace.
const TRACED: &str = "cd /sys/kernel/tracing
    echo boot > trace_clock
    echo 1 > events/dma_fence/dma_fence_emit/enable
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

#[test]
fn glmark2s_jobs_are_the_fences_that_ftrace_saw() -> Result<()> {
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
    }
    Ok(())
}
