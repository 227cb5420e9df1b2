//! Where a file's calls through its global offset table lead.

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};
use rustc_hash::FxHashMap;

use crate::binary::Binary;
use crate::untrusted;

#[derive(Clone, Copy)]
pub enum Import {
    /// A function of the same file, at this address.
    Own(u64),
    Foreign,
}

/// By the address of the pointer.
pub type Imports = FxHashMap<u64, Import>;

pub fn read(binary: &Binary) -> Option<Imports> {
    untrusted::parse(&binary.file, |parsed| {
        let symbols = parsed.dynamic_symbol_table()?;
        let import = |(pointer, relocation): (u64, object::Relocation)| {
            // i386 has the same numbers.
            let RelocationFlags::Elf {
                r_type: elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT,
            } = relocation.flags()
            else {
                return None;
            };
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return None;
            };
            match symbols.symbol_by_index(index).ok()? {
                symbol if symbol.is_undefined() => Some((pointer, Import::Foreign)),
                // This leaves out a function that is chosen at load time.
                symbol => {
                    (symbol.is_definition()).then(|| (pointer, Import::Own(symbol.address())))
                }
            }
        };
        Some(parsed.dynamic_relocations()?.filter_map(import).collect())
    })
}

/// The pointer through which x86-64 code at an address calls or jumps, as an entry of the procedure
/// linkage table does.
pub fn pointer_used_at(binary: &Binary, address: u64) -> Option<u64> {
    const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
    const BND: &[u8] = b"\xf2";
    let bytes = binary.read::<11>(address)?;
    let code = [ENDBR64, BND].iter().fold(&bytes[..], |code, prefix| {
        code.strip_prefix(*prefix).unwrap_or(code)
    });
    let &[0xff, 0x15 | 0x25, a, b, c, d, ref rest @ ..] = code else {
        return None;
    };
    let next = address.checked_add((bytes.len() - rest.len()) as u64)?;
    next.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())
}
