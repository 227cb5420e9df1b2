//! Entries to and returns from a target's functions, and its static probes.

use core::{mem::offset_of, ptr};

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, pt_regs},
    helpers::generated::{bpf_copy_from_user, bpf_get_attach_cookie, bpf_probe_read_user_str},
    macros::{map, uprobe},
    maps::{Array, LruHashMap, PerCpuArray, RingBuf},
    programs::ProbeContext,
};
use bytemuck::{Zeroable, bytes_of};
use gputrace_ebpf::{
    call::{
        CallRecord, Caller, MAX_STATIC_PROBES, MAX_TEXT_BYTES, Operand, RUNTIME_ALLOWANCE, Request,
        STACKS_A_SECOND, Site, WORDS, request, role, want,
    },
    program::Program,
    record::{PAGE, flag, kind},
    tally::Class,
};
use gputrace_primitives::Tid;

use crate::{
    kernel::{at_most, read},
    output::Output,
    stack::{self, Slot},
    task::Task,
};

const SECOND: u64 = 1_000_000_000;
/// A call may pass two probes as it returns, and other code may share them.
const RETURNS_A_CALL: u32 = 4;
const WITHOUT_WORDS: usize = offset_of!(CallRecord, words);

/// Wakes its reader at once.
#[map]
static REQUEST_RING: RingBuf = RingBuf::with_byte_size(65536, 0);

/// By process and function.
#[map]
static CALL_RATES: LruHashMap<[u32; 2], Rate> = LruHashMap::with_max_entries(8192, 0);

#[map]
static CALLERS: LruHashMap<Caller, u32> = LruHashMap::with_max_entries(8192, 0);

/// Where the call with this thread and stack pointer is to store a result.
#[map]
static CALL_OUTPUTS: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(2048, 0);

#[map]
static OPERANDS: Array<[Operand; WORDS]> = Array::with_max_entries(MAX_STATIC_PROBES, 0);

#[map]
static CALL_SCRATCH: PerCpuArray<WithText> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
#[derive(Default)]
struct Rate {
    since: u64,
    calls: u32,
    returns: u32,
    dropped: u64,
}

#[repr(C)]
struct WithText {
    /// A probe's program can be preempted by another's.
    busy: u64,
    record: CallRecord,
    text: [u8; MAX_TEXT_BYTES],
}

/// Sleepable, so that it can read text on a page that the program has not touched yet.
#[uprobe(sleepable)]
fn on_call(ctx: ProbeContext) -> u32 {
    call(&ctx);
    0
}

#[inline(always)]
fn call(ctx: &ProbeContext) -> Option<()> {
    let mut output = Output::open(Program::Call)?;
    // SAFETY: the context is the program's own, and is the thread's registers.
    let (cookie, registers) = unsafe { (bpf_get_attach_cookie(ctx.as_ptr()), &*ctx.regs) };
    let (site, task): (Site, _) = (bytemuck::cast(cookie), Task::current());
    let mut record = CallRecord {
        header: output.header(kind::CALL_ENTERED, 0, task.tid()),
        pid: task.pid(),
        function: site.function.into(),
        sp: registers.rsp,
        ..CallRecord::zeroed()
    };
    let calls = admit(&mut output, site, &mut record)?;
    match site.role {
        role::ENTRY => enter(ctx, &mut output, site, calls, &mut record),
        role::STATIC => {
            evaluate(ctx, OPERANDS.get(site.operands.into())?, &mut record.words);
            send_whole(&mut output, site, &record);
        }
        role::RETURN | role::RETURN_ADDRESS => {
            record.header.kind = kind::CALL_RETURNED;
            record.sp -= 8 * u64::from(site.role == role::RETURN_ADDRESS);
            record.words[0] = registers.rax;
            let key = [record.header.tid.0.into(), record.sp];
            // SAFETY: the value is copied at once, and any `u64` is valid.
            if let Some(place) = unsafe { CALL_OUTPUTS.get(key).copied() } {
                let _ = CALL_OUTPUTS.remove(key);
                record.words[1] = user_bytes(place, 8);
            }
            output.send_bytes(Class::Calls, &bytes_of(&record)[..WITHOUT_WORDS + 16]);
        }
        _ => {
            record.header.kind = kind::CALL_UNWOUND;
            if site.role == role::LONG_JUMP {
                record.sp = long_jump_sp(task, registers.rdi).wrapping_sub(8);
            }
            output.send_bytes(Class::Calls, &bytes_of(&record)[..WITHOUT_WORDS]);
        }
    }
    Some(())
}

