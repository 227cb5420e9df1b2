//! A Windows thread under Wine, which has one stack for Windows code and another for Unix code.

use gputrace_ebpf::record::wine_frame;

use crate::{kernel::read, memory::UserMemory, task::Task};

/// Pointers at the start of the thread environment block, by their index.
const TEB_STACK_BASE: u64 = 1;
const TEB_STACK_LIMIT: u64 = 2;
const TEB_SELF: u64 = 6;
/// Wine has kept its pointer to the system call frame at two offsets over time.
const TEB_FRAME_POINTERS: [u64; 2] = [0x328, 0x378];
const TEB_FRAME_POINTERS_32: [u64; 2] = [0x1f8, 0x218];
const UNIX_STACK_BYTES: u64 = 1 << 20;

/// All zeros for any other thread.
#[derive(Default)]
pub struct WindowsThread {
    block: u64,
    is_32_bit: bool,
    stack_limit: u64,
    pub stack_top: u64,
}

#[inline(always)]
fn pointer(address: u64, memory: UserMemory, is_32_bit: bool) -> u64 {
    memory.word(address) & (u64::MAX >> (32 * u32::from(is_32_bit)))
}

/// The Windows stack pointer in a system call frame.
#[inline(always)]
pub fn saved_sp(frame: u64, memory: UserMemory, is_32_bit: bool) -> u64 {
    let offset = if is_32_bit {
        wine_frame::SP_32
    } else {
        wine_frame::SP
    };
    pointer(frame + offset, memory, is_32_bit)
}

impl WindowsThread {
    #[inline(always)]
    pub fn of(task: Task, memory: UserMemory, is_32_bit: bool) -> Self {
        let size = if is_32_bit { 4 } else { 8 };
        let field = |block: u64, index: u64| pointer(block + index * size, memory, is_32_bit);
        let block = match is_32_bit {
            false => read(at!(task.0, task.gs_base)),
            // Wine takes the segment after the C library's. A 64-bit C library has none.
            true => match task.segment_base(1) {
                0 => task.segment_base(0),
                second => second,
            },
        };
        if block == 0 || field(block, TEB_SELF) != block {
            return Self::default();
        }
        Self {
            block,
            is_32_bit,
            stack_limit: field(block, TEB_STACK_LIMIT),
            stack_top: field(block, TEB_STACK_BASE),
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
        for index in 0..2 {
            let offset = match self.is_32_bit {
                true => TEB_FRAME_POINTERS_32[index],
                false => TEB_FRAME_POINTERS[index],
            };
            let frame = pointer(self.block + offset, memory, self.is_32_bit);
            let saved = saved_sp(frame, memory, self.is_32_bit);
            let is_below = frame.wrapping_sub(sp) < UNIX_STACK_BYTES && !self.owns(sp);
            if self.owns(saved) && (is_below || saved == sp) {
                return frame;
            }
        }
        0
    }
}
