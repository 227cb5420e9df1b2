//! Keeps a thread that has new code in the kernel until the tracer has stopped it with ptrace, so
//! that probes are in the code before it runs. A program cannot sleep here, so it spins.

use core::mem::offset_of;

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_CONS_POS, BPF_RB_FORCE_WAKEUP, BPF_RB_PROD_POS, pt_regs},
    helpers::generated::bpf_loop,
    macros::{map, raw_tracepoint},
    maps::RingBuf,
    programs::RawTracePointContext,
};
use gputrace_ebpf::{
    call::{HOLD_PATIENCE, NewCode},
    program::Program,
    tally::Class,
};
use gputrace_primitives::Time;

use crate::{
    kernel::{now, read},
    output::Output,
    task::{Task, is_target},
};

const MMAP: u64 = 9;
/// `clone`, `fork`, `vfork` and `execve`. The kernel reports `execveat` as `execve`.
const NEW_PROGRAM: core::ops::RangeInclusive<u64> = 56..=EXECVE;
const EXECVE: u64 = 59;
const CLONE3: u64 = 435;
const PROT_EXEC: u64 = 4;
const MAP_ANONYMOUS: u64 = 0x20;
/// With this much unread, the tracer has stalled, and no thread waits for it.
const STALLED_BYTES: u64 = 32 * size_of::<NewCode>() as u64;
/// `TIF_NEED_RESCHED` is bit 3 in x86's own thread_info.h (6.1), and bit 4 in the generic
/// thread_info_tif.h that has replaced it. Reacting to the other bit only ends a wait early.
const NEED_RESCHED: u64 = 1 << 3 | 1 << 4;
/// A tracer on another CPU needs about this long, so other tasks are kept waiting for as much.
const USUAL_WAIT_NS: u64 = 200_000;
/// The most that `bpf_loop` takes.
const MAX_LOOPS: u32 = 1 << 23;

/// The tracer consumes a record only after it has tried to stop the thread.
#[map]
static NEW_CODE_RING: RingBuf = RingBuf::with_byte_size(65536, 0);

#[raw_tracepoint]
fn on_new_code(ctx: RawTracePointContext) -> u32 {
    let (registers, result): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    let register = |offset: usize| read::<u64>(registers + offset as u64);
    let call = register(offset_of!(pt_regs, orig_rax));
    let has_new_code = if call == MMAP {
        register(offset_of!(pt_regs, rdx)) & PROT_EXEC != 0
            && register(offset_of!(pt_regs, r10)) & MAP_ANONYMOUS == 0
            && result.cast_signed() > 0
    } else {
        result == 0 && (NEW_PROGRAM.contains(&call) || call == CLONE3)
    };
    if !has_new_code {
        return 0;
    }
    let task = Task::current();
    let (pid, parent) = (task.pid(), Task(read(at!(task.0, task.real_parent))));
    let memory = |task: Task| read::<u64>(at!(task.0, task.mm));
    // Neither a new thread nor the launcher's copy of itself has anything to probe.
    let is_idle_fork = call != MMAP
        && call != EXECVE
        && (task.tid() != pid.main_thread() || !is_target(parent.pid()));
    if !is_target(pid) || is_idle_fork || memory(task) == memory(parent) {
        return 0;
    }
    let Some(mut output) = Output::open(Program::NewCode) else {
        return 0;
    };
    let is_debugged = read::<u32>(at!(task.0, calls.task_ptrace)) != 0;
    let waits = !is_debugged && NEW_CODE_RING.query(BPF_RB_AVAIL_DATA.into()) < STALLED_BYTES;
    let record = NewCode {
        time: Time(output.time),
        pid,
        tid: task.tid(),
        result,
        instruction: register(offset_of!(pt_regs, rip)),
        waits: waits.into(),
    };
    let sent = NEW_CODE_RING.output::<NewCode>(record, BPF_RB_FORCE_WAKEUP.into());
    if sent.is_err() {
        output.lose(Class::Calls);
    } else if waits {
        let mut wait = Wait {
            since: output.time,
            position: NEW_CODE_RING.query(BPF_RB_PROD_POS.into()),
            flags: at!(task.0, calls.thread_flags),
        };
        // SAFETY: the callback takes an index and this context, which outlives the loop.
        unsafe { bpf_loop(MAX_LOOPS, is_wait_over as _, (&raw mut wait).cast(), 0) };
    }
    0
}

#[repr(C)]
struct Wait {
    since: u64,
    /// The ring's position after the thread's record.
    position: u64,
    /// The address of the thread's `thread_info.flags`.
    flags: u64,
}

/// The thread gives way when its CPU is wanted, as that may be for the tracer, which then runs
/// before the thread returns to its program.
extern "C" fn is_wait_over(_index: u64, wait: &Wait) -> u64 {
    let waited = now() - wait.since;
    let is_over = NEW_CODE_RING.query(BPF_RB_CONS_POS.into()) >= wait.position
        || waited > HOLD_PATIENCE.0
        || (waited > USUAL_WAIT_NS && read::<u64>(wait.flags) & NEED_RESCHED != 0);
    is_over.into()
}
