//! xe's page faults, timeouts and resets.

use super::owner_of;
use crate::gpu::shared::incident::on_drm_device;
use crate::gpu::shared::trouble::{argument, on_job};
use crate::kernel::{read, read_text};
use crate::output::Output;
use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use gputrace_ebpf::program::Program;
use gputrace_ebpf::record::{IncidentRecord, NO_ADDRESS, kind};
use gputrace_ebpf::tally::Class;

/// An `xe_device` begins with its DRM device.
#[inline(always)]
fn on_xe_gt(output: &Output, kind: u8, gt: u64) -> IncidentRecord {
    let tile: u64 = read(at!(gt, xe.gt_tile));
    on_drm_device(output, kind, read(at!(tile, xe.tile_device)))
}

#[inline(always)]
fn on_xe_queue(output: &Output, kind: u8, queue: u64) -> IncidentRecord {
    let mut record = on_xe_gt(output, kind, read(at!(queue, xe.queue_gt)));
    read_text(at!(queue, xe.queue_name), &mut record.name.engine);
    owner_of(read(at!(queue, xe.queue_vm))).blame(&mut record);
    record
}

/// A fault that the driver serves. The tracepoint has the mapping, not the address within it.
#[raw_tracepoint]
fn on_xe_fault(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::XeFault) {
        let mapping: u64 = ctx.arg(0);
        let vm: u64 = read(at!(mapping, xe.vma_vm));
        let mut record = on_drm_device(&output, kind::PAGE_FAULT, read(at!(vm, xe.vm_drm)));
        record.address = read(at!(mapping, xe.vma_start));
        record.bytes = read(at!(mapping, xe.vma_bytes));
        owner_of(vm).blame(&mut record);
        output.send(Class::Faults, &record);
    }
    0
}

/// A fault that ends its queue.
#[raw_tracepoint]
fn on_xe_memory_error(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::XeMemoryError) {
        let mut record = on_xe_queue(&output, kind::PAGE_FAULT, ctx.arg(0));
        record.address = NO_ADDRESS;
        output.send(Class::Faults, &record);
    }
    0
}

/// xe also ends the jobs of a queue that its owner has closed by timing them out.
#[raw_tracepoint]
fn on_xe_timeout(ctx: RawTracePointContext) -> u32 {
    const EXEC_QUEUE_STATE_KILLED: u32 = 1 << 7;
    let job: u64 = ctx.arg(0);
    let queue: u64 = read(at!(job, xe.job_queue));
    let guc: u64 = read(at!(queue, xe.queue_guc));
    if read::<u32>(at!(guc, xe.guc_state)) & EXEC_QUEUE_STATE_KILLED == 0
        && let Some(mut output) = Output::open(Program::XeTimeout)
    {
        let mut record = on_job(&output, kind::TIMEOUT, job);
        owner_of(read(at!(queue, xe.queue_vm))).blame(&mut record);
        output.send(Class::Jobs, &record);
    }
    0
}

#[raw_tracepoint]
fn on_xe_engine_reset(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::XeEngineReset) {
        let record = on_xe_queue(&output, kind::ENGINE_RESET, ctx.arg(0));
        output.send(Class::Jobs, &record);
    }
    0
}

#[kprobe]
fn on_xe_reset(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::XeReset) {
        let gt = argument(&ctx, 0) - u64::from(config!(xe.gt_reset_work));
        let record = on_xe_gt(&output, kind::RESET_BEGUN, gt);
        output.send(Class::Jobs, &record);
    }
    0
}
