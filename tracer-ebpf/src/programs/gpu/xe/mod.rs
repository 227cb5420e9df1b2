//! xe's jobs and buffers. The DRM scheduler reports the rest of a job's life.

mod trouble;

use crate::gpu::shared::incident::Client;
use crate::gpu::shared::memory::{send_creation, send_move};
use crate::gpu::shared::scheduler::mark_user_job;
use crate::kernel::read;
use crate::output::Output;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use gputrace_ebpf::program::Program;

/// `DRM_IOCTL_XE_WAIT_USER_FENCE`. Other drivers use its number too, but with another size.
pub const WAIT_USER_FENCE: u32 = 0xc048_644a;

/// The process whose file an `xe_vm` belongs to.
#[inline(always)]
fn owner_of(vm: u64) -> Client {
    let file: u64 = read(at!(vm, xe.vm_file));
    let file: u64 = read(at!(file, xe.file_drm));
    Client::of_pid(read(at!(file, client.file_pid)))
}

/// Binds, clears and moves run in the driver's own address space, which belongs to no file.
#[raw_tracepoint]
fn on_xe_user_job(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::XeUserJob) {
        let queue: u64 = read(at!(ctx.arg::<u64>(0), xe.job_queue));
        let space: u64 = read(at!(queue, xe.queue_vm));
        if read::<u64>(at!(space, xe.vm_file)) != 0 {
            mark_user_job(&ctx, &mut output);
        }
    }
    0
}

#[raw_tracepoint]
fn on_xe_create(ctx: RawTracePointContext) -> u32 {
    send_creation(Program::XeCreate, ctx.arg(0));
    0
}

#[raw_tracepoint]
fn on_xe_move(ctx: RawTracePointContext) -> u32 {
    let (buffer, has_contents) = (ctx.arg::<u64>(0), ctx.arg::<u64>(3) as u8 == 0);
    if has_contents {
        send_move(&ctx, Program::XeMove, buffer, || {
            owner_of(read(at!(buffer, xe.buffer_vm)))
        });
    }
    0
}
