//! A `task_struct`: its ids as the tracer sees them, and whether it is a target.

use core::mem::offset_of;

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, pt_regs},
    helpers::generated::{
        bpf_get_current_task, bpf_get_current_task_btf, bpf_probe_read_kernel, bpf_task_pt_regs,
    },
    macros::map,
    maps::HashMap,
    programs::BtfTracePointContext,
};
use gputrace_ebpf::{
    config::{OUTSIDE_NAMESPACE, target},
    record::flag,
};
use gputrace_primitives::{Pid, Tid};

use crate::kernel::read;

const PF_KTHREAD: u32 = 0x0020_0000;
pub const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const MAX_NAMESPACE_DEPTH: u32 = 8;

#[map]
pub static TARGETS: HashMap<Pid, u32> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);

#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    /// The thread id in the initial PID namespace, which outlasts the others.
    #[inline(always)]
    pub fn global_tid(self) -> u32 {
        read(at!(self.0, task.pid))
    }

    #[inline(always)]
    pub fn tid(self) -> Tid {
        self.local_tid(self.global_tid())
    }

    #[inline(always)]
    pub fn local_tid(self, global: u32) -> Tid {
        if config!(pid_namespace) == 0 {
            Tid(global)
        } else {
            Tid(id_in_namespace(self.0, global))
        }
    }

    #[inline(always)]
    pub fn pid(self) -> Pid {
        let global = read(at!(self.0, task.tgid));
        if config!(pid_namespace) == 0 {
            Pid(global)
        } else {
            Pid(id_in_namespace(self.leader().0, global))
        }
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(read(at!(self.0, task.group_leader)))
    }

    #[inline(always)]
    pub fn name(self) -> [u8; 16] {
        read(at!(self.0, task.comm))
    }

    /// The base of one of the segments through which 32-bit code finds its thread's data, from its
    /// `desc_struct`. The C library takes the first.
    #[inline(always)]
    pub fn segment_base(self, index: u64) -> u64 {
        let descriptor: u64 = read(at!(self.0, task.tls_array) + 8 * index);
        (descriptor >> 16 & 0xff_ffff) | (descriptor >> 56 << 24)
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        read::<u32>(at!(self.0, task.flags)) & PF_KTHREAD != 0
    }
}

/// A task whose type the verifier knows, so that a field is one load and not a helper call.
#[derive(Clone, Copy)]
pub struct TypedTask(pub u64);

