//! Splits a file into packets, opening compressed chunks on the way.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::ZlibDecoder;
use gputrace_proto::{TracePacket, trace_packet::Data};
use prost::Message;

use crate::perfetto::checksum::Verifier;

/// Field 1, length-delimited.
pub const PACKET_TAG: u8 = 0x0a;
/// For a packet, and for a chunk once it is unpacked. The writer's stay near 256 KiB.
pub const MAX_BYTES: u64 = 16 << 20;
/// A field of two bytes can decode to a hundred times that.
const MAX_SHORT_FIELDS: usize = 1 << 19;

pub struct Packets<R> {
    input: R,
    offset: u64,
    checksums: Verifier,
    record: Vec<u8>,
    chunk: Vec<u8>,
    chunk_position: usize,
}

impl<R: BufRead> Packets<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            offset: 0,
            checksums: Verifier::default(),
            record: Vec::new(),
            chunk: Vec::new(),
            chunk_position: 0,
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// `None` at the end of the file, also if that comes inside a packet.
    pub fn next(&mut self) -> Result<Option<TracePacket>> {
        while self.chunk_position == self.chunk.len() {
            if !read_record(&mut self.input, &mut self.record)? {
                return Ok(None);
            }
            let length = self.record.len();
            self.checksums.verify(&mut self.record)?;
            let packet = decode(&self.record)?;
            self.offset += (1 + prost::length_delimiter_len(length) + length) as u64;
            let Some(Data::CompressedPackets(compressed)) = &packet.data else {
                return Ok(Some(packet));
            };
            self.chunk.clear();
            self.chunk_position = 0;
            (ZlibDecoder::new(&compressed[..]).take(MAX_BYTES + 1))
                .read_to_end(&mut self.chunk)
                .context("a compressed chunk does not unpack")?;
            ensure!(
                self.chunk.len() as u64 <= MAX_BYTES,
                "a chunk unpacks to more than {MAX_BYTES} bytes"
            );
        }
        let mut rest = &self.chunk[self.chunk_position..];
        ensure!(
            read_record(&mut rest, &mut self.record)?,
            "a chunk ends inside a packet"
        );
        self.chunk_position = self.chunk.len() - rest.len();
        decode(&self.record).map(Some)
    }
}

/// Only text makes the writer's packets large, and each short field has a small byte for its length.
fn decode(packet: &[u8]) -> Result<TracePacket> {
    let small_bytes = || packet.iter().filter(|&&byte| byte < 0x20).count();
    ensure!(
        packet.len() <= MAX_SHORT_FIELDS || small_bytes() <= MAX_SHORT_FIELDS,
        "a packet has more than {MAX_SHORT_FIELDS} fields"
    );
    Ok(TracePacket::decode(packet)?)
}

/// Returns false if the input ends first.
pub fn read_record(input: &mut impl BufRead, record: &mut Vec<u8>) -> Result<bool> {
    let mut bytes = input.bytes();
    match bytes.next().transpose()? {
        None => return Ok(false),
        Some(PACKET_TAG) => {}
        Some(_) => bail!("a packet does not begin where one should"),
    }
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
    record.clear();
    Ok(input.take(length).read_to_end(record)? as u64 == length)
}
