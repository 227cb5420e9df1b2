//! A Windows thread under Wine, which has one stack for Windows code and another for Unix code.

use gputrace_ebpf::record::wine_frame;

use crate::{kernel::read, memory::UserMemory, task::Task};

/// Offsets in the thread environment block, which the GS base points to.
const TEB_STACK_BASE: u64 = 0x08;
const TEB_STACK_LIMIT: u64 = 0x10;
const TEB_SELF: u64 = 0x30;
/// Wine has kept its pointer to the system call frame in two places over time.
const TEB_FRAME_POINTERS: [u64; 2] = [0x328, 0x378];
const UNIX_STACK_BYTES: u64 = 1 << 20;

/// All zeros for any other thread.
#[derive(Default)]
pub struct WindowsThread {
    block: u64,
    stack_limit: u64,
    pub stack_top: u64,
}

impl WindowsThread {
    #[inline(always)]
    pub fn of(task: Task, memory: UserMemory) -> Self {
        let block: u64 = read(at!(task.0, task.gs_base));
        if block == 0 || memory.word(block + TEB_SELF) != block {
            return Self::default();
        }
        Self {
            block,
            stack_limit: memory.word(block + TEB_STACK_LIMIT),
            stack_top: memory.word(block + TEB_STACK_BASE),
        }
    }

    /// Whether an address is on the Windows stack.
    #[inline(always)]
    pub fn owns(&self, address: u64) -> bool {
        (self.stack_limit..self.stack_top).contains(&address)
    }

    /// The frame's address, if the thread is in a system call or on its way into one. Otherwise 0.
    #[inline(always)]
    pub fn system_call_frame(&self, sp: u64, memory: UserMemory) -> u64 {
        if self.block == 0 {
            return 0;
        }
        for offset in TEB_FRAME_POINTERS {
            let frame = memory.word(self.block + offset);
            let saved = memory.word(frame + wine_frame::SP);
            let is_below = frame.wrapping_sub(sp) < UNIX_STACK_BYTES && !self.owns(sp);
            if self.owns(saved) && (is_below || saved == sp) {
                return frame;
            }
        }
        0
    }
}
