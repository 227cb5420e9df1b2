//! What earlier calls cover of a later one. Calls come in the order in which they end, so children
//! come before their parents.

use std::ops::Range;

use gputrace_trace::{Nanos, Time};

use super::figures::Times;

/// The outermost calls so far. Past `MAX`, the older half is merged into stretches of equal length,
/// so sums are exact for a parent of up to `MAX / 2` children.
#[derive(Default)]
pub struct Covered<const MAX: usize>(Vec<(Range<Time>, Times)>);

impl<const MAX: usize> Covered<MAX> {
    pub fn entries(&self) -> usize {
        self.0.len()
    }

    /// The sum of the calls from `start` on.
    pub fn since(&self, start: Time) -> Times {
        let mut sum = Times::default();
        for (span, times) in self.0.iter().rev() {
            if span.start < start {
                if span.end > start {
                    sum = sum.plus(times.share(span.end - start, span.end - span.start));
                }
                break;
            }
            sum = sum.plus(*times);
        }
        sum
    }

    /// Adds a call, and gives the part of its times that no earlier one has. Calls that cross, as
    /// cut ones may, share what they overlap, so that no time counts twice.
    pub fn add(&mut self, span: Range<Time>, times: Times) -> Times {
        // It comes too late to be told from the calls that have followed it.
        if self.0.last().is_some_and(|last| last.0.end > span.end) {
            return times;
        }
        let inside = self.since(span.start);
        while self.0.pop_if(|own| own.0.start >= span.start).is_some() {}
        if let Some((last, times)) = self.0.last_mut().filter(|own| own.0.end > span.start) {
            *times = times.share(span.start - last.start, last.end - last.start);
            last.end = span.start;
        }
        if self.0.len() >= MAX {
            self.merge_older_half();
        }
        self.0.push((span, times));
        times.minus(inside)
    }

    fn merge_older_half(&mut self) {
        let newer = self.0.split_off(MAX / 2);
        let first = self.0[0].0.start;
        let stretch = (newer[0].0.start - first) / (MAX as u64 / 4) + Nanos(1);
        self.0.dedup_by(|later, kept| {
            let merges = (later.0.start - first) / stretch == (kept.0.start - first) / stretch;
            if merges {
                *kept = (kept.0.start..later.0.end, kept.1.plus(later.1));
            }
            merges
        });
        self.0.extend(newer);
    }
}
