//! How a file holds packets: each is field 1 of a `Trace`, and most are inside compressed chunks.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::ZlibDecoder;
use prost::Message;

use super::checksum::{self, Verifier};
use super::wire::{self, Value};

/// The one field of a `Trace`.
pub const PACKET: u32 = 1;
/// Its key, with which every trace begins.
pub const PACKET_TAG: u8 = 0x0a;
pub const COMPRESSED_PACKETS: u32 = 50;
const ZSTD_PACKETS: u32 = 133;
/// For a packet, and for a chunk once it is unpacked. The writer's stay near 256 KiB.
const MAX_BYTES: u64 = 16 << 20;
/// A field of two bytes can decode to a hundred times that.
const MAX_SHORT_FIELDS: usize = 1 << 19;

/// Adds an encoded packet to a file's bytes, with its checksum.
pub fn frame(mut packet: Vec<u8>, out: &mut Vec<u8>) {
    checksum::append(&mut packet);
    wire::put(PACKET, Value::Bytes(&packet), out);
}

/// Only text makes the writer's messages large, and each short field has a small byte for its length.
pub fn decode<M: Message + Default>(message: &[u8]) -> Result<M> {
    let small_bytes = || message.iter().filter(|&&byte| byte < 0x20).count();
    ensure!(
        message.len() <= MAX_SHORT_FIELDS || small_bytes() <= MAX_SHORT_FIELDS,
        "a packet has more than {MAX_SHORT_FIELDS} fields"
    );
    Ok(M::decode(message)?)
}

/// A file's outermost packets.
pub struct Frames<R> {
    input: R,
    checksums: Verifier,
    pub packet: Vec<u8>,
    /// How many bytes of the file have been read.
    pub offset: u64,
    /// The file has ended inside a packet.
    pub is_cut: bool,
}

impl<R: BufRead> Frames<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            checksums: Verifier::default(),
            packet: Vec::new(),
            offset: 0,
            is_cut: false,
        }
    }

    /// Reads the next into `packet`. Returns false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        self.is_cut = !self.read()?;
        if !self.is_cut {
            let length = self.packet.len();
            self.checksums.verify(&mut self.packet)?;
            self.offset += (1 + prost::length_delimiter_len(length) + length) as u64;
        }
        Ok(!self.is_cut)
    }

    /// Returns false if the input ends first.
    fn read(&mut self) -> Result<bool> {
        let mut bytes = (&mut self.input).bytes();
        ensure!(
            bytes.next().transpose()? == Some(PACKET_TAG),
            "a packet does not begin where one should"
        );
        let mut length = 0;
        for shift in (0..=28).step_by(7) {
            let Some(byte) = bytes.next().transpose()? else {
                return Ok(false);
            };
            length |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        ensure!(
            length <= MAX_BYTES,
            "a packet claims {length} bytes, and the limit is {MAX_BYTES}"
        );
        self.packet.clear();
        Ok((&mut self.input)
            .take(length)
            .read_to_end(&mut self.packet)? as u64
            == length)
    }
}

/// A file's packets, with those of a compressed chunk in its place.
pub struct Packets<R> {
    pub frames: Frames<R>,
    chunk: Vec<u8>,
    position: usize,
}

impl<R: BufRead> Packets<R> {
    pub fn new(input: R) -> Self {
        Self {
            frames: Frames::new(input),
            chunk: Vec::new(),
            position: 0,
        }
    }

    /// `None` at the end of the file, also if that comes inside a packet.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        while self.position == self.chunk.len() {
            if !self.frames.advance()? {
                return Ok(None);
            }
            let field = |number| wire::messages(&self.frames.packet, number).next();
            ensure!(
                field(ZSTD_PACKETS).is_none(),
                "its packets are compressed with zstd; record it with deflate, or uncompressed"
            );
            let Some(compressed) = field(COMPRESSED_PACKETS) else {
                return Ok(Some(&self.frames.packet));
            };
            self.chunk.clear();
            self.position = 0;
            let mut unpacked = ZlibDecoder::new(compressed).take(MAX_BYTES + 1);
            unpacked
                .read_to_end(&mut self.chunk)
                .context("a compressed chunk does not unpack")?;
            ensure!(
                self.chunk.len() as u64 <= MAX_BYTES,
                "a chunk unpacks to more than {MAX_BYTES} bytes"
            );
        }
        let mut rest = &self.chunk[self.position..];
        let (PACKET, Value::Bytes(packet)) =
            wire::field(&mut rest).context("a chunk ends inside a packet")?
        else {
            bail!("a packet does not begin where one should");
        };
        self.position = self.chunk.len() - rest.len();
        Ok(Some(packet))
    }
}
