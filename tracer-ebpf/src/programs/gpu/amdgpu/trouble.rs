//! amdgpu's page faults, timeouts and resets.

use super::client::of_pasid;
use crate::gpu::shared::incident::{Client, on_device, on_drm_device};
use crate::gpu::shared::trouble::{argument, finished_fence, on_job};
use crate::kernel::read;
use crate::output::Output;
use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use gputrace_ebpf::program::Program;
use gputrace_ebpf::record::{NO_ADDRESS, kind};
use gputrace_ebpf::tally::Class;

const GPU_PAGE_SHIFT: u32 = 12;

/// Every interrupt comes by. Faults have other ids on each generation, but always one handler.
#[raw_tracepoint]
fn on_amdgpu_interrupt(ctx: RawTracePointContext) -> u32 {
    /// The only client on chips before Vega.
    const LEGACY_CLIENT: u32 = 0;
    let (index, entry) = (u64::from(ctx.arg::<u64>(0) as u32), ctx.arg::<u64>(1));
    let ring: u64 = read(at!(entry, amdgpu.iv_ih));
    let first_ring = ring - index * u64::from(config!(amdgpu.ih_size));
    let device = first_ring - u64::from(config!(amdgpu.first_ih));
    let client: u32 = read(at!(entry, amdgpu.iv_client));
    let source: u32 = read(at!(entry, amdgpu.iv_source));
    let sources: u64 = read(at!(device, amdgpu.irq_clients) + u64::from(client) * 8);
    // The software ring repeats interrupts that the driver has put off.
    if read::<u64>(sources + u64::from(source) * 8) != at!(device, amdgpu.fault_source)
        || ring == at!(device, amdgpu.soft_ih)
    {
        return 0;
    }
    let Some(mut output) = Output::open(Program::AmdgpuInterrupt) else {
        return 0;
    };
    let drm = at!(device, amdgpu.drm);
    let culprit = of_pasid(drm, read(at!(entry, amdgpu.iv_pasid)));
    let mut record = on_drm_device(&output, kind::PAGE_FAULT, drm);
    culprit.blame(&mut record);
    record.address = if client == LEGACY_CLIENT {
        NO_ADDRESS
    } else {
        // The page's number has 32 bits in one word and 4 in the next.
        (read::<u64>(at!(entry, amdgpu.iv_data)) & 0xf_ffff_ffff) << GPU_PAGE_SHIFT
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
fn submitter(device: u64, job: u64) -> Client {
    of_pasid(at!(device, amdgpu.drm), read(at!(job, amdgpu.job_pasid)))
}

#[kprobe]
fn on_amdgpu_timeout(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::AmdgpuTimeout) {
        let job = argument(&ctx, 0);
        let scheduler: u64 = read(at!(job, scheduler.job_scheduler));
        let ring = scheduler - u64::from(config!(amdgpu.ring_scheduler));
        let culprit = submitter(read(at!(ring, amdgpu.ring_device)), job);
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
        let culprit = submitter(device, job);
        let drm = at!(device, amdgpu.drm);
        let mut record = on_drm_device(&output, kind::RESET_BEGUN, drm);
        record.fence = finished_fence(job);
        culprit.blame(&mut record);
        output.send(Class::Jobs, &record);
    }
    0
}
