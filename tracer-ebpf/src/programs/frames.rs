//! Presents in a target's graphics libraries.

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_RB_FORCE_WAKEUP,
    helpers::generated::bpf_get_attach_cookie,
    macros::{map, uprobe},
    maps::RingBuf,
    programs::ProbeContext,
};
use bytemuck::{Zeroable, bytes_of};
use gputrace_ebpf::{
    program::Program,
    record::{PresentRecord, ReturnSlot, api, flag, kind},
    tally::Class,
};

use crate::{
    memory::UserMemory,
    output::Output,
    overdue,
    task::{Task, UserRegisters, is_target},
};

/// Wakes its reader at once, who has to probe a device's present function before it is called.
#[map]
static VULKAN_RING: RingBuf = RingBuf::with_byte_size(16384, 0);

#[inline(always)]
fn describe(ctx: &ProbeContext, output: &Output, kind: u8) -> PresentRecord {
    let task = Task::current();
    let pid = task.pid();
    PresentRecord {
        header: output.header(kind, u8::from(is_target(pid)) * flag::TARGET, task.tid()),
        // SAFETY: the context is the thread's registers.
        sp: unsafe { (*ctx.regs).rsp },
        pid,
        ..PresentRecord::zeroed()
    }
}

#[uprobe]
fn on_present(ctx: ProbeContext) -> u32 {
    let Some(mut output) = Output::open(Program::Present) else {
        return 0;
    };
    let mut record = describe(&ctx, &output, kind::PRESENT);
    // SAFETY: the context is the program's own.
    record.site = unsafe { bpf_get_attach_cookie(ctx.as_ptr()) };
    let word = |address| UserMemory::Current.word(address);
    // Each function takes its surface second. The offsets are those of `VkPresentInfoKHR.pSwapchains`.
    let (second, pointer_mask, swapchains) = match UserRegisters::current().is_32_bit() {
        true => (word(record.sp + 8), u32::MAX.into(), 20),
        false => (ctx.arg(1).unwrap_or(0), u64::MAX, 40),
    };
    record.handle = second & pointer_mask;
    if record.site % (1 << api::BITS) == api::VULKAN {
        record.handle = word(word(record.handle + swapchains) & pointer_mask);
    }
    output.send(Class::Jobs, &record);
    overdue::presented(record.header.tid, output.time);
    0
}

#[uprobe]
fn on_present_return(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::PresentReturn) {
        let mut record = describe(&ctx, &output, kind::PRESENT_RETURNED);
        // SAFETY: the context is the program's own, and holds the thread's registers.
        let (cookie, bp) = unsafe { (bpf_get_attach_cookie(ctx.as_ptr()), (*ctx.regs).rbp) };
        record.sp = ReturnSlot(cookie).address(record.sp, bp);
        output.send(Class::Jobs, &record);
    }
    0
}

#[uprobe]
fn on_vulkan_queue(ctx: ProbeContext) -> u32 {
    if let Some(output) = Output::open(Program::VulkanQueue) {
        let mut record = describe(&ctx, &output, kind::VULKAN_DEVICE);
        record.handle = ctx.arg(0).unwrap_or(0);
        let _ = VULKAN_RING.output::<[u8]>(bytes_of(&record), BPF_RB_FORCE_WAKEUP.into());
    }
    0
}
