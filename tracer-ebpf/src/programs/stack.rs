//! The kernel and user stacks of the current thread, or of one that is blocked.

use core::{ffi::c_void, mem::offset_of, ptr};

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_F_USER_STACK, pt_regs},
    helpers::generated::{bpf_get_attach_cookie, bpf_get_stack, bpf_get_task_stack},
    macros::map,
    maps::Array,
};
use gputrace_ebpf::{
    config::{MAX_STACK_COPY, TASK_SCRATCH_SLOTS, call_graph},
    record::{Header, MAX_FRAMES, PAGE, StackRecord, flag, kind, wine_frame},
    tally::Class,
};
use gputrace_primitives::{Pid, Tid};

use crate::{
    kernel::{at_most, cpu, read, reread},
    memory::UserMemory,
    output::Output,
    python,
    task::{Task, TypedTask, UserRegisters},
    wine::{self, WindowsThread},
};

const FRAME_BYTES: u64 = MAX_FRAMES as u64 * 8;
const MAX_COPY: u64 = MAX_STACK_COPY as u64;
/// Kernel frames and a user stack.
const MAX_UNIX_DATA: u64 = FRAME_BYTES + MAX_COPY;
/// A Python stack takes the room that a Windows stack would.
pub const MAX_DATA: u64 = MAX_UNIX_DATA + wine_frame::BYTES + MAX_COPY;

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
pub struct Scratch {
    /// Two drivers' submit hooks, or two threads' probes, can preempt each other.
    busy: u64,
    pub record: StackRecord,
    pub data: [u8; MAX_DATA as usize],
    pub python: python::Walk,
}

// Indexed by CPU and sized by the loader: a per-CPU map's value is limited to 32 KiB.
#[map]
static TASK_SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[map]
static SAMPLE_SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[map]
static CENSUS_SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// Sends the current thread's stack. `woken` is the other thread of a hand-off.
#[inline(always)]
pub fn send(ctx: &impl EbpfContext, output: &mut Output, slot: Slot, woken: Tid) {
    if slot != Slot::Sample && config!(call_graph) == call_graph::NONE {
        return;
    }
    let index = cpu() * TASK_SCRATCH_SLOTS + slot as u32;
    let task_slot = || TASK_SCRATCH.get_ptr_mut(index);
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

    let task = TypedTask::current();
    scratch.record.header = output.header(kind, 0, task.tid());
    scratch.record.pid = task.pid();
    scratch.record.woken = woken;
    if fill(ctx.as_ptr(), scratch) {
        match slot {
            Slot::Sample => copy_current(scratch),
            _ => _ = copy_to_task_scratch(index),
        }
    }
    if slot == Slot::Sample {
        // SAFETY: the context is the program's own.
        scratch.record.header.flags |= unsafe { bpf_get_attach_cookie(ctx.as_ptr()) } as u8;
    }
    if !output.send_bytes(class, scratch.bytes()) {
        // The descriptions of Python code that it held are lost with it.
        scratch.python.generation += 1;
    }
    scratch.busy = 0;
}

impl Scratch {
    /// How much of `data` the record says is used. It is read anew, so that the verifier need not
    /// tell apart the ways that led here.
    #[inline(always)]
    pub fn used(&self) -> u64 {
        let record = &self.record;
        u64::from(reread(&record.kernel_bytes))
            + u64::from(reread(&record.user_bytes))
            + reread(&record.windows_bytes)
            + reread(&record.python_bytes)
    }

    #[inline(always)]
    fn is_32_bit(&self) -> bool {
        reread(&self.record.header.flags) & flag::COMPAT != 0
    }

    /// The record, and its data.
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        let length = size_of::<StackRecord>() + at_most::<MAX_DATA>(self.used()) as usize;
        // SAFETY: `data` follows `record` with no padding, and holds at least MAX_DATA bytes.
        unsafe { core::slice::from_raw_parts(ptr::from_ref(self).cast::<u8>().add(8), length) }
    }
}