impl TypedTask {
    #[inline(always)]
    pub fn argument(ctx: &BtfTracePointContext, index: usize) -> Self {
        Self(ctx.arg(index))
    }

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }

    /// The same address as a plain number, which functions that are verified on their own take.
    #[inline(always)]
    pub fn untyped(self) -> Task {
        Task(read(&raw const self.0 as u64))
    }

    #[inline(always)]
    pub fn global_tid(self) -> u32 {
        Self::load(at!(self.0, task.pid))
    }

    #[inline(always)]
    pub fn tid(self) -> Tid {
        match config!(pid_namespace) {
            0 => Tid(self.global_tid()),
            _ => self.untyped().tid(),
        }
    }

    #[inline(always)]
    pub fn pid(self) -> Pid {
        match config!(pid_namespace) {
            0 => Pid(Self::load(at!(self.0, task.tgid))),
            _ => self.untyped().pid(),
        }
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        Self::load(at!(self.0, task.flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn is_uninterruptible(self) -> bool {
        Self::load(at!(self.0, task.state)) & TASK_UNINTERRUPTIBLE != 0
    }

    #[inline(always)]
    pub fn priority(self) -> i16 {
        Self::load(at!(self.0, task.prio)) as i16
    }

    #[inline(always)]
    pub fn cpu(self) -> u16 {
        Self::load(at!(self.0, task.cpu)) as u16
    }

    /// `tg_throttle_down` raises the count in the throttled group and in each one below it.
    #[inline(always)]
    pub fn quota_flag(self) -> u8 {
        if config!(run_queue.throttle_count) == 0 {
            return 0;
        }
        // SAFETY: as in `load`.
        let queue =
            unsafe { core::ptr::read_volatile(at!(self.0, run_queue.task_cfs_rq) as *const u64) };
        u8::from(Self::load(at!(queue, run_queue.throttle_count)) != 0) * flag::THROTTLED
    }

    #[inline(always)]
    fn load(field: u64) -> u32 {
        // SAFETY: the verifier refuses an offset that is not a field's, and the load cannot fault.
        unsafe { core::ptr::read_volatile(field as *const u32) }
    }
}

/// The system call that a thread is in, with its command.
pub enum Call {
    Ioctl(u64),
    Futex(u64),
    Other,
}

/// Where a thread's registers were saved as it entered the kernel.
pub struct UserRegisters(u64);

impl UserRegisters {
    #[inline(always)]
    pub fn current() -> Self {
        Self::of(TypedTask::current())
    }

    /// The thread must be the current one, or off the CPU.
    #[inline(always)]
    pub fn of(task: TypedTask) -> Self {
        // SAFETY: the verifier checks the pointer's type.
        Self(unsafe { bpf_task_pt_regs(task.0 as _) } as u64)
    }

    /// `offset` must be a constant.
    #[inline(always)]
    pub fn get(&self, offset: usize) -> u64 {
        // SAFETY: the verifier knows the pointer's type, and refuses an offset outside it.
        unsafe { core::ptr::read_volatile((self.0 as *const u64).byte_add(offset)) }
    }

    /// The first fields of `pt_regs`.
    #[inline(always)]
    pub fn copy_to<const N: usize>(&self, fields: &mut [u64; N]) {
        // SAFETY: the helper checks the address and writes exactly `fields`.
        unsafe { bpf_probe_read_kernel(fields.as_mut_ptr().cast(), 8 * N as u32, self.0 as _) };
    }

    #[inline(always)]
    pub fn call(&self) -> Call {
        const IOCTL: u64 = 16;
        const FUTEX: u64 = 202;
        const IOCTL_32_BIT: u64 = 54;
        const FUTEX_32_BIT: u64 = 240;
        const FUTEX_TIME64_32_BIT: u64 = 422;
        // Both are read, as one load from either place makes the verifier of Linux 7.3 start over.
        let native = self.get(offset_of!(pt_regs, rsi));
        let compatible = self.get(offset_of!(pt_regs, rcx));
        match self.get(offset_of!(pt_regs, orig_rax)) {
            IOCTL if !self.is_32_bit() => Call::Ioctl(native),
            FUTEX if !self.is_32_bit() => Call::Futex(native),
            IOCTL_32_BIT if self.is_32_bit() => Call::Ioctl(compatible),
            FUTEX_32_BIT | FUTEX_TIME64_32_BIT if self.is_32_bit() => Call::Futex(compatible),
            _ => Call::Other,
        }
    }

    #[inline(always)]
    pub fn is_32_bit(&self) -> bool {
        const USER_CODE_64: u16 = 0x33;
        read::<u16>(self.0 + offset_of!(pt_regs, cs) as u64) != USER_CODE_64
    }
}

#[inline(always)]
pub fn is_target(pid: Pid) -> bool {
    if config!(system_wide) != 0 {
        return pid != Pid::NONE && pid.0 != config!(tracer_pid);
    }
    matches!(target_state(pid), target::TRACED | target::EXITED)
}

/// Whether `--sched target` records its switches.
#[inline(always)]
pub fn is_shown(pid: Pid) -> bool {
    is_shown_tracer(pid) || is_target(pid)
}

#[inline(always)]
pub fn is_shown_tracer(pid: Pid) -> bool {
    config!(shows_tracer) != 0 && pid.0 == config!(tracer_pid)
}

/// One of [`target`], or 0.
#[inline(always)]
pub fn target_state(pid: Pid) -> u32 {
    // SAFETY: the value is copied at once, and any `u32` is valid.
    unsafe { TARGETS.get(pid).copied().unwrap_or(0) }
}

/// Exported, so that the verifier checks it once and not at every call.
#[inline(never)]
#[unsafe(no_mangle)]
fn id_in_namespace(task: u64, global: u32) -> u32 {
    if global == 0 {
        return 0;
    }
    let pid: u64 = read(at!(task, task.thread_pid));
    let depth: u32 = read(at!(pid, task.pid_level));
    for level in 1..=MAX_NAMESPACE_DEPTH {
        if level > depth {
            break;
        }
        let upid = at!(pid, task.pid_numbers) + u64::from(level * config!(task.upid_size));
        let namespace: u64 = read(at!(upid, task.upid_ns));
        if read::<u32>(at!(namespace, task.namespace_inode)) == config!(pid_namespace) {
            return read(at!(upid, task.upid_nr));
        }
    }
    OUTSIDE_NAMESPACE + global
}
