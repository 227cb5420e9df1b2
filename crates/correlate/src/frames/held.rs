//! One process's frames, each held until its call has returned, its jobs have run and its fate is
//! known. They come out in order.

use std::collections::VecDeque;
use std::ops::Range;

use gputrace_trace::{Fate, GpuWork, Item, Job, Nanos, Presented, Time};

use super::series::Continued;

/// No frame is held for longer. What is still missing then stays unknown.
pub const MAX_HOLD: Nanos = Nanos::secs(3);
const MAX_HELD: usize = 1 << 16;

#[derive(Default)]
pub struct Slot {
    /// `None` for the frame that the process is working on.
    pub frame: Option<Presented>,
    /// Until when to wait for the end of its call, and for its fate.
    pub end_due: Time,
    pub fate_due: Time,
    /// It is held until then in any case.
    pub earliest: Time,
    /// Its call is known to go on, so a job that is submitted now is still its own.
    pub is_open: bool,
    pub fate: Option<Fate>,
    unfinished_jobs: u32,
    has_cut_job: bool,
    runs: Vec<Range<Time>>,
}

#[derive(Default)]
pub struct Held {
    /// The index of the first slot.
    first: u64,
    slots: VecDeque<Slot>,
    /// The index of the next frame.
    pub count: u64,
}

impl Held {
    /// `None` once the frame has come out.
    pub fn slot(&mut self, index: u64) -> Option<&mut Slot> {
        let position = index
            .checked_sub(self.first)
            .filter(|_| index <= self.count)? as usize;
        if position == self.slots.len() {
            self.slots.push_back(Slot::default());
        }
        self.slots.get_mut(position)
    }

    /// Takes the frame of index [`Self::count`].
    pub fn add(&mut self, frame: Presented) -> &mut Slot {
        let position = (self.count - self.first) as usize;
        self.count += 1;
        if position == self.slots.len() {
            self.slots.push_back(Slot::default());
        }
        self.slots[position].frame = Some(frame);
        &mut self.slots[position]
    }

    /// The frame that the process is working on at `time`. A program's own marks come in batches,
    /// so some frames may end later.
    pub fn index_at(&self, time: Time) -> u64 {
        let frames = self
            .slots
            .iter()
            .rev()
            .filter_map(|slot| Some((slot, slot.frame.as_ref()?)));
        let later = frames.take_while(|(slot, frame)| slot.is_open || frame.end >= time);
        self.count - later.count() as u64
    }

    /// Returns the frame that a job submitted at `time` belongs to.
    pub fn submit(&mut self, time: Time) -> Option<u64> {
        let index = self.index_at(time);
        self.slot(index)?.unfinished_jobs += 1;
        Some(index)
    }

    pub fn ran(&mut self, job: &Job) {
        if let Some(slot) = job.frame.and_then(|index| self.slot(index)) {
            slot.unfinished_jobs = slot.unfinished_jobs.saturating_sub(1);
            slot.has_cut_job |= job.cut.any();
            // A process that has stopped presenting goes on adding to its last slot.
            slot.has_cut_job |= slot.runs.len() >= MAX_HELD;
            if !slot.has_cut_job {
                slot.runs.push(job.start..job.end);
            }
        }
    }

    pub fn is_drawn_by(&self, index: u64, time: Time) -> bool {
        let slot =
            (index.checked_sub(self.first)).and_then(|position| self.slots.get(position as usize));
        slot.is_none_or(|slot| {
            slot.unfinished_jobs == 0 && slot.runs.iter().all(|run| run.end <= time)
        })
    }

    pub fn end_call(&mut self, index: u64) {
        if let Some(slot) = self.slot(index) {
            (slot.is_open, slot.end_due) = (false, Time::ZERO);
        }
    }

    pub fn relabel(&mut self, continued: &Continued, lost_until: Time) {
        if let Some(frame) = self
            .slot(continued.index)
            .and_then(|slot| slot.frame.as_mut())
        {
            frame.surface = continued.surface;
            if let Some(start) = continued.start.filter(|&start| start >= lost_until) {
                (frame.start, frame.cut) = (start, false);
            }
        }
    }

    /// The end of the oldest frame that is held.
    pub fn oldest(&self) -> Option<Time> {
        Some(self.slots.front()?.frame.as_ref()?.end)
    }

    pub fn release(&mut self, time: Time, items: &mut Vec<Item>) {
        while let Some(end) = self.oldest() {
            let is_overdue = time >= end + MAX_HOLD || self.slots.len() > MAX_HELD;
            let Some(slot) = self
                .slots
                .pop_front_if(|slot| is_overdue || slot.is_done(time))
            else {
                return;
            };
            self.first += 1;
            items.extend(slot.into_frame().map(|frame| Item::Span(frame.into_span())));
        }
    }
}

impl Slot {
    fn is_done(&self, time: Time) -> bool {
        let fate_due = if self.fate.is_some() {
            Time::ZERO
        } else {
            self.fate_due
        };
        self.unfinished_jobs == 0 && time >= self.end_due.max(fate_due).max(self.earliest)
    }

    fn into_frame(mut self) -> Option<Presented> {
        let is_whole = self.unfinished_jobs == 0 && !self.has_cut_job;
        self.runs.sort_unstable_by_key(|run| run.start);
        let gpu = self.runs.first().filter(|_| is_whole).map(|first| {
            let (mut end, mut busy_ns) = (first.start, Nanos::ZERO);
            for run in &self.runs {
                busy_ns += run.end - run.start.max(end);
                end = end.max(run.end);
            }
            GpuWork {
                start: first.start,
                end,
                busy_ns,
            }
        });
        Some(Presented {
            gpu,
            fate: self.fate,
            ..self.frame?
        })
    }
}
