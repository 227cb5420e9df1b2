//! Buffers that are created, moved and evicted. A TTM buffer begins with its GEM object.

use aya_ebpf::{
    macros::{kprobe, map, raw_tracepoint},
    maps::LruHashMap,
    programs::{ProbeContext, RawTracePointContext},
};
use gputrace_ebpf::{
    program::Program,
    record::{IncidentRecord, NO_DOMAIN, kind},
    tally::Class,
};

use super::incident::{Client, on_drm_device};
use crate::{kernel::read, output::Output};

const TTM_PL_SYSTEM: u32 = 0;

/// Buffers whose move in progress is an eviction, which the tracepoints do not say.
#[map]
static EVICTING: LruHashMap<u64, u8> = LruHashMap::with_max_entries(4096, 0);

#[inline(always)]
fn describe(output: &Output, kind: u8, gem: u64) -> IncidentRecord {
    let mut record = on_drm_device(output, kind, read(at!(gem, memory.gem_drm)));
    record.bytes = read(at!(gem, memory.gem_size));
    (record.from, record.to) = (NO_DOMAIN, NO_DOMAIN);
    Client::current().blame(&mut record);
    record
}

#[inline(always)]
fn send_creation(program: Program, buffer: u64) {
    let Some(mut output) = Output::open(program) else {
        return;
    };
    let mut record = describe(&output, kind::BUFFER_CREATED, buffer);
    if read::<u32>(at!(buffer, memory.ttm_type)) == config!(memory.ttm_type_kernel) {
        record.header.kind = kind::DRIVER_BUFFER_CREATED;
    }
    let resource: u64 = read(at!(buffer, memory.ttm_resource));
    if resource != 0 {
        record.to = read(at!(resource, memory.resource_domain));
    }
    output.send(Class::Memory, &record);
}

/// Both drivers' tracepoints take the new domain and then the old one. They also fire as a buffer
/// gets its first place, when it has no handle yet, and as it is freed.
#[inline(always)]
fn send_move(
    ctx: &RawTracePointContext,
    program: Program,
    buffer: u64,
    owner: impl FnOnce() -> Client,
) {
    let Some(mut output) = Output::open(program) else {
        return;
    };
    let (to, from) = (ctx.arg::<u64>(1) as u32, ctx.arg::<u64>(2) as u32);
    let is_new = from == TTM_PL_SYSTEM && read::<u32>(at!(buffer, memory.gem_handles)) == 0;
    if is_new || from == NO_DOMAIN || to == NO_DOMAIN {
        return;
    }
    let owner = owner().pid;
    let mut record = describe(&output, kind::BUFFER_MOVED, buffer);
    if EVICTING.remove(buffer).is_ok() {
        record.header.kind = kind::BUFFER_EVICTED;
    }
    (record.from, record.to, record.owner) = (from, to, owner);
    output.send(Class::Memory, &record);
}

/// A driver's `move` callback.
#[kprobe]
fn on_buffer_moving(ctx: ProbeContext) -> u32 {
    if Output::open(Program::BufferMoving).is_some() {
        let argument = |index| ctx.arg::<u64>(index).unwrap_or(0);
        if argument(1) as u8 == 0 {
            let _ = EVICTING.remove(argument(0));
        } else {
            let _ = EVICTING.insert(argument(0), 1, 0);
        }
    }
    0
}

#[raw_tracepoint]
fn on_amdgpu_create(ctx: RawTracePointContext) -> u32 {
    let buffer = at!(ctx.arg::<u64>(0), memory.amdgpu_ttm);
    send_creation(Program::AmdgpuCreate, buffer);
    0
}

#[raw_tracepoint]
fn on_amdgpu_move(ctx: RawTracePointContext) -> u32 {
    let amdgpu_buffer: u64 = ctx.arg(0);
    let buffer = at!(amdgpu_buffer, memory.amdgpu_ttm);
    send_move(&ctx, Program::AmdgpuMove, buffer, || {
        let mapping: u64 = read(at!(amdgpu_buffer, memory.amdgpu_mapping));
        let vm: u64 = read(at!(mapping, memory.amdgpu_mapping_vm));
        Client::of_pasid(
            read(at!(buffer, memory.gem_drm)),
            read(at!(vm, client.vm_pasid)),
        )
    });
    0
}

#[raw_tracepoint]
fn on_i915_create(ctx: RawTracePointContext) -> u32 {
    let Some(mut output) = Output::open(Program::I915Create) else {
        return 0;
    };
    let object: u64 = ctx.arg(0);
    let mut record = describe(&output, kind::BUFFER_CREATED, object);
    let region: u64 = read(at!(object, memory.i915_region));
    if region != 0 {
        record.to = read::<u16>(at!(region, memory.i915_region_type)).into();
    }
    output.send(Class::Memory, &record);
    0
}

#[raw_tracepoint]
fn on_xe_create(ctx: RawTracePointContext) -> u32 {
    send_creation(Program::XeCreate, ctx.arg(0));
    0
}

#[raw_tracepoint]
fn on_xe_move(ctx: RawTracePointContext) -> u32 {
    let (buffer, has_contents) = (ctx.arg::<u64>(0), ctx.arg::<u64>(3) as u8 == 0);
    if has_contents {
        send_move(&ctx, Program::XeMove, buffer, || {
            Client::of_xe_vm(read(at!(buffer, memory.xe_vm)))
        });
    }
    0
}
