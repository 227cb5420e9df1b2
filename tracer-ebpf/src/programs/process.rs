//! Fork, exec, rename and exit. A target's children become targets before they first run.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::bpf_probe_read_user,
    macros::{map, raw_tracepoint},
    maps::HashMap,
    programs::RawTracePointContext,
};
use bytemuck::{Pod, Zeroable, bytes_of};
use gputrace_ebpf::{
    config::{sched, target},
    program::Program,
    record::{MAX_ARGUMENT_BYTES, TaskRecord, flag, kind},
    tally::Class,
};
use gputrace_primitives::Pid;

use crate::{
    blocking,
    kernel::{at_most, read, read_text},
    output::Output,
    python,
    task::{TARGETS, Task, is_shown_tracer, is_target, target_state},
    threads,
};

/// Exited targets by global id, since a freed task has no other.
#[map]
static EXITED: HashMap<u32, Pid> = HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct ExecRecord {
    task: TaskRecord,
    arguments: [u8; MAX_ARGUMENT_BYTES],
}

#[inline(always)]
fn describe(output: &Output, kind: u8, task: Task) -> TaskRecord {
    let pid = task.pid();
    let flags = if is_target(pid) { flag::TARGET } else { 0 };
    TaskRecord {
        header: output.header(kind, flags, task.tid()),
        pid,
        parent: Task(read(at!(task.0, task.real_parent))).pid(),
        thread_name: task.name(),
        process_name: task.leader().name(),
    }
}

#[inline(always)]
fn is_followed(record: &TaskRecord) -> bool {
    record.header.flags & flag::TARGET != 0
        || config!(sched) == sched::ALL
        || is_shown_tracer(record.pid)
}

#[inline(always)]
fn send_if_followed(output: &mut Output, record: &TaskRecord) {
    if is_followed(record) {
        output.send(Class::Processes, record);
    }
}

/// Names a task that submitted a job, if nothing else does.
#[inline(always)]
pub fn introduce(output: &mut Output, task: Task) {
    if config!(sched) != sched::ALL {
        let record = describe(output, kind::SEEN, task);
        output.send(Class::Processes, &record);
    }
}

#[raw_tracepoint]
fn on_fork(ctx: RawTracePointContext) -> u32 {
    let Some(mut output) = Output::open(Program::Fork) else {
        return 0;
    };
    let (parent, child) = (Task(ctx.arg(0)).pid(), Task(ctx.arg(1)));
    let pid = child.pid();
    if pid != parent && config!(system_wide) == 0 {
        let state = target_state(parent);
        if state == 0 {
            // The id may be that of a former target.
            let _ = TARGETS.remove(pid);
        } else if TARGETS.insert(pid, target::TRACED, 0).is_err() {
            output.lose(Class::Processes);
        }
        if state == target::LAUNCHER {
            let _ = TARGETS.remove(parent);
        }
    }
    let mut record = describe(&output, kind::FORK, child);
    // With CLONE_PARENT the address space still comes from the caller.
    if pid != parent {
        record.parent = parent;
        python::inherit(parent, pid);
    }
    send_if_followed(&mut output, &record);
    0
}

#[raw_tracepoint]
fn on_exec(_: RawTracePointContext) -> u32 {
    let Some(mut output) = Output::open(Program::Exec) else {
        return 0;
    };
    let task = Task::current();
    let mut record = ExecRecord {
        task: describe(&output, kind::EXEC, task),
        arguments: [0; MAX_ARGUMENT_BYTES],
    };
    // Arguments can hold secrets, so a bystander's are left out.
    if record.task.header.flags & flag::TARGET == 0 {
        send_if_followed(&mut output, &record.task);
        return 0;
    }
    let mm: u64 = read(at!(task.0, task.mm));
    let start: u64 = read(at!(mm, task.mm_arg_start));
    let end: u64 = read(at!(mm, task.mm_arg_end));
    let length = at_most::<{ MAX_ARGUMENT_BYTES as u64 }>(end.wrapping_sub(start));
    // SAFETY: the helper checks the address, and `length` fits the buffer.
    unsafe {
        bpf_probe_read_user(
            record.arguments.as_mut_ptr().cast(),
            length as u32,
            start as _,
        )
    };
    output.send_bytes(Class::Processes, bytes_of(&record));
    0
}

#[raw_tracepoint]
fn on_rename(ctx: RawTracePointContext) -> u32 {
    let Some(mut output) = Output::open(Program::Rename) else {
        return 0;
    };
    let mut record = describe(&output, kind::RENAME, Task(ctx.arg(0)));
    // The tracepoint comes before the change.
    read_text(ctx.arg(1), &mut record.thread_name);
    if record.pid.main_thread() == record.header.tid {
        record.process_name = record.thread_name;
    }
    send_if_followed(&mut output, &record);
    0
}

#[raw_tracepoint]
fn on_exit(_: RawTracePointContext) -> u32 {
    let Some(mut output) = Output::open(Program::Exit) else {
        return 0;
    };
    let task = Task::current();
    blocking::exit(&mut output);
    let mut record = describe(&output, kind::EXIT, task);
    let signal: u64 = read(at!(task.0, task.signal));
    if read::<u32>(at!(signal, task.signal_live)) == 0 {
        record.header.flags |= flag::LAST_THREAD;
        python::forget(record.pid);
        // It stays a target until it is freed, so that its last switch is seen.
        if target_state(record.pid) == target::TRACED {
            let _ = TARGETS.insert(record.pid, target::EXITED, 0);
            let _ = EXITED.insert(task.leader().global_tid(), record.pid, 0);
        }
    }
    send_if_followed(&mut output, &record);
    0
}

#[raw_tracepoint]
fn on_free(ctx: RawTracePointContext) -> u32 {
    if Output::open(Program::Free).is_none() {
        return 0;
    }
    let global = Task(ctx.arg(0)).global_tid();
    threads::forget(global);
    // SAFETY: the value is copied at once, and any `u32` is valid.
    if let Some(pid) = unsafe { EXITED.get(global).copied() } {
        if target_state(pid) == target::EXITED {
            let _ = TARGETS.remove(pid);
        }
        let _ = EXITED.remove(global);
    }
    0
}
