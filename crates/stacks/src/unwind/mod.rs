//! Walks a copied stack with each file's unwind tables. The result has addresses, not yet names.

mod dwarf;
mod recent;
mod state;
mod untabled;
mod windows;

use std::sync::Arc;

use gputrace_ebpf::config::call_graph;
use gputrace_ebpf::record::{StackRecord, flag};
use gputrace_trace::{Frame, Module, Stack, Unresolved};
use rustc_hash::FxHashMap;

pub use self::dwarf::CallFrames;
use self::recent::RecentFrames;
use self::state::{Cut, IP, Registers, SP, StackCopy, Step};
pub use self::windows::FunctionTable;
use super::binary::Binary;
use super::files::Files;
use super::image::Tables;
use super::spaces::{Code, Space, Spaces};
use super::untrusted::guarded;

const MAX_DEPTH: usize = 512;
const MAX_RULES: usize = 1 << 15;
/// Wine's dispatcher takes no more than this of the Unix stack.
const DISPATCHER_BYTES: u64 = 512;

enum Rule {
    Dwarf(dwarf::Rule),
    Windows(windows::Rule),
}

pub struct Unwinder {
    pub spaces: Spaces,
    mode: u32,
    /// By image, address and whether the frame was interrupted there.
    rules: FxHashMap<(u64, u64, bool), Option<Rule>>,
    recent: RecentFrames,
    /// The stack being walked, kept for its capacity.
    walked: Vec<Frame>,
    kernel: Arc<Module>,
    unmapped: Arc<Module>,
}

