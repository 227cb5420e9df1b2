//! Page faults, timeouts and resets. Faults can come in storms, so they stay out of the jobs' ring.

use aya_ebpf::{
    macros::{kprobe, kretprobe, raw_tracepoint},
    programs::{ProbeContext, RawTracePointContext, RetProbeContext},
};
use gputrace_ebpf::{
    program::Program,
    record::{Fence, IncidentRecord, NO_ADDRESS, kind},
    tally::Class,
};

use super::{
    fence,
    incident::{Client, on_device, on_drm_device},
};
use crate::{
    kernel::{read, read_text},
    output::Output,
};

const GPU_PAGE_SHIFT: u32 = 12;

#[inline(always)]
fn argument(ctx: &ProbeContext, index: usize) -> u64 {
    ctx.arg(index).unwrap_or(0)
}

#[inline(always)]
fn finished_fence(job: u64) -> Fence {
    let pair: u64 = read(at!(job, scheduler.job_fence));
    fence::identify(at!(pair, scheduler.fence_finished))
}

#[inline(always)]
fn on_job(output: &Output, kind: u8, job: u64) -> IncidentRecord {
    let scheduler: u64 = read(at!(job, trouble.job_scheduler));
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
    let scheduler = argument(&ctx, 0) - u64::from(config!(trouble.scheduler_timer));
    let pending = at!(scheduler, trouble.scheduler_pending);
    let oldest: u64 = read(pending);
    if let Some(mut output) = Output::open(Program::JobTimer)
        && oldest != pending
    {
        let job = oldest - u64::from(config!(trouble.job_link));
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

/// Every interrupt comes by. Faults have other ids on each generation, but always one handler.
#[raw_tracepoint]
fn on_amdgpu_interrupt(ctx: RawTracePointContext) -> u32 {
    /// The only client on chips before Vega.
    const LEGACY_CLIENT: u32 = 0;
    let (index, entry) = (u64::from(ctx.arg::<u64>(0) as u32), ctx.arg::<u64>(1));
    let ring: u64 = read(at!(entry, trouble.iv_ih));
    let first_ring = ring - index * u64::from(config!(trouble.amdgpu_ih_size));
    let device = first_ring - u64::from(config!(trouble.amdgpu_first_ih));
    let client: u32 = read(at!(entry, trouble.iv_client));
    let source: u32 = read(at!(entry, trouble.iv_source));
    let sources: u64 = read(at!(device, trouble.amdgpu_irq_clients) + u64::from(client) * 8);
    // The software ring repeats interrupts that the driver has put off.
    if read::<u64>(sources + u64::from(source) * 8) != at!(device, trouble.amdgpu_fault_source)
        || ring == at!(device, trouble.amdgpu_soft_ih)
    {
        return 0;
    }
    let Some(mut output) = Output::open(Program::AmdgpuInterrupt) else {
        return 0;
    };
    let drm = at!(device, trouble.amdgpu_drm);
    let culprit = Client::of_pasid(drm, read(at!(entry, trouble.iv_pasid)));
    let mut record = on_drm_device(&output, kind::PAGE_FAULT, drm);
    culprit.blame(&mut record);
    record.address = if client == LEGACY_CLIENT {
        NO_ADDRESS
    } else {
        // The page's number has 32 bits in one word and 4 in the next.
        (read::<u64>(at!(entry, trouble.iv_data)) & 0xf_ffff_ffff) << GPU_PAGE_SHIFT
    };
    output.send(Class::Faults, &record);
    0
}

/// Before Vega, a fault's page is only in a register, which the driver's handler reads.
#[raw_tracepoint]
fn on_amdgpu_register(ctx: RawTracePointContext) -> u32 {
    const VM_CONTEXT1_PROTECTION_FAULT_ADDR: u32 = 0x53f;
    if ctx.arg::<u64>(1) as u32 == VM_CONTEXT1_PROTECTION_FAULT_ADDR
        && let Some(mut output) = Output::open(Program::AmdgpuRegister)
    {
        let mut record = on_device(&output, kind::FAULT_ADDRESS, 0);
        record.address = u64::from(ctx.arg::<u64>(2) as u32) << GPU_PAGE_SHIFT;
        output.send(Class::Faults, &record);
    }
    0
}

#[inline(always)]
fn amdgpu_submitter(device: u64, job: u64) -> Client {
    Client::of_pasid(
        at!(device, trouble.amdgpu_drm),
        read(at!(job, trouble.amdgpu_job_pasid)),
    )
}

#[kprobe]
fn on_amdgpu_timeout(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::AmdgpuTimeout) {
        let job = argument(&ctx, 0);
        let scheduler: u64 = read(at!(job, trouble.job_scheduler));
        let ring = scheduler - u64::from(config!(trouble.amdgpu_ring_scheduler));
        let culprit = amdgpu_submitter(read(at!(ring, trouble.amdgpu_ring_device)), job);
        let mut record = on_job(&output, kind::TIMEOUT, job);
        culprit.blame(&mut record);
        output.send(Class::Jobs, &record);
    }
    0
}

/// The job is null for a reset that no timeout caused, and then reads as zeros.
#[kprobe]
fn on_amdgpu_reset(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::AmdgpuReset) {
        let (device, job) = (argument(&ctx, 0), argument(&ctx, 1));
        let culprit = amdgpu_submitter(device, job);
        let drm = at!(device, trouble.amdgpu_drm);
        let mut record = on_drm_device(&output, kind::RESET_BEGUN, drm);
        record.fence = finished_fence(job);
        culprit.blame(&mut record);
        output.send(Class::Jobs, &record);
    }
    0
}

