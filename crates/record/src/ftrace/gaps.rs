//! The stretches of a capture in which some CPU's events are missing.

use std::ops::Range;

use gputrace_trace::{Nanos, Time};

/// Past this many, further gaps lengthen the last.
const MAX_GAPS: usize = 1 << 16;
/// Fewer events are too few to tell a CPU's habits from.
const MIN_EVENTS: u64 = 1000;
/// The buffers have one size, but their events do not: a full one has at least this share of the
/// number in the fullest.
const FULL_SHARE: u64 = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub time: Range<Time>,
    /// Only the events that the capture gives a number for.
    pub count: u64,
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    events: u64,
    first: Time,
    last: Time,
    longest_silence: Nanos,
    /// Events were dropped since `last`.
    dropped: Option<u64>,
}

#[derive(Default)]
pub struct Gaps {
    cpus: Vec<Cpu>,
    noted: Vec<Gap>,
    /// From the header of a `trace` file.
    pub overwritten: Option<u64>,
}

impl Gaps {
    pub fn cpus(&self) -> u16 {
        self.cpus.len() as u16
    }

    pub fn event(&mut self, cpu: u16, time: Time) {
        let cpu = self.cpu(cpu);
        let since = std::mem::replace(&mut cpu.last, time);
        cpu.events += 1;
        match cpu.events {
            1 => cpu.first = time,
            _ => cpu.longest_silence = cpu.longest_silence.max(time - since),
        }
        if let Some(count) = cpu.dropped.take() {
            self.note(since..time, count);
        }
    }

    pub fn dropped(&mut self, cpu: u16, count: Option<u64>) {
        let dropped = self.cpu(cpu).dropped.get_or_insert(0);
        *dropped = dropped.saturating_add(count.unwrap_or(0));
    }

    /// The gaps in order, merged where they overlap. `whole` is the time of the capture.
    pub fn finish(&self, whole: &Range<Time>) -> Vec<Gap> {
        let at_end = self.cpus.iter().filter_map(|cpu| {
            Some(Gap {
                time: cpu.last..whole.end,
                count: cpu.dropped?,
            })
        });
        let mut gaps: Vec<Gap> = (self.noted.iter().cloned().chain(at_end))
            .chain(self.before_all_began(whole))
            .collect();
        for gap in &mut gaps {
            gap.time.start = gap.time.start.max(whole.start);
        }
        gaps.sort_by_key(|gap| gap.time.start);
        gaps.dedup_by(|later, earlier| {
            let overlaps = later.time.start <= earlier.time.end;
            if overlaps {
                earlier.absorb(later);
            }
            overlaps
        });
        gaps
    }

    /// A full buffer overwrites its oldest events, so a busy CPU's reach less far back than the others'.
    /// Only the `trace` file says whether that happened. Elsewhere it is taken to have happened to a
    /// full buffer whose first event comes after a silence twice as long as any later one.
    fn before_all_began(&self, whole: &Range<Time>) -> Option<Gap> {
        let most = self.cpus.iter().map(|cpu| cpu.events).max()?;
        let has_wrapped = |cpu: &&Cpu| match self.overwritten {
            Some(count) => count > 0,
            None => cpu.events >= MIN_EVENTS && cpu.first - whole.start > 2 * cpu.longest_silence,
        };
        let full =
            (self.cpus.iter()).filter(|cpu| cpu.events > 0 && cpu.events * FULL_SHARE >= most);
        Some(Gap {
            time: whole.start..full.filter(has_wrapped).map(|cpu| cpu.first).max()?,
            count: self.overwritten.unwrap_or(0),
        })
    }

    fn note(&mut self, time: Range<Time>, count: u64) {
        let gap = Gap { time, count };
        match self.noted.get_mut(MAX_GAPS - 1) {
            Some(last) => last.absorb(&gap),
            None => self.noted.push(gap),
        }
    }

    fn cpu(&mut self, index: u16) -> &mut Cpu {
        let index = usize::from(index);
        if self.cpus.len() <= index {
            self.cpus.resize(index + 1, Cpu::default());
        }
        &mut self.cpus[index]
    }
}

impl Gap {
    fn absorb(&mut self, other: &Self) {
        self.time = self.time.start.min(other.time.start)..self.time.end.max(other.time.end);
        self.count = self.count.saturating_add(other.count);
    }
}
