//! virtio-gpu, which has no scheduler: a job is a fenced command, queued straight to the host.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use gputrace_ebpf::{
    program::Program,
    record::{JobRecord, kind},
    tally::Class,
};

use crate::{
    gpu::shared::fence,
    gpu::shared::job::{job_record, send_submission},
    kernel::read,
    output::Output,
};

/// `None` outside the recording, and for another driver's fence.
#[inline(always)]
fn describe(program: Program, kind: u8, fence: u64) -> Option<(Output, JobRecord)> {
    if !fence::has_ops(fence, address!(virtio.fence_ops)) {
        return None;
    }
    let output = Output::open(program)?;
    let driver: u64 = read(at!(fence, virtio.fence_driver));
    let gpu = driver - u64::from(config!(virtio.gpu_fence_driver));
    let drm: u64 = read(at!(gpu, virtio.gpu_drm));
    let mut record = job_record(&output, kind, fence, read(at!(drm, virtio.drm_device)));
    let name = if read::<u8>(at!(fence, virtio.fence_has_ring)) == 0 {
        *b"control"
    } else {
        // The protocol has at most 64 rings.
        let ring: u8 = read(at!(fence, virtio.fence_ring));
        [
            b'r',
            b'i',
            b'n',
            b'g',
            b'0' + ring / 10,
            b'0' + ring % 10,
            0,
        ]
    };
    record.name.engine[..name.len()].copy_from_slice(&name);
    Some((output, record))
}

/// The driver holds its queue's spinlock here, so no kernel preempts this program.
#[raw_tracepoint]
fn on_virtio_emit(ctx: RawTracePointContext) -> u32 {
    if let Some((mut output, mut record)) =
        describe(Program::VirtioEmit, kind::JOB_QUEUED, ctx.arg(0))
    {
        send_submission(&ctx, &mut output, &mut record);
        record.header.kind = kind::JOB_HANDED;
        output.send(Class::Jobs, &record);
    }
    0
}

#[raw_tracepoint]
fn on_virtio_signal(ctx: RawTracePointContext) -> u32 {
    if let Some((mut output, record)) =
        describe(Program::VirtioSignal, kind::JOB_FINISHED, ctx.arg(0))
    {
        output.send(Class::Jobs, &record);
    }
    0
}
