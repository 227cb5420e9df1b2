//! Stops a target that has new code, so that probes are in it before it runs. The tracer continues it.

use core::mem::offset_of;

use aya_ebpf::{
    bindings::{BPF_RB_FORCE_WAKEUP, pt_regs},
    helpers::generated::bpf_send_signal_thread,
    macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use gputrace_ebpf::{
    call::{Caller, Request, request},
    program::Program,
};

use crate::{
    calls::REQUEST_RING,
    kernel::read,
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
const SIGSTOP: u32 = 19;
/// These stop themselves when their child stops.
const MIRRORING_PARENTS: [u64; 7] = [
    u64::from_le_bytes(*b"sudo\0\0\0\0"),
    u64::from_le_bytes(*b"su\0\0\0\0\0\0"),
    u64::from_le_bytes(*b"runuser\0"),
    u64::from_le_bytes(*b"nsenter\0"),
    u64::from_le_bytes(*b"unshare\0"),
    u64::from_le_bytes(*b"script\0\0"),
    u64::from_le_bytes(*b"login\0\0\0"),
];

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
    let is_idle_fork =
        call != MMAP && call != EXECVE && (task.tid() != pid || !is_target(parent.pid()));
    if is_target(pid)
        && !is_idle_fork
        && memory(task) != memory(parent)
        && !is_watched(task, parent)
        && Output::open(Program::NewCode).is_some()
        // Without room for the request, nothing would continue the process.
        && let Some(mut entry) = REQUEST_RING.reserve::<Request>(0)
    {
        // SAFETY: the helper has no preconditions.
        unsafe { bpf_send_signal_thread(SIGSTOP) };
        entry.write(Request {
            kind: request::RELEASE,
            about: Caller {
                pid,
                function: 0,
                address: result,
            },
        });
        entry.submit(BPF_RB_FORCE_WAKEUP.into());
    }
    0
}

/// Whether something would act on the stop: a debugger, or a shell with job control, which gives
/// each job a process group of its own.
#[inline(always)]
fn is_watched(task: Task, parent: Task) -> bool {
    let group = |task: Task| {
        let signal: u64 = read(at!(task.0, task.signal));
        read::<u64>(at!(signal, calls.signal_group))
    };
    let name: u64 = read(at!(parent.0, task.comm));
    read::<u32>(at!(task.0, calls.task_ptrace)) != 0
        || group(task) != group(parent)
        || MIRRORING_PARENTS.contains(&name)
}
