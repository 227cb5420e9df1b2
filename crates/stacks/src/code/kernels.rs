//! The names of HIP kernels whose registration was not seen. A launch passes an address in the
//! program, which has the kernel's symbol unless it is stripped; and the program's constructor
//! passed that address to `__hipRegisterFunction`, with the name.

use gputrace_trace::Text;
use gputrace_trace::demangle;
use gputrace_trace::text::kernel_text;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::Symbols;
use super::exits::Code;
use crate::binary::Binary;
use crate::spaces::Space;
use crate::untrusted::{self, guarded};

/// `mov $-1, %r8d`: clang passes this thread limit with every registration.
const REGISTRATION: &[u8] = b"\x41\xb8\xff\xff\xff\xff";
const STUB: &str = "__device_stub__";
const MAX_FILES: usize = 64;

#[derive(Default)]
struct Known {
    /// The address of each registered kernel's name.
    registered: FxHashMap<u64, u64>,
    symbols: Option<FxHashMap<u64, Box<str>>>,
}

#[derive(Default)]
pub struct HipKernels {
    /// By image.
    files: FxHashMap<u64, Known>,
}

impl HipKernels {
    pub fn find(&mut self, space: &Space, handle: u64) -> Option<Text> {
        let (binary, address) = space.file_before(handle)?;
        if self.files.len() >= MAX_FILES {
            self.files.clear();
        }
        let known = (self.files.entry(binary.image().ok()?.id)).or_insert_with(|| Known {
            registered: guarded(|| registrations(binary)).unwrap_or_default(),
            symbols: None,
        });
        if let Some(&name) = known.registered.get(&address) {
            return Some(demangle(&kernel_text(&binary.read::<4096>(name)?)));
        }
        let symbols = known.symbols.get_or_insert_with(|| symbols(binary));
        let name = demangle(symbols.get(&address)?);
        Some(name.replacen(STUB, "", 1).into())
    }
}

/// A handle is a pointer to the kernel's stub, or from older compilers the stub itself.
fn symbols(binary: &Binary) -> FxHashMap<u64, Box<str>> {
    let mut symbols = FxHashMap::default();
    binary.each_symbol(Symbols::All, |symbol| {
        if symbol.is_function() || symbol.size == 8 {
            symbols.insert(symbol.address, symbol.name.into());
        }
    });
    symbols
}

fn registrations(binary: &Binary) -> Option<FxHashMap<u64, u64>> {
    let candidates: Vec<u64> = untrusted::parse(&binary.file, |parsed| {
        let text = parsed.section_by_name(".text")?;
        let found = memchr::memmem::find_iter(text.data().ok()?, REGISTRATION);
        Some(found.map(|at| text.address() + at as u64).collect())
    })?;
    let (mut registered, mut done) = (FxHashMap::default(), 0);
    for address in candidates {
        if let Some(function) = binary.function_around(address).filter(|_| address >= done) {
            done = function.end;
            let piece = binary.piece(function);
            registered.extend(piece.iter().flat_map(|piece| calls_in(&piece.0)));
        }
    }
    Some(registered)
}

/// The second and fourth arguments of each call whose fifth is -1, where all three are constants.
fn calls_in(code: &[Instruction]) -> Vec<(u64, u64)> {
    let (mut constants, mut calls) = (FxHashMap::<Register, u64>::default(), Vec::new());
    for instruction in code {
        let value = match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                Some(instruction.ip_rel_memory_address())
            }
            (Mnemonic::Mov, OpKind::Register) => {
                let source = instruction.op1_register().full_register();
                constants.get(&source).copied()
            }
            (Mnemonic::Mov, _) => instruction.try_immediate(1).ok(),
            _ => None,
        };
        let written = instruction.op0_register().full_register();
        match value {
            Some(value) => constants.insert(written, value),
            None if instruction.mnemonic() == Mnemonic::Push => None,
            None => constants.remove(&written),
        };
        if instruction.flow_control() != FlowControl::Next {
            let arguments = [Register::RSI, Register::RCX, Register::R8];
            if let [Some(handle), Some(name), Some(0xffff_ffff)] =
                arguments.map(|register| constants.remove(&register))
            {
                calls.push((handle, name));
            }
        }
    }
    calls
}
