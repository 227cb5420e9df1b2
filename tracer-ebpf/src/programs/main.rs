//! gputrace's eBPF programs. `cargo xtask ebpf` builds them into the object that the loader embeds.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[macro_use]
mod kernel;

mod blocking;
mod calls;
mod census;
mod commits;
mod counters;
mod display;
mod frames;
mod gpu;
mod hold;
mod hotplug;
mod kprobes;
mod lane;
mod lock;
mod marker;
mod memory;
mod output;
mod overdue;
mod process;
mod python;
mod run_queue;
mod sample;
mod sched;
mod short_blocks;
mod stack;
mod symbol;
mod task;
mod threads;
mod wait;
mod wine;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects a program that can reach this loop.
    loop {}
}
