//! One file of BTF (include/uapi/linux/btf.h), read in place. The libraries for it allocate each of
//! a kernel's 150,000 types, which took longer than all the rest of starting a recording.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use memmap2::{Mmap, MmapOptions};
use rustc_hash::FxHasher;

const MAGIC_AND_VERSION: [u8; 3] = [0x9f, 0xeb, 1];
const TYPE_BYTES: usize = 12;

pub mod kind {
    pub const INT: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const VOLATILE: u32 = 9;
    pub const CONST: u32 = 10;
    pub const RESTRICT: u32 = 11;
    pub const FUNCTION: u32 = 12;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

/// sysfs gives a page for each read. From Linux 6.16 on, the kernel's own file can be mapped instead.
pub fn read(path: impl AsRef<Path>) -> io::Result<Mmap> {
    let mut file = File::open(path)?;
    let mut options = MmapOptions::new();
    // SAFETY: the kernel never changes its types.
    unsafe { options.map_copy_read_only(&file) }.or_else(|_| {
        let length = file.metadata()?.len() as usize;
        let mut copy = options.len(length).populate().map_anon()?;
        file.read_exact(&mut copy)?;
        copy.make_read_only()
    })
}

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn hash(name: &[u8]) -> u32 {
    let mut hasher = FxHasher::default();
    hasher.write(name);
    hasher.finish() as u32
}

#[derive(Clone, Copy)]
pub struct Type<'a> {
    /// An offset among the strings.
    pub name: u32,
    pub kind: u32,
    /// In a struct or union, says that members' offsets hold their bit sizes too.
    pub flag: bool,
    /// Its size, or the id of the type that it refers to, as its kind has it.
    pub size_or_type: u32,
    entry_bytes: usize,
    rest: &'a [u8],
}

impl<'a> Type<'a> {
    /// `None` if it is cut short, or of a kind whose length is not known.
    fn at(bytes: &'a [u8]) -> Option<Self> {
        let info = word(bytes, 4)?;
        let (kind, count) = ((info >> 24) & 0x7f, info as usize & 0xff_ffff);
        let (entry_bytes, entries) = match kind {
            kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => (4, 1),
            kind::ARRAY => (12, 1),
            kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => (12, count),
            kind::ENUM | kind::PROTOTYPE => (8, count),
            ..=kind::TYPE_TAG => (4, 0),
            _ => return None,
        };
        Some(Self {
            name: word(bytes, 0)?,
            kind,
            flag: info >> 31 != 0,
            size_or_type: word(bytes, 8)?,
            entry_bytes,
            rest: bytes.get(TYPE_BYTES..TYPE_BYTES + entry_bytes * entries)?,
        })
    }

    /// Its members, values, parameters or variables, each as the words of the kernel's struct.
    pub fn entries(self) -> impl Iterator<Item = [u32; 3]> + use<'a> {
        let words = |entry| [0, 4, 8].map(|offset| word(entry, offset).unwrap_or(0));
        self.rest.chunks_exact(self.entry_bytes).map(words)
    }
}

/// A module's section continues the kernel's numbering of types and strings.
pub struct Section {
    bytes: Mmap,
    strings: Range<usize>,
    first_string: u32,
    first_id: u32,
    offsets: Vec<u32>,
    /// The hash of each name with its type's id, sorted.
    by_name: Vec<(u32, u32)>,
}

impl Section {
    pub fn parse(bytes: Mmap, base: Option<&Self>) -> Option<Self> {
        let header = word(&bytes, 4).filter(|_| bytes.starts_with(&MAGIC_AND_VERSION))? as usize;
        let part = |field| {
            let start = header + word(&bytes, field)? as usize;
            let range = start..start + word(&bytes, field + 4)? as usize;
            (range.end <= bytes.len()).then_some(range)
        };
        let (mut types, strings) = (part(8)?, part(16)?);
        let mut section = Self {
            bytes,
            strings,
            first_string: base.map_or(0, |base| base.strings.len() as u32),
            first_id: 1 + base.map_or(0, |base| base.offsets.len() as u32),
            offsets: Vec::new(),
            by_name: Vec::new(),
        };
        while !types.is_empty() {
            let next = Type::at(&section.bytes[types.clone()])?;
            let length = TYPE_BYTES + next.rest.len();
            if next.name != 0 {
                let name = section
                    .string(next.name)
                    .or_else(|| base?.string(next.name))?;
                let id = section.first_id + section.offsets.len() as u32;
                section.by_name.push((hash(name), id));
            }
            section.offsets.push(types.start as u32);
            types.start += length;
        }
        section.by_name.sort_unstable();
        Some(section)
    }

    pub fn get(&self, id: u32) -> Option<Type<'_>> {
        let offset = self.offsets.get(id.checked_sub(self.first_id)? as usize)?;
        Type::at(&self.bytes[*offset as usize..])
    }

    pub fn string(&self, offset: u32) -> Option<&[u8]> {
        let strings = &self.bytes[self.strings.clone()];
        let rest = strings.get(offset.checked_sub(self.first_string)? as usize..)?;
        Some(&rest[..memchr::memchr(0, rest)?])
    }

    /// The ids of the types that may have this name, in order.
    pub fn candidates(&self, name: &str) -> impl Iterator<Item = u32> + use<'_> {
        let wanted = hash(name.as_bytes());
        let first = self.by_name.partition_point(|entry| entry.0 < wanted);
        let same = self.by_name[first..].iter();
        same.map_while(move |&(hash, id)| (hash == wanted).then_some(id))
    }
}
