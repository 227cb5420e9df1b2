//! The length of a union of intervals, in bounded memory.
//!
//! Old intervals are merged into ever coarser blocks that remember how much of them is covered. The
//! result is inexact only if a new interval ends or starts inside such a block, which takes a job
//! that overlaps more than 512 others.

use std::ops::Range;

use gputrace_trace::{Nanos, Time};

const MAX_BLOCKS: usize = 1024;

#[derive(Clone, Copy)]
struct Block {
    start: Time,
    end: Time,
    covered: Nanos,
}

impl Block {
    fn part(self, start: Time, end: Time) -> Option<Self> {
        (start < end).then(|| {
            let covered = self.covered.share(end - start, self.end - self.start);
            Self {
                start,
                end,
                covered,
            }
        })
    }
}

/// Its blocks are in order, and disjoint.
#[derive(Default)]
pub struct Coverage(Vec<Block>);

impl Coverage {
    pub fn add(&mut self, Range { start, end }: Range<Time>) {
        if start >= end {
            return;
        }
        let blocks = &mut self.0;
        let first = blocks.partition_point(|block| block.end <= start);
        let last = blocks.partition_point(|block| block.start < end);
        let touched = &blocks[first..last];
        let before = touched
            .first()
            .and_then(|block| block.part(block.start, start));
        let after = touched.last().and_then(|block| block.part(end, block.end));
        let new = Block {
            start,
            end,
            covered: end - start,
        };
        blocks.splice(first..last, before.into_iter().chain([new]).chain(after));
        if blocks.len() > MAX_BLOCKS {
            let coarser: Vec<Block> = blocks[..MAX_BLOCKS / 2]
                .chunks(2)
                .map(|pair| Block {
                    start: pair[0].start,
                    end: pair[1].end,
                    covered: pair[0].covered + pair[1].covered,
                })
                .collect();
            blocks.splice(..MAX_BLOCKS / 2, coarser);
        }
    }

    pub fn total(&self) -> Nanos {
        self.0.iter().map(|block| block.covered).sum()
    }
}
