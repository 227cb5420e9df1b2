//! Protobuf field by field, so that the fields that gputrace has no schema for are kept.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::ZlibDecoder;
use prost::encoding::{self, WireType, decode_key, decode_varint, encode_key, encode_varint};

use crate::perfetto::{MAX_BYTES, checksum::Verifier, read_record};

/// The one field of a `Trace`.
pub const PACKET: u32 = 1;
pub const COMPRESSED_PACKETS: u32 = 50;
const ZSTD_PACKETS: u32 = 133;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    Bytes(&'a [u8]),
}

pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u32, Value<'_>)>> {
    std::iter::from_fn(move || {
        let field = (!message.is_empty()).then(|| field(&mut message))?;
        Some(field.inspect_err(|_| message = &[]))
    })
}

fn field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Value<'a>)> {
    let take = |rest: &mut &'a [u8], length| {
        (rest.split_off(..length)).context("a field is longer than its message")
    };
    let (number, kind) = decode_key(rest)?;
    let value = match kind {
        WireType::Varint => Value::Varint(decode_varint(rest)?),
        WireType::SixtyFourBit => Value::Fixed64(u64::from_le_bytes(take(rest, 8)?.try_into()?)),
        WireType::ThirtyTwoBit => Value::Fixed32(u32::from_le_bytes(take(rest, 4)?.try_into()?)),
        WireType::LengthDelimited => {
            let length = decode_varint(rest)?;
            Value::Bytes(take(rest, length as usize)?)
        }
        WireType::StartGroup | WireType::EndGroup => bail!("a field has an obsolete type"),
    };
    Ok((number, value))
}

pub fn put(number: u32, value: Value, out: &mut Vec<u8>) {
    match value {
        Value::Varint(value) => encoding::uint64::encode(number, &value, out),
        Value::Fixed64(value) => encoding::fixed64::encode(number, &value, out),
        Value::Fixed32(value) => encoding::fixed32::encode(number, &value, out),
        Value::Bytes(bytes) => {
            encode_key(number, WireType::LengthDelimited, out);
            encode_varint(bytes.len() as u64, out);
            out.extend(bytes);
        }
    }
}

/// Writes `message` as the field `number`, with each of its fields as `edit` writes it.
pub fn rewrite(
    number: u32,
    message: &[u8],
    out: &mut Vec<u8>,
    mut edit: impl FnMut(u32, Value, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut edited = Vec::with_capacity(message.len() + 16);
    for field in fields(message) {
        let (number, value) = field?;
        edit(number, value, &mut edited)?;
    }
    put(number, Value::Bytes(&edited), out);
    Ok(())
}

pub fn varint(message: &[u8], number: u32) -> Option<u64> {
    fields(message).find_map(|field| match field {
        Ok((own, Value::Varint(value))) if own == number => Some(value),
        _ => None,
    })
}

pub fn messages(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).filter_map(move |field| match field {
        Ok((own, Value::Bytes(bytes))) if own == number => Some(bytes),
        _ => None,
    })
}

/// Visits a trace's packets, also the compressed ones, for as long as `visit` returns true.
/// Returns false if the file ends inside a packet.
pub fn packets(
    mut input: impl BufRead,
    mut visit: impl FnMut(&[u8]) -> Result<bool>,
) -> Result<bool> {
    let (mut record, mut chunk) = (Vec::new(), Vec::new());
    let mut checksums = Verifier::default();
    while !input.fill_buf()?.is_empty() {
        if !read_record(&mut input, &mut record)? {
            return Ok(false);
        }
        (checksums.verify(&mut record)).context("it is corrupt; copy or record it again")?;
        ensure!(
            messages(&record, ZSTD_PACKETS).next().is_none(),
            "its packets are compressed with zstd; record it with deflate, or uncompressed"
        );
        let Some(compressed) = messages(&record, COMPRESSED_PACKETS).next() else {
            match visit(&record)? {
                true => continue,
                false => break,
            }
        };
        chunk.clear();
        (ZlibDecoder::new(compressed).take(MAX_BYTES + 1))
            .read_to_end(&mut chunk)
            .context("a compressed chunk does not unpack")?;
        ensure!(
            chunk.len() as u64 <= MAX_BYTES,
            "a chunk unpacks to more than {MAX_BYTES} bytes"
        );
        for field in fields(&chunk) {
            if let (PACKET, Value::Bytes(packet)) = field?
                && !visit(packet)?
            {
                return Ok(true);
            }
        }
    }
    Ok(true)
}
