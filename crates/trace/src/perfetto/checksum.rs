//! Each of a file's outermost packets ends in a CRC-32 of its other bytes. zlib checks only what is
//! inside a chunk, which leaves out the header, the closing packet and the chunks' own fields.

use std::fmt;

/// The key of the fixed32 field 47003, which Perfetto skips.
const KEY: [u8; 3] = [0xdd, 0xf9, 0x16];

/// Adds the checksum to an encoded packet.
pub fn append(packet: &mut Vec<u8>) {
    let checksum = crc32fast::hash(packet);
    packet.extend(KEY);
    packet.extend(checksum.to_le_bytes());
}

#[derive(Debug)]
pub struct Mismatch;

impl fmt::Display for Mismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a packet does not match its checksum")
    }
}

impl std::error::Error for Mismatch {}

/// Checks one file's packets in order. All have a checksum, or else none has, as in older traces and
/// other tools'. So damage cannot hide by hitting the checksum's own key.
#[derive(Default)]
pub struct Verifier {
    /// Whether the first packet had one.
    expected: Option<bool>,
}

impl Verifier {
    /// Removes the checksum from `packet`.
    pub fn verify(&mut self, packet: &mut Vec<u8>) -> Result<(), Mismatch> {
        let stored = (packet.split_last_chunk())
            .and_then(|(rest, &checksum)| Some((rest.strip_suffix(&KEY)?, checksum)));
        let expected = *self.expected.get_or_insert(stored.is_some());
        let intact = stored
            .filter(|&(rest, checksum)| crc32fast::hash(rest) == u32::from_le_bytes(checksum));
        match (intact.map(|(rest, _)| rest.len()), expected) {
            (Some(length), true) => packet.truncate(length),
            (None, false) => {}
            _ => return Err(Mismatch),
        }
        Ok(())
    }
}
