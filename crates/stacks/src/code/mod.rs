//! What probing needs to know of an x86-64 ELF file: its symbols, its static probes, and where its
//! functions return. Addresses are the file's own.

mod exits;
mod kernels;
mod notes;

use std::os::unix::fs::FileExt;

use gputrace_ebpf::record::ReturnSlot;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

pub use self::exits::Exits;
use self::exits::{Code, Piece};
pub use self::kernels::HipKernels;
use super::binary::Binary;
use super::image::Tables;
use super::symbols::debug_file;
use super::untrusted::{self, Parsed, guarded};
use super::unwind::CallFrames;

/// A longer function is not decoded.
const MAX_FUNCTION_BYTES: u64 = 4 << 20;

pub struct ElfSymbol<'a> {
    /// Less its version.
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    /// One of ELF's `STT_` values.
    pub kind: u8,
}

/// An instruction from which a function goes straight to its return.
pub struct Return {
    /// In the file.
    pub offset: u64,
    pub slot: ReturnSlot,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Symbols {
    Exported,
    Own,
    /// Also those of a split debug file.
    All,
}

fn is_x86_64(parsed: &Parsed) -> bool {
    matches!(parsed, Parsed::Elf64(_)) && parsed.architecture() == Architecture::X86_64
}

impl Binary {
    /// Each defined symbol, perhaps more than once. Returns false for any other kind of file.
    pub fn each_symbol(&self, which: Symbols, mut visit: impl FnMut(ElfSymbol)) -> bool {
        let mut read = |parsed: &Parsed| {
            is_x86_64(parsed).then_some(())?;
            let unexported = parsed.symbols().take_while(|_| which != Symbols::Exported);
            for symbol in parsed.dynamic_symbols().chain(unexported) {
                if let (Ok(name), SymbolFlags::Elf { st_info, .. }, Some(_)) =
                    (symbol.name(), symbol.flags(), symbol.section_index())
                {
                    visit(ElfSymbol {
                        name: name.split('@').next().unwrap_or(name),
                        address: symbol.address(),
                        size: symbol.size(),
                        kind: st_info & 0xf,
                    });
                }
            }
            Some(())
        };
        let known = untrusted::parse(&self.file, &mut read).is_some();
        if let Some((debug, _)) = (known && which == Symbols::All)
            .then(|| debug_file(self))
            .flatten()
        {
            untrusted::parse(&debug, read);
        }
        known
    }

    /// Whether one of these is a part of an imported or exported name. Quicker than reading symbols.
    pub fn mentions(&self, parts: &[&str]) -> bool {
        let search = |parsed: &Parsed| {
            let names = parsed.section_by_name(".dynstr")?.data().ok()?;
            (parts.iter()).find_map(|part| memchr::memmem::find(names, part.as_bytes()))
        };
        untrusted::parse(&self.file, search).is_some()
    }

    /// `None` unless a call can arrive at the symbol, and a probe can go there.
    pub fn exits(&self, address: u64, size: u64) -> Option<Exits> {
        guarded(|| exits::find(self, address, size))
    }

    /// Where to probe for the returns of the function that begins at this offset in the file. The
    /// kernel emulates a branch but single-steps a `ret`, which in a virtual machine costs several
    /// times as much. So the stack protector's branch just before it is taken where there is one.
    pub fn returns_at(&self, offset: u64) -> Vec<Return> {
        let find = || {
            untrusted::parse(&self.file, |parsed| is_x86_64(parsed).then_some(()))?;
            let start = self.image().ok()?.address_of(offset)?;
            let returns = exits::find(self, start, 0)?.returns;
            let own = (self.function_around(start)).and_then(|range| self.piece(range));
            let at_check = |ret| {
                let check = own.as_ref()?.canary_check(ret)?;
                Some((check, self.call_frames()?.rule(check)?.return_slot()?))
            };
            let place = |ret| {
                let (address, slot) = at_check(ret).unwrap_or((ret, ReturnSlot::TOP));
                let offset = self.offset_of(address)?;
                Some(Return { offset, slot })
            };
            Some(returns.into_iter().filter_map(place).collect())
        };
        guarded(find).unwrap_or_default()
    }

    /// Where to probe for a return to this offset in the file, if it surely follows a call.
    pub fn after_call(&self, offset: u64) -> Option<u64> {
        let address = self.image().ok()?.address_of(offset)?;
        self.offset_of(guarded(|| exits::after_call(self, address))?)
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.image().ok()?.offset_of(address)
    }

    fn call_frames(&self) -> Option<&CallFrames> {
        match &self.image().ok()?.tables {
            Tables::Dwarf(frames) => Some(frames),
            _ => None,
        }
    }
}

impl ElfSymbol<'_> {
    /// GCC gives a function's rarely run part a symbol, which is jumped to and never called.
    pub fn is_function(&self) -> bool {
        self.kind == elf::STT_FUNC && !self.name.contains(".cold")
    }
}

impl Code for Binary {
    fn function_around(&self, address: u64) -> Option<std::ops::Range<u64>> {
        self.call_frames()?.function(address)
    }

    fn piece(&self, range: std::ops::Range<u64>) -> Option<Piece> {
        let length = (range.end.checked_sub(range.start)).filter(|&n| n <= MAX_FUNCTION_BYTES)?;
        let mut bytes = vec![0; length as usize];
        let offset = self.offset_of(range.start)?;
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Piece::decode(range.start, &bytes)
    }

    fn is_frameless(&self, address: u64) -> Option<bool> {
        self.call_frames()?.rule(address)?.is_frameless()
    }

    fn int_at(&self, address: u64) -> Option<i32> {
        self.read(address).map(i32::from_le_bytes)
    }
}
