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
    record::{MAX_FRAMES, PAGE, StackRecord, flag, kind, wine_frame},
    tally::Class,
};

use crate::{
    kernel::{at_most, cpu, read},
    output::Output,
    task::{Task, UserRegisters},
    wine::{WindowsThread, user_word},
};

const FRAME_BYTES: u64 = MAX_FRAMES as u64 * 8;
const MAX_COPY: u64 = MAX_STACK_COPY as u64;
/// Kernel frames and a user stack.
const MAX_UNIX_DATA: u64 = FRAME_BYTES + MAX_COPY;
const MAX_DATA: u64 = MAX_UNIX_DATA + wine_frame::BYTES + MAX_COPY;

/// Programs that can interrupt each other build their records in different buffers.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Resume,
    Handoff,
    Submit,
    Call,
    Sample,
}

#[repr(C)]
struct Scratch {
    /// Two drivers' submit hooks, or two threads' probes, can preempt each other.
    busy: u64,
    record: StackRecord,
    data: [u8; MAX_DATA as usize],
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
        Slot::Resume | Slot::Submit | Slot::Call => (kind::STACK, Class::Stacks, task_slot()),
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
    record.windows_bytes = 0;

    let task = Task::current();
    let mm: u64 = read(at!(task.0, task.mm));
    if mm == 0 || task.is_kernel_thread() {
        return kernel_bytes;
    }
    let registers = UserRegisters::current();
    record.ip = registers.get(offset_of!(pt_regs, rip));
    record.sp = registers.get(offset_of!(pt_regs, rsp));
    registers.copy_to(&mut record.registers);
    let compat = registers.is_32_bit();
    record.header.flags = u8::from(compat) * flag::COMPAT;

    let user_bytes = if mode == call_graph::FRAME_POINTERS {
        // SAFETY: `kernel_bytes` is at most FRAME_BYTES, far inside `data`.
        let frames = unsafe { scratch.data.as_mut_ptr().add(kernel_bytes as usize) };
        walk(ctx, frames, FRAME_BYTES, BPF_F_USER_STACK.into())
    } else if mode == call_graph::COPY && !compat {
        copy(scratch, task, mm)
    } else {
        0
    };
    scratch.record.user_bytes = user_bytes as u32;
    kernel_bytes + user_bytes + scratch.record.windows_bytes
}

#[inline(always)]
fn walk(ctx: *mut c_void, frames: *mut u8, limit: u64, flags: u64) -> u64 {
    // SAFETY: each caller's buffer has room for `limit` bytes.
    let written = unsafe { bpf_get_stack(ctx, frames.cast(), limit as u32, flags) };
    at_most::<FRAME_BYTES>(written.max(0) as u64)
}

/// Copies the live part of the user stack, and under Wine the Windows stack that it was called from.
#[inline(always)]
fn copy(scratch: &mut Scratch, task: Task, mm: u64) -> u64 {
    let (sp, limit) = (scratch.record.sp, u64::from(config!(stack_copy)));
    let windows = WindowsThread::of(task);
    let frame = windows.system_call_frame(sp);
    let top = if windows.owns(sp) {
        windows.stack_top
    } else if frame != 0 {
        frame
    } else {
        // The main thread's stack ends at `start_stack`; a pthread's below its control block.
        let main: u64 = read(at!(mm, task.mm_start_stack));
        let pthread: u64 = read(at!(task.0, task.fs_base));
        sp.wrapping_add(main.wrapping_sub(sp).min(pthread.wrapping_sub(sp)))
    };
    (scratch.record.stack_top, scratch.record.wine_frame) = (top, frame);
    scratch.record.windows_top = windows.stack_top;
    let used = copy_pages(scratch, sp + top.wrapping_sub(sp).min(limit));
    copy_windows_stack(scratch, used, limit);
    used
}

/// In one piece, as Windows code touches each page of its stack.
#[inline(always)]
fn copy_windows_stack(scratch: &mut Scratch, used: u64, limit: u64) {
    // SAFETY: a reference is valid to read. Volatile, so that the verifier need not carry what it
    // knows of these two through the loop before.
    let (frame, top) = unsafe {
        (
            ptr::read_volatile(&scratch.record.wine_frame),
            ptr::read_volatile(&scratch.record.windows_top),
        )
    };
    if frame == 0 {
        return;
    }
    let sp = user_word(frame + wine_frame::SP);
    let offset = at_most::<MAX_UNIX_DATA>(u64::from(scratch.record.kernel_bytes) + used);
    let length = at_most::<MAX_COPY>(top.wrapping_sub(sp).min(limit));
    // SAFETY: the helper checks the addresses, and `data` has room for both past MAX_UNIX_DATA.
    let status = unsafe {
        let to = scratch.data.as_mut_ptr().add(offset as usize);
        bpf_probe_read_user(to.cast(), wine_frame::BYTES as u32, frame as _);
        let to = to.add(wine_frame::BYTES as usize);
        bpf_probe_read_user(to.cast(), length as u32, sp as _)
    };
    scratch.record.windows_bytes = wine_frame::BYTES + if status == 0 { length } else { 0 };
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
        let offset =
            at_most::<MAX_UNIX_DATA>(u64::from(scratch.record.kernel_bytes) + address - sp);
        // SAFETY: the helper checks the address, and `data` has room for a page past MAX_UNIX_DATA.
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
