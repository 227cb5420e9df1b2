//! Function symbols, from every table that describes one file.

use std::io::Read;

use gputrace_trace::breaks;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use crate::binary::memory_file;
use crate::untrusted::{self, MAX_PARSED_BYTES, Parsed};

/// How far back to look for a symbol that reaches over others.
const MAX_NESTED: usize = 8;
const MAX_MINI_DEBUG_INFO_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Bytes(u32),
    /// Its table lists every function, so it reaches to the next.
    UntilNext,
    Unknown,
}

struct Entry {
    start: u64,
    extent: Extent,
    is_local: bool,
    /// A range of `Table::names`.
    name: (u32, u32),
}

#[derive(Default)]
pub struct Table {
    entries: Vec<Entry>,
    names: Vec<u8>,
}

impl Table {
    pub fn add_file(&mut self, parsed: &Parsed) {
        self.add_symbols(parsed);
        if let Parsed::Pe32(_) | Parsed::Pe64(_) = parsed {
            for export in parsed.exports().unwrap_or_default() {
                let start = export
                    .address()
                    .wrapping_sub(parsed.relative_address_base());
                self.add(start, Extent::Unknown, false, export.name());
            }
        }
        self.add_mini_debug_info(parsed);
        let names = &self.names;
        // Of aliases the last is used: sized, public, and with the plainest name.
        self.entries.sort_unstable_by_key(|entry| {
            breaks::step();
            let (start, end) = entry.name;
            let is_reserved = names[start as usize] == b'_';
            let plainness = std::cmp::Reverse((entry.is_local, is_reserved, end - start));
            (entry.start, entry.extent != Extent::Unknown, plainness)
        });
    }

    fn add_symbols(&mut self, parsed: &Parsed) {
        let is_pe = matches!(parsed, Parsed::Pe32(_) | Parsed::Pe64(_));
        for symbol in parsed.symbols().chain(parsed.dynamic_symbols()) {
            breaks::step();
            let Some(section) = symbol.section_index() else {
                continue;
            };
            // Assembly often leaves its functions without a type.
            let is_code = || {
                parsed
                    .section_by_index(section)
                    .is_ok_and(|found| found.kind() == SectionKind::Text)
            };
            if symbol.kind() == SymbolKind::Text || (symbol.is_global() && is_code()) {
                let extent = match symbol.size() {
                    _ if is_pe && symbol.kind() == SymbolKind::Text => Extent::UntilNext,
                    0 => Extent::Unknown,
                    size => Extent::Bytes(size.try_into().unwrap_or(u32::MAX)),
                };
                let start = symbol
                    .address()
                    .wrapping_sub(parsed.relative_address_base());
                let name = match (parsed, symbol.name_bytes().unwrap_or_default()) {
                    // 32-bit Windows puts a sign before each name.
                    (Parsed::Pe32(_), [b'_' | b'@', name @ ..]) | (_, name) => name,
                };
                self.add(start, extent, symbol.is_local(), name);
            }
        }
    }

    /// A compressed ELF file in a section, with the symbols that stripping took.
    fn add_mini_debug_info(&mut self, parsed: &Parsed) -> Option<()> {
        let packed = parsed.section_by_name(".gnu_debugdata")?.data().ok()?;
        let stream =
            liblzma::stream::Stream::new_stream_decoder(MAX_MINI_DEBUG_INFO_BYTES, 0).ok()?;
        let mut unpacked =
            liblzma::read::XzDecoder::new_stream(packed, stream).take(MAX_MINI_DEBUG_INFO_BYTES);
        let mut file = memory_file()?;
        std::io::copy(&mut unpacked, &mut file).ok()?;
        untrusted::parse(&file, |inner| {
            self.add_symbols(inner);
            Some(())
        })
    }

    fn add(&mut self, start: u64, extent: Extent, is_local: bool, name: &[u8]) {
        // Less its version, as in `read@@GLIBC_2.2.5`.
        let name = match memchr::memchr(b'@', name) {
            Some(at) if at > 0 && name[0] != b'?' => &name[..at],
            _ => name,
        };
        let first = self.names.len();
        if !name.is_empty() && (first + name.len()) as u64 <= MAX_PARSED_BYTES {
            self.names.extend_from_slice(name);
            let name = (first as u32, self.names.len() as u32);
            self.entries.push(Entry {
                start,
                extent,
                is_local,
                name,
            });
        }
    }

    /// The start and name of the symbol that covers an address. A symbol with no size covers only
    /// the function that starts there, which the unwind tables give as `function`.
    pub fn find(&self, address: u64, function: Option<u64>) -> Option<(u64, &[u8])> {
        let before =
            |address| &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let covers = |&(index, entry): &(usize, &Entry)| match entry.extent {
            Extent::Bytes(size) => address - entry.start < size.into(),
            Extent::UntilNext if index == 0 && function.is_none() => true,
            _ => entry.start == function.unwrap_or(address),
        };
        let covering = before(address)
            .iter()
            .rev()
            .take(MAX_NESTED)
            .enumerate()
            .find(covers);
        let entry = covering.map(|(_, entry)| entry).or_else(|| {
            let entry = before(function?).last()?;
            (Some(entry.start) == function && !matches!(entry.extent, Extent::Bytes(_)))
                .then_some(entry)
        })?;
        Some((
            entry.start,
            &self.names[entry.name.0 as usize..entry.name.1 as usize],
        ))
    }
}
