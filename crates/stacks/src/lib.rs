//! From registers and stack bytes to named frames. Unwinding needs the mappings of the moment, so
//! it runs in time order; naming can take seconds, so it runs apart.
//!
//! Every file read here is a traced process's to choose. `access` opens such files, and `untrusted`
//! reads them.

mod access;
mod binary;
mod code;
mod files;
mod fuse;
mod go;
mod image;
mod imports;
mod maps;
mod python;
mod ranges;
mod spaces;
mod symbols;
mod threads;
mod untrusted;
mod unwind;
mod watchers;

pub use access::descriptor_path;
pub use binary::Binary;
pub use code::{Exits, HipKernels, Return, Symbols};
pub use files::{Files, Inode};
pub use python::Python;
pub use spaces::{Backing, Mapping};
pub use symbols::{Debuginfod, LateNames, SymbolFolders, Symbolizer};
pub use threads::{live_thread, process_folder, process_folder_in};
pub use unwind::Unwinder;
pub use watchers::{Change, MappedFile};
