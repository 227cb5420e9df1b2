//! Names for generated code, from the `/tmp/perf-PID.map` that its process writes.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use gputrace_trace::demangle;
use gputrace_trace::{Module, Text};

use crate::access::{Links, Rights};
use crate::ranges::Ranges;
use crate::untrusted::{Cursor, guarded};

const MAX_MAP_BYTES: u64 = 256 << 20;
/// Less than frames wait to be put in order, so an entry that was written in time is seen.
const REFRESH: Duration = Duration::from_millis(20);
/// Covers the coarse clocks behind a file's time and a process's.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// One process's executable memory that is no file's.
pub struct GeneratedCode {
    pub module: Arc<Module>,
    rights: Rights,
    pid: u32,
    /// In clock ticks since boot.
    started: u64,
    /// Each mapping's start.
    mappings: Mutex<Ranges<u64>>,
}

impl GeneratedCode {
    pub const MODULE: &str = "[anonymous]";

    pub fn new(rights: Rights, pid: u32, started: u64) -> Self {
        Self {
            module: Module::pseudo(Self::MODULE),
            rights,
            pid,
            started,
            mappings: Mutex::default(),
        }
    }

    pub fn has_ended(&self) -> bool {
        let process = procfs::process::Process::new(self.pid as i32);
        (process.and_then(|process| process.stat())).map_or_else(
            |error| matches!(error, procfs::ProcError::NotFound(_)),
            |stat| stat.starttime != self.started,
        )
    }

    pub fn add_mapping(&self, range: Range<u64>) {
        self.mappings().insert(range.clone(), range.start);
    }

    pub fn mapping_start(&self, address: u64) -> Option<u64> {
        self.mappings().find(address).copied()
    }

    fn mappings(&self) -> MutexGuard<'_, Ranges<u64>> {
        self.mappings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Refuses a link, another user's file, and one left by an earlier process with the same id.
    fn open_map(&self) -> Option<File> {
        let path = format!("/tmp/perf-{}.map", self.rights.own_pid);
        let file = self
            .rights
            .exercise(|| self.rights.root.open(Path::new(&path), Links::NotLast))?;
        let metadata = file.metadata().ok()?;
        let started = Duration::from_millis(self.started * 1000 / procfs::ticks_per_second());
        let now = nix::time::ClockId::CLOCK_BOOTTIME.now().ok()?;
        let age = Duration::from(now).saturating_sub(started);
        let is_fresh = metadata.modified().ok()? >= SystemTime::now() - age - CLOCK_SLACK;
        (is_fresh && metadata.nlink() <= 1 && [self.rights.user, 0].contains(&metadata.uid()))
            .then_some(file)
    }
}

pub struct PerfMap {
    pub code: Arc<GeneratedCode>,
    file: Option<File>,
    refreshed: Option<Instant>,
    entries: Entries,
}

impl PerfMap {
    pub fn new(code: Arc<GeneratedCode>) -> Self {
        Self {
            code,
            file: None,
            refreshed: None,
            entries: Entries::default(),
        }
    }

    /// The function's start and name.
    pub fn find(&mut self, address: u64) -> Option<(u64, Text)> {
        if self.refreshed.is_none_or(|time| time.elapsed() >= REFRESH) {
            self.refreshed = Some(Instant::now());
            self.file = self.file.take().or_else(|| self.code.open_map());
            let file = self.file.as_ref()?;
            if file.metadata().ok()?.len() < self.entries.parsed_bytes {
                self.entries.parsed_bytes = 0;
            }
            self.entries
                .read(Cursor::at(file, self.entries.parsed_bytes));
        }
        let (start, name) = self.entries.functions.find(address)?;
        Some((*start, guarded(|| Some(demangle(name)))?))
    }
}

#[derive(Default)]
struct Entries {
    functions: Ranges<(u64, Text)>,
    /// Up to the end of the last whole line.
    parsed_bytes: u64,
}

impl Entries {
    /// `rest` begins at `parsed_bytes`. A last line without its end is used, and read again next time.
    fn read(&mut self, rest: impl Read) {
        let mut rest = BufReader::new(rest.take(MAX_MAP_BYTES - self.parsed_bytes));
        let mut line = Vec::new();
        while let Ok(length @ 1..) = rest.read_until(b'\n', &mut line) {
            if let Some((range, name)) = parse_line(&String::from_utf8_lossy(&line)) {
                self.functions
                    .insert(range.clone(), (range.start, name.into()));
            }
            if line.ends_with(b"\n") {
                self.parsed_bytes += length as u64;
            } else {
                break;
            }
            line.clear();
        }
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(line: &str) -> Option<(Range<u64>, &str)> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = text.trim_start().split_once([' ', '\t'])?;
        let digits = digits.strip_prefix("0x").unwrap_or(digits);
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    let (start, rest) = number(line)?;
    let (size, name) = number(rest)?;
    Some((start..start.checked_add(size)?, name.trim())).filter(|(_, name)| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_map_reads_the_same_wherever_its_writer_paused(
            names in prop::collection::vec("[a-z][a-z :]{0,8}[a-z]", 1..8),
            pause in any::<prop::sample::Index>(),
            prefix in "(0x)?",
            end in "\r?\n",
        ) {
            let line = |(index, name)| format!("{prefix}{:x} {prefix}10 {name}", 0x1000 + 0x20 * index);
            let text = names.iter().enumerate().map(line).collect::<Vec<_>>().join(&end);
            let mut entries = Entries::default();
            entries.read(&text.as_bytes()[..pause.index(text.len())]);
            entries.read(&text.as_bytes()[entries.parsed_bytes as usize..]);
            for (start, name) in (0x1000..).step_by(0x20).zip(&names) {
                prop_assert_eq!(entries.functions.find(start + 0xf), Some(&(start, name.as_str().into())));
                prop_assert_eq!(entries.functions.find(start + 0x10), None);
            }
        }
    }
}
