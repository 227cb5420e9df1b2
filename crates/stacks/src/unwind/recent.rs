//! The frames and stacks that were met lately. Most stacks repeat the frames, and so need no
//! allocation for each. A thread mostly blocks where it did before, and that stack needs no walk.

use std::hash::BuildHasher;
use std::sync::Arc;

use gputrace_trace::{Frame, Stack};
use rustc_hash::FxBuildHasher;

use super::state::{IP, Registers, SP, StackCopy};
use super::trail::Inputs;
use crate::spaces::{Space, Version};

const SLOTS: usize = 4096;
const STACK_SETS: usize = 512;
/// Several callers can reach one instruction with one stack pointer.
const STACKS_PER_SET: usize = 4;

pub struct RecentFrames(Vec<Option<Arc<Frame>>>);

impl RecentFrames {
    pub fn new() -> Self {
        Self(vec![None; SLOTS])
    }

    pub fn share(&mut self, frame: Frame) -> Arc<Frame> {
        // Two files may have one path and no build id, so a module is its address.
        let key = |frame: &Frame| (Arc::as_ptr(&frame.module), frame.address);
        let slot = &mut self.0[FxBuildHasher.hash_one(key(&frame)) as usize % SLOTS];
        match slot {
            Some(known) if key(known) == key(&frame) && known.symbol == frame.symbol => {
                known.clone()
            }
            _ => slot.insert(Arc::new(frame)).clone(),
        }
    }
}

/// A thread's state, as it was copied.
pub struct Snapshot<'a> {
    pub space: &'a Space,
    /// The addresses of its kernel frames.
    pub kernel: &'a [u8],
    pub registers: Registers,
    pub stack: StackCopy<'a>,
}

struct Unwound {
    space: Version,
    kernel: Box<[u8]>,
    inputs: Inputs,
    stack: Stack,
}

/// Each set has its newest first.
pub struct RecentStacks(Vec<Vec<Unwound>>);

impl RecentStacks {
    pub fn new() -> Self {
        Self(std::iter::repeat_with(Vec::new).take(STACK_SETS).collect())
    }

    fn set(&mut self, snapshot: &Snapshot) -> &mut Vec<Unwound> {
        let key = [IP, SP].map(|number| snapshot.registers.0[number]);
        &mut self.0[FxBuildHasher.hash_one(key) as usize % STACK_SETS]
    }

    pub fn find(&mut self, snapshot: &Snapshot) -> Option<Stack> {
        let is_same = |known: &&Unwound| {
            known.space.is_of(snapshot.space)
                && *known.kernel == *snapshot.kernel
                && (known.inputs).hold_for(&snapshot.registers, &snapshot.stack)
        };
        let known = self.set(snapshot).iter().find(is_same)?;
        Some(known.stack.clone())
    }

    pub fn add(&mut self, snapshot: &Snapshot, inputs: Inputs, stack: Stack) {
        let unwound = Unwound {
            space: snapshot.space.version(),
            kernel: snapshot.kernel.into(),
            inputs,
            stack,
        };
        let set = self.set(snapshot);
        set.truncate(STACKS_PER_SET - 1);
        set.insert(0, unwound);
    }
}
