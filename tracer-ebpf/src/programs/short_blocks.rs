//! Short blocks that come too fast for a record each. Their time is summed exactly, and their stacks
//! are sampled in proportion to time: a thread's blocked time is cut into strides, and each stride
//! goes to the stack of the block in which it ends.

use bytemuck::Zeroable;
use gputrace_ebpf::record::{BlockSum, LONG_BLOCK};
use gputrace_primitives::{Nanos, Time};

const WINDOW_NS: u64 = 100_000_000;
/// So many short blocks in a CPU's window have a record of their own.
const RECORDS_PER_WINDOW: u32 = 20;
/// No short block is this long, so at most one stride ends in each.
const SHORTEST_STRIDE_NS: u64 = LONG_BLOCK.0.next_power_of_two();
/// Strides double with every so many samples in a CPU's window, but only so often.
const SAMPLES_PER_DOUBLING: u32 = 16;
const MAX_DOUBLINGS: u32 = 3;

/// Limits the rate of records and stacks for short blocks on one CPU.
pub struct Budget {
    window_start: u64,
    records: u32,
    samples: u32,
}

impl Budget {
    /// Whether a short block may have a record of its own.
    #[inline(always)]
    pub fn spend(&mut self, time: u64) -> bool {
        if time - self.window_start >= WINDOW_NS {
            *self = Self {
                window_start: time,
                records: 0,
                samples: 0,
            };
        }
        self.records += 1;
        self.records <= RECORDS_PER_WINDOW >> config!(block_halvings)
    }

    /// Its length is random, or it could keep step with the thread's loop and always hit one block.
    #[inline(always)]
    fn next_stride(&mut self, time: u64) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        self.samples += 1;
        let jitter = (time.wrapping_mul(GOLDEN_RATIO) >> 32) % SHORTEST_STRIDE_NS;
        let doublings = config!(block_halvings) + self.samples / SAMPLES_PER_DOUBLING;
        (SHORTEST_STRIDE_NS + jitter) << doublings.min(MAX_DOUBLINGS)
    }
}

/// One thread's blocked time that no record has told yet.
#[derive(Clone, Copy, Zeroable)]
pub struct ShortBlocks {
    pub sum: BlockSum,
    /// Zero until the first stride ends.
    stride: u64,
}

impl ShortBlocks {
    /// Adds a block. Returns the stride that ends in it, if one does.
    #[inline(always)]
    pub fn add(&mut self, since: u64, until: u64, budget: &mut Budget) -> Option<BlockSum> {
        if self.sum.ns == Nanos::ZERO {
            self.sum.since = Time(since);
        }
        self.sum.until = Time(until);
        self.sum.ns += Nanos(until - since);
        let stride = self.stride.max(SHORTEST_STRIDE_NS);
        // The excess stays for the next stride, or a longer block would weigh more than its share.
        self.sum.ns = Nanos(self.sum.ns.0.checked_sub(stride)?);
        let ended = BlockSum {
            since: self.sum.since,
            until: Time(until) - self.sum.ns,
            ns: Nanos(stride),
        };
        self.sum.since = ended.until;
        self.stride = budget.next_stride(until);
        Some(ended)
    }
}
