//! What the eBPF programs and the loader share: settings go in, records and tallies come out.
#![no_std]

pub mod call;
pub mod config;
pub mod lane;
pub mod program;
pub mod python;
pub mod record;
pub mod tally;
pub mod wire;
