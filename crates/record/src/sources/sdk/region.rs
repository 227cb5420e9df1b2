//! One copy of the SDK in one process, from attaching to it until it is gone.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::atomic::Ordering::Acquire;

use anyhow::Result;
use gputrace_correlate::scopes::{Batch, SdkEvent};
use gputrace_stacks::process_folder;
use gputrace_trace::{Loss, LossClass, Nanos, Pid, ThreadId, Tid, Time};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustc_hash::FxHashMap;

use super::{Switches, clock::Clock, layout, memory::Memory, names::Entry, parse::Parser};
use crate::event::Event;

/// Counters are read this often while the program does not sample them itself.
const POLL: Nanos = Nanos::millis(100);
/// The SDK has no more.
const MAX_COUNTERS: usize = 1024;

pub struct Region {
    pub pid: Pid,
    pub inode: u64,
    memory: Memory,
    /// Readable once the process has ended.
    process: OwnedFd,
    /// For a process in another pid namespace: its threads' ids there and here.
    tids: Option<FxHashMap<Tid, Tid>>,
    names: Vec<Entry>,
    /// Of the program's names and of our switches, when `names` was made.
    revisions: (u32, u64),
    dropped: u64,
    lost: u64,
    sampled_at: Time,
    drained_at: Time,
    /// The time of the latest record.
    heard_at: Time,
}

