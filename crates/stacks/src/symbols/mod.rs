//! Gives frames their names, inlined callers and source lines.

mod companions;
mod debuginfod;
mod dwarf;
mod folders;
mod generated;
mod jitdump;
mod names;
mod pdb;
mod perf_map;
mod section;
mod table;

use std::sync::{Arc, Weak};

use gputrace_trace::{Frame, Item, Module, Stack, Symbol, Text, Time, Unresolved, breaks};
use rustc_hash::FxHashMap;

pub use self::companions::debug_file;
pub use self::debuginfod::Debuginfod;
pub use self::folders::SymbolFolders;
use self::generated::GeneratedNames;
pub use self::generated::{GeneratedCode, LateNames};
use self::names::Names;
use super::binary::Binary;
use super::files::{Files, Origin};
use super::unwind::{REMEMBERED_DEPTH, function_start};

/// Past these, what has been looked up is dropped and looked up again as needed.
const MAX_FRAMES: usize = 1 << 16;
const MAX_STACKS: usize = 2048;
const MAX_MODULES: usize = 512;
/// The kernel's way from a tracepoint to our programs.
const TRACING_FRAMES: [&str; 4] = ["bpf_prog_", "bpf_trace_run", "__bpf_trace_", "__traceiter_"];

/// By address, since two files may have one path and no build id.
type ModuleKey = *const Module;

enum Resolver {
    Kernel(Arc<Files>),
    /// It does not keep the file open.
    File(Weak<Binary>, Box<Names>),
    Generated(Box<GeneratedNames>),
    Missing(Unresolved),
}

pub struct Symbolizer {
    files: Arc<Files>,
    /// Each holds its module, which keeps the key from being reused.
    resolvers: FxHashMap<ModuleKey, (Arc<Module>, Resolver)>,
    frames: FxHashMap<(ModuleKey, u64), Vec<Arc<Frame>>>,
    /// By the unnamed stack's identity, which the entry keeps from being reused.
    stacks: FxHashMap<usize, (Stack, Stack)>,
}

