//! Names for generated code, from the `jit-PID.dump` that its process writes
//! (tools/perf/Documentation/jitdump-specification.txt in Linux).

use std::fs::File;
use std::os::unix::fs::FileExt;

use gputrace_trace::capped;
use gputrace_trace::text::kernel_text;

use super::generated::Functions;

const MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// A record's kind, size and time.
const HEADER_BYTES: u64 = 16;
/// In both kinds of record, where the code's address is; and in the first, where its name is.
const ADDRESS: usize = 32;
const NAME: usize = 56;
/// The code that follows a name is not read.
const READ_BYTES: usize = NAME + 1024;
/// For the names, and as much again as a perf map would take for each record.
const MAX_BYTES: u64 = 256 << 20;

/// How far a dump has been read.
#[derive(Default)]
pub struct Jitdump {
    position: u64,
    bytes: u64,
}

fn word(record: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*record.get(at..)?.first_chunk()?))
}

impl Jitdump {
    /// Reads the records that are new and whole.
    pub fn follow(&mut self, file: &File, functions: &mut Functions) {
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        while self.bytes < MAX_BYTES && self.next(file, length, functions).is_some() {}
    }

    fn next(&mut self, file: &File, length: u64, functions: &mut Functions) -> Option<()> {
        let mut buffer = [0; READ_BYTES];
        let count = file.read_at(&mut buffer, self.position).ok()?;
        let [kind, size, header_size]: [u32; 3] = bytemuck::pod_read_unaligned(&buffer[..12]);
        let size = match self.position {
            0 => (kind == MAGIC).then_some(header_size)?,
            _ => size,
        };
        let end = self.position + u64::from(size);
        (u64::from(size) >= HEADER_BYTES && end <= length).then_some(())?;
        (self.position, self.bytes) = (end, self.bytes + 2 * HEADER_BYTES);
        let record = &buffer[..count.min(size as usize)];
        let field = |index: usize| word(record, ADDRESS + 8 * index);
        let function = || match kind {
            CODE_LOAD => Some((
                field(0)?,
                field(1)?,
                capped(&kernel_text(record.get(NAME..)?)),
            )),
            CODE_MOVE => Some((field(1)?, field(2)?, functions.find(field(0)?)?.1.clone())),
            _ => None,
        };
        if let Some((start, size, name)) = function() {
            self.bytes += name.len() as u64;
            functions.insert(start..start.saturating_add(size), (start, name));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;
    use crate::binary::memory_file;

    fn record(kind: u32, fields: &[u64], rest: &[u8]) -> Vec<u8> {
        let size = (32 + 8 * fields.len() + rest.len()) as u32;
        let header = [kind, size, 0, 0, 0, 0, 0, 0];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(fields),
            rest,
        ]
        .concat()
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_dump_reads_the_same_wherever_its_writer_paused(
            names in prop::collection::vec("[a-z][a-z :]{0,8}", 1..8),
            pause in any::<prop::sample::Index>(),
        ) {
            let mut bytes = bytemuck::cast_slice(&[MAGIC, 1, 40, 62, 0, 0, 0, 0, 0, 0]).to_vec();
            for (start, name) in (0x1000..).step_by(0x20).zip(&names) {
                bytes.extend(record(2, &[start], b"lines"));
                bytes.extend(record(CODE_LOAD, &[start, 0x10, 0], format!("{name}\0code").as_bytes()));
            }
            bytes.extend(record(CODE_MOVE, &[0x1000, 0x9000, 0x10, 0], b""));
            let (file, mut dump, mut functions) = (memory_file().unwrap(), Jitdump::default(), Functions::default());
            for length in [pause.index(bytes.len()), bytes.len()] {
                file.write_all_at(&bytes[..length], 0).unwrap();
                dump.follow(&file, &mut functions);
            }
            for (start, name) in (0x1000..).step_by(0x20).zip(&names).chain([(0x9000, &names[0])]) {
                prop_assert_eq!(functions.find(start + 0xf), Some(&(start, name.as_str().into())));
                prop_assert_eq!(functions.find(start + 0x10), None);
            }
        }
    }
}