impl Region {
    /// Gives `None` if the mapping has gone, or is a parent's that a child has yet to replace.
    pub fn open(pid: Pid, range: &Range<u64>, known: &[Region]) -> Result<Option<Self>> {
        let link = process_folder(pid).join(format!("map_files/{:x}-{:x}", range.start, range.end));
        // SAFETY: the call takes no pointer.
        let process = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
        // SAFETY: the descriptor is new, so it is no one else's.
        let process = (process >= 0).then(|| unsafe { OwnedFd::from_raw_fd(process as i32) });
        // Opening a device has effects, so the file is looked at through a handle first.
        let mut options = File::options();
        let handle = match options.read(true).custom_flags(libc::O_PATH).open(link) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Err(error)?,
            handle => handle,
        };
        let (Some(process), Ok(handle), Some(ids)) = (process, handle, ids(pid, pid.main_thread()))
        else {
            return Ok(None);
        };
        let (path, metadata) = (
            gputrace_stacks::descriptor_path(&handle),
            handle.metadata()?,
        );
        if !metadata.is_file() || known.iter().any(|region| region.inode == metadata.ino()) {
            return Ok(None);
        }
        let file = options
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let memory = Memory::map(file)?;
        Ok((ids.last() == Some(&Tid(memory.header.pid))).then(|| Self {
            pid,
            inode: metadata.ino(),
            dropped: memory.u64(layout::DROPPED).load(Acquire),
            memory,
            process,
            tids: (ids.len() > 1).then(FxHashMap::default),
            names: Vec::new(),
            revisions: (0, 0),
            lost: 0,
            sampled_at: Time::ZERO,
            drained_at: Time::ZERO,
            heard_at: Time::ZERO,
        }))
    }

    pub fn awaits_tracer(&self) -> bool {
        self.memory.u32(layout::GATE).load(Acquire) == layout::EXPECTED
    }

    pub fn join(&mut self, clock: &mut Clock, switches: &Switches) {
        clock.advance();
        self.read_names(switches);
        self.drained_at = clock.now();
        self.memory.join(clock.use_tsc, clock.now());
    }

    pub fn has_ended(&self) -> bool {
        let mut process = [PollFd::new(self.process.as_fd(), PollFlags::POLLIN)];
        poll(&mut process, PollTimeout::ZERO) == Ok(1)
    }

    pub fn rings(&self) -> Range<usize> {
        0..self.memory.header.rings as usize
    }

    /// Without `keep`, what the ring held is counted as lost.
    pub fn drain(
        &mut self,
        ring: usize,
        keep: bool,
        clock: &mut Clock,
        switches: &Switches,
    ) -> Vec<Event> {
        let (mut words, mut batches) = (Vec::new(), Vec::new());
        self.lost += u64::from(!self.memory.take(ring, &mut words));
        if words.is_empty() || !keep {
            self.lost += words.len() as u64 / 2;
            return Vec::new();
        }
        clock.advance();
        self.read_names(switches);
        let parser = Parser {
            region: self.inode,
            pid: self.pid,
            names: &self.names,
            clock,
        };
        self.lost += parser.parse(bytemuck::cast_slice(&words), &mut batches);
        let mut records = batches.iter().flat_map(|batch| &batch.records);
        let latest = records.clone().map(|record| record.0).max();
        self.heard_at = self.heard_at.max(latest.unwrap_or(Time::ZERO));
        if let Some((time, _)) = records.rfind(|record| matches!(record.1, SdkEvent::Value { .. }))
        {
            self.sampled_at = self.sampled_at.max(*time);
        }
        self.translate_threads(&mut batches);
        let batches = batches.into_iter();
        batches
            .map(|batch| Event::Scopes(Box::new(batch)))
            .collect()
    }

    /// Follows a round of [`Self::drain`]. The process was alive at `time`, unless `has_ended`.
    pub fn tend(
        &mut self,
        time: Time,
        has_ended: bool,
        is_last: bool,
        switches: &Switches,
    ) -> Vec<Event> {
        self.read_names(switches);
        self.memory.renew(time);
        let mut events = Vec::new();
        let dropped = self.memory.u64(layout::DROPPED).load(Acquire);
        let dropped = dropped.wrapping_sub(std::mem::replace(&mut self.dropped, dropped));
        // The count is the program's claim, and sums of losses must not overflow.
        let count = std::mem::take(&mut self.lost) + dropped.min(u32::MAX.into());
        events.extend(
            (count > 0)
                .then(|| Event::Loss(Loss::new(LossClass::Scopes, count, self.drained_at..time))),
        );
        if !has_ended {
            self.drained_at = time;
        }
        if has_ended || is_last || time >= self.sampled_at + POLL {
            let time = self.drained_at.max(self.sampled_at);
            events.extend(self.read_counters(time).map(Event::Scopes));
        }
        events
    }

    /// The program gives up on a tracer that was stopped for long, and from then on does not even
    /// count what it leaves out. Call it between [`Self::drain`] and [`Self::tend`].
    pub fn rejoin_if_dismissed(&mut self, clock: &mut Clock, switches: &Switches) -> Option<Event> {
        if self.memory.has_joined() {
            return None;
        }
        // The loss that `tend` reports begins at the last round before the stall.
        let (pid, drained_at) = (self.pid, self.drained_at);
        self.join(clock, switches);
        (self.drained_at, self.lost) = (drained_at, self.lost + 1);
        Some(Event::Scopes(Box::new(Batch {
            region: self.inode,
            thread: ThreadId::main(pid),
            records: vec![(self.heard_at.max(drained_at) + Nanos(1), SdkEvent::Gap)],
        })))
    }

    fn read_counters(&mut self, time: Time) -> Option<Box<Batch>> {
        self.sampled_at = time;
        let counters = (self.names.iter().enumerate()).filter(|(_, entry)| entry.is_counter());
        let readings = (counters.take(MAX_COUNTERS))
            .flat_map(|(id, entry)| entry.readings(self.memory.name(id).value));
        let (pid, records) = (
            self.pid,
            Vec::from_iter(readings.map(|event| (time, event))),
        );
        (!records.is_empty()).then(|| {
            Box::new(Batch {
                region: self.inode,
                thread: ThreadId::main(pid),
                records,
            })
        })
    }

    fn read_names(&mut self, switches: &Switches) {
        let memory = &self.memory;
        let revisions = (
            memory.u32(layout::REVISION).load(Acquire),
            switches.revision(),
        );
        if std::mem::replace(&mut self.revisions, revisions) != revisions {
            self.names.clear();
        }
        let count = (memory.u32(layout::NAME_COUNT).load(Acquire)).min(memory.header.max_names);
        for id in self.names.len()..count as usize {
            let lookup = |id| (id < count).then(|| memory.name(id as usize));
            let entry = Entry::new(&memory.name(id), self.pid, switches, lookup);
            memory.mute(id, entry.is_off);
            self.names.push(entry);
        }
    }

    fn translate_threads(&mut self, batches: &mut [Batch]) {
        let Some(tids) = &mut self.tids else { return };
        if (batches.iter()).any(|batch| !tids.contains_key(&batch.thread.tid)) {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid));
            for thread in threads.into_iter().flatten().flatten() {
                let tid = thread.file_name().to_str().and_then(|tid| tid.parse().ok());
                let own = tid.and_then(|tid| ids(self.pid, tid)?.pop());
                tids.extend(own.zip(tid));
            }
        }
        for batch in batches {
            batch.thread.tid = tids.get(&batch.thread.tid).copied().unwrap_or(Tid::NONE);
        }
    }
}

/// A thread's id in each pid namespace from ours to its own.
fn ids(pid: Pid, tid: Tid) -> Option<Vec<Tid>> {
    let status = fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("NSpid:"))?;
    line.split_whitespace().map(|id| id.parse().ok()).collect()
}
