//! The census: a task iterator that the loader runs to find the blocks that have not ended.
//!
//! It only reads. A blocked thread's registers and stacks do not change, so they are taken without
//! stopping or waking it.

use aya_ebpf::{helpers::generated::bpf_seq_write, macros::map, maps::RingBuf};
use bytemuck::Zeroable;
use gputrace_ebpf::config::blocks;
use gputrace_ebpf::record::{BEFORE_RECORDING, CensusRecord, Header};
use gputrace_primitives::{Nanos, Tid, Time};

use crate::{
    kernel::{now, read},
    lock::holder,
    output::is_recording,
    stack,
    task::{Task, TypedTask, UserRegisters, is_target},
    threads::known_thread,
    wait::wait_flag,
};

/// Holds one stack, which is too large for the iterator's own buffer of 8 pages (`bpf_seq_read`).
/// The loader empties it after each record.
#[map]
static CENSUS_RING: RingBuf = RingBuf::with_byte_size(256 << 10, 0);

/// `struct bpf_iter__task`.
#[repr(C)]
struct Context {
    /// Points to `struct bpf_iter_meta`, which begins with the file to write to.
    meta: *const u64,
    /// Null after the last task.
    task: u64,
}

/// When the thread's block began, or 0.
#[inline(always)]
fn blocked_since(task: Task, global: u32) -> u64 {
    /// The states S, D, T, t and P, and a frozen task's.
    const ASLEEP: u32 = 0x804f;
    let known = known_thread(global).map(|thread| read(&raw const thread.blocked_since as u64));
    // A thread that has not left the CPU since it is watched may as well have been running. Once
    // the hooks are shut, it may have fallen asleep since.
    match known.unwrap_or(BEFORE_RECORDING) {
        BEFORE_RECORDING
            if !is_recording() || read::<u32>(at!(task.0, task.state)) & ASLEEP == 0 =>
        {
            0
        }
        since => since.0,
    }
}

#[inline(always)]
fn visit(context: &Context, with_stack: bool) {
    if context.task == 0 {
        return;
    }
    let typed = TypedTask(context.task);
    let (task, global) = (typed.untyped(), typed.global_tid());
    let pid = task.pid();
    if !is_target(pid) || task.is_kernel_thread() {
        return;
    }
    let mut record = CensusRecord {
        blocked_since: Time(blocked_since(task, global)),
        pid,
        ..CensusRecord::zeroed()
    };
    record.header = Header {
        time: Time(now()),
        tid: task.local_tid(global),
        ..Header::zeroed()
    };
    if let Some(thread) = known_thread(global) {
        record.short_blocks = thread.short_blocks.sum;
    }
    if record.blocked_since == Time::ZERO && record.short_blocks.ns == Nanos::ZERO {
        return;
    }
    if with_stack && record.blocked_since != Time::ZERO {
        record.holder = Tid(holder(typed));
    }
    // Any later wait for the GPU was reported as it began.
    if record.blocked_since == BEFORE_RECORDING {
        record.header.flags = wait_flag(UserRegisters::of(typed));
    }
    if record.header.flags == 0 && config!(blocks) == blocks::GPU {
        return;
    }
    let (data, size) = ((&raw const record).cast(), size_of::<CensusRecord>() as u32);
    // SAFETY: the verifier checks the file's type, and that `size` bytes can be read.
    unsafe { bpf_seq_write(*context.meta as _, data, size) };
    if !with_stack {
        return;
    }
    // Read through a helper, so that the verifier forgets the ways that led here.
    let (header, since): (Header, u64) = (
        read(&raw const record.header as u64),
        read(&raw const record.blocked_since as u64),
    );
    if since != 0
        && let Some(stack) = stack::of_blocked(typed, header, pid)
        // A thread that has run meanwhile has changed its stack under the copy.
        && blocked_since(task, global) == since
    {
        let _ = CENSUS_RING.output::<[u8]>(stack, 0);
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn take_census(context: &Context) -> u32 {
    visit(context, false);
    0
}

/// It is sleepable, as `bpf_copy_from_user_task` takes the lock on the task's address space.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
fn take_census_with_stacks(context: &Context) -> u32 {
    visit(context, true);
    0
}
