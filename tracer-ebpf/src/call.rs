//! Probes on a target's functions: what each probe is told, and what it sends.

use bytemuck::{Pod, Zeroable};
use gputrace_primitives::{Nanos, Pid, Tid, Time};

use crate::record::Header;

/// Six arguments in registers and four on the stack, or a static probe's.
pub const WORDS: usize = 10;
pub const MAX_TEXT_BYTES: usize = 4096;
pub const MAX_STATIC_PROBES: u32 = 256;
/// Of one function in one process. Further calls in that second have no stack.
pub const STACKS_A_SECOND: u32 = 5000;
/// Runtime calls are slow anyway, so they may come this many times as often as other functions.
pub const RUNTIME_ALLOWANCE: u32 = 5;

/// Values of [`Site::role`].
pub mod role {
    pub const ENTRY: u8 = 0;
    /// A return instruction.
    pub const RETURN: u8 = 1;
    /// The instruction after a call.
    pub const RETURN_ADDRESS: u8 = 2;
    /// The entry of a function that a handler calls once an exception has reached it.
    pub const CATCH: u8 = 3;
    /// The entry of one of glibc's `longjmp`s.
    pub const LONG_JUMP: u8 = 4;
    pub const STATIC: u8 = 5;
}

/// Bits of [`Site::wants`].
pub mod want {
    /// Arguments, and a higher limit on the rate.
    pub const RUNTIME: u8 = 1;
    pub const STACK: u8 = 2;
    /// The function may leave by an instruction that has no probe.
    pub const RETURN_ADDRESS: u8 = 4;
}

/// A probe's cookie.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Site {
    pub function: u16,
    /// A static probe's index in the map of [`Operand`]s.
    pub operands: u16,
    pub role: u8,
    pub wants: u8,
    /// The word, counted from 1, that points to text; or 0.
    pub text: u8,
    /// The word, counted from 1, that points to where the function stores a result; or 0.
    pub output: u8,
}

/// Where a static probe's argument is: `displacement + base + index * scale`, or in memory there.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Operand {
    pub displacement: i64,
    /// Byte offsets in `pt_regs`, and what each register is multiplied by.
    pub base: u8,
    pub base_scale: u8,
    pub index: u8,
    pub index_scale: u8,
    /// Zero unless it is in memory.
    pub memory_bytes: u32,
}

/// Sent only as far as it is used. A whole one may be followed by text.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CallRecord {
    pub header: Header,
    pub pid: Pid,
    pub function: u32,
    /// Where the return address is. After unwinding: the highest place where one was given up.
    pub sp: u64,
    pub return_address: u64,
    /// Arguments. At a return: the result, and what was stored through [`Site::output`].
    pub words: [u64; WORDS],
}

/// A key of the map of return addresses. Its value is non-zero once that address has a probe.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Caller {
    pub pid: Pid,
    pub function: u32,
    pub address: u64,
}

/// What the programs ask of the thread that places probes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    /// One of [`request`].
    pub kind: u64,
    pub about: Caller,
}

pub mod request {
    pub const PROBE_RETURN_ADDRESS: u64 = 0;
    /// The function is called too often.
    pub const DROP: u64 = 1;
}

/// The longest that a thread with new code waits in the kernel for the tracer to stop it.
pub const HOLD_PATIENCE: Nanos = Nanos::millis(50);

/// A thread is returning from a system call that gave its process new code.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NewCode {
    pub time: Time,
    pub pid: Pid,
    pub tid: Tid,
    /// The call's result: the code's address, or 0 if all of the process's code is new.
    pub result: u64,
    /// Where the thread will go on.
    pub instruction: u64,
    /// Zero if it goes on at once, because it is being debugged or the tracer has stalled.
    pub waits: u64,
}
