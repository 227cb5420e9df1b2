//! The DRM scheduler, which amdgpu, xe and most other drivers use. A job is its finished fence.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use gputrace_ebpf::{
    program::Program,
    record::{Fence, JobRecord, flag, kind},
    tally::Class,
};

use super::fence;
use super::job::{job_record, send_dependencies, send_fences, send_queued, send_submission};
use crate::{
    kernel::{read, read_text},
    output::Output,
};

/// The `drm_sched_fence` of the job in the first argument.
#[inline(always)]
fn fence_pair(ctx: &RawTracePointContext) -> u64 {
    read(at!(ctx.arg::<u64>(0), scheduler.job_fence))
}

#[inline(always)]
fn finished_fence(ctx: &RawTracePointContext) -> Fence {
    fence::identify(at!(fence_pair(ctx), scheduler.fence_finished))
}

/// `None` outside the recording, and for a scheduler that only orders work for the CPU.
#[inline(always)]
fn open(program: Program, pair: u64) -> Option<Output> {
    let software = address!(scheduler.software_run_job);
    if software != 0 {
        let scheduler: u64 = read(at!(pair, scheduler.fence_scheduler));
        let ops: u64 = read(at!(scheduler, scheduler.ops));
        if read::<u64>(at!(ops, scheduler.ops_run_job)) == software {
            return None;
        }
    }
    Output::open(program)
}

#[inline(always)]
fn describe(output: &Output, kind: u8, pair: u64) -> JobRecord {
    let scheduler: u64 = read(at!(pair, scheduler.fence_scheduler));
    let device = read(at!(scheduler, scheduler.device));
    let mut record = job_record(output, kind, at!(pair, scheduler.fence_finished), device);
    read_text(
        read(at!(scheduler, scheduler.name)),
        &mut record.name.engine,
    );
    record
}

#[raw_tracepoint]
fn on_job_queue(ctx: RawTracePointContext) -> u32 {
    let pair = fence_pair(&ctx);
    let Some(mut output) = open(Program::JobQueue, pair) else {
        return 0;
    };
    let mut record = describe(&output, kind::JOB_QUEUED, pair);
    send_submission(&ctx, &mut output, &mut record);
    0
}

#[raw_tracepoint]
fn on_job_queue_again(ctx: RawTracePointContext) -> u32 {
    let pair = fence_pair(&ctx);
    let Some(mut output) = open(Program::JobQueueAgain, pair) else {
        return 0;
    };
    let mut record = describe(&output, kind::JOB_QUEUED, pair);
    send_queued(&mut output, &mut record);
    0
}

#[raw_tracepoint]
fn on_job_dependency(ctx: RawTracePointContext) -> u32 {
    let Some(mut output) = open(Program::JobDependency, fence_pair(&ctx)) else {
        return 0;
    };
    send_dependencies(&mut output, finished_fence(&ctx), ctx.arg(1));
    0
}

#[raw_tracepoint]
fn on_job_run(ctx: RawTracePointContext) -> u32 {
    let pair = fence_pair(&ctx);
    let Some(mut output) = open(Program::JobRun, pair) else {
        return 0;
    };
    let record = describe(&output, kind::JOB_HANDED, pair);
    output.send(Class::Jobs, &record);
    0
}

#[raw_tracepoint]
fn on_job_done(ctx: RawTracePointContext) -> u32 {
    let Some(mut output) = open(Program::JobDone, ctx.arg(0)) else {
        return 0;
    };
    let pair: u64 = ctx.arg(0);
    let mut record = describe(&output, kind::JOB_FINISHED, pair);
    // The finished fence gets its error only after this tracepoint.
    let hardware: u64 = read(at!(pair, scheduler.fence_parent));
    if hardware != 0 {
        record.error = read(at!(hardware, fence.error));
    }
    // Unless the driver has refused to run the job.
    if record.error == 0 {
        record.error = read(at!(at!(pair, scheduler.fence_finished), fence.error));
    }
    if hardware == 0 && record.error == 0 {
        record.header.flags = flag::NO_HARDWARE_FENCE;
    }
    output.send(Class::Jobs, &record);
    0
}

/// Tells a program's own job from the page-table updates that the driver queues on its behalf.
/// Each driver's job begins with its scheduler job.
#[inline(always)]
pub fn mark_user_job(ctx: &RawTracePointContext, output: &mut Output) {
    send_fences(
        output,
        kind::USER_JOB,
        finished_fence(ctx),
        Fence::default(),
    );
}
