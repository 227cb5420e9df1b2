//! Everything that is known about one program's functions, from however many files.

use std::fs::File;
use std::sync::Arc;

use gputrace_trace::Symbol;
use gputrace_trace::demangle;

use super::companions;
use super::dwarf::{self, Dwarf};
use super::pdb::Pdb;
use super::table::Table;
use crate::binary::Binary;
use crate::go::GoTable;
use crate::untrusted::{self, guarded};

#[derive(Default)]
pub struct Names {
    table: Table,
    dwarf: Option<Dwarf>,
    pdb: Option<Pdb>,
    go: Option<Arc<GoTable>>,
}

impl Names {
    /// `None` if the file has been written over.
    pub fn of(binary: &Binary) -> Option<Self> {
        let mut names = Self {
            go: binary.image().ok().and_then(|image| image.go.clone()),
            ..Self::default()
        };
        let own = (binary.file.try_clone().ok()?, binary.path.clone());
        for (file, path) in [own].into_iter().chain(companions::debug_file(binary)) {
            names.add(file, |file| {
                companions::shared_file(binary.rights.as_ref()?, file, &path)
            });
        }
        binary.is_unchanged().then_some(names)
    }

    /// Adds an ELF file, a PE file or a PDB. `shared` finds what dwz took out of it.
    pub fn add(&mut self, file: File, shared: impl FnOnce(&File) -> Option<File>) {
        let has_dwarf = untrusted::parse(&file, |parsed| {
            self.table.add_file(parsed);
            Some(dwarf::is_in(parsed))
        });
        match has_dwarf {
            Some(true) if self.dwarf.is_none() => {
                let shared = guarded(|| shared(&file));
                self.dwarf = guarded(|| Dwarf::open(file, shared))
            }
            None if self.pdb.is_none() => self.pdb = guarded(|| Pdb::open(file)),
            _ => {}
        }
    }

    /// The function's start; then it, and those inlined into it from the outermost in. `function` is
    /// its start by the unwind tables.
    pub fn find(&self, address: u64, function: Option<u64>) -> Option<(u64, Vec<Symbol>)> {
        if let Some(found) = guarded(|| self.pdb.as_ref()?.find(address, function)) {
            return Some(found);
        }
        let described = guarded(|| self.dwarf.as_ref()?.find(address));
        if described.is_none()
            && let Some((start, symbol)) = guarded(|| self.go.as_ref()?.find(address))
        {
            return Some((start, vec![symbol]));
        }
        let Some((start, name)) = guarded(|| self.table.find(address, function)) else {
            let (start, symbols) =
                described.filter(|(_, symbols)| !symbols[0].function.is_empty())?;
            return Some((start.or(function).unwrap_or(address), symbols));
        };
        // The table has the public name, and a C++ function's scope, where DWARF may not.
        let function = guarded(|| Some(demangle(&String::from_utf8_lossy(name))))?;
        let mut symbols = described.map(|(_, symbols)| symbols).unwrap_or_default();
        match symbols.first_mut() {
            Some(outer) => outer.function = function,
            None => symbols.push(Symbol {
                function,
                source: None,
                inlined: false,
            }),
        }
        Some((start, symbols))
    }
}
