//! Finds `.eh_frame` and its index, also in a file that has lost its section headers.

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian};
use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{Object, ObjectSection, ReadRef, elf};

use crate::untrusted::{Parsed, Source};

#[derive(Clone, Copy)]
pub struct Loaded<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

/// The table, and `.eh_frame_hdr`.
pub fn find<'a>(parsed: &Parsed<'a>) -> Option<(Loaded<'a>, Option<Loaded<'a>>)> {
    let named = |name| {
        let section = parsed.section_by_name(name)?;
        Some(Loaded {
            address: section.address(),
            bytes: section.data().ok()?,
        })
    };
    // A stripped PE file keeps eight letters of a section's name.
    match (named(".eh_frame").or_else(|| named(".eh_fram")), parsed) {
        (Some(table), _) => Some((table, named(".eh_frame_hdr"))),
        (None, Parsed::Elf32(elf)) => by_segments(elf),
        (None, Parsed::Elf64(elf)) => by_segments(elf),
        _ => None,
    }
}

/// As the C library finds them. Nothing gives the table's size, so it is taken to its segment's end.
fn by_segments<'a, Elf: FileHeader>(
    file: &ElfFile<'a, Elf, Source<'a>>,
) -> Option<(Loaded<'a>, Option<Loaded<'a>>)> {
    let (endian, segments) = (file.endian(), file.elf_program_headers());
    let of_type = |kind| {
        segments
            .iter()
            .filter(move |segment| segment.p_type(endian) == kind)
    };
    let segment = of_type(elf::PT_GNU_EH_FRAME).next()?;
    let header = Loaded {
        address: segment.p_vaddr(endian).into(),
        bytes: segment.data(endian, file.data()).ok()?,
    };
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let address_size = if file.is_64() { 8 } else { 4 };
    let parsed = EhFrameHdr::new(header.bytes, LittleEndian).parse(&bases, address_size);
    let address = parsed.ok()?.eh_frame_ptr().direct().ok()?;
    let bytes = of_type(elf::PT_LOAD).find_map(|segment| {
        let (offset, size) = segment.file_range(endian);
        let skipped = address.checked_sub(segment.p_vaddr(endian).into())?;
        let size = size.checked_sub(skipped).filter(|&size| size > 0)?;
        file.data()
            .read_bytes_at(offset.checked_add(skipped)?, size)
            .ok()
    })?;
    Some((Loaded { address, bytes }, Some(header)))
}
