//! What unwinding needs of a program file. Addresses are the file's own, whatever process maps it;
//! a PE file's are relative to its base.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gputrace_ebpf::record::PAGE;
use gputrace_trace::Module;
use object::{Object, ObjectSegment};

use super::go::GoTable;
use super::untrusted::{self, Parsed};
use super::unwind::{CallFrames, FunctionTable};

/// Real ones have up to 32 bytes.
const MAX_BUILD_ID_BYTES: usize = 64;
const MAX_SEGMENTS: usize = 128;

pub enum Tables {
    Dwarf(CallFrames),
    Windows(FunctionTable),
    None,
}

pub struct Image {
    /// Never reused, unlike its address.
    pub id: u64,
    pub module: Arc<Module>,
    pub tables: Tables,
    pub go: Option<Arc<GoTable>>,
    pub is_windows: bool,
    /// File offsets, and the address of the first.
    segments: Vec<(Range<u64>, u64)>,
}

/// An ELF file's note, or the GUID and age of a PE file's PDB. Empty if it has none.
pub fn build_id(parsed: &Parsed) -> Vec<u8> {
    match (parsed.build_id(), parsed.pdb_info()) {
        (Ok(Some(id)), _) if id.len() <= MAX_BUILD_ID_BYTES => id.to_vec(),
        (_, Ok(Some(pdb))) => [&pdb.guid()[..], &pdb.age().to_le_bytes()].concat(),
        _ => Vec::new(),
    }
}

impl Image {
    pub fn parse(path: &str, file: &File) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        untrusted::parse(file, |parsed| {
            let segments = parsed.segments().take(MAX_SEGMENTS).filter_map(|segment| {
                let (offset, size) = segment.file_range();
                let address = segment
                    .address()
                    .checked_sub(parsed.relative_address_base())?;
                Some((offset..offset.checked_add(size)?, address))
            });
            let tables = match parsed {
                Parsed::Pe64(pe) => FunctionTable::parse(pe).map(Tables::Windows),
                _ => CallFrames::parse(parsed).map(Tables::Dwarf),
            };
            Some(Self {
                id: NEXT_ID.fetch_add(1, Relaxed),
                module: Arc::new(Module {
                    path: path.into(),
                    build_id: build_id(parsed),
                }),
                tables: tables.unwrap_or(Tables::None),
                go: GoTable::parse(parsed).map(Arc::new),
                is_windows: matches!(parsed, Parsed::Pe32(_) | Parsed::Pe64(_)),
                segments: segments.collect(),
            })
        })
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (range, address) = self
            .segments
            .iter()
            .find(|(range, _)| range.contains(&offset))?;
        address.checked_add(offset - range.start)
    }

    /// Where a page of the file may be loaded. Two segments can share one.
    pub fn addresses_of_page(&self, offset: u64) -> impl Iterator<Item = u64> {
        let has_page =
            move |range: &Range<u64>| (range.start / PAGE * PAGE..range.end).contains(&offset);
        (self
            .segments
            .iter()
            .filter(move |(range, _)| has_page(range)))
        .map(move |(range, address)| address.wrapping_add(offset).wrapping_sub(range.start))
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|(range, first)| {
            let offset = range.start.checked_add(address.checked_sub(*first)?)?;
            range.contains(&offset).then_some(offset)
        })
    }
}
