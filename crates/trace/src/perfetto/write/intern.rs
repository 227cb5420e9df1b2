//! Gives each string, frame and stack an id, and writes it once per segment.

use std::fmt::Write;
use std::sync::Arc;

use gputrace_proto::{self as proto, InternedData, InternedString};
use rustc_hash::FxHashMap;

use crate::timeline::{Frame, Module, Stack};

#[derive(Clone, Copy)]
pub enum Table {
    Category,
    EventName,
    ArgumentName,
    ArgumentValue,
    Function,
    BuildId,
    PathPart,
    SourcePath,
}

const TABLES: usize = Table::SourcePath as usize + 1;
/// Roughly what a map entry costs beyond its text.
const ENTRY_BYTES: usize = 48;

struct InternedStack {
    id: u64,
    has_text: bool,
}

#[derive(Default)]
pub struct Interner {
    strings: [FxHashMap<Box<[u8]>, u64>; TABLES],
    modules: FxHashMap<Arc<Module>, u64>,
    frames: FxHashMap<Arc<Frame>, u64>,
    stacks: FxHashMap<Stack, InternedStack>,
    /// One counter serves every table, so a stack's text can have the id of its callstack.
    last_id: u64,
    bytes: usize,
    new: Option<InternedData>,
}

impl Interner {
    pub fn take_new(&mut self) -> Option<InternedData> {
        self.new.take()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn string(&mut self, table: Table, text: impl AsRef<[u8]>) -> u64 {
        let text = text.as_ref();
        if let Some(&id) = self.strings[table as usize].get(text) {
            return id;
        }
        let id = self.next_id();
        self.strings[table as usize].insert(text.into(), id);
        self.define_string(table, id, text.into());
        id
    }

    pub fn callstack(&mut self, stack: &Stack) -> u64 {
        if let Some(interned) = self.stacks.get(stack) {
            return interned.id;
        }
        let frame_ids: Vec<u64> = stack
            .frames()
            .iter()
            .map(|frame| self.frame(frame))
            .collect();
        self.bytes += size_of_val(&frame_ids[..]);
        let id = self.next_id();
        self.stacks.insert(
            stack.clone(),
            InternedStack {
                id,
                has_text: false,
            },
        );
        self.new_data().callstacks.push(proto::Callstack {
            iid: Some(id),
            frame_ids,
        });
        id
    }

    /// An argument value for people to read, leaf first. The callstack of the same id has the rest.
    pub fn stack_text(&mut self, stack: &Stack) -> u64 {
        let id = self.callstack(stack);
        if let Some(interned) = self
            .stacks
            .get_mut(stack)
            .filter(|interned| !interned.has_text)
        {
            interned.has_text = true;
            let mut text = String::new();
            for frame in stack.frames().iter().rev() {
                text += &frame.name();
                if let Some((path, line)) = frame.source() {
                    let file = path.rsplit('/').next().unwrap_or(path);
                    let _ = write!(text, " ({file}:{line})");
                }
                text.push('\n');
            }
            text.pop();
            self.define_string(Table::ArgumentValue, id, text.into_bytes());
        }
        id
    }

    fn frame(&mut self, frame: &Arc<Frame>) -> u64 {
        if let Some(&id) = self.frames.get(frame) {
            return id;
        }
        let id = self.next_id();
        let symbol = frame.symbol.as_ref().ok();
        let source = frame.source();
        let interned = proto::Frame {
            iid: Some(id),
            function_name_id: Some(self.string(Table::Function, &*frame.name())),
            mapping_id: Some(self.module(&frame.module)),
            rel_pc: Some(frame.public_address()),
            source_path_iid: source.map(|(file, _)| self.string(Table::SourcePath, file)),
            line_number: source.map(|(_, line)| line),
            inlined: symbol.is_some_and(|symbol| symbol.inlined).then_some(true),
            unresolved: frame.symbol.as_ref().err().map(|&reason| reason as u32),
            instruction: frame.instruction,
        };
        self.frames.insert(frame.clone(), id);
        self.new_data().frames.push(interned);
        id
    }

    fn module(&mut self, module: &Arc<Module>) -> u64 {
        if let Some(&id) = self.modules.get(module) {
            return id;
        }
        let id = self.next_id();
        // Perfetto puts a slash before each part.
        let path = module.path.strip_prefix('/').unwrap_or(&module.path);
        let interned = proto::Mapping {
            iid: Some(id),
            build_id: Some(self.string(Table::BuildId, &module.build_id)),
            path_string_ids: vec![self.string(Table::PathPart, path)],
            relative_path: (path.len() == module.path.len()).then_some(true),
        };
        self.modules.insert(module.clone(), id);
        self.new_data().mappings.push(interned);
        id
    }

    fn define_string(&mut self, table: Table, id: u64, text: Vec<u8>) {
        self.bytes += text.len();
        let data = self.new_data();
        let list = match table {
            Table::Category => &mut data.event_categories,
            Table::EventName => &mut data.event_names,
            Table::ArgumentName => &mut data.debug_annotation_names,
            Table::ArgumentValue => &mut data.debug_annotation_string_values,
            Table::Function => &mut data.function_names,
            Table::BuildId => &mut data.build_ids,
            Table::PathPart => &mut data.mapping_paths,
            Table::SourcePath => &mut data.source_paths,
        };
        list.push(InternedString {
            iid: Some(id),
            text: Some(text),
        });
    }

    fn new_data(&mut self) -> &mut InternedData {
        self.new.get_or_insert_default()
    }

    fn next_id(&mut self) -> u64 {
        self.bytes += ENTRY_BYTES;
        self.last_id += 1;
        self.last_id
    }
}
