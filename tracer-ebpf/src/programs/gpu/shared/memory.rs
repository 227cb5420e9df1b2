//! Buffers that are created, moved and evicted. A TTM buffer begins with its GEM object.

use aya_ebpf::{
    macros::{kprobe, map},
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
pub fn describe(output: &Output, kind: u8, gem: u64) -> IncidentRecord {
    let mut record = on_drm_device(output, kind, read(at!(gem, memory.gem_drm)));
    record.bytes = read(at!(gem, memory.gem_size));
    (record.from, record.to) = (NO_DOMAIN, NO_DOMAIN);
    Client::current().blame(&mut record);
    record
}

#[inline(always)]
pub fn send_creation(program: Program, buffer: u64) {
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

/// The drivers' tracepoints take the new domain and then the old one. They also fire as a buffer
/// gets its first place, when it has no handle yet, and as it is freed.
#[inline(always)]
pub fn send_move(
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
