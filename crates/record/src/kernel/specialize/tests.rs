//! Generated programs, run by an interpreter before and after.

use gputrace_testing::seeded;
use proptest::prelude::*;

use super::*;

const ADD: u8 = 0x0f;
const CONDITIONS: [u8; 11] = [1, 2, 3, 4, 5, 6, 7, 0xa, 0xb, 0xc, 0xd];

fn instruction(code: u8, [to, from]: [u8; 2], off: i16, imm: i32) -> bpf_insn {
    bpf_insn {
        code,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(to, from),
        off,
        imm,
    }
}

/// Returns the registers as the function at `at` ends.
fn run(code: &[bpf_insn], mut at: usize, mut registers: [i64; 10], constants: &[u32]) -> [i64; 10] {
    loop {
        let own = code[at];
        let (to, from) = (own.dst_reg() as usize, registers[own.src_reg() as usize]);
        let (left, right) = (
            registers[to],
            if own.code & 8 == 0 {
                own.imm.into()
            } else {
                from
            },
        );
        let word = constants.get((own.imm as u32).wrapping_sub(PLACEHOLDER) as usize);
        at += 1;
        match own.code {
            EXIT => return registers,
            MOVE => registers[to] = word.map_or(right, |&word| word.into()),
            MOVE_32 => registers[to] = (right as u32).into(),
            COPY => registers[to] = right,
            ADD => registers[to] = left.wrapping_add(right),
            CALL => {
                let result = run(code, at + own.imm as usize, registers, constants);
                registers[..6].copy_from_slice(&result[..6]);
            }
            jump => {
                let (low, high) = (left as u64, right as u64);
                let by_operation = [
                    true,
                    left == right,
                    low > high,
                    low >= high,
                    left & right != 0,
                    left != right,
                    left > right,
                    left >= right,
                    false,
                    false,
                    low < high,
                    low <= high,
                    left < right,
                    left <= right,
                ];
                at += usize::from(by_operation[usize::from(jump >> 4)]) * own.off as usize;
            }
        }
    }
}

/// A function that jumps only forward. Each of its calls is to the one that follows it.
fn function(calls: bool) -> impl Strategy<Value = Vec<bpf_insn>> {
    let parts = (
        0..8 + u8::from(calls),
        [4..8u8, 4..8u8],
        0..6i16,
        -1..3i32,
        0..22usize,
    );
    prop::collection::vec(parts, 0..24).prop_map(|parts| {
        let count = parts.len();
        let make = |(at, (kind, [to, from], off, imm, condition)): (
            usize,
            (u8, [u8; 2], i16, i32, usize),
        )| {
            let left = (count - at - 1) as i16;
            match kind {
                0 => instruction(MOVE, [to, 0], 0, imm),
                1 | 2 => instruction(MOVE, [to, 0], 0, PLACEHOLDER as i32 + imm + 1),
                3 => instruction(COPY, [to, from], 0, 0),
                4 => instruction(ADD, [to, from], 0, 0),
                8 => instruction(CALL, [0, 1], 0, i32::from(left) + 1),
                _ => {
                    let code = CONDITIONS[condition / 2] << 4 | JUMP | (condition as u8 % 2) << 3;
                    instruction(code, [to, from], off.min(left), imm)
                }
            }
        };
        let exit = instruction(EXIT, [0, 0], 0, 0);
        parts
            .into_iter()
            .enumerate()
            .map(make)
            .chain([exit])
            .collect()
    })
}

fn starts(offsets: &[usize]) -> Vec<bpf_func_info> {
    let info = |(type_id, &at): (u32, &usize)| bpf_func_info {
        insn_off: at as u32,
        type_id,
    };
    (0..).zip(offsets).map(info).collect()
}

proptest! {
    #![proptest_config(seeded(2048))]

    #[test]
    fn a_specialized_program_gives_the_same_results(
        (main, callee) in (function(true), function(false)),
        constants in prop::array::uniform4(prop::sample::select(&[0, 1, 2, u32::MAX][..])),
        input in prop::array::uniform10(-1..3i64),
    ) {
        let code = [&main[..], &callee].concat();
        let after = specialize(&code, &starts(&[0, main.len()]), &constants);
        prop_assert_eq!(run(&after.instructions, 0, input, &[]), run(&code, 0, input, &constants));

        // The kernel wants a record for each function that is called, and for no other.
        let calls = after.instructions.iter().enumerate().filter(|(_, own)| own.code == CALL);
        let mut called = Vec::from_iter(calls.map(|(at, call)| at as u32 + 1 + call.imm as u32));
        called.dedup();
        prop_assert_eq!(Vec::from_iter(after.functions[1..].iter().map(|own| own.insn_off)), called);
    }
}

#[test]
fn code_that_a_constant_rules_out_is_gone_with_the_functions_that_only_it_calls() {
    let code = [
        instruction(MOVE, [1, 0], 0, PLACEHOLDER as i32),
        instruction(0x15, [1, 0], 1, 0),
        instruction(CALL, [0, 1], 0, 1),
        instruction(EXIT, [0, 0], 0, 0),
        instruction(EXIT, [0, 0], 0, 0),
    ];
    let left = |constant| {
        let after = specialize(&code, &starts(&[0, 4]), &[constant]);
        (
            Vec::from_iter(after.instructions.iter().map(|own| own.code)),
            after.functions.len(),
        )
    };
    assert_eq!(left(0), (vec![MOVE_32, GOTO, EXIT], 1));
    assert_eq!(left(1), (vec![MOVE_32, CALL, EXIT, EXIT], 2));
}