/// The first address of the function around an address, as the unwind tables have it.
pub fn function_start(binary: &Binary, address: u64) -> Option<u64> {
    guarded(|| match &binary.image().ok()?.tables {
        Tables::Dwarf(frames) => frames.function_start(address),
        Tables::Windows(table) => table.function_start(binary, address),
        Tables::None => None,
    })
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

fn is_windows(code: Option<Code>) -> bool {
    matches!(code, Some(Code::File(_, image, _)) if matches!(image.tables, Tables::Windows(_)))
}

/// One frame of a walk.
#[derive(Clone, Copy)]
struct Position {
    registers: Registers,
    /// False where the instruction pointer is a return address.
    interrupted: bool,
}

impl Position {
    fn address(&self) -> u64 {
        self.registers.0[IP].wrapping_sub(u64::from(!self.interrupted))
    }
}

impl Unwinder {
    /// `mode` is one of [`call_graph`].
    pub fn new(files: Arc<Files>, mode: u32) -> Self {
        Self {
            spaces: Spaces::new(files),
            mode,
            rules: FxHashMap::default(),
            recent: RecentFrames::new(),
            walked: Vec::new(),
            kernel: Module::pseudo(Module::KERNEL),
            unmapped: Module::pseudo("[unknown]"),
        }
    }

    pub fn stack(&mut self, record: &StackRecord, data: &[u8]) -> Stack {
        let (kernel, user) = data
            .split_at_checked(record.kernel_bytes as usize)
            .unwrap_or_default();
        let mut frames = std::mem::take(&mut self.walked);
        let in_kernel = |address| Frame {
            module: self.kernel.clone(),
            address,
            symbol: Err(Unresolved::NotLookedUp),
        };
        frames.extend(addresses(kernel).map(in_kernel));
        let space = self.spaces.get(record.pid);
        let mode = match record.header.flags & flag::COPIED {
            0 => self.mode,
            _ => call_graph::COPY,
        };
        match mode {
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
                let cut = self.walk_copies(&space, record, user, &mut frames).err();
                frames.extend(cut.map(Cut::remark));
            }
            _ => frames.push(self.frame(&space, record.ip)),
        }
        self.walked = frames;
        let from_root = self.walked.drain(..).rev();
        Stack::new(from_root.map(|frame| self.recent.share(frame)).collect())
    }

    /// A stack of the one frame that holds this instruction.
    pub fn instruction(&mut self, pid: u32, address: u64) -> Stack {
        let frame = if address.cast_signed() < 0 {
            Frame {
                module: self.kernel.clone(),
                address,
                symbol: Err(Unresolved::NotLookedUp),
            }
        } else {
            let space = self.spaces.get(pid);
            self.frame(&space, address)
        };
        Stack::new(vec![Arc::new(frame)])
    }

    fn frame(&self, space: &Space, address: u64) -> Frame {
        let unmapped = || Frame {
            module: self.unmapped.clone(),
            address,
            symbol: Err(Unresolved::NoMapping),
        };
        space.find(address).map_or_else(unmapped, Code::frame)
    }

    fn walk_copies(
        &mut self,
        space: &Space,
        record: &StackRecord,
        data: &[u8],
        frames: &mut Vec<Frame>,
    ) -> Result<(), Cut> {
        if record.header.flags & flag::COMPAT != 0 {
            frames.push(self.frame(space, record.ip));
            return Err(Cut::Compat);
        }
        let (bytes, windows) = data
            .split_at_checked(record.user_bytes as usize)
            .unwrap_or_default();
        let stack = StackCopy {
            start: record.sp,
            top: record.stack_top,
            bytes,
            unreadable_pages: record.unreadable_pages,
        };
        let mut position = Position {
            registers: Registers::of(record),
            interrupted: true,
        };
        let in_system_call = !is_windows(space.find(record.ip));
        let Some((frame, bytes)) = windows.split_first_chunk().filter(|_| in_system_call) else {
            return self.walk(space, &stack, &mut position, frames, |_| true);
        };

        // The Unix side ends in Wine's dispatcher, whose tables differ from version to version. The
        // frame that it filled in is the sure way across.
        let has_switched = record.stack_top == record.wine_frame;
        let is_unix = |caller: &Position| has_switched && !is_windows(space.find(caller.address()));
        let ending = self.walk(space, &stack, &mut position, frames, is_unix);
        if has_switched
            && record.wine_frame.saturating_sub(position.registers.0[SP]) > DISPATCHER_BYTES
        {
            frames.extend(ending.err().map(Cut::remark));
        }
        frames.push(Frame::remark("[Wine system call]"));
        let registers = Registers::of_wine_frame(frame);
        let stack = StackCopy {
            start: registers.0[SP],
            top: record.windows_top,
            bytes,
            unreadable_pages: 0,
        };
        let mut position = Position {
            registers,
            interrupted: false,
        };
        self.walk(space, &stack, &mut position, frames, |_| true)
    }

    /// Adds frames from `position` outward, and leaves it at the last. Stops without complaint before
    /// a caller that is not `wanted`.
    fn walk(
        &mut self,
        space: &Space,
        stack: &StackCopy,
        position: &mut Position,
        frames: &mut Vec<Frame>,
        wanted: impl Fn(&Position) -> bool,
    ) -> Result<(), Cut> {
        while frames.len() < MAX_DEPTH {
            let step = match space.find(position.address()) {
                Some(code) => self.step(space, code, position, stack),
                None => Err(Cut::NoUnwindInformation),
            };
            frames.push(match step {
                Ok(Step::Interrupted(_)) => Frame::remark("[signal]"),
                _ => self.frame(space, position.address()),
            });
            let caller = match step? {
                Step::Entry => return Ok(()),
                // How a Windows thread marks its first frame.
                Step::Called(registers)
                    if registers.0[IP] == 0 && stack.is_near_top(registers.0[SP]) =>
                {
                    return Ok(());
                }
                Step::Called(registers) => Position {
                    registers,
                    interrupted: false,
                },
                Step::Interrupted(registers) => Position {
                    registers,
                    interrupted: true,
                },
            };
            if !wanted(&caller) {
                return Ok(());
            }
            let (sp, before) = (caller.registers.0[SP], position.registers.0[SP]);
            if caller.interrupted && !stack.holds(sp) {
                frames.push(self.frame(space, caller.address()));
                return Err(Cut::OtherStack);
            }
            // Only a function that keeps its return address in a register, as vfork does, has no frame.
            let has_advanced = sp > before || (sp == before && position.interrupted);
            if !has_advanced || space.find(caller.address()).is_none() {
                return Err(Cut::NoUnwindInformation);
            }
            *position = caller;
        }
        Err(Cut::TooDeep)
    }

    fn step(
        &mut self,
        space: &Space,
        code: Code,
        position: &Position,
        stack: &StackCopy,
    ) -> Result<Step, Cut> {
        let Position {
            registers,
            interrupted,
        } = *position;
        if let Code::File(binary, image, address) = code {
            if self.rules.len() >= MAX_RULES {
                self.rules.clear();
            }
            let read = || match &image.tables {
                Tables::Dwarf(frames) => frames.rule(address).map(Rule::Dwarf),
                Tables::Windows(table) => {
                    table.rule(binary, address, interrupted).map(Rule::Windows)
                }
                Tables::None => None,
            };
            let rule = self
                .rules
                .entry((image.id, address, interrupted))
                .or_insert_with(|| guarded(read));
            match (rule, &image.tables) {
                (Some(Rule::Dwarf(rule)), Tables::Dwarf(frames)) => {
                    let step = guarded(|| Some(frames.step(rule, &registers, stack)));
                    return step.unwrap_or(Err(Cut::NoUnwindInformation));
                }
                (Some(Rule::Windows(rule)), _) => return rule.step(registers, stack),
                _ => {}
            }
        }
        untabled::step(space, code, &registers, stack, interrupted)
    }
}
