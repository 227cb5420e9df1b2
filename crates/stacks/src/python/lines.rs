//! From an instruction's offset to its line, by a code object's `co_linetable`.

/// For 3.10: pairs of a length in bytes and a change of line (Objects/lnotab_notes.txt).
pub fn in_lines(table: &[u8], first_line: u32, offset: u32) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (first_line, 0);
    for &[length, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&change| change != NO_LINE);
        line = line.wrapping_add_signed(change.unwrap_or(0).into());
        end += u32::from(length);
        if offset < end {
            return change.map(|_| line);
        }
    }
    None
}

/// For later versions, where only the first byte of an entry has its top bit set
/// (InternalDocs/code_objects.md).
pub fn in_locations(table: &[u8], first_line: u32, offset: u32) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, units) = (entry[0] >> 3 & 15, u32::from(entry[0] & 7) + 1);
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        });
        end += 2 * units;
        if offset < end {
            return (form != NO_LOCATION).then_some(line);
        }
    }
    None
}

/// Six bits a byte, the lowest first. The lowest bit of all is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (byte, shift) in bytes.iter().zip((0..u32::BITS).step_by(6)) {
        value |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    (value >> 1) as i32 * if value & 1 == 0 { 1 } else { -1 }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Prints each function of a large module: its first line, its table, and each unit's line.
    const LISTING: &str = "
import argparse, inspect, sys
pending = [compile(inspect.getsource(argparse), '', 'exec')]
for code in pending:
    pending += filter(inspect.iscode, code.co_consts)
    lines = [line or 0 for start, end, line in code.co_lines() for _ in range(start, end, 2)]
    print(sys.version_info.minor, code.co_firstlineno, code.co_linetable.hex(), *lines)";

    #[test]
    fn every_instruction_has_the_line_that_python_gives_it() {
        let listing = Command::new("/usr/bin/python3")
            .args(["-c", LISTING])
            .output();
        let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
        assert!(listing.lines().count() > 100);
        for code in listing.lines() {
            let words = Vec::from_iter(code.split(' '));
            let line_at = if words[0] == "10" {
                in_lines
            } else {
                in_locations
            };
            let (first, table) = (words[1].parse().unwrap(), hex::decode(words[2]).unwrap());
            for (unit, line) in (0..).zip(&words[3..]) {
                let found = line_at(&table, first, 2 * unit).unwrap_or(0);
                assert_eq!(found.to_string(), *line, "unit {unit} of {code}");
            }
        }
    }
}