impl Symbolizer {
    pub fn new(files: Arc<Files>) -> Self {
        Self {
            files,
            resolvers: FxHashMap::default(),
            frames: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    pub fn name_stacks(&mut self, item: &mut Item) {
        breaks::offer();
        if let Item::Sample(_) = item {
            // A sample that lands in a hook is real overhead, and stays visible.
            (item.stacks_mut()).for_each(|stack| *stack = Stack::new(self.name_frames(stack)));
        } else {
            (item.stacks_mut()).for_each(|stack| *stack = self.name_hook_stack(stack));
        }
    }

    /// The unwinder gives the very same stack for one that repeats.
    fn name_hook_stack(&mut self, stack: &Stack) -> Stack {
        let key = stack.identity();
        if let Some((_, named)) = self.stacks.get(&key) {
            return named.clone();
        }
        let mut frames = self.name_frames(stack);
        let is_tracing = |frame: &Arc<Frame>| {
            frame.is_kernel()
                && TRACING_FRAMES
                    .iter()
                    .any(|prefix| frame.name().starts_with(prefix))
        };
        if let Some(first) = frames.iter().position(is_tracing) {
            frames.truncate(first);
        }
        let named = Stack::new(frames);
        let is_final = |frame: &Arc<Frame>| &*frame.module.path != Module::GENERATED;
        if named.frames().len() <= REMEMBERED_DEPTH && stack.frames().iter().all(is_final) {
            if self.stacks.len() >= MAX_STACKS {
                self.stacks.clear();
            }
            self.stacks.insert(key, (stack.clone(), named.clone()));
        }
        named
    }

    fn name_frames(&mut self, stack: &Stack) -> Vec<Arc<Frame>> {
        let mut frames = Vec::with_capacity(stack.frames().len());
        (stack.frames().iter()).for_each(|frame| self.name(frame, &mut frames));
        frames
    }

    /// Closes the files of ended programs. Every frame up to `time` must have been named.
    pub fn close_unused(&mut self, time: Time) {
        self.files.close_unused(time);
        let before = self.resolvers.len();
        self.resolvers.retain(|_, (_, resolver)| match resolver {
            Resolver::File(binary, _) => binary.strong_count() > 0,
            Resolver::Generated(map) => Arc::strong_count(&map.code) > 1,
            Resolver::Kernel(_) | Resolver::Missing(_) => true,
        });
        if self.resolvers.len() < before {
            (self.frames).retain(|(module, _), _| self.resolvers.contains_key(module));
        }
    }

    /// Looks a last time for names of generated code. [`Files::take_late_names`] then has them.
    pub fn finish(&mut self) {
        self.resolvers
            .retain(|_, (_, resolver)| !matches!(resolver, Resolver::Generated(_)));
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
        if let Some(frames) = self.frames.get(&(key, frame.address)) {
            return named.extend_from_slice(frames);
        }
        breaks::offer();
        let open = || (frame.module.clone(), Resolver::open(&self.files, frame));
        let (_, resolver) = self.resolvers.entry(key).or_insert_with(open);
        let frames = match resolver.look_up(frame.address) {
            Ok((start, symbols)) => named_frames(frame, frame.address, start, symbols),
            Err((address, reason)) => vec![Arc::new(Frame {
                address,
                symbol: Err(reason),
                instruction: nameable(frame, frame.address),
                ..Frame::clone(frame)
            })],
        };
        named.extend_from_slice(&frames);
        // Generated code gets its name late, or another one at the same address.
        if !matches!(resolver, Resolver::Generated(_)) {
            self.frames.insert((key, frame.address), frames);
        }
    }
}

/// Only a module with an identity can be matched with names later.
fn nameable(frame: &Frame, address: u64) -> Option<u64> {
    (!frame.module.build_id.is_empty()).then_some(address)
}

/// The frames for the instruction at `address`, in a function that begins at `start`.
fn named_frames(frame: &Frame, address: u64, start: u64, symbols: Vec<Symbol>) -> Vec<Arc<Frame>> {
    let lacks_lines = matches!(symbols[..], [Symbol { source: None, .. }])
        && &*frame.module.path != Module::GENERATED;
    let named = |symbol| {
        Arc::new(Frame {
            module: frame.module.clone(),
            address: start,
            symbol: Ok(symbol),
            instruction: nameable(frame, address).filter(|_| lacks_lines),
        })
    };
    symbols.into_iter().map(named).collect()
}

fn plain(function: Text) -> Vec<Symbol> {
    vec![Symbol {
        function,
        source: None,
        inlined: false,
    }]
}

/// Puts the frames that `name` gives in place of each frame for which it gives any.
fn rename(item: &mut Item, mut name: impl FnMut(&Arc<Frame>) -> Option<Vec<Arc<Frame>>>) {
    for stack in item.stacks_mut() {
        let mut renamed: Option<Vec<_>> = None;
        for (index, frame) in stack.frames().iter().enumerate() {
            match name(frame) {
                Some(named) => {
                    (renamed.get_or_insert_with(|| stack.frames()[..index].to_vec())).extend(named)
                }
                None => renamed
                    .iter_mut()
                    .for_each(|frames| frames.push(frame.clone())),
            }
        }
        if let Some(frames) = renamed {
            *stack = Stack::new(frames);
        }
    }
}

impl Resolver {
    fn open(files: &Arc<Files>, frame: &Frame) -> Self {
        if frame.is_kernel() {
            return Self::Kernel(files.clone());
        }
        match files.origin(&frame.module) {
            Some(Origin::File(binary)) => match Names::of(&binary) {
                Some(names) => Self::File(Arc::downgrade(&binary), Box::new(names)),
                None => Self::Missing(Unresolved::NoFile),
            },
            Some(Origin::Generated(code)) => {
                Self::Generated(Box::new(GeneratedNames::new(code, files.clone())))
            }
            None if &*frame.module.path == Module::GENERATED => {
                Self::Missing(Unresolved::NoPerfMap)
            }
            None => Self::Missing(Unresolved::NoFile),
        }
    }

    /// A function's start; then it, and those inlined into it from the outermost in. Or else the
    /// address to show, which is the start of the function or mapping so that its samples add up.
    fn look_up(&mut self, address: u64) -> Result<(u64, Vec<Symbol>), (u64, Unresolved)> {
        match self {
            // An address would give away where the kernel is.
            Self::Kernel(files) => match files.kernel_name(address) {
                Some(name) => Ok((0, plain(name.into()))),
                None => Err((0, Unresolved::NoSymbol)),
            },
            Self::File(binary, names) => {
                let function = binary
                    .upgrade()
                    .and_then(|binary| function_start(&binary, address));
                names
                    .find(address, function)
                    .ok_or((function.unwrap_or(address), Unresolved::NoSymbol))
            }
            Self::Generated(map) => match map.find(address) {
                Some((start, name)) => Ok((start, plain(name))),
                None => Err((
                    map.code.mapping_start(address).unwrap_or(address),
                    Unresolved::NoPerfMap,
                )),
            },
            Self::Missing(reason) => Err((address, *reason)),
        }
    }
}
