//! A symbol's address, from the kernel's own look-up. `/proc/kallsyms` has the modules last, so it
//! would take far longer to get to a driver's.
//!
//! The addresses go into the other programs' constants, so this one cannot be in their object.

use std::io;
use std::os::fd::OwnedFd;

use aya_obj::generated::{BPF_F_SLEEPABLE, bpf_prog_type};

use super::syscall;

const NAME_WORDS: usize = 16;
const NAME_BYTES: i16 = 8 * NAME_WORDS as i16;

/// Opcodes, registers and the helper's number, from include/uapi/linux/bpf.h.
const LOAD: u8 = 0x79;
const STORE: u8 = 0x7b;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const ADD: u8 = 0x07;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const CONTEXT: u8 = 6;
const STACK: u8 = 10;
const KALLSYMS_LOOKUP_NAME: i32 = 179;

fn instruction(opcode: u8, to: u8, from: u8, offset: i16, number: i32) -> u64 {
    let head = u64::from(opcode) | u64::from(to | from << 4) << 8;
    head | u64::from(offset.cast_unsigned()) << 16 | u64::from(number.cast_unsigned()) << 32
}

/// Its context is a name, whose first word it replaces with the address or zero.
fn program() -> io::Result<OwnedFd> {
    let (name, address) = (-NAME_BYTES, -NAME_BYTES - 8);
    let mut code = vec![instruction(COPY, CONTEXT, 1, 0, 0)];
    // The helper takes no pointer into the context, so the name goes onto the stack.
    for offset in (0..NAME_BYTES).step_by(8) {
        code.push(instruction(LOAD, 2, CONTEXT, offset, 0));
        code.push(instruction(STORE, STACK, 2, name + offset, 0));
    }
    code.extend([
        instruction(COPY, 1, STACK, 0, 0),
        instruction(ADD, 1, 0, 0, name.into()),
        instruction(SET, 2, 0, 0, NAME_BYTES.into()),
        instruction(SET, 3, 0, 0, 0),
        instruction(STORE, STACK, 3, address, 0),
        instruction(COPY, 4, STACK, 0, 0),
        instruction(ADD, 4, 0, 0, address.into()),
        instruction(CALL, 0, 0, 0, KALLSYMS_LOOKUP_NAME),
        instruction(LOAD, 2, STACK, address, 0),
        instruction(STORE, CONTEXT, 2, 0, 0),
        instruction(EXIT, 0, 0, 0, 0),
    ]);
    syscall::load_program(|load| {
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_SYSCALL as u32;
        load.prog_flags = BPF_F_SLEEPABLE;
        (load.insns, load.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
    })
}

pub(super) struct Addresses(OwnedFd);

impl Addresses {
    pub fn new() -> io::Result<Self> {
        program().map(Self)
    }

    /// `None` also when the kernel hides addresses.
    pub fn of(&self, name: &str) -> Option<u64> {
        let mut context = [0u64; NAME_WORDS];
        let bytes: &mut [u8] = bytemuck::bytes_of_mut(&mut context);
        bytes
            .get_mut(..name.len())?
            .copy_from_slice(name.as_bytes());
        syscall::run(&self.0, &mut context).ok()?;
        Some(context[0]).filter(|&address| address != 0)
    }
}

pub fn address_of(name: &str) -> Option<u64> {
    Addresses::new().ok()?.of(name)
}
