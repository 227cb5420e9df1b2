//! Walks a copied stack with each file's unwind tables. The result has addresses, not yet names.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder as _};
use gputrace_ebpf::config::call_graph;
use gputrace_ebpf::record::{PAGE, StackRecord, flag};

use super::files::Files;
use super::spaces::{Backing, Space, Spaces};
use crate::timeline::{Frame, Module, Stack, Unresolved};

const MAX_DEPTH: usize = 512;

/// Why a stack does not reach its thread's entry. Each is shown as the stack's root.
#[derive(Clone, Copy)]
enum Cut {
    CopyEnded,
    NoUnwindInformation,
    Compat,
    TooDeep,
}

impl Cut {
    fn remark(self) -> Frame {
        Frame::remark(match self {
            Self::CopyEnded => "[cut: beyond the copied stack]",
            Self::NoUnwindInformation => "[cut: no unwind information]",
            Self::Compat => "[cut: 32-bit stack]",
            Self::TooDeep => "[cut: too many frames]",
        })
    }
}

/// User memory from the stack pointer up.
struct StackCopy<'a> {
    record: &'a StackRecord,
    bytes: &'a [u8],
}

impl StackCopy<'_> {
    fn read(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.record.sp)?).ok()?;
        let word = self.bytes.get(offset..)?.first_chunk()?;
        let page = address / PAGE - self.record.sp / PAGE;
        (self.record.unreadable_pages >> page & 1 == 0).then(|| u64::from_le_bytes(*word))
    }
}

pub struct Unwinder {
    pub spaces: Spaces,
    mode: u32,
    cache: CacheX86_64,
    /// Has no tables, so it follows frame pointers.
    fallback: UnwinderX86_64<Vec<u8>>,
    kernel: Arc<Module>,
    anonymous: Arc<Module>,
    unmapped: Arc<Module>,
}

fn addresses(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let words = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word));
    // All but the first are return addresses, which lie just past the call.
    words
        .enumerate()
        .map(|(index, address)| address.saturating_sub(u64::from(index > 0)))
}

impl Unwinder {
    /// `mode` is one of [`call_graph`].
    pub fn new(files: Arc<Files>, mode: u32) -> Self {
        Self {
            spaces: Spaces::new(files),
            mode,
            cache: CacheX86_64::new(),
            fallback: UnwinderX86_64::new(),
            kernel: Module::pseudo(Module::KERNEL),
            anonymous: Module::pseudo("[anonymous]"),
            unmapped: Module::pseudo("[unknown]"),
        }
    }

    pub fn stack(&mut self, record: &StackRecord, data: &[u8]) -> Stack {
        let (kernel, user) = data
            .split_at_checked(record.kernel_bytes as usize)
            .unwrap_or_default();
        let in_kernel = |address| Frame {
            module: self.kernel.clone(),
            address,
            symbol: Err(Unresolved::NotLookedUp),
        };
        let mut frames: Vec<Frame> = addresses(kernel).map(in_kernel).collect();
        let space = self.spaces.get(record.pid);
        match self.mode {
            _ if record.ip == 0 => {}
            call_graph::NONE if !frames.is_empty() => {}
            call_graph::FRAME_POINTERS if !user.is_empty() => {
                // Code without frame pointers leads the kernel's walk to addresses that are not code.
                let is_code =
                    |&(index, address): &(usize, u64)| index == 0 || space.find(address).is_some();
                let code = addresses(user).enumerate().take_while(is_code);
                frames.extend(code.map(|(_, address)| self.frame(&space, address)));
            }
            call_graph::COPY => {
                let cut = self
                    .walk(
                        &space,
                        &StackCopy {
                            record,
                            bytes: user,
                        },
                        &mut frames,
                    )
                    .err();
                frames.extend(cut.map(Cut::remark));
            }
            _ => frames.push(self.frame(&space, record.ip)),
        }
        Stack::new(frames.into_iter().rev().map(Arc::new).collect())
    }

    fn frame(&self, space: &Space, address: u64) -> Frame {
        let (module, address, reason) = match space.find(address) {
            None => (self.unmapped.clone(), address, Unresolved::NoMapping),
            Some((region, offset)) => match &region.backing {
                Backing::Anonymous => (self.anonymous.clone(), address, Unresolved::NoPerfMap),
                Backing::Unreadable(module) => (module.clone(), offset, Unresolved::NoFile),
                Backing::File(binary) => match binary
                    .image()
                    .and_then(|image| Some((image, image.address_of(offset)?)))
                {
                    Some((image, address)) => {
                        (image.module.clone(), address, Unresolved::NotLookedUp)
                    }
                    None => (Module::pseudo(&binary.path), offset, Unresolved::NoSymbol),
                },
            },
        };
        Frame {
            module,
            address,
            symbol: Err(reason),
        }
    }

