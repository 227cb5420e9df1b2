//! Whether a blocked thread waits for a lock, and whose it is. Its saved registers tell.

use core::mem::offset_of;

use aya_ebpf::bindings::pt_regs;

use crate::{
    memory::UserMemory,
    task::{Call, TypedTask, UserRegisters},
};

const COMMAND_MASK: u64 = 0x7f;
const WAIT: u64 = 0;
const LOCK_PI: u64 = 6;
const WAIT_BITSET: u64 = 9;
const LOCK_PI2: u64 = 13;
/// The value of a mutex that has waiters, in glibc, Mesa and Rust's standard library.
const CONTENDED: u32 = 2;

/// The thread must not have been woken yet.
#[inline(always)]
pub fn is_awaited_by(task: TypedTask) -> bool {
    // Most of the kernel's locks are waited for in this state, and no wait for work is.
    if task.is_uninterruptible() {
        return true;
    }
    let registers = UserRegisters::of(task);
    match registers.call() {
        // A signal can end a wait for a graphics driver's locks.
        Call::Ioctl(command) => (command >> 8) as u8 == b'd',
        Call::Futex(command) => match command & COMMAND_MASK {
            WAIT | WAIT_BITSET => expected(&registers) == CONTENDED,
            command => command == LOCK_PI || command == LOCK_PI2,
        },
        Call::Other => false,
    }
}

/// The owner that the futex of a blocked thread names, or 0. For a futex that is no mutex this may
/// be any number, so its reader checks that it is a thread of the same process.
#[inline(always)]
pub fn holder(task: TypedTask) -> u32 {
    /// Where a 64-bit `pthread_mutex_t` has its `__owner`.
    const OWNER: u64 = 8;
    const TID_MASK: u32 = 0x3fff_ffff;
    let (registers, memory) = (UserRegisters::of(task), UserMemory::Of(task));
    let (Call::Futex(command), false) = (registers.call(), registers.is_32_bit()) else {
        return 0;
    };
    let (address, expected) = (
        registers.get(offset_of!(pt_regs, rdi)),
        expected(&registers),
    );
    match command & COMMAND_MASK {
        WAIT | WAIT_BITSET if expected == CONTENDED => memory.word(address + OWNER) as u32,
        // A robust mutex holds its owner, and `pthread_join` waits on the other thread's id.
        WAIT | WAIT_BITSET => expected & TID_MASK,
        LOCK_PI | LOCK_PI2 => memory.word(address) as u32 & TID_MASK,
        _ => 0,
    }
}

/// The value that a futex is waited on with: the call's third argument, in 32-bit code too.
#[inline(always)]
fn expected(registers: &UserRegisters) -> u32 {
    registers.get(offset_of!(pt_regs, rdx)) as u32
}
