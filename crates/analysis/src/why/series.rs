//! Intervals, kept in the order in which they end although they arrive only roughly so.

use std::collections::VecDeque;
use std::ops::Range;

use gputrace_trace::{Nanos, Time};

pub type Interval = Range<Time>;

pub fn length(interval: &Interval) -> Nanos {
    interval.end - interval.start
}

/// Empty if they do not meet, and never reversed.
pub fn common(a: &Interval, b: &Interval) -> Interval {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}

pub struct Series<T>(pub VecDeque<(Interval, T)>);

impl<T> Default for Series<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Series<T> {
    #[inline]
    pub fn insert(&mut self, interval: Interval, value: T) {
        match self.0.back() {
            Some((last, _)) if last.end > interval.end => {
                self.0
                    .insert(self.ended_by(interval.end), (interval, value));
            }
            _ => self.0.push_back((interval, value)),
        }
    }

    /// How many have ended by `time`.
    pub fn ended_by(&self, time: Time) -> usize {
        self.0.partition_point(|(interval, _)| interval.end <= time)
    }

    pub fn after(&self, time: Time) -> impl DoubleEndedIterator<Item = &(Interval, T)> {
        self.0.range(self.ended_by(time)..)
    }

    /// Those that have ended by `time`, the latest first.
    pub fn before(&self, time: Time) -> impl Iterator<Item = &(Interval, T)> {
        self.0.range(..self.ended_by(time)).rev()
    }

    /// Those that end inside `window`, or at its end.
    pub fn ending_in(
        &self,
        window: &Interval,
    ) -> impl DoubleEndedIterator<Item = &(Interval, T)> + use<'_, T> {
        let first = self.ended_by(window.start);
        self.0.range(first..self.ended_by(window.end).max(first))
    }

    /// For a series whose intervals follow one another.
    pub fn meeting(&self, window: &Interval) -> impl Iterator<Item = &(Interval, T)> + use<'_, T> {
        let end = window.end;
        self.after(window.start)
            .take_while(move |(interval, _)| interval.start < end)
    }

    /// Returns how many are left.
    pub fn forget_until(&mut self, time: Time) -> usize {
        self.0.drain(..self.ended_by(time));
        self.0.len()
    }
}

/// Cuts `window` into pieces that add up to it: one for each of `covers`, and the gaps between them.
pub fn split<T>(
    window: Interval,
    covers: impl IntoIterator<Item = (Interval, T)>,
) -> Vec<(Interval, Option<T>)> {
    let (mut pieces, mut rest) = (Vec::new(), window);
    for (interval, value) in covers {
        let covered = common(&interval, &rest);
        if !covered.is_empty() {
            pieces.push((rest.start..covered.start, None));
            rest.start = covered.end;
            pieces.push((covered, Some(value)));
        }
    }
    pieces.push((rest, None));
    pieces.retain(|(piece, _)| !piece.is_empty());
    pieces
}