/// The record of a blocked thread's stack. It always holds a copy, as `bpf_get_task_stack` follows
/// the user frame pointers of no task but the current one.
#[inline(always)]
pub fn of_blocked(typed: TypedTask, header: Header, pid: Pid) -> Option<&'static [u8]> {
    // SAFETY: the loader runs one census with stacks at a time.
    let scratch = unsafe { &mut *CENSUS_SCRATCH.get_ptr_mut(0)? };
    let (task, frames) = (typed.untyped(), scratch.data.as_mut_ptr().cast());
    // SAFETY: the verifier checks the task's type, and `data` has room for the frames.
    let written = unsafe { bpf_get_task_stack(typed.0 as _, frames, FRAME_BYTES as u32, 0) };
    let kernel_bytes = at_most::<FRAME_BYTES>(written.max(0) as u64);
    let record = &mut scratch.record;
    (record.header, record.pid, record.kernel_bytes) = (header, pid, kernel_bytes as u32);
    (record.ip, record.user_bytes, record.unreadable_pages) = (0, 0, 0);
    (record.windows_bytes, record.python_bytes) = (0, 0);

    let mm: u64 = read(at!(task.0, task.mm));
    if mm != 0 {
        save_registers(record, UserRegisters::of(typed));
        let limit = match config!(call_graph) {
            call_graph::COPY => config!(stack_copy).into(),
            _ => MAX_COPY,
        };
        // The caller may drop the record, so none builds on an earlier one.
        scratch.python.generation += 1;
        copy(scratch, task, UserMemory::Of(typed), mm, limit);
    }
    scratch.record.header.kind = kind::STACK;
    scratch.record.header.flags |= flag::COPIED;
    Some(scratch.bytes())
}

#[inline(always)]
fn save_registers(record: &mut StackRecord, registers: UserRegisters) {
    record.ip = registers.get(offset_of!(pt_regs, rip));
    record.sp = registers.get(offset_of!(pt_regs, rsp));
    registers.copy_to(&mut record.registers);
    record.header.flags = u8::from(registers.is_32_bit()) * flag::COMPAT;
}

/// Returns whether the user stack is still to be copied.
#[inline(always)]
fn fill(ctx: *mut c_void, scratch: &mut Scratch) -> bool {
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
    (record.windows_bytes, record.python_bytes) = (0, 0);

    let task = Task::current();
    let mm: u64 = read(at!(task.0, task.mm));
    if mm == 0 || task.is_kernel_thread() {
        return false;
    }
    save_registers(record, UserRegisters::current());
    if mode == call_graph::FRAME_POINTERS {
        // SAFETY: `kernel_bytes` is at most FRAME_BYTES, far inside `data`.
        let frames = unsafe { scratch.data.as_mut_ptr().add(kernel_bytes as usize) };
        scratch.record.user_bytes = walk(ctx, frames, FRAME_BYTES, BPF_F_USER_STACK.into()) as u32;
    }
    mode == call_graph::COPY
}

#[inline(always)]
fn copy_current(scratch: &mut Scratch) {
    let (task, limit) = (Task::current(), config!(stack_copy).into());
    let mm = read(at!(task.0, task.mm));
    copy(scratch, task, UserMemory::Current, mm, limit);
}

/// Exported, so that the verifier checks it once and not for each way that leads here.
#[inline(never)]
#[unsafe(no_mangle)]
fn copy_to_task_scratch(index: u32) -> u32 {
    let Some(scratch) = TASK_SCRATCH.get_ptr_mut(index) else {
        return 1;
    };
    // SAFETY: the caller holds the buffer, and does not use it meanwhile.
    copy_current(unsafe { &mut *scratch });
    0
}

