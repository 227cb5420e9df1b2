//! From registers and stack bytes to named frames. Unwinding needs the mappings of the moment, so
//! it runs in time order; naming can take seconds, so it runs apart.

mod files;
mod image;
mod spaces;
mod symbols;
mod unwind;
mod watchers;

pub use files::{Files, Inode};
pub use spaces::Mapping;
pub use symbols::Symbolizer;
pub use unwind::Unwinder;
pub use watchers::{Change, MappedFile};
