//! A debug section that is read, or inflated, only as far as it is used. A game's can have gigabytes,
//! of which its stacks need a few units.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use gimli::{Error, LittleEndian, ReaderOffsetId, Result};
use gputrace_trace::breaks;
use object::{CompressedFileRange, CompressionFormat};

use crate::binary::{Stamp, stamp};
use crate::untrusted;

const BLOCK_BITS: u32 = 14;
/// Inflating is slow for the first 32 KiB of each block, which refer to the one before.
const INFLATED_BLOCK_BITS: u32 = 18;
/// One unit of a C++ program can take milliseconds to parse.
const BYTES_PER_BREAK: usize = 512;

#[derive(Default)]
struct Section {
    blocks: Box<[OnceCell<Box<[u8]>>]>,
    block_bits: u32,
    length: usize,
    source: Option<Source>,
}

struct Source {
    file: Rc<File>,
    stamp: Option<Stamp>,
    offset: u64,
    /// For a compressed section: its content from the block of that number on.
    stream: Option<RefCell<(usize, Box<dyn Read>)>>,
}

impl Section {
    #[inline]
    fn block(&self, index: usize) -> Option<&[u8]> {
        let block = self.blocks.get(index)?;
        block.get().or_else(|| self.load(index)).map(|own| &**own)
    }

    /// `None` if the file is cut short or has been written over.
    #[cold]
    #[expect(clippy::borrowed_box, reason = "it is what the cell holds")]
    fn load(&self, index: usize) -> Option<&Box<[u8]>> {
        let source = self.source.as_ref()?;
        let fill = |index: usize, read: &mut dyn FnMut(&mut [u8]) -> std::io::Result<()>| {
            let left = self.length - (index << self.block_bits);
            let mut bytes = vec![0; left.min(1 << self.block_bits)];
            read(&mut bytes)
                .ok()
                .filter(|()| stamp(&source.file) == source.stamp)?;
            self.blocks[index].set(bytes.into()).ok()
        };
        if let Some(stream) = &source.stream {
            let (next, content) = &mut *stream.borrow_mut();
            while *next <= index {
                // After a failure the stream's position is unknown, so it is not read again.
                let current = std::mem::replace(next, usize::MAX);
                fill(current, &mut |bytes| {
                    let pieces = bytes.chunks_mut(1 << BLOCK_BITS);
                    (pieces.inspect(|_| breaks::offer()))
                        .try_for_each(|piece| content.read_exact(piece))
                })?;
                *next = current + 1;
            }
        } else {
            let offset = source
                .offset
                .checked_add((index as u64) << self.block_bits)?;
            fill(index, &mut |bytes| source.file.read_exact_at(bytes, offset))?;
        }
        self.blocks[index].get()
    }
}

/// A part of a section, for gimli. The default is empty.
#[derive(Clone, Default)]
pub struct Reader {
    section: Rc<Section>,
    range: Range<usize>,
}

impl Reader {
    pub fn new(file: &Rc<File>, place: CompressedFileRange) -> Option<Self> {
        let (block_bits, stream) = match place.format {
            CompressionFormat::None => (BLOCK_BITS, None),
            _ => (
                INFLATED_BLOCK_BITS,
                Some(untrusted::unpacked(file.clone(), place)?),
            ),
        };
        let length = place.uncompressed_size as usize;
        let section = Section {
            blocks: vec![OnceCell::new(); length.div_ceil(1 << block_bits)].into(),
            block_bits,
            length,
            source: Some(Source {
                file: file.clone(),
                stamp: stamp(file),
                offset: place.offset,
                stream: stream.map(|stream| RefCell::new((0, Box::new(stream) as _))),
            }),
        };
        Some(Self {
            section: Rc::new(section),
            range: 0..length,
        })
    }

    /// The bytes from `start` to the end of their block or of the reader. There is at least one.
    #[inline]
    fn piece(&self, start: usize) -> Result<&[u8]> {
        let bits = self.section.block_bits;
        let block = (start < self.range.end).then(|| self.section.block(start >> bits));
        let rest = &block.flatten().ok_or_else(|| self.end())?[start & ((1 << bits) - 1)..];
        Ok(&rest[..rest.len().min(self.range.end - start)])
    }

