//! Walks a copied stack with each file's unwind tables. The result has addresses, not yet names.

mod dwarf;
mod recent;
mod rules;
mod scan;
mod sections;
mod state;
mod trail;
mod untabled;
mod walk;
mod windows;

use std::sync::Arc;

use gputrace_ebpf::config::call_graph;
use gputrace_ebpf::record::{StackRecord, flag, kind};
use gputrace_trace::{Frame, Module, Pid, Stack, Unresolved};

pub use self::dwarf::CallFrames;
use self::recent::{RecentFrames, RecentStacks, Snapshot};
use self::rules::Rules;
pub use self::rules::function_start;
pub use self::state::Cut;
use self::state::{Registers, SP, StackCopy};
use self::trail::Trail;
pub use self::walk::Walked;
use self::walk::{Position, Walk, frame_at};
pub use self::windows::FunctionTable;
use super::files::Files;
use super::python::PythonCode;
use super::spaces::{Code, Spaces};

/// Wine's dispatcher takes no more than this of the Unix stack.
const DISPATCHER_BYTES: u64 = 512;

/// A deeper stack is unwound and named each time, which bounds the memory of those that are kept.
pub(crate) const REMEMBERED_DEPTH: usize = 128;

pub struct Unwinder {
    pub spaces: Spaces,
    mode: u32,
    rules: Rules,
    python: PythonCode,
    recent: RecentFrames,
    stacks: RecentStacks,
    /// The stack being walked, kept for its capacity.
    walked: Vec<Walked>,
    kernel: Arc<Module>,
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
    matches!(code, Some(Code::File(_, image, _)) if image.is_windows)
}

impl Unwinder {
    /// `mode` is one of [`call_graph`].
    pub fn new(files: Arc<Files>, mode: u32) -> Self {
        Self {
            spaces: Spaces::new(files),
            mode,
            rules: Rules::default(),
            python: PythonCode::default(),
            recent: RecentFrames::new(),
            stacks: RecentStacks::new(),
            walked: Vec::new(),
            kernel: Module::pseudo(Module::KERNEL),
        }
    }

    pub fn stack(&mut self, record: &StackRecord, data: &[u8]) -> Stack {
        let (data, python) = data.split_at(data.len().saturating_sub(record.python_bytes as usize));
        let (kernel, user) = data
            .split_at_checked(record.kernel_bytes as usize)
            .unwrap_or_default();
        let (bytes, windows) = user
            .split_at_checked(record.user_bytes as usize)
            .unwrap_or_default();
        let space = self.spaces.get(record.pid);
        let mode = match record.header.flags & flag::COPIED {
            0 => self.mode,
            _ => call_graph::COPY,
        };
        let snapshot = Snapshot {
            space: &space,
            kernel,
            registers: Registers::of(record),
            stack: StackCopy::of(record, bytes),
        };
        // A sample seldom falls on the instruction of an earlier one.
        let may_repeat = mode == call_graph::COPY
            && record.header.kind != kind::SAMPLE
            && record.ip != 0
            && windows.is_empty()
            && python.is_empty();
        let mut trail = Trail::default();
        if may_repeat {
            if let Some(stack) = self.stacks.find(&snapshot) {
                return stack;
            }
            trail = Trail::start(&snapshot.registers);
        }

        let (mut frames, mut cut) = (std::mem::take(&mut self.walked), None);
        frames.extend(addresses(kernel).map(|address| self.in_kernel(address).into()));
        match mode {
            _ if record.ip == 0 => {}
            call_graph::NONE if !frames.is_empty() => {}
            call_graph::FRAME_POINTERS if !user.is_empty() => {
                // Code without frame pointers leads the kernel's walk to addresses that are not code.
                let is_code =
                    |&(index, address): &(usize, u64)| index == 0 || space.find(address).is_some();
                let code = addresses(user).enumerate().take_while(is_code);
                frames.extend(code.map(|(_, address)| frame_at(&space, address).into()));
            }
            call_graph::COPY => {
                let walk = Walk {
                    rules: &mut self.rules,
                    space: &space,
                    stack: snapshot.stack,
                    frames: &mut frames,
                    trail: &mut trail,
                };
                cut = walk_copies(walk, record, windows).err();
            }
            _ => frames.push(frame_at(&space, record.ip).into()),
        }
        self.walked = frames;
        let native = self.walked.drain(..).map(|Walked { frame, sp }| Walked {
            frame: self.recent.share(frame),
            sp,
        });
        let mut frames = match python.is_empty() {
            true => native.map(|walked| walked.frame).collect(),
            false => (self.python).merge(record, python, &Vec::from_iter(native), &mut cut),
        };
        frames.extend(cut.map(|cut| self.recent.share(cut.remark())));
        frames.reverse();
        let stack = Stack::new(frames);
        if let Some(inputs) = trail.finish()
            && stack.frames().len() <= REMEMBERED_DEPTH
        {
            self.stacks.add(&snapshot, inputs, stack.clone());
        }
        stack
    }

    /// A stack of the one frame that holds this instruction.
    pub fn instruction(&mut self, pid: Pid, address: u64) -> Stack {
        let frame = if address.cast_signed() < 0 {
            self.in_kernel(address)
        } else {
            frame_at(&self.spaces.get(pid), address)
        };
        Stack::new(vec![Arc::new(frame)])
    }

    fn in_kernel(&self, address: u64) -> Frame {
        Frame {
            module: self.kernel.clone(),
            address,
            symbol: Err(Unresolved::NotLookedUp),
            instruction: None,
        }
    }
}

/// `windows` is the copy of the Windows stack, if the thread has one.
fn walk_copies<'a>(mut walk: Walk<'a>, record: &StackRecord, windows: &'a [u8]) -> Result<(), Cut> {
    let (space, is_32_bit) = (walk.space, record.header.flags & flag::COMPAT != 0);
    let mut position = Position {
        registers: Registers::of(record),
        interrupted: true,
    };
    let in_system_call = !is_windows(space.find(record.ip));
    let Some((frame, bytes)) = windows.split_first_chunk().filter(|_| in_system_call) else {
        return walk.up_to_root(position);
    };

    // The Unix side ends in Wine's dispatcher, whose tables differ from version to version. The
    // frame that it filled in is the sure way across.
    let has_switched = record.stack_top == record.wine_frame;
    let is_unix = |caller: &Position| has_switched && !is_windows(space.find(caller.address()));
    let ending = walk.follow(&mut position, is_unix);
    if has_switched && record.wine_frame.saturating_sub(position.registers.0[SP]) > DISPATCHER_BYTES
    {
        (walk.frames).extend(ending.err().map(|cut| cut.remark().into()));
    }
    walk.frames.push(Frame::remark("[Wine system call]").into());
    let mut position = Position {
        registers: match is_32_bit {
            true => Registers::of_32_bit_wine_frame(frame),
            false => Registers::of_wine_frame(frame),
        },
        interrupted: false,
    };
    walk.stack = StackCopy {
        start: position.registers.0[SP],
        top: record.windows_top,
        bytes,
        unreadable_pages: 0,
        ..walk.stack
    };
    // The stub that made the call has no frame, and in 32-bit code no table says so.
    if is_32_bit {
        walk.frames.push(frame_at(space, position.address()).into());
        position.registers = position.registers.returned(&walk.stack, walk.stack.start)?;
    }
    walk.up_to_root(position)
}
