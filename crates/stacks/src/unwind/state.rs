//! A thread's registers and the copy of its stack.

use gputrace_ebpf::record::{PAGE, StackRecord, flag, wine_frame};
use gputrace_trace::Frame;

/// Why a stack does not reach its thread's entry. Each is shown as the stack's root.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    CopyEnded,
    OtherStack,
    NoUnwindInformation,
    TooDeep,
}

impl Cut {
    pub fn remark(self) -> Frame {
        Frame::remark(match self {
            Self::CopyEnded => "[cut: beyond the copied stack]",
            Self::OtherStack => "[cut: on another stack]",
            Self::NoUnwindInformation => "[cut: no unwind information]",
            Self::TooDeep => "[cut: too many frames]",
        })
    }
}

/// By their DWARF numbers on x86-64.
#[derive(Clone, Copy, Default)]
pub struct Registers(pub [u64; 17]);

pub const BP: usize = 6;
pub const SP: usize = 7;
pub const IP: usize = 16;

impl Registers {
    pub fn of(record: &StackRecord) -> Self {
        let [
            r15,
            r14,
            r13,
            r12,
            bp,
            bx,
            r11,
            r10,
            r9,
            r8,
            ax,
            cx,
            dx,
            si,
            di,
        ] = record.registers;
        let (sp, ip) = (record.sp, record.ip);
        Self([
            ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15, ip,
        ])
    }

    pub fn of_wine_frame(frame: &[u8; wine_frame::BYTES as usize]) -> Self {
        let word = |offset: u64| u64::from_le_bytes(frame.as_chunks().0[offset as usize / 8]);
        let [ax, bx, cx, dx, si, di, r8, r9, r10, r11, r12, r13, r14, r15] =
            std::array::from_fn(|index| word(8 * index as u64));
        let [ip, sp, bp] = [wine_frame::IP, wine_frame::SP, wine_frame::BP].map(word);
        Self([
            ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15, ip,
        ])
    }

    pub fn of_32_bit_wine_frame(frame: &[u8; wine_frame::BYTES as usize]) -> Self {
        let word =
            |offset: u64| u32::from_le_bytes(frame.as_chunks().0[offset as usize / 4]).into();
        let [ax, bx, cx, dx, di, si, bp] =
            std::array::from_fn(|index| word(wine_frame::GENERAL_32 + 4 * index as u64));
        let [ip, sp] = [wine_frame::IP_32, wine_frame::SP_32].map(word);
        Self([ax, dx, cx, bx, si, di, bp, sp, 0, 0, 0, 0, 0, 0, 0, 0, ip])
    }

    /// After a `ret` with the stack pointer at `sp`.
    pub fn returned(mut self, stack: &StackCopy, sp: u64) -> Result<Self, Cut> {
        (self.0[IP], self.0[SP]) = (stack.read(sp)?, sp.wrapping_add(stack.word));
        Ok(self)
    }
}

/// User memory from the stack pointer up.
#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    /// Where the stack seems to end. The copy may end sooner.
    pub top: u64,
    pub bytes: &'a [u8],
    /// A bit for each page.
    pub unreadable_pages: u64,
    /// The size of an address.
    pub word: u64,
}

impl<'a> StackCopy<'a> {
    /// An address further than this from the stack pointer is not on the same stack.
    const MAX_STACK_BYTES: u64 = 64 << 20;

    pub fn of(record: &StackRecord, bytes: &'a [u8]) -> Self {
        Self {
            start: record.sp,
            top: record.stack_top,
            bytes,
            unreadable_pages: record.unreadable_pages,
            word: if record.header.flags & flag::COMPAT != 0 {
                4
            } else {
                8
            },
        }
    }

    pub fn holds(&self, address: u64) -> bool {
        (self.start..=self.top).contains(&address) && address - self.start < Self::MAX_STACK_BYTES
    }

    /// Whether no more than a thread's first frame fits above an address.
    pub fn is_near_top(&self, address: u64) -> bool {
        self.top.wrapping_sub(address) < PAGE
    }

    /// Whether it is too far from the thread's own stack to be that one.
    pub fn is_apart(&self) -> bool {
        const USUAL_STACK_BYTES: u64 = 8 << 20;
        self.top.wrapping_sub(self.start) > USUAL_STACK_BYTES
    }

    pub fn read(&self, address: u64) -> Result<u64, Cut> {
        if !self.holds(address) || address == self.top {
            return Err(Cut::NoUnwindInformation);
        }
        let rest = self.bytes.get((address - self.start) as usize..);
        let page = address / PAGE - self.start / PAGE;
        let word = rest.and_then(|rest| match self.word {
            4 => Some(u32::from_le_bytes(*rest.first_chunk()?).into()),
            _ => Some(u64::from_le_bytes(*rest.first_chunk()?)),
        });
        match word {
            Some(word) if self.unreadable_pages >> page & 1 == 0 => Ok(word),
            _ => Err(Cut::CopyEnded),
        }
    }
}

/// The outcome of unwinding one frame.
pub enum Step {
    Called(Registers),
    /// The frame is a signal's, and these are the registers at the instruction that it interrupted.
    Interrupted(Registers),
    /// The frame is the thread's first.
    Entry,
}
