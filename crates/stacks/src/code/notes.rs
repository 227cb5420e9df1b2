//! Static probes, from the notes that `<sys/sdt.h>` leaves in a file.

use object::read::elf::NoteIterator;
use object::{Endianness, Object, ObjectSection, elf};

use crate::binary::Binary;
use crate::untrusted::{self, Parsed};

const NT_STAPSDT: u32 = 3;

pub struct StaticProbe {
    /// `provider:name`
    pub name: String,
    pub address: u64,
    /// The address of its semaphore, if it has one.
    pub semaphore: Option<u64>,
    /// In assembler syntax, such as `-4@%edi 8@16(%rsp)`.
    pub arguments: String,
}

impl Binary {
    pub fn static_probes(&self) -> Vec<StaticProbe> {
        let mut probes = untrusted::parse(&self.file, read).unwrap_or_default();
        // Anything but a `nop` means that the note and the code have parted.
        let is_nop = |code: [u8; 2]| matches!(code, [0x90, _] | [0x0f, 0x1f] | [0x66, 0x2e]);
        probes.retain(|probe| self.read(probe.address).is_some_and(is_nop));
        probes
    }
}

fn read(parsed: &Parsed) -> Option<Vec<StaticProbe>> {
    super::is_x86_64(parsed).then_some(())?;
    let data = parsed.section_by_name(".note.stapsdt")?.data().ok()?;
    let base = parsed.section_by_name(".stapsdt.base");
    let endian = Endianness::Little;
    let mut notes = NoteIterator::<elf::FileHeader64<Endianness>>::new(endian, 4, data).ok()?;
    let mut probes = Vec::new();
    while let Ok(Some(note)) = notes.next() {
        if note.name() == b"stapsdt" && note.n_type(endian) == NT_STAPSDT {
            probes.extend(parse(note.desc(), base.as_ref().map(|base| base.address())));
        }
    }
    Some(probes)
}

fn parse(note: &[u8], base: Option<u64>) -> Option<StaticProbe> {
    let (addresses, texts) = note.split_at_checked(24)?;
    let [address, noted_base, semaphore]: [u64; 3] = bytemuck::pod_read_unaligned(addresses);
    // Prelinking moves a file and leaves its notes as they were.
    let moved = base.map_or(0, |base| base.wrapping_sub(noted_base));
    let mut texts = texts.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    Some(StaticProbe {
        name: format!("{}:{}", texts.next()?, texts.next()?),
        address: address.wrapping_add(moved),
        semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(moved)),
        arguments: texts.next()?.into(),
    })
}
