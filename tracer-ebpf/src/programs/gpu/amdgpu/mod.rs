//! amdgpu's jobs and buffers. The DRM scheduler reports the rest of a job's life.

mod client;
mod kfd;
mod trouble;

use self::client::of_pasid;
use crate::gpu::shared::memory::{send_creation, send_move};
use crate::gpu::shared::scheduler::mark_user_job;
use crate::kernel::read;
use crate::output::Output;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use gputrace_ebpf::program::Program;

/// The type and the number of `AMDKFD_IOC_WAIT_EVENTS`.
pub const KFD_WAIT_EVENTS: u16 = u16::from_be_bytes([b'K', 0x0c]);

#[raw_tracepoint]
fn on_amdgpu_user_job(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::AmdgpuUserJob) {
        mark_user_job(&ctx, &mut output);
    }
    0
}

#[raw_tracepoint]
fn on_amdgpu_create(ctx: RawTracePointContext) -> u32 {
    let buffer = at!(ctx.arg::<u64>(0), amdgpu.ttm);
    send_creation(Program::AmdgpuCreate, buffer);
    0
}

#[raw_tracepoint]
fn on_amdgpu_move(ctx: RawTracePointContext) -> u32 {
    let amdgpu_buffer: u64 = ctx.arg(0);
    let buffer = at!(amdgpu_buffer, amdgpu.ttm);
    send_move(&ctx, Program::AmdgpuMove, buffer, || {
        let mapping: u64 = read(at!(amdgpu_buffer, amdgpu.mapping));
        let vm: u64 = read(at!(mapping, amdgpu.mapping_vm));
        of_pasid(
            read(at!(buffer, memory.gem_drm)),
            read(at!(vm, amdgpu.vm_pasid)),
        )
    });
    0
}
