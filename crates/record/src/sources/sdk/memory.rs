//! One tracer's hold on a program's shared memory. The program may write anything there at any
//! time, so every access is atomic, and every offset comes from a checked copy of the header.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use gputrace_trace::{Nanos, Time};
use memmap2::{MmapOptions, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use super::layout::{self, Header, Name, READERS};

/// A program with a full ring stops recording for a tracer that has been silent for this long.
const LEASE: Nanos = Nanos::secs(5);

pub struct Memory {
    map: MmapRaw,
    pub header: Header,
    reader: usize,
    tails: Vec<u64>,
    /// Its lock on byte `reader` is what makes that place ours, until we exit or are killed.
    _file: File,
}

impl Memory {
    /// Changes nothing that the program sees until [`Self::join`].
    pub fn map(file: File) -> Result<Self> {
        // Reading a mapping beyond its file's end, or a huge page that is not there, is SIGBUS.
        let seals = SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS).unwrap_or(0));
        ensure!(
            seals.contains(SealFlag::F_SEAL_SHRINK)
                && fstatfs(&file)?.filesystem_type() == TMPFS_MAGIC,
            "its shared memory is not sealed against shrinking, as the SDK's is"
        );
        let mut header = Header::zeroed();
        file.read_exact_at(bytemuck::bytes_of_mut(&mut header), layout::HEADER as u64)
            .context("its rings are cut short")?;
        header.check(file.metadata()?.len())?;
        let is_ours = |&reader: &usize| {
            let byte = libc::flock {
                l_type: libc::F_WRLCK as i16,
                l_whence: libc::SEEK_SET as i16,
                l_start: reader as i64,
                l_len: 1,
                l_pid: 0,
            };
            fcntl(&file, FcntlArg::F_OFD_SETLK(&byte)).is_ok()
        };
        let reader = ((0..READERS).find(is_ours))
            .with_context(|| format!("{READERS} other tracers are attached to it; end one"))?;
        Ok(Self {
            map: MmapOptions::new().len(header.bytes()).map_raw(&file)?,
            header,
            reader,
            tails: vec![0; header.rings as usize],
            _file: file,
        })
    }

    fn at<Atomic>(&self, offset: usize) -> &Atomic {
        assert!(offset.is_multiple_of(size_of::<Atomic>()) && offset < self.map.len());
        // SAFETY: the place is aligned, and in a mapping that cannot shrink. Callers ask only for
        // atomic integers, for which any bits and any other writer are valid.
        unsafe { &*self.map.as_ptr().add(offset).cast() }
    }

    pub fn u32(&self, offset: usize) -> &AtomicU32 {
        self.at(offset)
    }

    pub fn u64(&self, offset: usize) -> &AtomicU64 {
        self.at(offset)
    }

    fn bit(&self) -> u32 {
        1 << self.reader
    }

    pub fn has_joined(&self) -> bool {
        self.u32(layout::GATE).load(Acquire) & self.bit() != 0
    }

    /// The program records from now on.
    pub fn join(&mut self, use_tsc: bool, now: Time) {
        self.leave();
        for ring in 0..self.tails.len() {
            self.set_tail(ring, self.u64(self.header.head(ring)).load(Acquire));
        }
        self.renew(now);
        self.u32(layout::USE_TSC).store(use_tsc.into(), Release);
        let epoch = self.u32(layout::EPOCH);
        if self.u32(layout::GATE).load(Acquire) & ((1 << READERS) - 1) == 0 {
            (self.u32(layout::SESSION)).store(epoch.load(Acquire).wrapping_add(1), Release);
        }
        epoch.fetch_add(1, AcqRel);
        self.u32(layout::GATE).fetch_or(self.bit(), AcqRel);
    }

    pub fn leave(&self) {
        self.u32(layout::GATE).fetch_and(!self.bit(), AcqRel);
    }

    pub fn renew(&self, now: Time) {
        (self.u64(layout::LEASES + 8 * self.reader)).store((now + LEASE).0, Release);
    }

    pub fn name(&self, id: usize) -> Name {
        let word = |index| self.u64(self.header.name(id) + 8 * index).load(Relaxed);
        bytemuck::cast(std::array::from_fn::<u64, { size_of::<Name>() / 8 }, _>(
            word,
        ))
    }

    pub fn mute(&self, id: usize, muted: bool) {
        let bit = u64::from(self.bit()) << (8 * offset_of!(Name, muted));
        match muted {
            true => self.u64(self.header.name(id)).fetch_or(bit, AcqRel),
            false => self.u64(self.header.name(id)).fetch_and(!bit, AcqRel),
        };
    }

    /// Empties a ring into `words`. Returns false if its position makes no sense.
    pub fn take(&mut self, ring: usize, words: &mut Vec<u64>) -> bool {
        words.clear();
        let (tail, size) = (self.tails[ring], u64::from(self.header.ring_words));
        let unread = || (self.u64(self.header.head(ring)).load(Acquire)).wrapping_sub(tail);
        let count = unread();
        if count == 0 {
            return true;
        }
        if count <= size {
            let place =
                |index| self.header.words(ring) + 8 * (tail.wrapping_add(index) % size) as usize;
            words.extend((0..count).map(|index| self.u64(place(index)).load(Acquire)));
        }
        // A writer that had not yet seen us join may have gone round meanwhile.
        let is_whole = count <= size && unread() <= size;
        if !is_whole {
            words.clear();
        }
        self.set_tail(ring, tail.wrapping_add(count));
        is_whole
    }

    fn set_tail(&mut self, ring: usize, tail: u64) {
        self.tails[ring] = tail;
        (self.u64(self.header.tail(ring, self.reader))).store(tail, Release);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.leave();
    }
}
