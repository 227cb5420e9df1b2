//! The DRM scheduler's timeouts, and the end of any driver's reset.

use aya_ebpf::{
    macros::{kprobe, kretprobe},
    programs::{ProbeContext, RetProbeContext},
};
use gputrace_ebpf::{
    program::Program,
    record::{Fence, IncidentRecord, kind},
    tally::Class,
};

use super::{fence, incident::on_device};
use crate::{
    kernel::{read, read_text},
    output::Output,
};

#[inline(always)]
pub fn argument(ctx: &ProbeContext, index: usize) -> u64 {
    ctx.arg(index).unwrap_or(0)
}

#[inline(always)]
pub fn finished_fence(job: u64) -> Fence {
    let pair: u64 = read(at!(job, scheduler.job_fence));
    fence::identify(at!(pair, scheduler.fence_finished))
}

#[inline(always)]
pub fn on_job(output: &Output, kind: u8, job: u64) -> IncidentRecord {
    let scheduler: u64 = read(at!(job, scheduler.job_scheduler));
    let mut record = on_device(output, kind, read(at!(scheduler, scheduler.device)));
    record.fence = finished_fence(job);
    read_text(
        read(at!(scheduler, scheduler.name)),
        &mut record.name.engine,
    );
    record
}

#[kprobe]
fn on_job_timer(ctx: ProbeContext) -> u32 {
    let scheduler = argument(&ctx, 0) - u64::from(config!(scheduler.timer));
    let pending = at!(scheduler, scheduler.pending);
    let oldest: u64 = read(pending);
    if let Some(mut output) = Output::open(Program::JobTimer)
        && oldest != pending
    {
        let job = oldest - u64::from(config!(scheduler.job_link));
        let record = on_job(&output, kind::TIMER_EXPIRED, job);
        output.send(Class::Jobs, &record);
    }
    0
}

#[kretprobe]
fn on_reset_return(_: RetProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::ResetReturn) {
        let record = on_device(&output, kind::RESET_ENDED, 0);
        output.send(Class::Jobs, &record);
    }
    0
}
