//! AMD's instruction-based sampling (IBS).

mod events;
mod registers;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use gputrace_trace::{Pid, Tid, Time};

use super::{Counter, Origin};
pub use registers::{Registers, Unit};

/// An event's name without `ibs.UNIT.`.
pub fn short_name(event: &str) -> &str {
    event.splitn(3, '.').last().unwrap_or(event)
}

impl Unit {
    pub const ALL: [Self; 2] = [Self::Op, Self::Fetch];

    pub fn name(self) -> &'static str {
        match self {
            Self::Op => "op",
            Self::Fetch => "fetch",
        }
    }

    pub fn counters(self) -> Vec<Counter> {
        let counter =
            |e: &events::Event| Counter::new(e.name, e.unit(), e.description, Origin::Ibs);
        self.events().iter().map(counter).collect()
    }
}

/// The start of a `PERF_RECORD_SAMPLE` with IP, TID, TIME, ID and CPU. RAW follows.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Prefix {
    ip: u64,
    pid: Pid,
    tid: Tid,
    time_ns: Time,
    id: u64,
    cpu: u32,
    reserved: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub time_ns: Time,
    pub pid: Pid,
    pub tid: Tid,
    pub registers: Registers,
}

impl Sample {
    /// Takes what follows a perf record's header.
    pub fn parse(unit: Unit, record: &[u8]) -> Result<Self> {
        let parts = || {
            let (prefix, rest) = record.split_at_checked(size_of::<Prefix>())?;
            let (size, rest) = rest.split_first_chunk()?;
            let raw = rest.get(..u32::from_le_bytes(*size) as usize)?;
            Some((bytemuck::pod_read_unaligned::<Prefix>(prefix), raw))
        };
        let (prefix, raw) = parts().context("an IBS record is cut short")?;
        Ok(Self {
            time_ns: prefix.time_ns,
            pid: prefix.pid,
            tid: prefix.tid,
            registers: Registers::parse(unit, raw)?,
        })
    }
}
