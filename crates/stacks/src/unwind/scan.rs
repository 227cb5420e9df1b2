//! The last resort, for code that has neither a true table nor a frame pointer, such as the kernels
//! of BLAS libraries. The stack is searched for a return address from which the tables lead on to the
//! thread's entry. The nearest callers may be wrong, so a remark marks the place.

use gputrace_ebpf::record::PAGE;
use gputrace_trace::Frame;

use super::rules::{Callee, function_start};
use super::state::{BP, Cut, IP, Registers, SP};
use super::walk::{Position, Root, Walk, Walked};
use crate::spaces::Code;

const REMARK: &str = "[unwound by scanning]";
/// These bound the time that one stack takes.
const MAX_TRIALS: usize = 16;
/// The caller's frame pointer is among so many words below the return address.
const SAVED_WORDS: u64 = 16;
/// For a function whose start no table gives.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
/// A trial that runs off the copy has been right so many times that it is taken to be right.
const CONVINCING_FRAMES: usize = 8;

impl Walk<'_> {
    /// `last` is the frame at which the walk failed.
    pub(super) fn scan(&mut self, last: &Position) -> Result<(), Cut> {
        let (from, word) = (last.registers.0[SP], self.stack.word);
        let end = self
            .stack
            .start
            .saturating_add(self.stack.bytes.len() as u64);
        let (kept, mut trials) = (self.frames.len(), 0);
        let callee = (self.space.find(last.address())).ok_or(Cut::NoUnwindInformation)?;
        let slots = (from.max(self.stack.start)..end).step_by(word as usize);
        let candidates = slots.filter_map(|slot| Some((slot, self.caller_at(slot, last, callee)?)));
        let mut candidates = Vec::from_iter(candidates.take(MAX_TRIALS));
        // A call of this very function is better evidence than a nearer one through a pointer.
        candidates.sort_by_key(|(_, (_, is_named))| !is_named);
        for (slot, (caller, _)) in candidates {
            let saved = (1..=SAVED_WORDS).filter_map(|n| self.stack.read(slot - n * word).ok());
            let saved = Vec::from_iter(saved.filter(|&bp| bp > slot && self.stack.holds(bp)));
            for bp in saved.into_iter().chain([caller.0[BP]]) {
                let mut position = Position {
                    registers: caller,
                    interrupted: false,
                };
                position.registers.0[BP] = bp;
                let (frame, sp) = (Frame::remark(REMARK), caller.0[SP]);
                self.frames.push(Walked { frame, sp });
                match self.follow(&mut position, |_| true) {
                    Ok(Root::Entry) => return Ok(()),
                    Err(Cut::CopyEnded) if self.frames.len() > kept + CONVINCING_FRAMES => {
                        return Err(Cut::CopyEnded);
                    }
                    _ => self.frames.truncate(kept),
                }
                trials += 1;
                if trials == MAX_TRIALS {
                    return Err(Cut::NoUnwindInformation);
                }
            }
        }
        Err(Cut::NoUnwindInformation)
    }

    /// The registers after a return through `slot`, if its call could have led to `callee`, and
    /// whether the call names it. Calls that have long returned leave their addresses in the stack too.
    fn caller_at(&mut self, slot: u64, last: &Position, callee: Code) -> Option<(Registers, bool)> {
        let caller = last.registers.returned(&self.stack, slot).ok()?;
        // Most words are data, and this is quicker than a look at the mappings.
        (slot >= PAGE && (PAGE..1 << 47).contains(&caller.0[IP])).then_some(())?;
        let called = self.rules.callee(self.space, caller.0[IP])?;
        let Code::File(_, calling, _) = self.space.find(caller.0[IP] - 1)? else {
            return None;
        };
        let is_named = match (called, callee) {
            (Callee::Any, _) | (Callee::Foreign, Code::Unreadable(..)) => false,
            (Callee::Foreign, Code::File(_, image, _)) if image.id != calling.id => false,
            (Callee::Own(target), Code::File(binary, image, at)) if image.id == calling.id => {
                match function_start(binary, at) {
                    Some(start) if start == target => true,
                    None if at.wrapping_sub(target) < MAX_FUNCTION_BYTES => false,
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some((caller, is_named))
    }
}
