//! One step of a walk, by whichever table describes the code.

use rustc_hash::FxHashMap;

use super::state::{BP, Cut, IP, SP, StackCopy, Step};
use super::trail::Trail;
use super::untabled::{self, Call, SignalReturn};
use super::walk::Position;
use super::{CallFrames, dwarf, windows};
use crate::binary::Binary;
use crate::go::GoFrame;
use crate::image::{Image, Tables};
use crate::imports::{Import, pointer_used_at};
use crate::spaces::{Code, Space};
use crate::untrusted::guarded;

const MAX_RULES: usize = 1 << 15;

enum Rule {
    EhFrame(dwarf::Rule),
    DebugFrame(dwarf::Rule),
    Windows(windows::Rule),
    Go(GoFrame),
}

#[derive(Default)]
struct Known {
    rule: Option<Rule>,
    /// It is a return address that no call left, but whoever set up the stack.
    is_planted: bool,
}

#[derive(Default)]
pub struct Rules {
    /// By image, address and whether the frame was interrupted there.
    known: FxHashMap<(u64, u64, bool), Known>,
    /// By image and the call's last byte.
    callees: FxHashMap<(u64, u64), Option<Callee>>,
}

#[derive(Clone, Copy)]
pub enum Callee {
    /// In the caller's file, at this address.
    Own(u64),
    /// In another file.
    Foreign,
    Any,
}

fn eh_frames(image: &Image) -> Option<&CallFrames> {
    match &image.tables {
        Tables::Dwarf(frames) => Some(frames),
        _ => None,
    }
}

/// The first address of the function around an address, as the unwind tables have it.
pub fn function_start(binary: &Binary, address: u64) -> Option<u64> {
    let image = binary.image().ok()?;
    guarded(|| match &image.tables {
        Tables::Windows(table) => table.function_start(binary, address),
        _ => (eh_frames(image).and_then(|frames| frames.function(address)))
            .or_else(|| binary.debug_frames()?.function(address))
            .map(|function| function.start),
    })
}

fn read_rule(binary: &Binary, image: &Image, address: u64, interrupted: bool) -> Option<Rule> {
    if let Tables::Windows(table) = &image.tables {
        return table.rule(binary, address, interrupted).map(Rule::Windows);
    }
    (image
        .go
        .as_ref()
        .and_then(|go| go.frame(address))
        .map(Rule::Go))
    .or_else(|| eh_frames(image)?.rule(address).map(Rule::EhFrame))
    .or_else(|| binary.debug_frames()?.rule(address).map(Rule::DebugFrame))
}

impl Rules {
    fn known(&mut self, space: &Space, code: Code, position: &Position) -> Option<&Known> {
        let Code::File(binary, image, address) = code else {
            return None;
        };
        if self.known.len() >= MAX_RULES {
            self.known.clear();
        }
        let (ip, interrupted) = (position.registers.0[IP], position.interrupted);
        let read = || {
            let rule = guarded(|| read_rule(binary, image, address, interrupted));
            let is_signal = matches!(&rule, Some(Rule::EhFrame(rule) | Rule::DebugFrame(rule)) if rule.is_signal);
            // A rule for the byte before it is another function's.
            if !interrupted && !is_signal && SignalReturn::at(space, ip).is_some() {
                return Known::default();
            }
            // Go plants calls to preempt a goroutine.
            let is_go = matches!(rule, Some(Rule::Go(_)));
            let is_planted = !(interrupted || is_signal || is_go || image.is_windows)
                && untabled::call_before(space, ip).is_none();
            Known { rule, is_planted }
        };
        Some(
            self.known
                .entry((image.id, address, interrupted))
                .or_insert_with(read),
        )
    }

    pub fn is_planted(&mut self, space: &Space, code: Code, position: &Position) -> bool {
        self.known(space, code, position)
            .is_some_and(|known| known.is_planted)
    }

    /// Where the call that ends at an address in a file's code leads, if one does.
    pub fn callee(&mut self, space: &Space, ip: u64) -> Option<Callee> {
        let Code::File(binary, image, last) = space.find(ip.checked_sub(1)?)? else {
            return None;
        };
        if self.callees.len() >= MAX_RULES {
            self.callees.clear();
        }
        let through = |pointer| match binary.import(pointer) {
            Some(Import::Own(address)) => Callee::Own(address),
            Some(Import::Foreign) => Callee::Foreign,
            None => Callee::Any,
        };
        let read = || {
            Some(match untabled::call_before(space, ip)? {
                Call::Direct { target } => {
                    let target = (last + 1).wrapping_add(target.wrapping_sub(ip));
                    pointer_used_at(binary, target).map_or(Callee::Own(target), through)
                }
                _ => pointer_used_at(binary, last.checked_sub(5)?).map_or(Callee::Any, through),
            })
        };
        *self.callees.entry((image.id, last)).or_insert_with(read)
    }

    pub fn step(
        &mut self,
        space: &Space,
        code: Code,
        position: &Position,
        stack: &StackCopy,
        trail: &mut Trail,
    ) -> Result<Step, Cut> {
        let registers = position.registers;
        let rule = self
            .known(space, code, position)
            .and_then(|known| known.rule.as_ref());
        if !matches!(rule, Some(Rule::EhFrame(_) | Rule::DebugFrame(_))) {
            trail.lose();
        }
        let (Some(rule), Code::File(binary, image, _)) = (rule, code) else {
            return untabled::step(space, code, &registers, stack, position.interrupted);
        };
        let mut by_dwarf = |frames: Option<&CallFrames>, rule| {
            let step = guarded(|| Some(frames?.step(rule, &registers, stack, trail)));
            step.unwrap_or(Err(Cut::NoUnwindInformation))
        };
        match rule {
            Rule::EhFrame(rule) => by_dwarf(eh_frames(image), rule),
            Rule::DebugFrame(rule) => by_dwarf(binary.debug_frames(), rule),
            Rule::Windows(rule) => rule.step(registers, stack),
            Rule::Go(GoFrame::First) => Ok(Step::Entry),
            Rule::Go(GoFrame::OnOtherStack) => Err(Cut::OtherStack),
            Rule::Go(GoFrame::Sized(size)) => {
                let slot = registers.0[SP].wrapping_add(*size);
                let mut caller = registers.returned(stack, slot)?;
                // A function that has a frame keeps the frame pointer at its top.
                caller.0[BP] = stack.read(slot.wrapping_sub(8)).unwrap_or(caller.0[BP]);
                Ok(Step::Called(caller))
            }
        }
    }
}
