//! Call stacks. They are shared and hashed once, as most samples repeat an earlier stack.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHasher;

use super::Text;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: Text,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
}

impl Module {
    pub const KERNEL: &str = "[kernel]";
    /// Code that a process made as it ran. In place of a build id it has that process's identity.
    pub const GENERATED: &str = "[anonymous]";
    /// The module of frames that are remarks, such as where a stack was cut.
    pub const REMARK: &str = "[gputrace]";

    pub fn pseudo(name: &str) -> Arc<Self> {
        Arc::new(Self {
            path: name.into(),
            build_id: Vec::new(),
        })
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub function: Text,
    /// Source file and line.
    pub source: Option<(Text, u32)>,
    /// Inlined into the frame before it.
    pub inlined: bool,
}

/// Why a frame has no name. The numbers are stored in traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unresolved {
    NoSymbol = 1,
    NoFile = 2,
    NoMapping = 3,
    NoPerfMap = 4,
    NotLookedUp = 5,
}

impl Unresolved {
    pub const ALL: [Self; 5] = [
        Self::NoSymbol,
        Self::NoFile,
        Self::NoMapping,
        Self::NoPerfMap,
        Self::NotLookedUp,
    ];

    pub fn reason(self) -> &'static str {
        match self {
            Self::NoSymbol => "no symbol in the file",
            Self::NoFile => "file not readable",
            Self::NoMapping => "address not mapped",
            Self::NoPerfMap => "generated code without a perf map entry",
            Self::NotLookedUp => "symbol look-up fell behind",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub module: Arc<Module>,
    /// An address as the file's symbols give them (for a PE file, relative to its base): inside the
    /// instruction at first, and the function's first once that is known, with or without a name.
    /// For a file that could not be read, a file offset.
    pub address: u64,
    pub symbol: Result<Symbol, Unresolved>,
    /// The address inside the instruction, for as long as a debug file could say more about it.
    pub instruction: Option<u64>,
}

impl Frame {
    /// A frame that has a name and no address, such as an interpreted function's.
    pub fn named(module: Arc<Module>, function: Text, source: Option<(Text, u32)>) -> Self {
        let symbol = Symbol {
            function,
            source,
            inlined: false,
        };
        Self {
            module,
            address: 0,
            symbol: Ok(symbol),
            instruction: None,
        }
    }

    pub fn remark(text: &str) -> Self {
        static MODULE: LazyLock<Arc<Module>> = LazyLock::new(|| Module::pseudo(Module::REMARK));
        Self::named(MODULE.clone(), text.into(), None)
    }

    /// Its source file and line.
    pub fn source(&self) -> Option<(&str, u32)> {
        let (file, line) = self.symbol.as_ref().ok()?.source.as_ref()?;
        Some((file, *line))
    }

    /// The function, or else module and offset.
    pub fn name(&self) -> Cow<'_, str> {
        match &self.symbol {
            Ok(symbol) => Cow::Borrowed(&symbol.function),
            Err(_) => Cow::Owned(format!(
                "{}+{:#x}",
                self.module.file_name(),
                self.public_address()
            )),
        }
    }

    /// The address for every output. One in the kernel's half is zero, as it would give away where
    /// the kernel was loaded.
    pub fn public_address(&self) -> u64 {
        if self.address.cast_signed() < 0 {
            0
        } else {
            self.address
        }
    }

    pub fn is_kernel(&self) -> bool {
        &*self.module.path == Module::KERNEL
    }

    /// Whether it is a function that an interpreter ran, whose module is its source file.
    pub fn is_interpreted(&self) -> bool {
        matches!(&self.symbol, Ok(Symbol { source: Some((file, _)), .. }) if *file == self.module.path)
    }
}

/// How many frames of each file lack a name that its debug file would give.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnnamedFiles(pub BTreeMap<Text, u64>);

impl UnnamedFiles {
    const MAX_FILES: usize = 1024;
    const SHOWN: usize = 3;
    /// Fewer are not worth a word. The dynamic linker's entry alone gives some.
    const NOTABLE_FRAMES: u64 = 20;

    pub fn count(&mut self, frame: &Frame, uses: u64) {
        let path = &frame.module.path;
        if frame.symbol.is_ok() || !path.starts_with('/') {
            return;
        }
        if let Some(count) = self.0.get_mut(path) {
            *count += uses;
        } else if self.0.len() < Self::MAX_FILES {
            self.0.insert(path.clone(), uses);
        }
    }

    /// The few that lack most.
    pub fn most(&self) -> impl Iterator<Item = (&Text, u64)> {
        let mut files = Vec::from_iter(self.0.iter().map(|(path, &count)| (path, count)));
        files.retain(|&(_, count)| count >= Self::NOTABLE_FRAMES);
        files.sort_by_key(|&(_, count)| Reverse(count));
        files.into_iter().take(Self::SHOWN)
    }

    /// The files that matter most, and how to get their names.
    pub fn advice(&self) -> Option<String> {
        let shown = self
            .most()
            .map(|(path, count)| format!("{} ({count})", path.rsplit('/').next().unwrap_or(path)));
        let shown = Vec::from_iter(shown).join(", ");
        (!shown.is_empty()).then(|| {
            format!("names are missed most in {shown}; `gputrace symbolize` adds them, with --debuginfod or --symbols DIR")
        })
    }
}

/// Frames from the root to the leaf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack(Arc<Hashed>);

#[derive(Debug, PartialEq, Eq)]
struct Hashed {
    hash: u64,
    frames: Vec<Arc<Frame>>,
}

impl Stack {
    pub fn new(frames: Vec<Arc<Frame>>) -> Self {
        let mut hasher = FxHasher::default();
        // A file's path and a source's are long, and seldom all that tells two frames apart.
        for frame in &frames {
            (frame.address, frame.instruction).hash(&mut hasher);
            if let Ok(symbol) = &frame.symbol {
                let line = symbol.source.as_ref().map(|source| source.1);
                (&symbol.function, line).hash(&mut hasher);
            }
        }
        Self(Arc::new(Hashed {
            hash: hasher.finish(),
            frames,
        }))
    }

    pub fn frames(&self) -> &[Arc<Frame>] {
        &self.0.frames
    }

    /// The same for its clones, and for no other stack while one of them lives.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}