#[inline(always)]
fn on_i915_engine(output: &Output, kind: u8, engine: u64) -> IncidentRecord {
    let i915: u64 = read(at!(engine, i915.engine_i915));
    let mut record = on_device(output, kind, read(at!(i915, i915.i915_device)));
    read_text(at!(engine, i915.engine_name), &mut record.name.engine);
    record
}

/// Every reset, the firmware's too, passes judgement on the request that was running.
#[kprobe]
fn on_i915_guilty(ctx: ProbeContext) -> u32 {
    let (request, guilty) = (argument(&ctx, 0), argument(&ctx, 1) as u8 != 0);
    if guilty && let Some(mut output) = Output::open(Program::I915Guilty) {
        let engine = read(at!(request, i915.request_engine));
        let mut record = on_i915_engine(&output, kind::TIMEOUT, engine);
        let context: u64 = read(at!(request, i915.request_context));
        let gem: u64 = read(at!(context, i915.context_gem));
        // The driver's own requests are not jobs.
        if gem != 0 {
            record.fence = fence::identify(request);
            Client::of_pid(read(at!(gem, trouble.i915_context_pid))).blame(&mut record);
        }
        output.send(Class::Jobs, &record);
    }
    0
}

#[kprobe]
fn on_i915_engine_reset(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915EngineReset) {
        let record = on_i915_engine(&output, kind::RESET_BEGUN, argument(&ctx, 0));
        output.send(Class::Jobs, &record);
    }
    0
}

#[kprobe]
fn on_i915_reset(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915Reset) {
        let i915: u64 = read(at!(argument(&ctx, 0), trouble.i915_gt_i915));
        let device = read(at!(i915, i915.i915_device));
        let record = on_device(&output, kind::RESET_BEGUN, device);
        output.send(Class::Jobs, &record);
    }
    0
}

/// An `xe_device` begins with its DRM device.
#[inline(always)]
fn on_xe_gt(output: &Output, kind: u8, gt: u64) -> IncidentRecord {
    let tile: u64 = read(at!(gt, trouble.xe_gt_tile));
    on_drm_device(output, kind, read(at!(tile, trouble.xe_tile_device)))
}

#[inline(always)]
fn on_xe_queue(output: &Output, kind: u8, queue: u64) -> IncidentRecord {
    let mut record = on_xe_gt(output, kind, read(at!(queue, trouble.xe_queue_gt)));
    read_text(at!(queue, trouble.xe_queue_name), &mut record.name.engine);
    Client::of_xe_vm(read(at!(queue, trouble.xe_queue_vm))).blame(&mut record);
    record
}

/// A fault that the driver serves. The tracepoint has the mapping, not the address within it.
#[raw_tracepoint]
fn on_xe_fault(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::XeFault) {
        let mapping: u64 = ctx.arg(0);
        let vm: u64 = read(at!(mapping, trouble.xe_vma_vm));
        let mut record = on_drm_device(&output, kind::PAGE_FAULT, read(at!(vm, trouble.xe_vm_drm)));
        record.address = read(at!(mapping, trouble.xe_vma_start));
        record.bytes = read(at!(mapping, trouble.xe_vma_bytes));
        Client::of_xe_vm(vm).blame(&mut record);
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
    let queue: u64 = read(at!(job, trouble.xe_job_queue));
    let guc: u64 = read(at!(queue, trouble.xe_queue_guc));
    if read::<u32>(at!(guc, trouble.xe_guc_state)) & EXEC_QUEUE_STATE_KILLED == 0
        && let Some(mut output) = Output::open(Program::XeTimeout)
    {
        let mut record = on_job(&output, kind::TIMEOUT, job);
        Client::of_xe_vm(read(at!(queue, trouble.xe_queue_vm))).blame(&mut record);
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
        let gt = argument(&ctx, 0) - u64::from(config!(trouble.xe_gt_reset_work));
        let record = on_xe_gt(&output, kind::RESET_BEGUN, gt);
        output.send(Class::Jobs, &record);
    }
    0
}
