//! What unwinding needs of a program file. Addresses are the file's own, whatever process maps it.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use framehop::x86_64::UnwinderX86_64;
use framehop::{ModuleSectionInfo, Unwinder};
use object::{Object, ObjectSection, ObjectSegment, ReadCache};

use crate::timeline::{Module, Text};

/// The file is a traced process's to choose, and so are the sizes in it.
const MAX_SECTION_BYTES: u64 = 256 << 20;

type Parsed<'a> = object::File<'a, &'a ReadCache<&'a File>>;

pub struct Image {
    pub module: Arc<Module>,
    pub unwinder: UnwinderX86_64<Vec<u8>>,
    /// File offsets, and the address of the first.
    segments: Vec<(Range<u64>, u64)>,
}

impl Image {
    /// Reads rather than maps the file, which may shrink meanwhile.
    pub fn parse(path: &Text, file: &File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let parsed = object::File::parse(&cache).ok()?;
        let segments: Vec<_> = (parsed.segments())
            .filter_map(|segment| {
                let (offset, size) = segment.file_range();
                Some((offset..offset.checked_add(size)?, segment.address()))
            })
            .collect();
        let base = segments.iter().map(|segment| segment.1).min()?;
        let mut unwinder = UnwinderX86_64::new();
        let sections = Sections {
            parsed: &parsed,
            base,
        };
        unwinder.add_module(framehop::Module::new(
            String::new(),
            base..u64::MAX,
            base,
            sections,
        ));
        let build_id = parsed
            .build_id()
            .ok()
            .flatten()
            .unwrap_or_default()
            .to_vec();
        Some(Self {
            module: Arc::new(Module {
                path: path.clone(),
                build_id,
            }),
            unwinder,
            segments,
        })
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (range, address) = self
            .segments
            .iter()
            .find(|(range, _)| range.contains(&offset))?;
        address.checked_add(offset - range.start)
    }
}

struct Sections<'a> {
    parsed: &'a Parsed<'a>,
    base: u64,
}

impl ModuleSectionInfo<Vec<u8>> for Sections<'_> {
    fn base_svma(&self) -> u64 {
        self.base
    }

    fn section_svma_range(&mut self, name: &[u8]) -> Option<Range<u64>> {
        let section = self.parsed.section_by_name_bytes(name)?;
        Some(section.address()..section.address().checked_add(section.size())?)
    }

    fn section_data(&mut self, name: &[u8]) -> Option<Vec<u8>> {
        let section = self.parsed.section_by_name_bytes(name)?;
        (section.size() <= MAX_SECTION_BYTES).then(|| section.data().ok().map(<[u8]>::to_vec))?
    }
}
