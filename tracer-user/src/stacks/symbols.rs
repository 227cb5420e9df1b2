//! Gives frames their names, inlined callers and source lines.

use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input};
use rustc_hash::FxHashMap;

use super::files::{Binary, Files};
use crate::kernel::Kallsyms;
use crate::timeline::{Frame, Item, Module, Stack, Symbol, Unresolved};

/// Past these, what has been looked up is dropped and looked up again as needed.
const MAX_FRAMES: usize = 1 << 16;
const MAX_MODULES: usize = 256;
/// The kernel's way from a tracepoint to our programs.
const TRACING_FRAMES: [&str; 4] = ["bpf_prog_", "bpf_trace_run", "__bpf_trace_", "__traceiter_"];

/// By address, since two files may have one path and no build id.
type ModuleKey = *const Module;

struct Resolver {
    /// Keeps the key from being reused.
    _module: Arc<Module>,
    binary: Option<Arc<Binary>>,
    symbolizer: blazesym::symbolize::Symbolizer,
}

pub struct Symbolizer {
    files: Arc<Files>,
    resolvers: FxHashMap<ModuleKey, Resolver>,
    frames: FxHashMap<(ModuleKey, u64), Vec<Arc<Frame>>>,
}

impl Symbolizer {
    pub fn new(files: Arc<Files>) -> Self {
        Self {
            files,
            resolvers: FxHashMap::default(),
            frames: FxHashMap::default(),
        }
    }

    pub fn name_stacks(&mut self, item: &mut Item) {
        // A sample that lands in a hook is real overhead, and stays visible.
        let is_sample = matches!(item, Item::Sample(_));
        for stack in item.stacks_mut() {
            let mut frames = Vec::with_capacity(stack.frames().len());
            stack
                .frames()
                .iter()
                .for_each(|frame| self.name(frame, &mut frames));
            let is_tracing = |frame: &Arc<Frame>| {
                frame.is_kernel()
                    && TRACING_FRAMES
                        .iter()
                        .any(|prefix| frame.name().starts_with(prefix))
            };
            if let Some(first) = frames
                .iter()
                .position(|frame| !is_sample && is_tracing(frame))
            {
                frames.truncate(first);
            }
            *stack = Stack::new(frames);
        }
    }

    fn name(&mut self, frame: &Arc<Frame>, named: &mut Vec<Arc<Frame>>) {
        if frame.symbol != Err(Unresolved::NotLookedUp) {
            return named.push(frame.clone());
        }
        if self.resolvers.len() > MAX_MODULES {
            self.resolvers.clear();
            self.frames.clear();
        } else if self.frames.len() > MAX_FRAMES {
            self.frames.clear();
        }
        let key = Arc::as_ptr(&frame.module);
        named.extend_from_slice(self.frames.entry((key, frame.address)).or_insert_with(|| {
            let resolver = self.resolvers.entry(key).or_insert_with(|| Resolver {
                _module: frame.module.clone(),
                binary: self.files.of_module(&frame.module),
                symbolizer: blazesym::symbolize::Symbolizer::builder()
                    .enable_auto_reload(false)
                    .build(),
            });
            let found = if frame.is_kernel() {
                in_kernel(frame.address)
            } else {
                resolver.look_up(frame.address)
            };
            let with = |address, symbol| {
                Arc::new(Frame {
                    module: frame.module.clone(),
                    address,
                    symbol,
                })
            };
            match found {
                Ok((start, symbols)) => symbols
                    .into_iter()
                    .map(|symbol| with(start, Ok(symbol)))
                    .collect(),
                // An address would give away where the kernel is.
                Err(reason) => vec![with(
                    if frame.is_kernel() { 0 } else { frame.address },
                    Err(reason),
                )],
            }
        }));
    }
}

/// A function's first address; then it, and the functions inlined into it from the outermost in.
type Found = Result<(u64, Vec<Symbol>), Unresolved>;

fn in_kernel(address: u64) -> Found {
    let function = Kallsyms::get()
        .name_at(address)
        .ok_or(Unresolved::NoSymbol)?
        .into();
    Ok((
        0,
        vec![Symbol {
            function,
            source: None,
            inlined: false,
        }],
    ))
}

impl Resolver {
    fn look_up(&self, address: u64) -> Found {
        let binary = self.binary.as_ref().ok_or(Unresolved::NoFile)?;
        let source = Source::Elf(Elf::new(binary.open_path()));
        let found = self
            .symbolizer
            .symbolize_single(&source, Input::VirtOffset(address));
        let found = found
            .map_err(|_| Unresolved::NoFile)?
            .into_sym()
            .ok_or(Unresolved::NoSymbol)?;
        let symbol = |name: &str, code: Option<&CodeInfo>, inlined| Symbol {
            function: name.into(),
            source: code
                .and_then(|code| Some((code.to_path().to_string_lossy().into(), code.line?))),
            inlined,
        };
        let outer = symbol(&found.name, found.code_info.as_deref(), false);
        let inlined = found
            .inlined
            .iter()
            .map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref(), true));
        Ok((found.addr, [outer].into_iter().chain(inlined).collect()))
    }
}
