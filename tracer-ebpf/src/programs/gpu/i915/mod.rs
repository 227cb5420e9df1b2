//! i915's buffers, timeouts and resets.

mod jobs;

use crate::gpu::shared::fence;
use crate::gpu::shared::incident::{Client, on_device};
use crate::gpu::shared::memory::describe;
use crate::gpu::shared::trouble::argument;
use crate::kernel::{read, read_text};
use crate::output::Output;
use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use gputrace_ebpf::program::Program;
use gputrace_ebpf::record::{IncidentRecord, kind};
use gputrace_ebpf::tally::Class;

#[raw_tracepoint]
fn on_i915_create(ctx: RawTracePointContext) -> u32 {
    let Some(mut output) = Output::open(Program::I915Create) else {
        return 0;
    };
    let object: u64 = ctx.arg(0);
    let mut record = describe(&output, kind::BUFFER_CREATED, object);
    let region: u64 = read(at!(object, i915.region));
    if region != 0 {
        record.to = read::<u16>(at!(region, i915.region_type)).into();
    }
    output.send(Class::Memory, &record);
    0
}

#[inline(always)]
fn on_i915_engine(output: &Output, kind: u8, engine: u64) -> IncidentRecord {
    let i915: u64 = read(at!(engine, i915.engine_i915));
    let mut record = on_device(output, kind, read(at!(i915, i915.i915_device)));
    read_text(at!(engine, i915.engine_name), &mut record.name.engine);
    record
}

/// Every reset, the firmware's too, passes judgement on the request that was running.
#[kprobe]
fn on_i915_guilty(ctx: ProbeContext) -> u32 {
    let (request, guilty) = (argument(&ctx, 0), argument(&ctx, 1) as u8 != 0);
    if guilty && let Some(mut output) = Output::open(Program::I915Guilty) {
        let engine = read(at!(request, i915.request_engine));
        let mut record = on_i915_engine(&output, kind::TIMEOUT, engine);
        let context: u64 = read(at!(request, i915.request_context));
        let gem: u64 = read(at!(context, i915.context_gem));
        // The driver's own requests are not jobs.
        if gem != 0 {
            record.fence = fence::identify(request);
            Client::of_pid(read(at!(gem, i915.context_pid))).blame(&mut record);
        }
        output.send(Class::Jobs, &record);
    }
    0
}

#[kprobe]
fn on_i915_engine_reset(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915EngineReset) {
        let record = on_i915_engine(&output, kind::RESET_BEGUN, argument(&ctx, 0));
        output.send(Class::Jobs, &record);
    }
    0
}

#[kprobe]
fn on_i915_reset(ctx: ProbeContext) -> u32 {
    if let Some(mut output) = Output::open(Program::I915Reset) {
        let i915: u64 = read(at!(argument(&ctx, 0), i915.gt_i915));
        let device = read(at!(i915, i915.i915_device));
        let record = on_device(&output, kind::RESET_BEGUN, device);
        output.send(Class::Jobs, &record);
    }
    0
}
