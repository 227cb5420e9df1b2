//! Reads the entries that come with a stack, and puts their frames in place of the interpreter's.

use std::sync::Arc;

use gputrace_ebpf::python::{DESCRIBE_EVERY, Entry, entry};
use gputrace_ebpf::record::StackRecord;
use gputrace_trace::{Frame, Module, Pid, Text, Time};
use rustc_hash::FxHashMap;

use super::lines;
use crate::unwind::{Cut, Walked};

/// Past this, code that has not been described lately is forgotten, and if that does not help, all.
const MAX_BYTES: usize = 32 << 20;
/// Roughly what a code object or a frame costs beyond its text.
const ITEM_BYTES: usize = 160;
const UNREADABLE: &str = "[unreadable Python function]";

struct Code {
    name: Text,
    module: Arc<Module>,
    /// Its kind of entry, the first line and the bytes.
    table: (u32, u32, Vec<u8>),
    described_at: Time,
    /// By the instruction's offset.
    frames: FxHashMap<u32, Arc<Frame>>,
}

/// The code that the programs have described, by process and key.
#[derive(Default)]
pub struct PythonCode {
    known: FxHashMap<(Pid, u64), Code>,
    bytes: usize,
}

#[derive(Default)]
struct Description {
    name: Option<Text>,
    file: Option<Text>,
    table: (u32, u32, Vec<u8>),
}

/// A Python stack, leaf first.
#[derive(Default)]
struct Calls {
    frames: Vec<Arc<Frame>>,
    /// For each native call that runs some, an address in its frame, and how many it and the calls
    /// before it run.
    calls: Vec<(u64, usize)>,
    is_too_deep: bool,
}

impl PythonCode {
    /// The stack with its Python frames, leaf first, as is `native`.
    pub fn merge(
        &mut self,
        record: &StackRecord,
        entries: &[u8],
        native: &[Walked<Arc<Frame>>],
        cut: &mut Option<Cut>,
    ) -> Vec<Arc<Frame>> {
        let python = self.read(record, entries);
        let (mut merged, mut calls, mut placed) = (Vec::new(), &python.calls[..], 0);
        let mut was_interpreter = false;
        for (index, Walked { frame, sp }) in native.iter().enumerate() {
            let extent = *sp..native.get(index + 1).map_or(0, |caller| caller.sp);
            let call =
                (calls.iter()).rposition(|(address, _)| *sp != 0 && extent.contains(address));
            if let Some(call) = call {
                let run = calls[call].1;
                merged.extend_from_slice(&python.frames[placed..run]);
                (calls, placed) = (&calls[call + 1..], run);
                if python.is_too_deep && calls.is_empty() {
                    *cut = Some(Cut::TooDeep);
                    break;
                }
            // `python -X perf` enters the interpreter through a trampoline for each function.
            } else if !(was_interpreter && &*frame.module.path == Module::GENERATED) {
                merged.push(frame.clone());
            }
            was_interpreter = call.is_some();
        }
        // The rest are run by the native frames that are missing.
        if cut.is_some() {
            merged.extend_from_slice(&python.frames[placed..]);
        }
        merged
    }

    fn read(&mut self, record: &StackRecord, mut entries: &[u8]) -> Calls {
        self.make_room(record.header.time);
        let (mut python, mut description) = (Calls::default(), Description::default());
        while let Some(bytes) = entries.split_off(..size_of::<Entry>()) {
            let Entry {
                kind,
                number,
                value,
            } = bytemuck::pod_read_unaligned(bytes);
            let mut content = || entries.split_off(..number as usize).unwrap_or_default();
            match kind {
                entry::NAME => description.name = text(content(), value),
                entry::FILE => description.file = text(content(), value),
                entry::LOCATIONS | entry::LINES => {
                    description.table = (kind, value as u32, content().to_vec())
                }
                entry::FRAME => {
                    let key = (record.pid, value);
                    self.describe(key, record.header.time, std::mem::take(&mut description));
                    python.frames.extend(self.frame(key, number));
                }
                entry::CALL if python.frames.len() > python.calls.last().map_or(0, |c| c.1) => {
                    python.calls.push((value, python.frames.len()))
                }
                entry::TOO_DEEP => python.is_too_deep = true,
                _ => {}
            }
        }
        python
    }

