//! The shared memory, as `sdk/gputrace.h` lays it out: a page of control, the names, each ring's
//! positions, and the rings. Offsets are in bytes.

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};

/// Rises with any change that an older tracer would misread.
pub const VERSION: u32 = 1;
const MAGIC: [u8; 8] = *b"gputrace";
pub const PAGE: usize = 4096;
/// How many tracers can attach at once. Each has a bit in the gate and a tail in every ring.
pub const READERS: usize = 4;

pub const GATE: usize = 0;
/// The gate of a program that waits for a tracer before it records.
pub const EXPECTED: u32 = 1 << 31;
pub const EPOCH: usize = 4;
pub const SESSION: usize = 8;
pub const USE_TSC: usize = 12;
pub const HEADER: usize = 64;
pub const NAME_COUNT: usize = 128;
pub const REVISION: usize = 132;
pub const DROPPED: usize = 136;
pub const LEASES: usize = 192;

const RING_CONTROL_BYTES: usize = 128;
const TAILS: usize = 64;
const MAX_NAMES: u32 = 1 << 14;
const MAX_RINGS: u32 = 4096;
const RING_WORDS: std::ops::RangeInclusive<u32> = 1 << 11..=1 << 23;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Header {
    magic: [u8; 8],
    version: u32,
    /// As the process sees it.
    pub pid: u32,
    pub max_names: u32,
    pub rings: u32,
    pub ring_words: u32,
    unused: u32,
}

impl Header {
    pub fn check(&self, file_bytes: u64) -> Result<()> {
        ensure!(self.magic == MAGIC, "its shared memory is damaged");
        ensure!(
            self.version == VERSION,
            "its SDK has layout {} and this gputrace reads layout {VERSION}; update the older",
            self.version
        );
        ensure!(
            self.max_names <= MAX_NAMES
                && self.rings <= MAX_RINGS
                && self.ring_words.is_power_of_two()
                && RING_WORDS.contains(&self.ring_words),
            "its rings are out of bounds; use up to {MAX_RINGS} threads, and a power of two from \
             16 KiB to 64 MiB for GPUTRACE_RING_BYTES"
        );
        ensure!(self.bytes() as u64 <= file_bytes, "its rings are cut short");
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.words(self.rings as usize)
    }

    pub fn name(&self, id: usize) -> usize {
        PAGE + id * size_of::<Name>()
    }

    pub fn head(&self, ring: usize) -> usize {
        self.name(self.max_names as usize) + ring * RING_CONTROL_BYTES
    }

    pub fn tail(&self, ring: usize, reader: usize) -> usize {
        self.head(ring) + TAILS + 8 * reader
    }

    pub fn words(&self, ring: usize) -> usize {
        self.head(self.rings as usize) + ring * 8 * self.ring_words as usize
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Name {
    pub kind: u8,
    /// The bits of the tracers that have switched it off.
    pub muted: u8,
    pub flags: u8,
    read_back: u8,
    /// A scope's group, or 0 for an excluded range. A group's category.
    pub parent: u32,
    pub color: u32,
    unused: u32,
    pub value: u64,
    pub limit: i64,
    pub text: [u8; 96],
}

impl Name {
    pub const GROUP: u8 = 2;
    pub const SCOPE: u8 = 3;
    pub const COUNTER: u8 = 4;
    pub const IS_BYTES: u8 = 1;
    pub const IS_REAL: u8 = 2;
}

/// Begins each record. Numbers follow, and then text that is padded with zeros.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Record {
    /// CLOCK_BOOTTIME, or the TSC if it has [`Self::TSC`].
    pub time: u64,
    pub kind: u8,
    pub depth: u8,
    pub name: u16,
    /// How many words follow.
    pub words: u8,
    pub tid: [u8; 3],
}

impl Record {
    pub const TSC: u64 = 1 << 63;
    pub const ENTER: u8 = 1;
    pub const LEAVE: u8 = 2;
    pub const COUNT: u8 = 3;
    pub const VALUE: u8 = 4;
    pub const SPAN_BEGIN: u8 = 5;
    pub const SPAN_END: u8 = 6;
    pub const FRAME: u8 = 7;
    pub const TRIGGER: u8 = 8;
    pub const THREAD_NAME: u8 = 9;
    pub const GPU: u8 = 10;
}