    fn end(&self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.range.start as u64))
    }

    #[inline]
    fn offset(&self, length: usize) -> Result<usize> {
        match length <= self.range.len() {
            true => Ok(self.range.start + length),
            false => Err(self.end()),
        }
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.range.fmt(formatter)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.range.len()
    }

    fn empty(&mut self) {
        self.range.end = self.range.start;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.offset(length).map(|end| self.range.end = end)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.range.start - base.range.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.range.start as u64)
    }

    /// It serves only to word errors, and none is shown.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut searched = 0;
        loop {
            let piece = self.piece(self.range.start + searched)?;
            match memchr::memchr(byte, piece) {
                Some(position) => return Ok(searched + position),
                None => searched += piece.len(),
            }
        }
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.offset(length).map(|start| self.range.start = start)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let mut head = self.clone();
        head.truncate(length)?;
        self.skip(length).map(|()| head)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = vec![0; self.len()];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        let text = String::from_utf8(self.to_slice()?.into_owned());
        text.map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?)
            .into_owned()
            .into())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        if self.range.start.is_multiple_of(BYTES_PER_BREAK) {
            breaks::offer();
        }
        let byte = self.piece(self.range.start)?[0];
        self.range.start += 1;
        Ok(byte)
    }

    #[inline]
    fn read_slice(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let count = self.piece(self.range.start)?.read(buffer).unwrap_or(0);
            (buffer, self.range.start) = (&mut buffer[count..], self.range.start + count);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use gimli::Reader as _;
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    const LENGTH: usize = (2 << INFLATED_BLOCK_BITS) + 100;

    /// The section follows three other bytes in its file.
    fn open(is_compressed: bool) -> (Vec<u8>, Rc<File>, Reader) {
        let content = Vec::from_iter((0..LENGTH).map(|at| (at % 251 + at / 40_000 % 2) as u8));
        let (format, stored) = match is_compressed {
            true => (
                CompressionFormat::Zstandard,
                zstd::encode_all(&content[..], 1).unwrap(),
            ),
            false => (CompressionFormat::None, content.clone()),
        };
        let file = Rc::new(crate::binary::memory_file().unwrap());
        (&*file).write_all(&[b"elf", &stored[..]].concat()).unwrap();
        let place = CompressedFileRange {
            format,
            offset: 3,
            compressed_size: stored.len() as u64,
            uncompressed_size: LENGTH as u64,
        };
        let reader = Reader::new(&file, place).unwrap();
        (content, file, reader)
    }

    proptest! {
        #![proptest_config(seeded(32))]

        #[test]
        fn it_reads_as_the_whole_content_would_in_any_order(
            is_compressed: bool,
            parts in prop::collection::vec((0..LENGTH, 0..60_000usize), 1..8),
        ) {
            let (content, _, whole) = open(is_compressed);
            for (start, length) in parts {
                let mut reader = whole.clone();
                reader.skip(start)?;
                prop_assert_eq!(reader.find(0).ok(), memchr::memchr(0, &content[start..]));
                let read = reader.split(length).ok().map(|part| part.to_slice().unwrap().into_owned());
                prop_assert_eq!(read.as_deref(), content.get(start..start + length));
            }
        }
    }

    #[test]
    fn only_what_is_used_is_loaded_and_nothing_once_the_file_has_changed() {
        for is_compressed in [false, true] {
            let (_, file, mut reader) = open(is_compressed);
            assert_eq!(reader.read_u16(), Ok(0x100));
            let loaded = reader.section.blocks.iter().filter_map(OnceCell::get);
            assert_eq!(loaded.count(), 1);
            (&*file).write_all(b"more").unwrap();
            assert_eq!(reader.read_u8(), Ok(2));
            reader.skip(LENGTH - 10).unwrap();
            assert!(reader.read_u8().is_err());
        }
    }
}
