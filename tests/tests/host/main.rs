//! End-to-end tests on this machine's own kernel, a module per subject. They trace only processes
//! that they start, and change no kernel setting.
//!
//! A test that needs root or an installed tool is marked `ignore`, and `cargo xtask test` runs it.
//! The others only read files, and run in parallel.

mod compute;
mod counters;
mod frames;
mod ftrace;
mod import;
mod judge;
mod merge;
mod probes;
mod record;
mod released;
mod report;
mod sdk;
mod stacks;
mod top;
mod vendor;
mod walks;
