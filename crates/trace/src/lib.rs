//! The trace: the typed items of a timeline, and the Perfetto format that stores them.
//!
//! The recorder writes items and the analyses read them. This crate is all that the two share,
//! and it runs on any system.

pub mod breaks;
mod demangle;
pub mod errno;
pub mod labels;
pub mod merge;
mod panics;
pub mod perfetto;
pub mod text;
mod timeline;
pub mod units;

pub use demangle::{capped, demangle, shortened};
pub use gputrace_primitives::{Nanos, Pid, Tid, Time};
pub use panics::{guarded, lock};
pub use timeline::*;
