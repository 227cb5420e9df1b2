//! Puts the loader's constants into a program, and takes out the code that they rule out.
//!
//! The verifier would skip that code too, but only after passes over all of it. And a constant that
//! is part of an instruction costs no load as the program runs.

use aya_obj::generated::{BPF_PSEUDO_CALL, BPF_PSEUDO_FUNC, bpf_func_info, bpf_insn};
use gputrace_ebpf::config::PLACEHOLDER;

/// Opcodes and their parts, from RFC 9669.
const CLASS: u8 = 0x07;
const STORE_IMMEDIATE: u8 = 0x02;
const STORE: u8 = 0x03;
const JUMP: u8 = 0x05;
const JUMP_32: u8 = 0x06;
const FROM_REGISTER: u8 = 0x08;
const LOAD_WIDE: u8 = 0x18;
const MOVE_32: u8 = 0xb4;
const MOVE: u8 = 0xb7;
const COPY: u8 = MOVE | FROM_REGISTER;
const ATOMIC_32: u8 = 0xc3;
const ATOMIC: u8 = 0xdb;
const GOTO: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

/// Each register's value, if it is the same however the instruction is reached.
type Known = [Option<u64>; 11];

pub struct Specialized {
    pub instructions: Vec<bpf_insn>,
    pub functions: Vec<bpf_func_info>,
}

/// `constants` are the words of the config.
pub fn specialize(
    code: &[bpf_insn],
    functions: &[bpf_func_info],
    constants: &[u32],
) -> Specialized {
    let mut code = code.to_vec();
    for instruction in code.iter_mut().filter(|own| own.code == MOVE) {
        let word = (instruction.imm as u32).wrapping_sub(PLACEHOLDER);
        if let Some(&value) = constants.get(word as usize) {
            (instruction.code, instruction.imm) = (MOVE_32, value as i32);
        }
    }
    let reached = propagate(&code);
    let outcome = |at: usize| decide(&code[at], reached[at].as_ref()?);
    let is_kept = |&at: &usize| reached[at].is_some() && outcome(at) != Some(false);
    let kept = Vec::from_iter((0..code.len()).filter(is_kept));
    let moved = |at: usize| kept.partition_point(|&own| own < at) as i32;

    let rewrite = |(to, &from): (usize, &usize)| {
        let mut instruction = code[from];
        if outcome(from) == Some(true) {
            instruction = bpf_insn {
                code: GOTO,
                imm: 0,
                ..instruction
            };
            instruction.set_dst_reg(0);
            instruction.set_src_reg(0);
        }
        let distance = |target| moved(target) - to as i32 - 1;
        if let Some(target) = jump_target(&instruction, from) {
            instruction.off = distance(target) as i16;
        } else if let Some(target) = function_target(&instruction, from) {
            instruction.imm = distance(target);
        }
        instruction
    };
    let called =
        (functions.iter()).filter(|function| reached[function.insn_off as usize].is_some());
    Specialized {
        instructions: kept.iter().enumerate().map(rewrite).collect(),
        functions: Vec::from_iter(called.map(|&function| bpf_func_info {
            insn_off: moved(function.insn_off as usize) as u32,
            ..function
        })),
    }
}

/// What is known before each instruction, or `None` where it is never reached.
fn propagate(code: &[bpf_insn]) -> Vec<Option<Known>> {
    let mut reached: Vec<Option<Known>> = vec![None; code.len()];
    let mut pending = vec![(0, Known::default())];
    while let Some((at, mut known)) = pending.pop() {
        if let Some(before) = reached[at] {
            known = std::array::from_fn(|own| before[own].filter(|_| before[own] == known[own]));
        }
        if reached[at].replace(known) == Some(known) {
            continue;
        }
        let (instruction, outcome) = (&code[at], decide(&code[at], &known));
        step(instruction, &mut known);
        pending.extend(function_target(instruction, at).map(|start| (start, Known::default())));
        let jump = jump_target(instruction, at).filter(|_| outcome != Some(false));
        pending.extend(jump.map(|target| (target, known)));
        if outcome != Some(true) && ![GOTO, EXIT].contains(&instruction.code) {
            pending.push((at + 1, known));
        }
    }
    reached
}

/// The second half of a wide load reads as a load into register 0, which only loses knowledge.
fn step(instruction: &bpf_insn, known: &mut Known) {
    let (to, from) = (
        instruction.dst_reg() as usize,
        instruction.src_reg() as usize,
    );
    match instruction.code {
        MOVE => known[to] = Some(i64::from(instruction.imm) as u64),
        MOVE_32 => known[to] = Some((instruction.imm as u32).into()),
        // With an offset it extends a sign.
        COPY if instruction.off == 0 => known[to] = known[from],
        CALL => known[..6].fill(None),
        ATOMIC | ATOMIC_32 => (known[0], known[from]) = (None, None),
        code if [STORE, STORE_IMMEDIATE, JUMP, JUMP_32].contains(&(code & CLASS)) => {}
        _ => known[to] = None,
    }
}

/// Whether a conditional jump is taken, if that is always the same.
fn decide(instruction: &bpf_insn, known: &Known) -> Option<bool> {
    (instruction.code & CLASS == JUMP).then_some(())?;
    let left = known[instruction.dst_reg() as usize]?;
    let right = match instruction.code & FROM_REGISTER {
        0 => i64::from(instruction.imm) as u64,
        _ => known[instruction.src_reg() as usize]?,
    };
    let signed = (left as i64).cmp(&(right as i64));
    Some(match instruction.code >> 4 {
        0x1 => left == right,
        0x2 => left > right,
        0x3 => left >= right,
        0x5 => left != right,
        0x6 => signed.is_gt(),
        0x7 => signed.is_ge(),
        0xa => left < right,
        0xb => left <= right,
        0xc => signed.is_lt(),
        0xd => signed.is_le(),
        _ => return None,
    })
}

fn jump_target(instruction: &bpf_insn, at: usize) -> Option<usize> {
    let is_jump = [JUMP, JUMP_32].contains(&(instruction.code & CLASS))
        && ![CALL, EXIT].contains(&instruction.code);
    is_jump.then(|| (at + 1).wrapping_add_signed(instruction.off.into()))
}

/// The function that it calls, or whose address it takes.
fn function_target(instruction: &bpf_insn, at: usize) -> Option<usize> {
    let kind = (instruction.code, u32::from(instruction.src_reg()));
    matches!(kind, (CALL, BPF_PSEUDO_CALL) | (LOAD_WIDE, BPF_PSEUDO_FUNC))
        .then(|| (at + 1).wrapping_add_signed(instruction.imm as isize))
}

#[cfg(test)]
mod tests;
