//! Sorts one process's calls into its frames. A call belongs to the frame that holds its middle,
//! so a scope around the frame mark itself stays in the frame that it nearly fills.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gputrace_trace::Time;

use super::figures::{Label, Rows, Sums, Tally, Times};

/// A frame that was late comes seconds after its calls, with its explanation.
const MAX_UNPLACED: usize = 1 << 18;
/// Past this many rows in them, the oldest of the last frames are left out.
const MAX_KEPT_ROWS: usize = 1 << 20;

pub struct Call {
    pub middle: Time,
    pub key: Arc<Label>,
    pub sums: Sums,
    /// With the part of its times that no other call of the group has.
    pub group: Option<(Arc<Label>, Times)>,
}

impl Call {
    fn each_row(mut self, mut add: impl FnMut(&Arc<Label>, &Sums)) {
        add(&self.key, &self.sums);
        if let Some((group, times)) = &self.group {
            self.sums.times = *times;
            add(group, &self.sums);
        }
    }
}

#[derive(Default)]
pub struct Framed {
    /// By their ends, with their starts.
    open: BTreeMap<Time, (Time, Rows)>,
    unplaced: Vec<Call>,
    /// The end of the latest frame.
    presented: Option<Time>,
    tally: Tally,
    /// Set to count only so many of the last frames, which are then in `kept` and not in `tally`.
    last: Option<usize>,
    kept: BTreeMap<Time, Rows>,
    kept_rows: usize,
}

impl Framed {
    pub fn new(last: Option<usize>) -> Self {
        Self {
            last,
            ..Self::default()
        }
    }

    pub fn add_frame(&mut self, frame: Range<Time>) {
        self.presented = self.presented.max(Some(frame.end));
        self.open.insert(frame.end, (frame.start, Rows::default()));
    }

    pub fn add(&mut self, call: Call) {
        let frame = self.open.range_mut(call.middle..).next();
        match frame.filter(|(_, (start, _))| *start <= call.middle) {
            Some((_, (_, rows))) => {
                call.each_row(|key, sums| rows.entry(key.clone()).or_default().add(sums));
            }
            None => self.unplaced.push(call),
        }
        if self.unplaced.len() > MAX_UNPLACED {
            let newer = self.unplaced.split_off(MAX_UNPLACED / 2);
            self.give_up(Time::MAX);
            self.unplaced = newer;
        }
    }

    pub fn add_outside_frames(&mut self, call: Call) {
        call.each_row(|key, sums| self.tally.add_outside_frames(key, sums));
    }

    /// Counts the frames that end before `time`.
    pub fn close_frames(&mut self, time: Time) {
        if !self.open.is_empty() {
            let unplaced = std::mem::take(&mut self.unplaced);
            unplaced.into_iter().for_each(|call| self.add(call));
        }
        while let Some(frame) = self.open.first_entry().filter(|frame| *frame.key() < time) {
            let (end, (_, rows)) = frame.remove_entry();
            let Some(last) = self.last else {
                self.tally.add_frame(&rows);
                continue;
            };
            self.kept_rows += rows.len();
            self.kept.insert(end, rows);
            while (self.kept.len() > last || self.kept_rows > MAX_KEPT_ROWS)
                && let Some((_, oldest)) = self.kept.pop_first()
            {
                self.kept_rows -= oldest.len();
            }
        }
    }

    /// Counts the calls before `time` that have found no frame, in the totals alone.
    pub fn give_up(&mut self, time: Time) {
        for call in self.unplaced.extract_if(.., |call| call.middle < time) {
            call.each_row(|key, sums| self.tally.add_outside_frames(key, sums));
        }
    }

    /// Calls after this time may belong to a frame that has not ended.
    pub fn presented(&self) -> Option<Time> {
        self.presented
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && self.unplaced.is_empty()
    }

    pub fn take(&mut self) -> Tally {
        let mut tally = std::mem::take(&mut self.tally);
        if !self.kept.is_empty() {
            tally = Tally::default();
            self.kept.values().for_each(|rows| tally.add_frame(rows));
        }
        tally
    }
}