    fn describe(&mut self, key: (Pid, u64), time: Time, description: Description) {
        let (Some(name), Some(file)) = (description.name, description.file) else {
            return;
        };
        let code = Code {
            name,
            module: Module::pseudo(&file),
            table: description.table,
            described_at: time,
            frames: FxHashMap::default(),
        };
        self.bytes += code.bytes();
        self.bytes -= self.known.insert(key, code).map_or(0, |old| old.bytes());
    }

    fn frame(&mut self, key: (Pid, u64), offset: u32) -> Option<Arc<Frame>> {
        let Some(code) = self.known.get_mut(&key) else {
            return Some(Arc::new(Frame::remark(UNREADABLE)));
        };
        // `_Py_InitCleanup`, which checks what a constructor returned, is no function of the program's.
        if &*code.module.path == "__init__" {
            return None;
        }
        let frame = code.frames.entry(offset).or_insert_with(|| {
            let (kind, first_line, table) = &code.table;
            let line = match *kind {
                // It has not begun.
                _ if offset.cast_signed() < 0 => Some(*first_line),
                entry::LINES => lines::in_lines(table, *first_line, offset),
                _ => lines::in_locations(table, *first_line, offset),
            };
            self.bytes += ITEM_BYTES;
            let source = Some((code.module.path.clone(), line.unwrap_or(0)));
            Arc::new(Frame::named(code.module.clone(), code.name.clone(), source))
        });
        Some(frame.clone())
    }

    fn make_room(&mut self, time: Time) {
        if self.bytes > MAX_BYTES {
            (self.known).retain(|_, code| code.described_at + DESCRIBE_EVERY >= time);
            self.bytes = self.known.values().map(Code::bytes).sum();
            if self.bytes > MAX_BYTES * 3 / 4 {
                *self = Self::default();
            }
        }
    }
}

impl Code {
    fn bytes(&self) -> usize {
        let text = self.name.len() + self.module.path.len() + self.table.2.len();
        text + ITEM_BYTES * (1 + self.frames.len())
    }
}

/// Python stores a string as code points of one size.
fn text(bytes: &[u8], size: u64) -> Option<Text> {
    let point = |bytes: &[u8]| {
        bytes
            .iter()
            .rfold(0, |point, &byte| point << 8 | u32::from(byte))
    };
    let letter = |bytes| char::from_u32(point(bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
    matches!(size, 1 | 2 | 4)
        .then(|| String::from_iter(bytes.chunks_exact(size as usize).map(letter)).into())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    fn put(entries: &mut Vec<u8>, kind: u32, value: u64, content: &str) {
        let number = content.len() as u32;
        entries.extend(bytemuck::bytes_of(&Entry {
            kind,
            number,
            value,
        }));
        entries.extend(content.bytes());
    }

    proptest! {
        #![proptest_config(seeded(256))]

        /// Each native frame runs so many Python functions, and only some are unwound.
        #[test]
        fn python_frames_take_the_place_of_the_calls_that_run_them(
            runs in prop::collection::vec(0..3usize, 1..10),
            unwound in 1..12usize,
        ) {
            let (mut entries, mut native, mut expected) = (Vec::new(), Vec::new(), Vec::new());
            for (depth, &count) in runs.iter().chain(&[0]).enumerate() {
                let (sp, name) = (100 * (depth as u64 + 1), format!("native {depth}"));
                // Where the outermost frame ends is not known, so nor is what it runs.
                if depth < unwound && (count == 0 || depth + 1 == unwound) {
                    expected.push(name.clone());
                }
                native.push(Walked { frame: Arc::new(Frame::remark(&name)), sp });
                for index in 0..count {
                    expected.push(format!("python {depth}.{index}"));
                    put(&mut entries, entry::NAME, 1, expected.last().unwrap());
                    put(&mut entries, entry::FILE, 1, "a.py");
                    put(&mut entries, entry::FRAME, sp + index as u64, "");
                }
                put(&mut entries, entry::CALL, sp + 40, "");
            }
            let mut cut = (unwound < native.len()).then_some(Cut::CopyEnded);
            native.truncate(unwound);
            let merged = PythonCode::default().merge(&StackRecord::zeroed(), &entries, &native, &mut cut);
            prop_assert_eq!(Vec::from_iter(merged.iter().map(|frame| frame.name())), expected);
        }
    }
}
