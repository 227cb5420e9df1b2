//! One segment's strings, frames and stacks, by id.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gputrace_proto::{self as proto, InternedData};
use prost::Message;
use rustc_hash::FxHashMap;

use super::clipped;
use crate::timeline::{Frame, Module, Stack, Symbol, Text, Unresolved};

/// The writer ends a segment at 8 MiB.
const MAX_SEGMENT_BYTES: usize = 32 << 20;
const MAX_SEGMENT_STRINGS: usize = 1 << 20;
const MAX_BUILD_ID_BYTES: usize = 256;
const MAX_STACK_FRAMES: usize = 1 << 16;

#[derive(Default)]
pub struct Interned {
    /// The writer never gives two strings the same id, whatever their tables.
    strings: FxHashMap<u64, Text>,
    build_ids: FxHashMap<u64, Vec<u8>>,
    modules: FxHashMap<u64, Arc<Module>>,
    frames: FxHashMap<u64, Arc<Frame>>,
    stacks: FxHashMap<u64, Stack>,
    bytes: usize,
}

fn look_up<T: Clone>(table: &FxHashMap<u64, T>, id: u64, what: &str) -> Result<T> {
    table
        .get(&id)
        .cloned()
        .with_context(|| format!("{what} {id} is used but not defined"))
}

impl Interned {
    pub fn text(&self, id: u64) -> Result<Text> {
        look_up(&self.strings, id, "string")
    }

    pub fn stack(&self, id: u64) -> Result<Stack> {
        look_up(&self.stacks, id, "stack")
    }

    pub fn add(&mut self, data: InternedData) -> Result<()> {
        self.charge(data.encoded_len())?;
        let tables = [
            data.event_categories,
            data.event_names,
            data.debug_annotation_names,
            data.debug_annotation_string_values,
            data.function_names,
            data.mapping_paths,
            data.source_paths,
        ];
        for string in tables.iter().flatten() {
            let text = String::from_utf8_lossy(string.text());
            self.strings.insert(string.iid(), clipped(&text).into());
        }
        ensure!(
            self.strings.len() + self.build_ids.len() <= MAX_SEGMENT_STRINGS,
            "a segment interns more than {MAX_SEGMENT_STRINGS} strings"
        );
        ensure!(
            (data.build_ids.iter()).all(|id| id.text().len() <= MAX_BUILD_ID_BYTES),
            "a build id is longer than {MAX_BUILD_ID_BYTES} bytes"
        );
        self.build_ids.extend(
            data.build_ids
                .iter()
                .map(|id| (id.iid(), id.text().to_vec())),
        );
        for mapping in data.mappings {
            let path = self.text(mapping.path_string_ids.first().copied().unwrap_or(0))?;
            let module = Module {
                path: if mapping.relative_path() {
                    path
                } else {
                    format!("/{path}").into()
                },
                build_id: look_up(&self.build_ids, mapping.build_id(), "build id")?,
            };
            // Each has its own copy of these.
            self.charge(size_of::<Module>() + module.path.len() + module.build_id.len())?;
            self.modules.insert(mapping.iid(), Arc::new(module));
        }
        for frame in data.frames {
            self.frames
                .insert(frame.iid(), Arc::new(self.frame(&frame)?));
        }
        for stack in data.callstacks {
            ensure!(
                stack.frame_ids.len() <= MAX_STACK_FRAMES,
                "a stack has more than {MAX_STACK_FRAMES} frames"
            );
            let frames = stack
                .frame_ids
                .iter()
                .map(|&id| look_up(&self.frames, id, "frame"));
            self.stacks
                .insert(stack.iid(), Stack::new(frames.collect::<Result<_>>()?));
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        ensure!(
            self.bytes <= MAX_SEGMENT_BYTES,
            "a segment interns more than {MAX_SEGMENT_BYTES} bytes"
        );
        Ok(())
    }

    fn frame(&self, frame: &proto::Frame) -> Result<Frame> {
        let symbol = match frame.unresolved {
            Some(code) => Err((Unresolved::ALL.into_iter())
                .find(|&reason| reason as u32 == code)
                .unwrap_or(Unresolved::NoSymbol)),
            None => Ok(Symbol {
                function: self.text(frame.function_name_id())?,
                source: match frame.source_path_iid {
                    Some(id) => Some((self.text(id)?, frame.line_number())),
                    None => None,
                },
                inlined: frame.inlined(),
            }),
        };
        let module = look_up(&self.modules, frame.mapping_id(), "mapping")?;
        let mut frame = Frame {
            module,
            address: frame.rel_pc(),
            symbol,
            instruction: frame.instruction,
        };
        // An older trace may hold the kernel's.
        frame.address = frame.public_address();
        Ok(frame)
    }
}