    fn walk(
        &mut self,
        space: &Space,
        stack: &StackCopy,
        frames: &mut Vec<Frame>,
    ) -> Result<(), Cut> {
        let record = stack.record;
        let mut registers = UnwindRegsX86_64::new(record.ip, record.sp, record.bp);
        // Whether the address is the interrupted instruction, not a return address.
        let mut exact = true;
        frames.push(self.frame(space, record.ip));
        if record.header.flags & flag::COMPAT != 0 {
            return Err(Cut::Compat);
        }
        while frames.len() < MAX_DEPTH {
            let interrupted = interrupted_registers(space, stack, &registers);
            let caller = match interrupted {
                Some(interrupted) => Some(interrupted),
                None => self.caller(space, stack, registers, exact)?,
            };
            let Some(caller) = caller else { return Ok(()) };
            (registers, exact) = (caller, interrupted.is_some());
            let address = registers.ip().wrapping_sub(u64::from(!exact));
            space.find(address).ok_or(Cut::NoUnwindInformation)?;
            frames.push(self.frame(space, address));
        }
        Err(Cut::TooDeep)
    }

    /// The caller's registers, or `None` in the thread's first function.
    fn caller(
        &mut self,
        space: &Space,
        stack: &StackCopy,
        mut registers: UnwindRegsX86_64,
        exact: bool,
    ) -> Result<Option<UnwindRegsX86_64>, Cut> {
        let back = u64::from(!exact);
        let in_file = space
            .find(registers.ip() - back)
            .and_then(|(region, offset)| match &region.backing {
                Backing::File(binary) => binary
                    .image()
                    .and_then(|image| Some((&image.unwinder, image.address_of(offset)? + back))),
                _ => None,
            });
        let (unwinder, ip) = in_file.unwrap_or((&self.fallback, registers.ip()));
        let address = match FrameAddress::from_return_address(ip) {
            Some(address) if !exact => address,
            _ => FrameAddress::from_instruction_pointer(ip),
        };
        registers.set_ip(ip);
        // Without a table framehop follows the frame pointer, and takes zeros for the thread's entry.
        let own_frame_pointer = registers.bp();
        registers.set_bp(own_frame_pointer.max(1));
        let mut has_read = false;
        let mut read = |address| {
            has_read = true;
            stack.read(address).ok_or(())
        };
        match unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read) {
            Ok(Some(caller)) if caller != 0 => {
                registers.set_ip(caller);
                Ok(Some(registers))
            }
            Ok(None) if !has_read => Ok(None),
            Err(framehop::Error::CouldNotReadStack(address))
                if address.wrapping_sub(stack.record.sp) < MAX_STACK_BYTES =>
            {
                Err(Cut::CopyEnded)
            }
            _ => Err(Cut::NoUnwindInformation),
        }
    }
}

/// An address further than this from the stack pointer is taken for a stray value.
const MAX_STACK_BYTES: u64 = 8 << 20;

/// If a signal handler returns to `registers`, the registers of the code that the signal interrupted.
/// framehop cannot evaluate the C library's table for that frame.
fn interrupted_registers(
    space: &Space,
    stack: &StackCopy,
    registers: &UnwindRegsX86_64,
) -> Option<UnwindRegsX86_64> {
    /// `mov $15, %rax; syscall`, which is `rt_sigreturn`.
    const RESTORER: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
    const USER_CODE_64: u16 = 0x33;
    let saved = |register: i32| {
        let offset =
            std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64 + 8 * register as u64;
        stack.read(registers.sp().checked_add(offset)?)
    };
    // Cheap, and rules out nearly every other frame before the file is read.
    if saved(libc::REG_CSGSFS)? as u16 != USER_CODE_64 {
        return None;
    }
    let (region, offset) = space.find(registers.ip())?;
    let Backing::File(binary) = &region.backing else {
        return None;
    };
    let mut code = [0; RESTORER.len()];
    binary.file.read_exact_at(&mut code, offset).ok()?;
    let interrupted = UnwindRegsX86_64::new(
        saved(libc::REG_RIP)?,
        saved(libc::REG_RSP)?,
        saved(libc::REG_RBP)?,
    );
    (code == RESTORER).then_some(interrupted)
}
