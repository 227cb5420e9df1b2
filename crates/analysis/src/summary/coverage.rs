//! The length of a union of intervals, in bounded memory.
//!
//! Old intervals are merged into ever coarser blocks that remember how much of them is covered. The
//! result is inexact only if a new interval ends or starts inside such a block, which takes a job
//! that overlaps more than 512 others.

use std::ops::Range;

const MAX_BLOCKS: usize = 1024;

#[derive(Clone, Copy)]
struct Block {
    start: u64,
    end: u64,
    covered: u64,
}

impl Block {
    fn part(self, start: u64, end: u64) -> Option<Self> {
        (start < end).then(|| {
            let share = u128::from(self.covered) * u128::from(end - start);
            let covered = (share / u128::from(self.end - self.start)) as u64;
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
    pub fn add(&mut self, Range { start, end }: Range<u64>) {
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

    pub fn total(&self) -> u64 {
        self.0.iter().map(|block| block.covered).sum()
    }
}
