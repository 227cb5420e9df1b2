//! The command line.

pub mod counters;
