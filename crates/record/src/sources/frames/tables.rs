//! Finds the functions that `eglGetProcAddress` and `glXGetProcAddress` hand out. Under glvnd they
//! are in the vendor's library, which exports none of them and is stripped. But it looks them up in
//! a table of names and functions: `egl_functions` and `GLX_functions` in Mesa.

use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader};
use object::{Endianness, ReadRef, elf};

/// Such libraries have well under 1 MiB of data.
const MAX_SEGMENT_BYTES: u64 = 16 << 20;

/// The address of each function that follows one of the `wanted` names in a table.
pub fn find<'a, 'w, Elf: FileHeader<Endian = Endianness>, Role: Copy + 'w>(
    header: &Elf,
    data: impl ReadRef<'a>,
    wanted: impl Iterator<Item = &'w (&'w str, Role)>,
) -> Option<Vec<(u64, Role)>> {
    let endian = header.endian().ok()?;
    let loaded = (header.program_headers(endian, data).ok()?.iter())
        .filter(|segment| segment.p_type(endian) == elf::PT_LOAD)
        .filter(|segment| segment.p_filesz(endian).into() <= MAX_SEGMENT_BYTES);
    let (mut constants, mut words) = (Vec::new(), Vec::new());
    for segment in loaded {
        let (address, bytes) = (
            segment.p_vaddr(endian).into(),
            segment.data(endian, data).ok()?,
        );
        match segment.p_flags(endian) & elf::PF_W {
            0 => constants.push((address, bytes)),
            _ => words.extend(relocated(header, data, address, bytes)?),
        }
    }
    let mut found = Vec::new();
    for &(name, role) in wanted {
        let name = [name.as_bytes(), &[0]].concat();
        let places = constants.iter().flat_map(|&(address, bytes)| {
            memchr::memmem::find_iter(bytes, &name)
                .map(move |at| u64::wrapping_add(address, at as u64))
        });
        let places = Vec::from_iter(places.take(16));
        let entries = words.windows(2).filter(|entry| places.contains(&entry[0]));
        found.extend(entries.take(2).map(|entry| (entry[1], role)));
    }
    Some(found)
}

/// A writable segment's words, with its pointers as they would be in a file loaded at address 0.
/// `REL` and `RELR` relocations have them in place already.
fn relocated<'a, Elf: FileHeader<Endian = Endianness>>(
    header: &Elf,
    data: impl ReadRef<'a>,
    address: u64,
    bytes: &[u8],
) -> Option<Vec<u64>> {
    let (endian, size) = (header.endian().ok()?, size_of::<Elf::Word>());
    let skipped = (address.wrapping_neg() % size as u64) as usize;
    let first = address.wrapping_add(skipped as u64);
    let word =
        |bytes: &[u8]| (bytes.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte));
    let mut words = Vec::from_iter(bytes.get(skipped..)?.chunks_exact(size).map(word));
    let sections = header.section_headers(endian, data).ok()?.iter();
    for section in sections.filter(|section| section.sh_size(endian).into() <= MAX_SEGMENT_BYTES) {
        let relocations = section
            .rela(endian, data)
            .ok()?
            .map_or(&[][..], |found| found.0);
        for relocation in relocations {
            let index = relocation.r_offset(endian).into().wrapping_sub(first) / size as u64;
            if relocation.r_type(endian, false) == elf::R_X86_64_RELATIVE
                && let Some(word) = words.get_mut(index as usize)
            {
                *word = relocation.r_addend(endian).into() as u64;
            }
        }
    }
    Some(words)
}
