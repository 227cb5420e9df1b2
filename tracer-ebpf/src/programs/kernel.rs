//! Reading the loader's constants and kernel memory.

use core::{arch::asm, mem::MaybeUninit};

use aya_ebpf::helpers::generated::{
    bpf_get_smp_processor_id, bpf_ktime_get_boot_ns, bpf_probe_read_kernel,
    bpf_probe_read_kernel_str,
};
use bytemuck::Pod;
use gputrace_ebpf::config::PLACEHOLDER;

/// A `u32` of `Config`. The loader drops the code that its value rules out.
macro_rules! config {
    ($($field:ident).+) => {{
        const _: fn(&gputrace_ebpf::config::Config) -> u32 = |config| config.$($field).+;
        $crate::kernel::config_word::<{ core::mem::offset_of!(gputrace_ebpf::config::Config, $($field).+) }, 0>()
    }};
}

/// A kernel address in `Config`.
macro_rules! address {
    ($($field:ident).+) => {{
        const _: fn(&gputrace_ebpf::config::Config) -> u64 = |config| config.$($field).+;
        const AT: usize = core::mem::offset_of!(gputrace_ebpf::config::Config, $($field).+);
        u64::from($crate::kernel::config_word::<AT, 0>()) | u64::from($crate::kernel::config_word::<AT, 1>()) << 32
    }};
}

/// The address of a field of the kernel struct at `$base`, by its name in `Config`.
macro_rules! at {
    ($base:expr, $($field:ident).+) => {
        $base + u64::from(config!($($field).+))
    };
}

#[inline(always)]
pub fn config_word<const OFFSET: usize, const WORD: usize>() -> u32 {
    let value: u64;
    // SAFETY: it sets only its own register, and the loader makes it a move of 32 bits.
    unsafe {
        asm!("{0} = {1}", out(reg) value, const PLACEHOLDER as usize + OFFSET / 4 + WORD, options(nomem, nostack));
        core::hint::assert_unchecked(value <= u32::MAX.into());
    }
    value as u32
}

/// Reads from memory, even where the compiler knows the value.
#[inline(always)]
pub fn reread<T: Copy>(field: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(field) }
}

/// Kernel memory, or zeros where it cannot be read.
#[inline(always)]
pub fn read<T: Pod>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address and fills all of `value`, with zeros if it fails.
    unsafe {
        bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

#[inline(always)]
pub fn read_text<const N: usize>(address: u64, text: &mut [u8; N]) {
    // SAFETY: the helper checks the address and writes at most N bytes.
    unsafe { bpf_probe_read_kernel_str(text.as_mut_ptr().cast(), N as u32, address as _) };
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_boot_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

/// Adds in a single instruction, so that another program cannot undo it.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) counter, in(reg) amount) };
}

#[inline(always)]
pub fn increment(counter: &mut u64) {
    add(counter, 1);
}

/// Stores `value` if `place` holds zero, in a single instruction. Returns what it held.
#[inline(always)]
pub fn claim(place: &mut u64, value: u64) -> u64 {
    let mut held = 0u64;
    // SAFETY: a reference is valid and aligned.
    unsafe {
        asm!("r0 = cmpxchg_64({0} + 0, r0, {1})", in(reg) place, in(reg) value, inout("r0") held);
    }
    held
}

/// Caps a value in a way that the compiler cannot remove, since the verifier has to see it.
#[inline(always)]
pub fn at_most<const LIMIT: u64>(mut value: u64) -> u64 {
    // SAFETY: touches only its own register.
    unsafe {
        asm!("if {0} <= {1} goto +1", "{0} = {1}", inout(reg) value, const LIMIT, options(nostack));
    }
    value
}
