//! Reading a file that may be malformed, enormous, or shrinking. It is never mapped, since a mapped
//! file that shrinks raises SIGBUS.

use std::borrow::Borrow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub use gputrace_trace::guarded;
use object::{CompressedFileRange, CompressionFormat, ReadCache, ReadCacheOps, ReadRef};

/// The most that one parse reads into memory.
pub const MAX_PARSED_BYTES: u64 = 512 << 20;
/// Strings are read in blocks, each with enough of the next to finish a long one.
const STRING_BLOCK: u64 = 64 << 10;
const LONGEST_STRING: u64 = 16 << 10;

pub type Parsed<'a> = object::File<'a, Source<'a>>;

/// Reads from an ELF or PE file. `None` if it is neither.
pub fn parse<T>(file: &File, read: impl FnOnce(&Parsed) -> Option<T>) -> Option<T> {
    let cache = ReadCache::new(Seekable {
        cursor: Cursor::at(file, 0),
        budget: MAX_PARSED_BYTES,
    });
    let source = Source {
        cache: &cache,
        length: file.metadata().ok()?.len(),
    };
    guarded(|| read(&object::File::parse(source).ok()?))
}

/// A section's content, which may be stored compressed.
pub fn unpacked<'a>(
    file: impl Borrow<File> + 'a,
    range: CompressedFileRange,
) -> Option<impl Read + 'a> {
    let stored = Cursor::at(file, range.offset).take(range.compressed_size);
    let content: Box<dyn Read + 'a> = match range.format {
        CompressionFormat::None => Box::new(stored),
        CompressionFormat::Zlib => Box::new(flate2::read::ZlibDecoder::new(stored)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::new(stored).ok()?),
        _ => return None,
    };
    Some(content.take(range.uncompressed_size))
}

/// Has its own position, as threads share the file.
pub struct Cursor<F> {
    file: F,
    position: u64,
}

impl<F> Cursor<F> {
    pub fn at(file: F, position: u64) -> Self {
        Self { file, position }
    }
}

impl<F: Borrow<File>> Read for Cursor<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.borrow().read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

struct Seekable<'a> {
    cursor: Cursor<&'a File>,
    budget: u64,
}

impl ReadCacheOps for Seekable<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.cursor.file.metadata().map_err(drop)?.len())
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.cursor.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        self.read_exact(buffer).map(|()| buffer.len())
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        self.budget = self.budget.checked_sub(buffer.len() as u64).ok_or(())?;
        Read::read_exact(&mut self.cursor, buffer).map_err(drop)
    }
}

#[derive(Clone, Copy)]
pub struct Source<'a> {
    cache: &'a ReadCache<Seekable<'a>>,
    length: u64,
}

impl<'a> ReadRef<'a> for Source<'a> {
    fn len(self) -> Result<u64, ()> {
        Ok(self.length)
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        // The cache allocates before it reads.
        if size > MAX_PARSED_BYTES {
            return Err(());
        }
        self.cache.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let start = range.start - range.start % STRING_BLOCK;
        let end = start.saturating_add(STRING_BLOCK + LONGEST_STRING);
        let size = end.min(range.end).checked_sub(start).ok_or(())?;
        let block = self.read_bytes_at(start, size)?;
        let rest = block.get((range.start - start) as usize..).ok_or(())?;
        Ok(&rest[..memchr::memchr(delimiter, rest).ok_or(())?])
    }
}
