//! End-to-end tests in QEMU guests, a module per subject. One guest runs at a time.

mod counters;
mod faults;
mod gpu;
mod kfd;
mod merge;
mod page;
mod probes;
mod record;
mod rig;
mod screen;
mod top;
mod trouble;
mod why;
