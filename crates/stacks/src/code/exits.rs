//! Finds a function's return instructions. A probe inside an instruction corrupts the program, so
//! an address counts only if two methods agree on it: decoding from the function's start to its
//! exact end, and either following its jumps or a step in its unwind table.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic, Register,
};
use rustc_hash::FxHashSet;

/// A function, its rarely run part, and the functions that it ends by jumping to.
const MAX_PIECES: usize = 8;
const MAX_CASES: u64 = 4096;
const MAX_RETURNS: usize = 64;
/// How many instructions a probe may move on to find one that the kernel can run in its place.
const MAX_SLIDE: usize = 8;
/// Where a thread's control block has the stack protector's value.
const CANARY: u64 = 0x28;

pub trait Code {
    /// By the unwind tables.
    fn function_around(&self, address: u64) -> Option<Range<u64>>;
    fn piece(&self, range: Range<u64>) -> Option<Piece>;
    /// Whether the return address is on top of the stack, if the unwind tables say.
    fn is_frameless(&self, address: u64) -> Option<bool>;
    fn int_at(&self, address: u64) -> Option<i32>;
}

#[derive(Debug, Default, PartialEq)]
pub struct Exits {
    /// The first instruction, or one soon after with the same stack.
    pub entry: u64,
    pub returns: Vec<u64>,
    /// Every way out is among `returns`.
    pub complete: bool,
    /// It may end by jumping to another function.
    pub tail_calls: bool,
    /// One call may pass `entry` more than once.
    pub loops: bool,
}

/// Bytes that are instructions from end to end, and whose jumps all land on one.
pub struct Piece(pub Vec<Instruction>);

impl Piece {
    pub fn decode(start: u64, bytes: &[u8]) -> Option<Self> {
        let decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
        let piece = Self(decoder.into_iter().collect());
        let range = start..start.checked_add(bytes.len() as u64)?;
        let is_sound = |instruction: &Instruction| {
            let inside = jump_target(instruction).filter(|target| range.contains(target));
            !instruction.is_invalid() && inside.is_none_or(|target| piece.index(target).is_some())
        };
        (!bytes.is_empty() && piece.0.iter().all(is_sound)).then_some(piece)
    }

    fn index(&self, address: u64) -> Option<usize> {
        self.0.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// Where a jump goes if it is a `switch` in position-independent code: `lea table(%rip), B;
    /// movslq (B, index, 4), R; add B, R; jmp *R`. The table is taken to end where it stops making sense.
    fn cases(&self, code: &impl Code, jump: u64) -> Option<Vec<u64>> {
        let (jump, before) = self.0[..=self.index(jump)?].split_last()?;
        let sets = |register| move |other: &&Instruction| other.op0_register() == register;
        let add = before
            .iter()
            .rev()
            .take(4)
            .find(sets(jump.op0_register()))?;
        let is_table =
            |lea: &&Instruction| lea.mnemonic() == Mnemonic::Lea && lea.is_ip_rel_memory_operand();
        let lea = (before.iter().filter(is_table)).rfind(sets(add.op1_register()))?;
        let table = lea.ip_rel_memory_address();
        let is_apart = !(self.0[0].ip()..=self.0.last()?.ip()).contains(&table);
        (add.mnemonic() == Mnemonic::Add && is_apart).then_some(())?;
        let case = |index| {
            let target = table.wrapping_add_signed(code.int_at(table + 4 * index)?.into());
            self.index(target).map(|_| target)
        };
        Some((0..MAX_CASES).map_while(case).collect()).filter(|cases: &Vec<_>| !cases.is_empty())
    }

    /// The stack protector's branch, if only the epilogue lies between it and this return, and no
    /// other way leads there.
    pub fn canary_check(&self, ret: u64) -> Option<u64> {
        let before = &self.0[..self.index(ret)?];
        let at = (before.iter()).rposition(|other| other.flow_control() != FlowControl::Next)?;
        let (compare, branch) = (before[..at].last()?, before[at]);
        let reads_canary =
            compare.segment_prefix() == Register::FS && compare.memory_displacement64() == CANARY;
        let mut targets = self.0.iter().filter_map(jump_target);
        let is_joined = targets.any(|target| (branch.ip()..=ret).contains(&target));
        (reads_canary && branch.mnemonic() == Mnemonic::Jne && !is_joined).then(|| branch.ip())
    }

    /// The first instruction from this one on that can take a probe, with the stack unchanged.
    fn probe_from(&self, index: usize) -> Option<u64> {
        for instruction in self.0.get(index..)?.iter().take(MAX_SLIDE) {
            if takes_probe(instruction) {
                return Some(instruction.ip());
            }
            if instruction.flow_control() != FlowControl::Next
                || instruction.is_stack_instruction()
                || instruction.op0_register() == Register::RSP
            {
                break;
            }
        }
        None
    }
}

fn jump_target(instruction: &Instruction) -> Option<u64> {
    use FlowControl::{ConditionalBranch, UnconditionalBranch};
    matches!(
        instruction.flow_control(),
        ConditionalBranch | UnconditionalBranch
    )
    .then(|| instruction.near_branch_target())
}

/// The kernel refuses most prefixes, and takes some AVX instructions for jumps: it would skip a
/// `vzeroupper` (arch/x86/kernel/uprobes.c). A string instruction would trap for each element.
fn takes_probe(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, Interrupt, XbeginXabortXend};
    instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && !instruction.is_string_instruction()
        && instruction.mnemonic() != Mnemonic::Syscall
        && matches!(
            instruction.segment_prefix(),
            Register::None | Register::FS | Register::GS
        )
        && !matches!(
            instruction.flow_control(),
            Exception | Interrupt | XbeginXabortXend
        )
}

