//! A walk up one stack.

use std::sync::{Arc, LazyLock};

use gputrace_trace::{Frame, Module, Unresolved};

use super::rules::Rules;
use super::state::{Cut, IP, Registers, SP, StackCopy, Step};
use super::trail::Trail;
use crate::spaces::{Code, Space};

const MAX_DEPTH: usize = 512;

pub struct Walked<F = Frame> {
    pub frame: F,
    /// Where the frame begins on the stack, or zero if that is not known.
    pub sp: u64,
}

impl From<Frame> for Walked {
    fn from(frame: Frame) -> Self {
        Self { frame, sp: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Position {
    pub registers: Registers,
    /// False where the instruction pointer is a return address.
    pub interrupted: bool,
}

impl Position {
    pub fn address(&self) -> u64 {
        self.registers.0[IP].wrapping_sub(u64::from(!self.interrupted))
    }
}

pub fn frame_at(space: &Space, address: u64) -> Frame {
    static UNMAPPED: LazyLock<Arc<Module>> = LazyLock::new(|| Module::pseudo("[unknown]"));
    let unmapped = || Frame {
        module: UNMAPPED.clone(),
        address,
        symbol: Err(Unresolved::NoMapping),
        instruction: None,
    };
    space.find(address).map_or_else(unmapped, Code::frame)
}

/// Where a walk that is not cut ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Root {
    /// A frame that is known to be the first.
    Entry,
    /// A return address that is zero or follows no call, as on a fiber's stack.
    Planted,
    /// Before a caller that was not wanted.
    Unwanted,
}

pub struct Walk<'a> {
    pub rules: &'a mut Rules,
    pub space: &'a Space,
    pub stack: StackCopy<'a>,
    /// From the leaf.
    pub frames: &'a mut Vec<Walked>,
    pub trail: &'a mut Trail,
}

impl Walk<'_> {
    pub fn up_to_root(&mut self, mut position: Position) -> Result<(), Cut> {
        let ending = self.follow(&mut position, |_| true);
        if ending != Ok(Root::Entry) {
            self.trail.lose();
        }
        match ending {
            Err(Cut::NoUnwindInformation) => self.scan(&position),
            ending => ending.map(drop),
        }
    }

    /// Adds frames from `position` outward, and leaves it at the last.
    pub fn follow(
        &mut self,
        position: &mut Position,
        wanted: impl Fn(&Position) -> bool,
    ) -> Result<Root, Cut> {
        let (space, stack) = (self.space, &self.stack);
        while self.frames.len() < MAX_DEPTH {
            let step = match space.find(position.address()) {
                Some(code) => self.rules.step(space, code, position, stack, self.trail),
                None => Err(Cut::NoUnwindInformation),
            };
            let before = position.registers.0[SP];
            let frame = match step {
                Ok(Step::Interrupted(_)) => Frame::remark("[signal]"),
                _ => frame_at(space, position.address()),
            };
            self.frames.push(Walked { frame, sp: before });
            let (registers, interrupted) = match step? {
                Step::Entry => return Ok(Root::Entry),
                Step::Called(registers) => (registers, false),
                Step::Interrupted(registers) => (registers, true),
            };
            let (ip, sp) = (registers.0[IP], registers.0[SP]);
            // Handwritten leaf functions often have wrong tables, which lead to any value.
            let may_be_first = !interrupted && (!position.interrupted || stack.is_apart());
            if ip == 0 {
                self.trail.lose();
            }
            match ip {
                // How a Windows thread marks its first frame.
                0 if may_be_first && stack.is_near_top(sp) => return Ok(Root::Entry),
                0 if may_be_first && sp > before + stack.word => return Ok(Root::Planted),
                _ => {}
            }
            let caller = Position {
                registers,
                interrupted,
            };
            if !wanted(&caller) {
                return Ok(Root::Unwanted);
            }
            if interrupted && !stack.holds(sp) {
                self.frames.push(frame_at(space, caller.address()).into());
                return Err(Cut::OtherStack);
            }
            // Only a function that keeps its return address in a register, as vfork does, has no frame.
            let has_advanced = sp > before || (sp == before && position.interrupted);
            let code = space.find(caller.address()).filter(|_| has_advanced);
            let code = code.ok_or(Cut::NoUnwindInformation)?;
            if self.rules.is_planted(space, code, &caller) {
                may_be_first.then_some(()).ok_or(Cut::NoUnwindInformation)?;
                let frame = frame_at(space, ip);
                self.frames.push(Walked { frame, sp });
                return Ok(Root::Planted);
            }
            *position = caller;
        }
        Err(Cut::TooDeep)
    }
}
