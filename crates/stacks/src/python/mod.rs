//! CPython: where an interpreter keeps its frames, and their place among the native ones.

mod frames;
mod layout;
mod lines;

use gputrace_ebpf::python::{Interpreter, Layout};
use object::{Architecture, Object, ObjectSection, ObjectSymbol};

pub use self::frames::PythonCode;
use crate::binary::Binary;
use crate::untrusted::{self, Parsed};
use crate::watchers::MappedFile;

/// `tp_basicsize`, which the stable ABI fixes.
const TYPE_BASIC_SIZE: u64 = 32;

/// A program or library that holds an interpreter. Addresses are the file's own.
pub struct Python {
    runtime: u64,
    layout: Layout,
    /// The file offset and the address of its code.
    text: (u64, u64),
}

impl Python {
    /// `None` for any other file. The error says why an interpreter cannot be read.
    pub fn of(binary: &Binary) -> Result<Option<Self>, String> {
        untrusted::parse(&binary.file, |parsed| {
            let symbol = |name: &str| {
                let mut symbols = parsed.dynamic_symbols().chain(parsed.symbols());
                let found =
                    symbols.find(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
                found.map(|symbol| symbol.address())
            };
            let Some(runtime) = parsed.section_by_name(".PyRuntime") else {
                // Searching every file's symbols would be slow.
                let is_named = binary
                    .path
                    .file_name()?
                    .to_string_lossy()
                    .contains("python");
                is_named.then(|| symbol("PyEval_EvalFrameEx"))??;
                return Some(Err(OLD.into()));
            };
            let runtime = symbol("_PyRuntime").unwrap_or(runtime.address());
            let text = parsed.section_by_name(".text")?;
            let text = (text.file_range()?.0, text.address());
            Some(layout(binary, parsed, runtime, symbol).map(|layout| Self {
                runtime,
                layout,
                text,
            }))
        })
        .transpose()
    }

    /// As a process has it, if this is the mapping of its code.
    pub fn loaded(&self, file: &MappedFile) -> Option<Interpreter> {
        let (offset, address) = self.text;
        let text = (file.range.start).checked_add(offset.checked_sub(file.offset)?)?;
        file.range.contains(&text).then(|| Interpreter {
            runtime: self.runtime.wrapping_add(text.wrapping_sub(address)),
            layout: self.layout,
        })
    }
}

const OLD: &str = "it is older than Python 3.10";

fn layout(
    binary: &Binary,
    parsed: &Parsed,
    runtime: u64,
    symbol: impl Fn(&str) -> Option<u64>,
) -> Result<Layout, String> {
    if !parsed.is_64() || parsed.architecture() != Architecture::X86_64 {
        return Err("it is not built for x86-64".into());
    }
    if let Some(table) = binary
        .read(runtime)
        .filter(|table| table.starts_with(layout::COOKIE))
    {
        return layout::published(&table);
    }
    let word = |address| binary.read(address).map(u64::from_le_bytes);
    // `Py_Version` came with 3.11, and the function with 3.10.
    let version = (symbol("Py_Version").and_then(word))
        .or_else(|| symbol("PyModule_AddObjectRef").map(|_| 0x030a_00f0))
        .ok_or(OLD)?;
    let code_size = symbol("PyCode_Type").and_then(|at| word(at.checked_add(TYPE_BASIC_SIZE)?));
    layout::built_in(version, code_size)
}
