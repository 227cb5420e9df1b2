//! A lane is one CPU's queue of [`SchedRecord`](crate::record::SchedRecord)s, in memory that the
//! loader maps. It has one writer and one reader, so a record costs no lock and no helper call.

use bytemuck::{Pod, Zeroable};

/// Counts of records since the start. Each side writes one, on a cache line of its own.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct LaneEnds {
    pub written: u64,
    pub writer_padding: [u64; 7],
    pub taken: u64,
    pub reader_padding: [u64; 7],
}
