//! Names from a Windows program database.

use std::fs::File;

use gputrace_trace::Symbol;
use gputrace_trace::{capped, demangle};
use pdb_addr2line::pdb::PDB;
use pdb_addr2line::{Context, ContextPdbData};

use crate::untrusted::guarded;

type Contents<'a> = Context<'a, 'static>;

self_cell::self_cell!(
    pub struct Pdb {
        owner: ContextPdbData<'static, 'static, File>,
        #[not_covariant]
        dependent: Contents,
    }
);

/// That of the program which the file describes: the GUID as PE files store it, and the age.
pub fn build_id(file: &File) -> Option<Vec<u8>> {
    guarded(|| {
        let mut pdb = PDB::open(file).ok()?;
        let information = pdb.pdb_information().ok()?;
        let age = pdb.debug_information().ok().and_then(|debug| debug.age());
        Some(
            [
                &information.guid.to_bytes_le()[..],
                &age.unwrap_or(information.age).to_le_bytes(),
            ]
            .concat(),
        )
    })
}

impl Pdb {
    pub fn open(file: File) -> Option<Self> {
        let data = ContextPdbData::try_from_pdb(PDB::open(file).ok()?).ok()?;
        Self::try_new(data, |data| data.make_context()).ok()
    }

    /// The function's start; then it, and those inlined into it from the outermost in. `function` is
    /// its start by the unwind tables.
    pub fn find(&self, address: u64, function: Option<u64>) -> Option<(u64, Vec<Symbol>)> {
        self.with_dependent(|_, context| {
            let found = context.find_frames(address.try_into().ok()?).ok()??;
            let start = u64::from(found.start_rva);
            // Without lines this may be just the nearest public symbol, which has no size.
            if found.frames.last()?.line.is_none()
                && function.is_some_and(|function| function > start)
            {
                return None;
            }
            let symbols = found.frames.iter().rev().enumerate().map(|(index, frame)| {
                Some(Symbol {
                    function: demangle(frame.function.as_ref()?),
                    source: frame.file.as_deref().map(capped).zip(frame.line),
                    inlined: index > 0,
                })
            });
            Some((start, symbols.collect::<Option<_>>()?))
        })
    }
}