#[inline(always)]
fn walk(ctx: *mut c_void, frames: *mut u8, limit: u64, flags: u64) -> u64 {
    // SAFETY: each caller's buffer has room for `limit` bytes.
    let written = unsafe { bpf_get_stack(ctx, frames.cast(), limit as u32, flags) };
    at_most::<FRAME_BYTES>(written.max(0) as u64)
}

/// Copies the live part of the user stack, and the Windows or Python stack that it was called from.
#[inline(always)]
fn copy(scratch: &mut Scratch, task: Task, memory: UserMemory, mm: u64, limit: u64) {
    find_stacks(scratch, task, memory, mm);
    // Each step reads anew what the one before found, so that the verifier goes through it only once.
    let (sp, top) = (
        reread(&scratch.record.sp),
        reread(&scratch.record.stack_top),
    );
    let used = copy_pages(scratch, memory, sp + top.wrapping_sub(sp).min(limit));
    scratch.record.user_bytes = used as u32;
    copy_windows_stack(scratch, memory, limit);
    python::append(scratch, task, memory);
}

#[inline(always)]
fn find_stacks(scratch: &mut Scratch, task: Task, memory: UserMemory, mm: u64) {
    let (sp, is_32_bit) = (scratch.record.sp, scratch.is_32_bit());
    let windows = WindowsThread::of(task, memory, is_32_bit);
    let frame = windows.system_call_frame(sp, memory);
    let top = if windows.owns(sp) {
        windows.stack_top
    } else if frame != 0 {
        frame
    } else {
        // The main thread's stack ends at `start_stack`; a pthread's below its control block.
        let main: u64 = read(at!(mm, task.mm_start_stack));
        let pthread = match is_32_bit {
            true => task.segment_base(0),
            false => read(at!(task.0, task.fs_base)),
        };
        sp.wrapping_add(main.wrapping_sub(sp).min(pthread.wrapping_sub(sp)))
    };
    (scratch.record.stack_top, scratch.record.wine_frame) = (top, frame);
    scratch.record.windows_top = windows.stack_top;
}

/// In one piece, as Windows code touches each page of its stack.
#[inline(always)]
fn copy_windows_stack(scratch: &mut Scratch, memory: UserMemory, limit: u64) {
    let frame = reread(&scratch.record.wine_frame);
    let top = reread(&scratch.record.windows_top);
    if frame == 0 {
        return;
    }
    let sp = wine::saved_sp(frame, memory, scratch.is_32_bit());
    let offset = at_most::<MAX_UNIX_DATA>(scratch.used());
    let length = at_most::<MAX_COPY>(top.wrapping_sub(sp).min(limit));
    // SAFETY: `data` has room for both past MAX_UNIX_DATA.
    let copied = unsafe {
        let to = scratch.data.as_mut_ptr().add(offset as usize);
        memory.copy(to, wine_frame::BYTES, frame);
        memory.copy(to.add(wine_frame::BYTES as usize), length, sp)
    };
    scratch.record.windows_bytes = wine_frame::BYTES + if copied { length } else { 0 };
}

/// Goes on past a page that is not present, as a large local array may never have been touched.
#[inline(always)]
fn copy_pages(scratch: &mut Scratch, memory: UserMemory, end: u64) -> u64 {
    let sp = scratch.record.sp;
    let (mut address, mut used) = (sp, 0);
    for page in 0..=u64::from(MAX_STACK_COPY) / PAGE {
        if address >= end {
            break;
        }
        let length = at_most::<PAGE>((PAGE - address % PAGE).min(end - address));
        let offset =
            at_most::<MAX_UNIX_DATA>(u64::from(scratch.record.kernel_bytes) + address - sp);
        // SAFETY: `data` has room for a page past MAX_UNIX_DATA.
        let copied = unsafe {
            let to = scratch.data.as_mut_ptr().add(offset as usize);
            memory.copy(to, length, address)
        };
        address += length;
        if copied {
            used = address - sp;
        } else {
            scratch.record.unreadable_pages |= 1 << page;
        }
    }
    used
}
