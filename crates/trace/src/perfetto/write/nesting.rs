//! Keeps a stack track a stack. Perfetto gives wrong durations, and no error, to slices that cross.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Time;

/// A span that crosses one from further back than this goes unnoticed.
const REMEMBERED: usize = 1024;

/// The outermost spans so far, in order. Children come before their parents.
#[derive(Default)]
pub struct Nesting(VecDeque<Range<Time>>);

impl Nesting {
    /// Whether the span follows or encloses each earlier one. A parent must start first, since
    /// Perfetto keeps the file's order among equal times.
    pub fn admit(&mut self, span: Range<Time>) -> bool {
        let inside = self.0.iter().rev();
        let before = self.0.len() - inside.take_while(|own| own.start > span.start).count();
        let fits = self.0.back().is_none_or(|last| last.end <= span.end)
            && (before == 0 || self.0[before - 1].end <= span.start);
        if fits {
            self.0.truncate(before);
            if before == REMEMBERED {
                self.0.pop_front();
            }
            self.0.push_back(span);
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn a_stack_gives_back_the_times_of_what_is_admitted(spans in prop::collection::vec((0..30u64, 0..12u64), 0..24)) {
            let mut spans: Vec<_> = spans.into_iter().map(|(start, ns)| start..start + ns).collect();
            let mut nesting = Nesting::default();
            spans.retain(|span| nesting.admit(Time(span.start)..Time(span.end)));
            // As Perfetto reads them: sorted by time, and equal times in the file's order.
            let mut edges: Vec<_> = (spans.iter().enumerate())
                .flat_map(|(index, span)| [(span.start, Some(index)), (span.end, None)])
                .collect();
            edges.sort_by_key(|edge| edge.0);
            let mut stack = Vec::new();
            for (time, begun) in edges {
                match begun {
                    Some(index) => stack.push(index),
                    None => prop_assert_eq!(spans[stack.pop().unwrap()].end, time),
                }
            }
        }
    }

    #[test]
    fn only_what_crosses_is_refused() {
        let mut nesting = Nesting::default();
        let admitted = [2..3, 3..5, 1..5, 4..7, 5..8, 5..9, 0..9]
            .map(|span| nesting.admit(Time(span.start)..Time(span.end)));
        assert_eq!(admitted, [true, true, true, false, true, false, true]);
    }
}
