//! A Go program's function table, which stripping leaves since the runtime needs it. It gives names,
//! lines and the size of each frame, from Go 1.18 on (runtime/symtab.go).

use gputrace_trace::{Symbol, capped};
use object::{Object, ObjectSection};

use crate::untrusted::Parsed;

/// The header's first bytes on x86-64, for Go 1.18 and from Go 1.20 on.
const MAGIC: [&[u8]; 2] = [
    b"\xf0\xff\xff\xff\0\0\x01\x08",
    b"\xf1\xff\xff\xff\0\0\x01\x08",
];
/// A position-independent program has it among the data to relocate.
const SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
/// Bounds the time that one look-up takes.
const MAX_RUNS: usize = 1 << 16;

/// Words of `pcHeader`.
mod header {
    pub const FUNCTION_COUNT: usize = 1;
    pub const TEXT: usize = 3;
    pub const NAMES: usize = 4;
    pub const UNITS: usize = 5;
    pub const FILES: usize = 6;
    pub const VALUES: usize = 7;
    pub const FUNCTIONS: usize = 8;
}

/// Byte offsets in `_func`.
mod field {
    pub const NAME: usize = 4;
    pub const FRAME_SIZES: usize = 16;
    pub const FILES: usize = 20;
    pub const LINES: usize = 24;
    pub const TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

/// `moduledata.text`.
const MODULE_TEXT: usize = 176;
/// `PCDATA_InlTreeIndex`.
const INLINED_TABLE: u32 = 2;
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

pub struct GoTable {
    bytes: Vec<u8>,
    header: [u64; 9],
    /// Where `_func` has `funcID`, which `flag` and the further tables follow.
    tail: usize,
}

#[derive(Clone, Copy)]
pub enum GoFrame {
    /// The return address is this far above the stack pointer.
    Sized(u64),
    First,
    OnOtherStack,
}

struct Function<'a> {
    table: &'a GoTable,
    start: u64,
    fields: &'a [u8],
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..u32::BITS).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

impl GoTable {
    pub fn parse(parsed: &Parsed) -> Option<Self> {
        parsed.section_by_name(".go.buildinfo")?;
        let section = SECTIONS
            .iter()
            .find_map(|name| parsed.section_by_name(name))?;
        let data = section.data().ok()?;
        let (version, at) = (MAGIC.iter().enumerate())
            .find_map(|(version, magic)| Some((version, memchr::memmem::find(data, magic)?)))?;
        let mut table = Self {
            header: bytemuck::pod_read_unaligned(data[at..].first_chunk::<72>()?),
            bytes: data[at..].to_vec(),
            tail: 36 + 4 * version,
        };
        // Go 1.26 leaves the header's field empty, and gives `moduledata` a section.
        if table.header[header::TEXT] == 0 {
            let module = parsed.section_by_name(".go.module")?.data().ok()?;
            let text = u64::from_le_bytes(*module.get(MODULE_TEXT..)?.first_chunk()?);
            table.header[header::TEXT] = Some(text).filter(|&text| text != 0)?;
        }
        Some(table)
    }

    fn part(&self, word: usize, offset: u32) -> Option<&[u8]> {
        let part = self.bytes.get(self.header[word] as usize..)?;
        part.get(offset as usize..)
    }

    fn text(&self, word: usize, offset: u32) -> Option<&str> {
        let bytes = self.part(word, offset)?;
        str::from_utf8(&bytes[..memchr::memchr(0, bytes)?]).ok()
    }

    fn function(&self, address: u64) -> Option<Function<'_>> {
        let text = self.header[header::TEXT];
        let offset = u32::try_from(address.checked_sub(text)?).ok()?;
        // Each row is a function's start and where its fields are. One more row holds the last's end.
        let rows = self.part(header::FUNCTIONS, 0)?;
        let count = self.header[header::FUNCTION_COUNT] as usize;
        let end = number(rows, count.checked_mul(8)?)?;
        let rows = &rows.as_chunks::<8>().0[..count];
        let before = rows.partition_point(|row| number(row, 0) <= Some(offset));
        let row = rows[..before].last().filter(|_| offset < end)?;
        Some(Function {
            table: self,
            start: text + u64::from(number(row, 0)?),
            fields: self.part(header::FUNCTIONS, number(row, 4)?)?,
        })
    }

    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        let function = self.function(address)?;
        let size = function.value(field::FRAME_SIZES, address)?;
        let flags = *function.fields.get(self.tail + 1)?;
        // The scheduler's stack begins anew at each `mcall`.
        Some(
            if flags & TOP_FRAME != 0 || function.name()? == "runtime.mcall" {
                GoFrame::First
            } else if flags & WRITES_SP != 0 {
                GoFrame::OnOtherStack
            } else {
                GoFrame::Sized(size.try_into().ok()?)
            },
        )
    }

    /// The function's start, and its symbol.
    pub fn find(&self, address: u64) -> Option<(u64, Symbol)> {
        let function = self.function(address)?;
        let symbol = Symbol {
            function: capped(function.name()?),
            source: function
                .source(address)
                .map(|(file, line)| (capped(file), line)),
            inlined: false,
        };
        Some((function.start, symbol))
    }
}

impl Function<'_> {
    fn name(&self) -> Option<&str> {
        self.table
            .text(header::NAMES, number(self.fields, field::NAME)?)
    }

    /// What one of its tables says at an address. A table is runs of a change and a length.
    fn value(&self, field: usize, address: u64) -> Option<i32> {
        let offset = number(self.fields, field).filter(|&offset| offset != 0)?;
        let mut runs = self.table.part(header::VALUES, offset)?;
        let (mut value, mut end) = (-1i32, self.start);
        for run in 0..MAX_RUNS {
            let change = varint(&mut runs).filter(|&change| change != 0 || run == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end += u64::from(varint(&mut runs)?);
            if address < end {
                return Some(value);
            }
        }
        None
    }

    /// `None` in inlined code, whose line is another function's.
    fn source(&self, address: u64) -> Option<(&str, u32)> {
        let inlined = self.table.tail + 4 + 4 * INLINED_TABLE as usize;
        if number(self.fields, field::TABLE_COUNT)? > INLINED_TABLE
            && self.value(inlined, address) >= Some(0)
        {
            return None;
        }
        let file = self.value(field::FILES, address)?;
        let index = number(self.fields, field::UNIT)?.checked_add_signed(file)?;
        let path = number(self.table.part(header::UNITS, index.checked_mul(4)?)?, 0)?;
        let line = self.value(field::LINES, address)?.try_into().ok()?;
        Some((self.table.text(header::FILES, path)?, line))
    }
}