/// Returns the number of calls in this second. Past the limit, says so once and admits no more.
#[inline(always)]
fn admit(output: &mut Output, site: Site, record: &mut CallRecord) -> Option<u32> {
    let key = [record.pid.0, record.function];
    let rate = CALL_RATES.get_ptr_mut(key).or_else(|| {
        let _ = CALL_RATES.insert(key, Rate::default(), BPF_NOEXIST.into());
        CALL_RATES.get_ptr_mut(key)
    });
    let Some(rate) = rate else {
        output.lose(Class::Calls);
        return None;
    };
    // SAFETY: the map owns the memory. Threads that race only make the count a little low.
    let rate = unsafe { &mut *rate };
    if rate.dropped != 0 {
        return None;
    }
    if output.time > rate.since + SECOND {
        (rate.since, rate.calls, rate.returns) = (output.time, 0, 0);
    }
    let is_return = u32::from(matches!(site.role, role::RETURN | role::RETURN_ADDRESS));
    rate.returns += is_return;
    rate.calls += 1 - is_return;
    let allowance = match site.wants & want::RUNTIME {
        0 => 1,
        _ => RUNTIME_ALLOWANCE,
    };
    let calls = rate.calls;
    if calls.max(rate.returns / RETURNS_A_CALL) <= config!(calls.limit) * allowance
        || !ask(request::DROP, &caller(record))
    {
        return Some(calls);
    }
    rate.dropped = 1;
    record.header.kind = kind::CALL_DROPPED;
    output.send_bytes(Class::Calls, &bytes_of(record)[..WITHOUT_WORDS]);
    None
}

#[inline(always)]
fn enter(ctx: &ProbeContext, output: &mut Output, site: Site, calls: u32, record: &mut CallRecord) {
    record.return_address = user_bytes(record.sp, 8);
    if site.wants & want::RETURN_ADDRESS == 0 || is_probed(&caller(record)) {
        record.header.flags = flag::END_PROBED;
    }
    if site.wants & want::RUNTIME == 0 {
        output.send_bytes(Class::Calls, &bytes_of(record)[..WITHOUT_WORDS]);
        return;
    }
    // SAFETY: the context is the thread's registers.
    let from = unsafe { &*ctx.regs };
    let in_registers = [from.rdi, from.rsi, from.rdx, from.rcx, from.r8, from.r9];
    record.words[..6].copy_from_slice(&in_registers);
    let (on_stack, size) = (&raw mut record.words[6], 8 * (WORDS as u32 - 6));
    // SAFETY: the helper checks the address, and fills exactly the remaining words.
    unsafe { bpf_copy_from_user(on_stack.cast(), size, (record.sp + 8) as _) };
    if site.output != 0 {
        let key = [record.header.tid.0.into(), record.sp];
        let _ = CALL_OUTPUTS.insert(key, word(record, site.output), 0);
    }
    send_whole(output, site, record);
    if site.wants & want::STACK != 0 {
        if calls <= STACKS_A_SECOND {
            stack::send(ctx, output, Slot::Call, Tid::NONE);
        } else if config!(call_graph) != 0 {
            output.lose(Class::Stacks);
        }
    }
}

#[inline(always)]
fn caller(record: &CallRecord) -> Caller {
    Caller {
        pid: record.pid,
        function: record.function,
        address: record.return_address,
    }
}

