//! Protobuf field by field, which keeps the fields that gputrace has no schema for. This is the one
//! user of `prost::encoding`, which prost does not promise to keep.

use anyhow::{Context, Result, bail};
use prost::Message;
use prost::encoding::{self, WireType, decode_key, encode_key};
pub use prost::encoding::{decode_varint, encode_varint};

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

pub fn field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Value<'a>)> {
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

pub fn put_message(number: u32, message: &impl Message, out: &mut Vec<u8>) {
    encoding::message::encode(number, message, out);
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
