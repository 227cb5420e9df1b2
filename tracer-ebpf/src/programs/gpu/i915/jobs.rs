//! i915, without its low-level tracepoints. A request begins with its fence.
//!
//! A fence signals only when somebody asks, which can be seconds late. The engine writes each
//! request's seqno to memory as it finishes, so every interrupt checks the pending requests there.

use core::ffi::c_void;

use aya_ebpf::{
    helpers::generated::bpf_for_each_map_elem,
    macros::{kprobe, map, raw_tracepoint},
    maps::HashMap,
    programs::{ProbeContext, RawTracePointContext},
};
use gputrace_ebpf::{
    program::Program,
    record::{Fence, JobRecord, flag, kind},
    tally::Class,
};
use gputrace_primitives::Tid;

use crate::{
    gpu::shared::fence,
    gpu::shared::job::{job_record, send_dependencies, send_queued, send_submission},
    kernel::{read, read_text},
    output::Output,
};

#[derive(Clone, Copy)]
struct Pending {
    seqno_address: u64,
    record: JobRecord,
}

/// Requests that the hardware has. Each interrupt visits every bucket, so the map is small.
#[map]
static I915_PENDING: HashMap<Fence, Pending> = HashMap::with_max_entries(1024, 0);

/// `None` for the driver's own requests, which have no GEM context.
#[inline(always)]
fn describe(output: &Output, kind: u8, request: u64) -> Option<JobRecord> {
    let context: u64 = read(at!(request, i915.request_context));
    if read::<u64>(at!(context, i915.context_gem)) == 0 {
        return None;
    }
    let engine: u64 = read(at!(request, i915.request_engine));
    let i915: u64 = read(at!(engine, i915.engine_i915));
    let mut record = job_record(output, kind, request, read(at!(i915, i915.i915_device)));
    read_text(at!(engine, i915.engine_name), &mut record.name.engine);
    Some(record)
}

#[raw_tracepoint]
fn on_i915_add(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915Add)
        && let Some(mut record) = describe(&output, kind::JOB_QUEUED, ctx.arg(0))
    {
        send_submission(&ctx, &mut output, &mut record);
    }
    0
}

#[raw_tracepoint]
fn on_i915_add_again(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915AddAgain)
        && let Some(mut record) = describe(&output, kind::JOB_QUEUED, ctx.arg(0))
    {
        send_queued(&mut output, &mut record);
    }
    0
}

#[kprobe]
fn on_i915_await(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915Await) {
        let argument = |index| ctx.arg(index).unwrap_or(0);
        send_dependencies(&mut output, fence::identify(argument(0)), argument(1));
    }
    0
}

#[kprobe]
fn on_i915_submit(ctx: ProbeContext) -> u32 {
    let request: u64 = ctx.arg(0).unwrap_or(0);
    let Some(mut output) = Output::open(Program::I915Submit) else {
        return 0;
    };
    let Some(record) = describe(&output, kind::JOB_HANDED, request) else {
        return 0;
    };
    let pending = Pending {
        seqno_address: read(at!(request, i915.request_hwsp)),
        record,
    };
    // A preempted request that had finished after all comes by once more.
    if has_finished(&pending) {
        return 0;
    }
    output.send(Class::Jobs, &pending.record);
    if I915_PENDING
        .insert(&pending.record.fence, &pending, 0)
        .is_err()
    {
        output.lose(Class::Jobs);
    }
    0
}

/// As `i915_seqno_passed`.
#[inline(always)]
fn has_finished(pending: &Pending) -> bool {
    let reached: u32 = read(pending.seqno_address);
    reached.wrapping_sub(pending.record.fence.seqno as u32) as i32 >= 0
}

extern "C" fn finish_if_passed(
    _: *mut c_void,
    _: &Fence,
    pending: &Pending,
    output: &mut Output,
) -> i64 {
    if has_finished(pending) {
        let mut record = pending.record;
        record.header = output.header(kind::JOB_FINISHED, 0, Tid::NONE);
        // Of two CPUs that see it, the one that removes it reports it.
        if I915_PENDING.remove(&record.fence).is_ok() {
            output.send(Class::Jobs, &record);
        }
    }
    0
}

#[kprobe]
fn on_i915_interrupt(_: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915Interrupt) {
        let (map, callback) = (&raw const I915_PENDING, finish_if_passed as *mut c_void);
        // SAFETY: the callback's arguments are the map's key and value, and `output`.
        unsafe {
            bpf_for_each_map_elem(map.cast_mut().cast(), callback, (&raw mut output).cast(), 0)
        };
    }
    0
}

/// A request that is not pending may have been in flight since before the recording.
#[raw_tracepoint]
fn on_i915_signal(ctx: RawTracePointContext) -> u32 {
    let request: u64 = ctx.arg(0);
    if let Some(mut output) = Output::open(Program::I915Signal)
        && (I915_PENDING.remove(fence::identify(request)).is_ok()
            || fence::has_ops(request, address!(i915.fence_ops)))
    {
        settle(&mut output, request);
    }
    0
}

/// One that is not pending may have ended long before the recording. If not, it signals next.
#[raw_tracepoint]
fn on_i915_retire(ctx: RawTracePointContext) -> u32 {
    let request: u64 = ctx.arg(0);
    if let Some(mut output) = Output::open(Program::I915Retire)
        && I915_PENDING.remove(fence::identify(request)).is_ok()
    {
        settle(&mut output, request);
    }
    0
}

/// Ends a request that no interrupt did, as its fence signals or it retires, whichever is first:
/// after that the seqno's page may be freed. The loader ignores one that it has seen end.
#[inline(always)]
fn settle(output: &mut Output, request: u64) {
    if let Some(mut record) = describe(output, kind::JOB_FINISHED, request) {
        record.error = read(at!(request, fence.error));
        if read::<u64>(at!(request, fence.flags)) >> config!(fence.listener_bit) & 1 == 0 {
            record.header.flags = flag::UPPER_BOUND;
        }
        output.send(Class::Jobs, &record);
    }
}
