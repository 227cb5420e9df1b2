//! The current thread's kernel and user stacks.

use core::{ffi::c_void, mem::offset_of, ptr};

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_F_USER_STACK, pt_regs},
    helpers::generated::{bpf_get_stack, bpf_probe_read_user},
    macros::map,
    maps::Array,
};
use gputrace_ebpf::{
    config::{MAX_STACK_COPY, TASK_SCRATCH_SLOTS, call_graph},
    record::{MAX_FRAMES, PAGE, StackRecord, flag, kind},
    tally::Class,
};

use crate::{
    kernel::{at_most, cpu, read},
    output::Output,
    task::{Task, UserRegisters},
};

const FRAME_BYTES: u64 = MAX_FRAMES as u64 * 8;
const MAX_DATA: u64 = FRAME_BYTES + MAX_STACK_COPY as u64;

/// Programs that can interrupt each other build their records in different buffers.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Resume,
    Handoff,
    Submit,
    Sample,
}

#[repr(C)]
struct Scratch {
    /// Two drivers' submit hooks can preempt each other.
    busy: u64,
    record: StackRecord,
    /// The verifier allows for a whole page at the last offset.
    data: [u8; (MAX_DATA + PAGE) as usize],
}

// Indexed by CPU and sized by the loader: a per-CPU map's value is limited to 32 KiB.
#[map]
static TASK_SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[map]
static SAMPLE_SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// Sends the current thread's stack. `woken` is the other thread of a hand-off.
#[inline(always)]
pub fn send(ctx: &impl EbpfContext, output: &mut Output, slot: Slot, woken: u32) {
    if slot != Slot::Sample && config!(call_graph) == call_graph::NONE {
        return;
    }
    let task_slot = || TASK_SCRATCH.get_ptr_mut(cpu() * TASK_SCRATCH_SLOTS + slot as u32);
    let (kind, class, scratch) = match slot {
        Slot::Sample => (
            kind::SAMPLE,
            Class::Samples,
            SAMPLE_SCRATCH.get_ptr_mut(cpu()),
        ),
        Slot::Handoff => (kind::HANDOFF, Class::Stacks, task_slot()),
        Slot::Resume | Slot::Submit => (kind::STACK, Class::Stacks, task_slot()),
    };
    // SAFETY: the buffer is this CPU's and this slot's, and `busy` keeps a second user out.
    let Some(scratch) = scratch
        .map(|scratch| unsafe { &mut *scratch })
        .filter(|s| s.busy == 0)
    else {
        return output.lose(class);
    };
    // SAFETY: a reference is valid to write. Volatile, so that the store is not optimised away.
    unsafe { ptr::write_volatile(&mut scratch.busy, 1) };

    let task = Task::current();
    scratch.record.header = output.header(kind, 0, task.tid());
    scratch.record.pid = task.pid();
    scratch.record.woken = woken;
    let length = size_of::<StackRecord>() as u64 + at_most::<MAX_DATA>(fill(ctx.as_ptr(), scratch));
    // SAFETY: `data` follows `record` with no padding, and holds at least MAX_DATA bytes.
    let bytes = unsafe {
        core::slice::from_raw_parts(ptr::from_ref(scratch).cast::<u8>().add(8), length as usize)
    };
    output.send_bytes(class, bytes);
    scratch.busy = 0;
}

/// Returns the number of bytes of `data` that are used.
#[inline(always)]
fn fill(ctx: *mut c_void, scratch: &mut Scratch) -> u64 {
    let mode = config!(call_graph);
    let kernel_limit = if mode == call_graph::NONE {
        8
    } else {
        FRAME_BYTES
    };
    let kernel_bytes = walk(ctx, scratch.data.as_mut_ptr(), kernel_limit, 0);
    let record = &mut scratch.record;
    record.kernel_bytes = kernel_bytes as u32;
    (record.ip, record.user_bytes, record.unreadable_pages) = (0, 0, 0);

    let task = Task::current();
    let mm: u64 = read(at!(task.0, task.mm));
    if mm == 0 || task.is_kernel_thread() {
        return kernel_bytes;
    }
    let registers = UserRegisters::current();
    record.ip = registers.get(offset_of!(pt_regs, rip));
    record.sp = registers.get(offset_of!(pt_regs, rsp));
    record.bp = registers.get(offset_of!(pt_regs, rbp));
    let compat = registers.is_32_bit();
    record.header.flags = u8::from(compat) * flag::COMPAT;

    let user_bytes = if mode == call_graph::FRAME_POINTERS {
        // SAFETY: `kernel_bytes` is at most FRAME_BYTES, far inside `data`.
        let frames = unsafe { scratch.data.as_mut_ptr().add(kernel_bytes as usize) };
        walk(ctx, frames, FRAME_BYTES, BPF_F_USER_STACK.into())
    } else if mode == call_graph::COPY && !compat {
        let end = live_end(task, mm, record.sp);
        copy_pages(scratch, end)
    } else {
        0
    };
    scratch.record.user_bytes = user_bytes as u32;
    kernel_bytes + user_bytes
}

#[inline(always)]
fn walk(ctx: *mut c_void, frames: *mut u8, limit: u64, flags: u64) -> u64 {
    // SAFETY: each caller's buffer has room for `limit` bytes.
    let written = unsafe { bpf_get_stack(ctx, frames.cast(), limit as u32, flags) };
    at_most::<FRAME_BYTES>(written.max(0) as u64)
}

/// The main thread's stack ends at `start_stack`; a pthread's below its thread control block.
#[inline(always)]
fn live_end(task: Task, mm: u64, sp: u64) -> u64 {
    let main: u64 = read(at!(mm, task.mm_start_stack));
    let pthread: u64 = read(at!(task.0, task.fs_base));
    let length = main.wrapping_sub(sp).min(pthread.wrapping_sub(sp));
    sp + length.min(config!(stack_copy).into())
}

/// Goes on past a page that is not present, as a large local array may never have been touched.
#[inline(always)]
fn copy_pages(scratch: &mut Scratch, end: u64) -> u64 {
    let sp = scratch.record.sp;
    let (mut address, mut used) = (sp, 0);
    for page in 0..=u64::from(MAX_STACK_COPY) / PAGE {
        if address >= end {
            break;
        }
        let length = at_most::<PAGE>((PAGE - address % PAGE).min(end - address));
        let offset = at_most::<MAX_DATA>(u64::from(scratch.record.kernel_bytes) + address - sp);
        // SAFETY: the helper checks the address, and `data` has a page to spare past MAX_DATA.
        let status = unsafe {
            let to = scratch.data.as_mut_ptr().add(offset as usize);
            bpf_probe_read_user(to.cast(), length as u32, address as _)
        };
        address += length;
        if status == 0 {
            used = address - sp;
        } else {
            scratch.record.unreadable_pages |= 1 << page;
        }
    }
    used
}