/// `size` is the symbol's, for code without unwind tables.
pub fn find(code: &impl Code, start: u64, size: u64) -> Option<Exits> {
    if code.is_frameless(start) == Some(false) {
        return None;
    }
    let range = (code.function_around(start)).unwrap_or(start..start.checked_add(size)?);
    let Some(own) = code.piece(range) else {
        // Only the first instruction is certain.
        let first = (1..=15).find_map(|length| code.piece(start..start + length))?;
        return Some(Exits {
            entry: first.probe_from(0)?,
            tail_calls: true,
            ..Exits::default()
        });
    };
    let mut walk = Walk {
        exits: Exits {
            entry: own.probe_from(own.index(start)?)?,
            complete: true,
            ..Exits::default()
        },
        pieces: vec![own],
        reached: FxHashSet::default(),
    };
    walk.follow(code, start);
    walk.add_unreached(code);
    let mut exits = walk.exits;
    exits.returns.sort_unstable();
    if exits.returns.len() > MAX_RETURNS {
        (exits.returns, exits.complete) = (Vec::new(), false);
    }
    Some(exits)
}

struct Walk {
    exits: Exits,
    pieces: Vec<Piece>,
    reached: FxHashSet<u64>,
}

impl Walk {
    fn follow(&mut self, code: &impl Code, start: u64) {
        let mut pending = vec![start];
        while let Some(address) = pending.pop() {
            if !self.reached.insert(address) {
                continue;
            }
            let Some((instruction, is_last)) = self.instruction(code, address) else {
                (self.exits.complete, self.exits.tail_calls) = (false, true);
                continue;
            };
            if let Some(target) = jump_target(&instruction) {
                self.exits.loops |= (start..=self.exits.entry).contains(&target)
                    && self.pieces[0].index(address).is_some();
                pending.push(target);
            }
            match instruction.flow_control() {
                FlowControl::Return => self.add_return(&instruction),
                FlowControl::IndirectBranch => {
                    match self
                        .pieces
                        .iter()
                        .find_map(|piece| piece.cases(code, address))
                    {
                        Some(cases) => pending.extend(cases),
                        // With its frame still there, a function can only be jumping within itself.
                        None if code.is_frameless(address) == Some(false) => {}
                        None => (self.exits.complete, self.exits.tail_calls) = (false, true),
                    }
                }
                FlowControl::UnconditionalBranch
                | FlowControl::Exception
                | FlowControl::Interrupt => {}
                // A call at the very end does not return.
                FlowControl::Call | FlowControl::IndirectCall if is_last => {}
                _ => pending.push(instruction.next_ip()),
            }
        }
    }

    /// Also says whether it is the last of its piece.
    fn instruction(&mut self, code: &impl Code, address: u64) -> Option<(Instruction, bool)> {
        let at = |piece: &Piece| {
            let index = piece.index(address)?;
            Some((piece.0[index], index + 1 == piece.0.len()))
        };
        if let Some(found) = self.pieces.iter().find_map(at) {
            return Some(found);
        }
        (self.pieces.len() < MAX_PIECES).then_some(())?;
        let piece = code.piece(code.function_around(address)?)?;
        let found = at(&piece)?;
        self.exits.tail_calls |= code.is_frameless(address) != Some(false);
        self.pieces.push(piece);
        Some(found)
    }

    /// Only an exception leads to a handler, and not every jump table is understood.
    fn add_unreached(&mut self, code: &impl Code) {
        for piece in std::mem::take(&mut self.pieces) {
            let unreached = |pair: &&[Instruction]| !self.reached.contains(&pair[1].ip());
            let pairs: Vec<_> = piece.0.windows(2).filter(unreached).collect();
            for pair in pairs {
                let frameless = |index: usize| code.is_frameless(pair[index].ip());
                let leaves = match pair[1].flow_control() {
                    FlowControl::Return if [0, 1].map(frameless) == [Some(false), Some(true)] => {
                        self.add_return(&pair[1]);
                        false
                    }
                    FlowControl::Return => true,
                    FlowControl::IndirectBranch => frameless(1) != Some(false),
                    _ => jump_target(&pair[1]).is_some_and(|target| {
                        piece.index(target).is_none() && !self.reached.contains(&target)
                    }),
                };
                self.exits.complete &= !leaves;
                self.exits.tail_calls |= leaves;
            }
        }
    }

    fn add_return(&mut self, instruction: &Instruction) {
        match instruction.mnemonic() == Mnemonic::Ret && takes_probe(instruction) {
            true => self.exits.returns.push(instruction.ip()),
            false => self.exits.complete = false,
        }
    }
}

/// Where to probe for a return to `address`, which must follow a call in a function that decodes.
pub fn after_call(code: &impl Code, address: u64) -> Option<u64> {
    let piece = code.piece(code.function_around(address)?)?;
    let index = piece.index(address)?;
    let call = piece.0[index.checked_sub(1)?];
    (call.is_call_near() || call.is_call_near_indirect()).then(|| piece.probe_from(index))?
}

#[cfg(test)]
#[path = "exits_tests.rs"]
mod tests;
