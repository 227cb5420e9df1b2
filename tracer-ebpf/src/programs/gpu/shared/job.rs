//! A GPU job's life: queued by a thread, handed to the ring, finished.

use aya_ebpf::{EbpfContext, macros::kprobe, programs::ProbeContext};
use bytemuck::Zeroable;
use gputrace_ebpf::{
    program::Program,
    record::{Fence, FenceRecord, JobRecord, kind},
    tally::Class,
};

use super::fence;
use crate::{
    kernel::{read, read_text},
    output::Output,
    process,
    stack::{self, Slot},
    task::{Task, is_target},
    threads,
};

/// A job's record, with its device named from a `struct device`. The caller names the engine.
#[inline(always)]
pub fn job_record(output: &Output, kind: u8, fence: u64, device: u64) -> JobRecord {
    let mut record = JobRecord::zeroed();
    record.header = output.header(kind, 0, 0);
    record.fence = fence::identify(fence);
    read_text(
        read(at!(device, fence.device_name)),
        &mut record.name.device,
    );
    record
}

/// Sends a queued job as the current thread's.
///
/// Newer kernels can preempt a tracepoint's program, and skip it on that CPU meanwhile. Copying a
/// stack makes that likely enough, so there a second program does only this.
#[inline(always)]
pub fn send_queued(output: &mut Output, record: &mut JobRecord) {
    let task = Task::current();
    record.header.tid = task.tid();
    record.pid = task.pid();
    output.send(Class::Jobs, record);
}

/// As [`send_queued`], with the thread's stack if it is a target's.
#[inline(always)]
pub fn send_submission(ctx: &impl EbpfContext, output: &mut Output, record: &mut JobRecord) {
    send_queued(output, record);
    if !is_target(record.pid) {
        return process::introduce(output, Task::current());
    }
    if let Some(thread) = threads::known_thread(ctx.pid()) {
        thread.wakes_without_job = 0;
    }
    stack::send(ctx, output, Slot::Submit, 0);
}

#[inline(always)]
pub fn send_fences(output: &mut Output, kind: u8, fence: Fence, awaited: Fence) {
    let header = output.header(kind, 0, Task::current().tid());
    output.send(
        Class::Jobs,
        &FenceRecord {
            header,
            fence,
            awaited,
            pid: 0,
            error: 0,
        },
    );
}

/// The entry of a driver's submit ioctl, where a submission's slice begins.
#[kprobe]
fn on_submit_call(_: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::SubmitCall) {
        send_fences(
            &mut output,
            kind::SUBMIT_CALL,
            Fence::default(),
            Fence::default(),
        );
    }
    0
}
