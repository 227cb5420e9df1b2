//! `dma_fence`, which every driver uses.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use bytemuck::Zeroable;
use gputrace_ebpf::{
    program::Program,
    record::{Fence, FenceRecord, kind},
    tally::Class,
};
use gputrace_primitives::Tid;

use crate::{kernel::read, output::Output};

const MAX_ARRAY_MEMBERS: u64 = 16;

#[inline(always)]
pub fn identify(fence: u64) -> Fence {
    Fence {
        context: read(at!(fence, fence.context)),
        seqno: read(at!(fence, fence.seqno)),
    }
}

#[inline(always)]
pub fn has_ops(fence: u64, ops: u64) -> bool {
    ops != 0 && read::<u64>(at!(fence, fence.ops)) == ops
}

/// The fence inside a signalled timeline point or merged fence that let it signal.
#[inline(always)]
pub fn unwrap(mut fence: u64) -> u64 {
    if has_ops(fence, address!(fence.chain_ops)) {
        fence = read(at!(fence, fence.chain_fence));
    }
    if !has_ops(fence, address!(fence.array_ops)) {
        return fence;
    }
    let count = u64::from(read::<u32>(at!(fence, fence.array_count)));
    let members: u64 = read(at!(fence, fence.array_fences));
    // Signed, since the list pointer that overlays an unsignalled fence's time is then negative.
    let mut latest = 0i64;
    for index in 0..count.min(MAX_ARRAY_MEMBERS) {
        let member: u64 = read(members + index * 8);
        let time: i64 = read(at!(member, fence.timestamp));
        if time > latest {
            (latest, fence) = (time, member);
        }
    }
    fence
}

/// Ends dependencies on fences that are no job's, and jobs that are cancelled before they run.
#[raw_tracepoint]
fn on_fence_signal(ctx: RawTracePointContext) -> u32 {
    let Some(mut output) = Output::open(Program::FenceSignal) else {
        return 0;
    };
    let fence: u64 = ctx.arg(0);
    let record = FenceRecord {
        header: output.header(kind::SIGNAL, 0, Tid::NONE),
        fence: identify(fence),
        error: read(at!(fence, fence.error)),
        ..FenceRecord::zeroed()
    };
    output.send(Class::Jobs, &record);
    0
}
