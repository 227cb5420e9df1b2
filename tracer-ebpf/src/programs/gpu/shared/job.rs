//! A GPU job's life: queued by a thread, handed to the ring, finished.

use aya_ebpf::{EbpfContext, macros::kprobe, programs::ProbeContext};
use bytemuck::Zeroable;
use gputrace_ebpf::{
    program::Program,
    record::{Fence, FenceRecord, JobRecord, kind},
    tally::Class,
};
use gputrace_primitives::{Pid, Tid};

use super::fence;
use crate::{
    kernel::{read, read_text},
    output::Output,
    process,
    stack::{self, Slot},
    task::{Task, TypedTask, is_target},
    threads,
};

/// A job's record, with its device named from a `struct device`. The caller names the engine.
#[inline(always)]
pub fn job_record(output: &Output, kind: u8, fence: u64, device: u64) -> JobRecord {
    let mut record = JobRecord::zeroed();
    record.header = output.header(kind, 0, Tid::NONE);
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
    let task = TypedTask::current();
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
    stack::send(ctx, output, Slot::Submit, Tid::NONE);
}

#[inline(always)]
pub fn send_fences(output: &mut Output, kind: u8, fence: Fence, awaited: Fence) {
    let header = output.header(kind, 0, TypedTask::current().tid());
    output.send(
        Class::Jobs,
        &FenceRecord {
            header,
            fence,
            awaited,
            pid: Pid::NONE,
            error: 0,
        },
    );
}

/// Sends the fences that a job waits for. A timeline point is a chain of the points up to it, and a
/// merged fence is an array, so for those it is their members that can be jobs.
#[inline(always)]
pub fn send_dependencies(output: &mut Output, job: Fence, awaited: u64) {
    /// A timeline's earlier points nearly always signal first, so the oldest can be left out.
    const MAX_STEPS: u32 = 24;
    let (mut next, mut members, mut members_left) = (awaited, 0u64, 0u64);
    for _ in 0..MAX_STEPS {
        let mut member = next;
        if members_left > 0 {
            members_left -= 1;
            member = read(members + 8 * members_left);
        } else if next == 0 {
            return;
        } else if fence::has_ops(next, address!(fence.chain_ops)) {
            member = read(at!(next, fence.chain_fence));
            next = read(at!(next, fence.chain_previous));
        } else {
            next = 0;
        }
        // `dma_fence_array_init` allows no container in an array, and a chain holds no chain.
        if fence::has_ops(member, address!(fence.array_ops)) {
            members = read(at!(member, fence.array_fences));
            members_left = read::<u32>(at!(member, fence.array_count)).into();
        } else {
            send_fences(output, kind::DEPENDENCY, job, fence::identify(member));
        }
    }
    // The container's own signal tells when the members that were left out had ended.
    if members_left > 0 {
        send_fences(output, kind::DEPENDENCY, job, fence::identify(awaited));
    }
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
