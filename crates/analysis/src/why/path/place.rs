//! What a stack says of its thread's state. The kernel's frames show how it was entered, by a
//! system call, a fault or an interrupt, also for the samples that stand in for many short blocks.

use gputrace_trace::Stack;

use super::part::{Outside, Root, Shortage, Stop};
use crate::why::calls::{kernel_frames, mentions, user_frames};

/// An inner state comes before those that can lead to it: a fault may go on to reclaim or to read.
const MEMORY: [(&[&str], Root); 5] = [
    (
        &[
            "mem_cgroup_handle_over_high",
            "try_to_free_mem_cgroup_pages",
        ],
        Root::Memory(Shortage::Limit),
    ),
    (
        &[
            "try_to_free_pages",
            "try_to_compact_pages",
            "reclaim_throttle",
        ],
        Root::Memory(Shortage::Reclaim),
    ),
    (&["do_swap_page", "swapin_"], Root::Memory(Shortage::Swap)),
    (&["filemap_fault"], Root::Waiting(Outside::Pages)),
    (
        &["exc_page_fault", "handle_mm_fault"],
        Root::Memory(Shortage::Faults),
    ),
];
const INTERRUPTS: [&str; 4] = [
    "handle_softirqs",
    "__do_softirq",
    "asm_common_interrupt",
    "asm_sysvec_",
];
/// `get_signal` is where the cgroup freezer holds a thread, if `do_freezer_trap` is inlined.
const FROZEN: [&str; 3] = ["do_freezer_trap", "__refrigerator", "get_signal"];
const CALLS: [(&[&str], Outside); 4] = [
    (
        &["futex", "mutex_lock", "rwsem_down", "flock", "semtimedop"],
        Outside::Lock,
    ),
    (&["poll", "select"], Outside::Poll),
    (&["_read", "recv"], Outside::Read),
    (&["_write", "sync", "send"], Outside::Write),
];

const PROTOCOLS: [&str; 3] = ["libxcb", "libX11.", "libwayland-client"];
/// A caller of these expects an answer, while any other may be waiting for the user.
const REQUESTS: [&str; 13] = [
    "SwapBuffers",
    "QueuePresent",
    "AcquireNextImage",
    "libEGL",
    "libGLX",
    "libvulkan",
    "_dri.so",
    "roundtrip",
    "_reply",
    "_XReply",
    "xcb_wait_for_special_event",
    "xcb_writev",
    "xcb_flush",
];
const FLIPPING: [&str; 5] = [
    "SwapBuffers",
    "QueuePresent",
    "AcquireNextImage",
    "vblank",
    "flip_done",
];

fn in_kernel(stack: &Stack, words: &[&str]) -> bool {
    mentions(kernel_frames(stack), words)
}

fn memory(stack: &Stack) -> Option<Root> {
    let found = MEMORY.iter().find(|(words, _)| in_kernel(stack, words));
    found.map(|(_, root)| root.clone())
}

/// What had the CPU in a sample.
pub fn on_cpu(stack: &Stack) -> Root {
    match stack.frames().last() {
        Some(leaf) if leaf.is_kernel() && in_kernel(stack, &INTERRUPTS) => Root::Interrupts,
        Some(leaf) if leaf.is_kernel() => memory(stack).unwrap_or(Root::Running),
        _ => Root::Running,
    }
}

/// What held a blocked thread, if the path ends there whoever woke it.
pub fn held(stack: &Stack) -> Option<Root> {
    memory(stack).or_else(|| in_kernel(stack, &FROZEN).then_some(Root::Stopped(Stop::Freezer)))
}

pub fn call(stack: &Stack) -> Outside {
    let found = CALLS.iter().find(|(words, _)| in_kernel(stack, words));
    found.map_or(Outside::Other, |(_, call)| *call)
}

pub fn is_nap(stack: &Stack) -> bool {
    in_kernel(stack, &["nanosleep"])
}

/// Whether only a timer's interrupt can have ended the block, for a trace that does not tell those apart.
pub fn has_only_timers(stack: &Stack) -> bool {
    in_kernel(stack, &["nanosleep", "futex"])
}

/// For a thread that waits on its display server's socket: whether it may be waiting for the user.
pub fn at_server(stack: &Stack) -> Option<bool> {
    let is_there = call(stack) != Outside::Lock && mentions(user_frames(stack), &PROTOCOLS);
    is_there.then(|| !mentions(user_frames(stack), &REQUESTS))
}

pub fn awaits_flip(stack: &Stack) -> bool {
    mentions(stack.frames().iter().map(|frame| &**frame), &FLIPPING)
}