/// If it is not, asks once for a probe there.
#[inline(always)]
fn is_probed(caller: &Caller) -> bool {
    // SAFETY: the value is copied at once, and any `u32` is valid.
    if let Some(probed) = unsafe { CALLERS.get(caller).copied() } {
        return probed != 0;
    }
    let is_new = CALLERS.insert(caller, 0, BPF_NOEXIST.into()).is_ok();
    if is_new && !ask(request::PROBE_RETURN_ADDRESS, caller) {
        let _ = CALLERS.remove(caller);
    }
    false
}

#[inline(always)]
fn ask(kind: u64, about: &Caller) -> bool {
    let about = *about;
    let sent = REQUEST_RING.output::<Request>(Request { kind, about }, BPF_RB_FORCE_WAKEUP.into());
    sent.is_ok()
}

#[inline(always)]
fn evaluate(ctx: &ProbeContext, operands: &[Operand; WORDS], words: &mut [u64; WORDS]) {
    let register = |offset: u8| {
        let offset = at_most::<{ offset_of!(pt_regs, rsp) as u64 }>(offset.into());
        read::<u64>(ctx.regs as u64 + offset)
    };
    for (operand, word) in operands.iter().zip(words) {
        *word = (operand.displacement as u64)
            .wrapping_add(register(operand.base).wrapping_mul(operand.base_scale.into()))
            .wrapping_add(register(operand.index).wrapping_mul(operand.index_scale.into()));
        if operand.memory_bytes != 0 {
            *word = user_bytes(*word, operand.memory_bytes.into());
        }
    }
}

#[inline(always)]
fn send_whole(output: &mut Output, site: Site, record: &CallRecord) {
    if site.text == 0 {
        output.send(Class::Calls, record);
        return;
    }
    let text = word(record, site.text);
    // The helper that stops at the text's end cannot bring a page in.
    user_bytes(text, 1);
    user_bytes(text.wrapping_add(PAGE - 1), 1);
    // SAFETY: the buffer is this CPU's, and `busy` keeps a second user out.
    let scratch = CALL_SCRATCH.get_ptr_mut(0).map(|s| unsafe { &mut *s });
    let Some(scratch) = scratch.filter(|scratch| scratch.busy == 0) else {
        return output.lose(Class::Calls);
    };
    // SAFETY: a reference is valid to write. Volatile, so that the store is not optimised away.
    unsafe { ptr::write_volatile(&mut scratch.busy, 1) };
    scratch.record = *record;
    // SAFETY: the helper checks the address and stays inside `text`, which follows `record` with
    // no padding.
    let bytes = unsafe {
        let to = scratch.text.as_mut_ptr().cast();
        let copied = bpf_probe_read_user_str(to, MAX_TEXT_BYTES as u32, text as _);
        let length = at_most::<{ MAX_TEXT_BYTES as u64 }>(copied.max(0) as u64) as usize;
        let start = ptr::from_ref(scratch).cast::<u8>().add(8);
        core::slice::from_raw_parts(start, size_of::<CallRecord>() + length)
    };
    output.send_bytes(Class::Calls, bytes);
    scratch.busy = 0;
}

/// By its number from 1.
#[inline(always)]
fn word(record: &CallRecord, number: u8) -> u64 {
    let address = record.words.as_ptr() as u64;
    read(address + 8 * at_most::<{ WORDS as u64 - 1 }>(u64::from(number).wrapping_sub(1)))
}

/// Up to eight, or zeros where they cannot be read.
#[inline(always)]
fn user_bytes(address: u64, count: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper checks the address and writes only within `word`.
    unsafe {
        bpf_copy_from_user(
            (&raw mut word).cast(),
            at_most::<8>(count) as u32,
            address as _,
        )
    };
    word
}

/// glibc keeps it in the seventh word of a `jmp_buf`, mangled with the thread's pointer guard
/// (sysdeps/x86_64/jmpbuf-offsets.h, and `PTR_DEMANGLE`).
#[inline(always)]
fn long_jump_sp(task: Task, buffer: u64) -> u64 {
    let guard = user_bytes(read::<u64>(at!(task.0, task.fs_base)) + 0x30, 8);
    user_bytes(buffer + 6 * 8, 8).rotate_right(17) ^ guard
}
