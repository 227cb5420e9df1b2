use std::collections::BTreeMap;
use std::process::Command;

use gputrace_testing::seeded;
use proptest::prelude::*;

use super::*;
use crate::{Binary, Symbols};

/// One function at address 0, with no unwind tables.
impl Code for Vec<u8> {
    fn function_around(&self, _: u64) -> Option<Range<u64>> {
        None
    }

    fn piece(&self, range: Range<u64>) -> Option<Piece> {
        Piece::decode(
            range.start,
            self.get(range.start as usize..range.end as usize)?,
        )
    }

    fn is_frameless(&self, _: u64) -> Option<bool> {
        None
    }

    fn int_at(&self, _: u64) -> Option<i32> {
        None
    }
}

fn exits(code: &[u8]) -> Option<Exits> {
    find(&code.to_vec(), 0, code.len() as u64)
}

#[test]
fn a_return_opcode_in_an_operand_or_in_data_is_no_exit() {
    // mov $0xc3, %eax; ret
    let plain = exits(b"\xb8\xc3\0\0\0\xc3").unwrap();
    assert_eq!((plain.returns, plain.complete), (vec![5], true));
    // jmp over a byte of data; ret
    let with_data = exits(b"\xeb\x01\xc3\xc3").unwrap();
    assert_eq!((with_data.returns, with_data.complete), (vec![3], false));
    // A jump into the middle of that `mov`.
    let overlapping = exits(b"\x74\x01\xb8\xc3\0\0\0\xc3").unwrap();
    assert_eq!((overlapping.returns, overlapping.complete), (vec![], false));
}

#[test]
fn a_probe_moves_past_what_the_kernel_cannot_run() {
    // vzeroupper; lock incl (%rdi); nop; ret
    assert_eq!(exits(b"\xc5\xf8\x77\xf0\xff\x07\x90\xc3").unwrap().entry, 6);
    // notrack jmp *%rax
    assert_eq!(exits(b"\x3e\xff\xe0"), None);
    // dec %edi; jne to the start; ret
    assert!(exits(b"\xff\xcf\x75\xfc\xc3").unwrap().loops);
}

/// The library, its instructions as objdump lists them, and its functions' addresses and sizes.
fn libc() -> (Binary, BTreeMap<u64, String>, BTreeMap<u64, u64>) {
    let path = "/usr/lib/x86_64-linux-gnu/libc.so.6";
    let listing = Command::new("objdump")
        .args(["--disassemble", "--no-show-raw-insn", path])
        .output();
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    let instructions = (listing.lines())
        .filter_map(|line| line.trim_start().split_once(":\t"))
        .map(|(address, text)| (u64::from_str_radix(address, 16).unwrap(), text.into()))
        .collect();
    let binary = Binary::new(path.into(), std::fs::File::open(path).unwrap(), None);
    let mut functions = BTreeMap::new();
    binary.each_symbol(Symbols::Exported, |symbol| {
        functions.extend(
            symbol
                .is_function()
                .then_some((symbol.address, symbol.size)),
        );
    });
    (binary, instructions, functions)
}

#[test]
fn a_probe_before_a_return_finds_the_slot_that_objdumps_epilogue_leads_to() {
    const SP: u64 = 1 << 20;
    const BP: u64 = 1 << 30;
    let (binary, instructions, functions) = libc();
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let mut early = [0, 0];
    // libc's code has the same addresses as offsets.
    for probe in functions.keys().flat_map(|&start| binary.returns_at(start)) {
        let mut code = instructions.range(probe.offset..).map(|(_, text)| text);
        let mut sp = SP;
        if code.next().unwrap().starts_with("jne") {
            for text in code.take_while(|text| !text.starts_with("ret")) {
                let words = Vec::from_iter(text.split([' ', ',', '(']).filter(|w| !w.is_empty()));
                sp = match words[..] {
                    ["pop", _] => sp + 8,
                    ["leave"] => BP + 8,
                    ["mov", "%rbp", "%rsp"] => BP,
                    ["add", bytes, "%rsp"] => sp + hex(&bytes[3..]),
                    ["sub", bytes, "%rsp"] => sp.wrapping_sub(hex(&bytes[3..])),
                    ["lea", bytes, "%rbp)", "%rsp"] => BP - hex(&bytes[3..]),
                    _ => sp,
                };
                assert!(!text.starts_with('j') && !text.starts_with("call"));
            }
            early[usize::from(sp > BP)] += 1;
        }
        assert_eq!(probe.slot.address(SP, BP), sp, "{:x}", probe.offset);
    }
    assert!(early[0] > 200 && early[1] > 10, "{early:?}");
}

#[test]
fn a_check_is_no_place_for_a_probe_if_another_way_leads_past_it() {
    // sub %fs:0x28, %rax; jne out; pop %rbx; ret
    let check = b"\x64\x48\x2b\x04\x25\x28\0\0\0\x75\x7f\x5b\xc3";
    let after = |jump: &[u8]| Piece::decode(0, &[jump, check].concat())?.canary_check(14);
    assert_eq!(after(b"\x74\x00"), Some(11));
    assert_eq!(after(b"\x74\x0b"), None);
}

#[test]
fn every_probe_in_libc_is_on_an_instruction_of_objdumps() {
    let (binary, instructions, functions) = libc();
    let mut complete = 0;
    for (&start, &size) in &functions {
        let Some(exits) = binary.exits(start, size) else {
            continue;
        };
        assert!(instructions.contains_key(&exits.entry), "{start:x}");
        let is_return = |address| instructions.get(address).is_some_and(|i| i.contains("ret"));
        assert!(exits.returns.iter().all(is_return), "{start:x}");
        if exits.complete {
            complete += 1;
            let own = instructions.range(start..start + size);
            let mut returns = own.filter(|(_, text)| text.starts_with("ret"));
            assert!(
                returns.all(|(at, _)| exits.returns.contains(at)),
                "{start:x}"
            );
        }
    }
    assert!(
        complete > functions.len() * 3 / 4,
        "{complete} of {}",
        functions.len()
    );
}

proptest! {
    #![proptest_config(seeded(2048))]

    /// Each branch jumps over one return, and some instructions hold a return's opcode as data.
    #[test]
    fn every_return_of_valid_code_is_found(pieces in prop::collection::vec(0..4usize, 0..12)) {
        const PIECES: [&[u8]; 4] = [&[0x90], &[0xb8, 0xc3, 0xc3, 0xc3, 0xc3], &[0x48, 0x89, 0xc3], &[0x74, 0x01, 0xc3]];
        let (mut code, mut returns) = (vec![0x55], Vec::new());
        for piece in pieces {
            code.extend(PIECES[piece]);
            returns.extend((piece == 3).then_some(code.len() as u64 - 1));
        }
        returns.push(code.len() as u64);
        code.push(0xc3);
        let mut found = exits(&code).expect("the code is valid");
        found.returns.sort_unstable();
        prop_assert_eq!((found.returns, found.complete), (returns, true));
    }

    #[test]
    fn any_bytes_give_only_return_opcodes(
        code in prop::collection::vec(prop_oneof![any::<u8>(), Just(0xc3), Just(0x74), 0..8u8], 0..24)
    ) {
        for at in exits(&code).unwrap_or_default().returns {
            let is_prefix = |byte: &&u8| matches!(**byte, 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
            let opcode = code[at as usize..].iter().find(|byte| !is_prefix(byte));
            prop_assert!(matches!(opcode, Some(0xc2 | 0xc3)));
        }
    }
}
