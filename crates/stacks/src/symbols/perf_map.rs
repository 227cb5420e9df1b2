//! Names for generated code, from the `/tmp/perf-PID.map` that its process writes.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gputrace_trace::capped;

use super::generated::Functions;
use crate::untrusted::Cursor;

const MAX_MAP_BYTES: u64 = 256 << 20;

/// How far a map has been read.
#[derive(Default)]
pub struct PerfMap {
    /// Up to the end of the last whole line.
    parsed_bytes: u64,
    last_line: Vec<u8>,
}

impl PerfMap {
    /// Reads what is new. That is all of it if it was written anew, as the JVM does on each request.
    pub fn follow(&mut self, file: &File, functions: &mut Functions) {
        let mut found = vec![0; self.last_line.len()];
        let offset = self.parsed_bytes - found.len() as u64;
        if file.read_exact_at(&mut found, offset).is_err() || found != self.last_line {
            *self = Self::default();
        }
        self.read(Cursor::at(file, self.parsed_bytes), functions);
    }

    /// `rest` begins at `parsed_bytes`. A last line without its end is used, and read again next time.
    fn read(&mut self, rest: impl Read, functions: &mut Functions) {
        let mut rest = BufReader::new(rest.take(MAX_MAP_BYTES - self.parsed_bytes));
        let mut line = Vec::new();
        while let Ok(length @ 1..) = rest.read_until(b'\n', &mut line) {
            if let Some((range, name)) = parse_line(&String::from_utf8_lossy(&line)) {
                functions.insert(range.clone(), (range.start, capped(name)));
            }
            if !line.ends_with(b"\n") {
                break;
            }
            self.parsed_bytes += length as u64;
            std::mem::swap(&mut self.last_line, &mut line);
            line.clear();
        }
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(line: &str) -> Option<(Range<u64>, &str)> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = text.trim_start().split_once([' ', '\t'])?;
        let digits = digits.strip_prefix("0x").unwrap_or(digits);
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Some((start..start.checked_add(size)?, name.trim())).filter(|(_, name)| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_map_that_is_written_anew_is_read_anew() {
        let file = crate::binary::memory_file().unwrap();
        let (mut map, mut functions) = (PerfMap::default(), Functions::default());
        for text in ["10 8 old\n", "10 8 new\n20 8 more\n"] {
            file.write_all_at(text.as_bytes(), 0).unwrap();
            map.follow(&file, &mut functions);
        }
        assert_eq!(functions.find(0x10), Some(&(0x10, "new".into())));
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_map_reads_the_same_wherever_its_writer_paused(
            names in prop::collection::vec("[a-z][a-z :]{0,8}[a-z]", 1..8),
            pause in any::<prop::sample::Index>(),
            prefix in "(0x)?",
            end in "\r?\n",
        ) {
            let line = |(index, name)| format!("{prefix}{:x} {prefix}10 {name}", 0x1000 + 0x20 * index);
            let text = names.iter().enumerate().map(line).collect::<Vec<_>>().join(&end);
            let (mut map, mut functions) = (PerfMap::default(), Functions::default());
            map.read(&text.as_bytes()[..pause.index(text.len())], &mut functions);
            map.read(&text.as_bytes()[map.parsed_bytes as usize..], &mut functions);
            for (start, name) in (0x1000..).step_by(0x20).zip(&names) {
                prop_assert_eq!(functions.find(start + 0xf), Some(&(start, name.as_str().into())));
                prop_assert_eq!(functions.find(start + 0x10), None);
            }
        }
    }
}
