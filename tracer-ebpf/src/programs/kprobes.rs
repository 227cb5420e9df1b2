//! The program of the links that all kprobes share. It hands over to the one for the function.

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_attach_cookie, bpf_tail_call},
    macros::{kprobe, map},
    maps::ProgramArray,
    programs::ProbeContext,
};
use gputrace_ebpf::config::MAX_SHARED_KPROBES;

/// By each probe's cookie. A probe whose entry is empty does nothing.
#[map]
static KPROBE_PROGRAMS: ProgramArray = ProgramArray::with_max_entries(MAX_SHARED_KPROBES, 0);

#[kprobe]
fn on_function(ctx: ProbeContext) -> u32 {
    let programs = (&raw const KPROBE_PROGRAMS).cast_mut().cast();
    // SAFETY: the context is the program's own, and a map is its definition.
    unsafe {
        let cookie = bpf_get_attach_cookie(ctx.as_ptr());
        bpf_tail_call(ctx.as_ptr(), programs, cookie as u32);
    }
    0
}
