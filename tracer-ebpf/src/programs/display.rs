//! The display's flips and vblanks, and what shows which picture a compositor's flip holds.

use aya_ebpf::{
    helpers::generated::bpf_ktime_get_ns,
    macros::{kprobe, raw_tracepoint},
    programs::{ProbeContext, RawTracePointContext},
};
use bytemuck::Zeroable;
use gputrace_ebpf::{
    program::Program,
    record::{DisplayRecord, flag, kind},
    tally::Class,
};
use gputrace_primitives::Tid;

use crate::{
    commits::is_server,
    kernel::{read, read_text},
    output::Output,
    process,
    task::{Task, is_target},
};

/// From `struct drm_event_vblank` in include/uapi/drm/drm.h.
const FLIP_COMPLETE: u32 = 2;
/// Seconds and microseconds, and then the sequence number.
const EVENT_TIME: u64 = 16;
const EVENT_CRTC_ID: u64 = 28;

#[inline(always)]
fn by_current_thread(output: &Output, kind: u8, key: u64) -> DisplayRecord {
    let task = Task::current();
    let pid = task.pid();
    DisplayRecord {
        header: output.header(kind, u8::from(is_target(pid)) * flag::TARGET, task.tid()),
        key,
        pid,
        ..DisplayRecord::zeroed()
    }
}

#[inline(always)]
fn report(program: Program, kind: u8) {
    if let Some(mut output) = Output::open(program) {
        let record = by_current_thread(&output, kind, 0);
        output.send(Class::Jobs, &record);
    }
}

/// Both the legacy and the atomic ioctl reserve an event for each CRTC that is to flip.
#[kprobe]
fn on_flip_request(ctx: ProbeContext) -> u32 {
    let event: u64 = ctx.arg(3).unwrap_or(0);
    if read::<u32>(event) == FLIP_COMPLETE
        && let Some(mut output) = Output::open(Program::FlipRequest)
    {
        let mut record = by_current_thread(&output, kind::FLIP_REQUESTED, ctx.arg(2).unwrap_or(0));
        record.crtc = read(event + EVENT_CRTC_ID);
        output.send(Class::Jobs, &record);
        if !is_target(record.pid) {
            process::introduce(&mut output, Task::current());
        }
    }
    0
}

/// Both ioctls come here too. A compositor also flips to the picture that is already shown, to
/// learn the time of the last refresh or to move the cursor.
#[kprobe]
fn on_plane_framebuffer(ctx: ProbeContext) -> u32 {
    let (state, framebuffer): (u64, u64) = (ctx.arg(0).unwrap_or(0), ctx.arg(1).unwrap_or(0));
    if framebuffer != 0 && framebuffer != read::<u64>(at!(state, display.plane_framebuffer)) {
        report(Program::PlaneFramebuffer, kind::NEW_FRAMEBUFFER);
    }
    0
}

#[kprobe]
fn on_buffer_poll(_: ProbeContext) -> u32 {
    if is_server(Task::current().pid()) {
        report(Program::BufferPoll, kind::BUFFER_POLLED);
    }
    0
}

/// The same under explicit sync, unless the server waits only for the fence to exist.
#[kprobe]
fn on_syncobj_eventfd(ctx: ProbeContext) -> u32 {
    /// From `struct drm_syncobj_eventfd` in include/uapi/drm/drm.h.
    const FLAGS: u64 = 4;
    const WAIT_AVAILABLE: u32 = 1 << 2;
    let flags: u32 = read(ctx.arg::<u64>(1).unwrap_or(0) + FLAGS);
    if flags & WAIT_AVAILABLE == 0 && is_server(Task::current().pid()) {
        report(Program::SyncobjEventfd, kind::BUFFER_POLLED);
    }
    0
}

/// `send_vblank_event` has just stamped the event, which is still on its file's list. The function
/// that it calls next takes the event itself, but LTO inlines that one.
#[raw_tracepoint]
fn on_flip_done(ctx: RawTracePointContext) -> u32 {
    /// A file has one pending flip for each CRTC, and perhaps as many vblank events.
    const MAX_PENDING: u32 = 32;
    let (file, crtc) = (ctx.arg::<u64>(0), ctx.arg::<u64>(1) as u32);
    let sequence = ctx.arg::<u64>(2) as u32;
    let head = at!(file, display.file_pending);
    let (mut link, mut found) = (head, 0);
    for _ in 0..MAX_PENDING {
        link = read(link);
        if link == head || link == 0 {
            break;
        }
        let pending = link - u64::from(config!(display.pending_link));
        let event: u64 = read(at!(pending, display.pending_event));
        // Those that are still waiting have zeros there.
        let [seconds, microseconds, own_sequence]: [u32; 3] = read(event + EVENT_TIME);
        if seconds | microseconds | own_sequence != 0
            && own_sequence == sequence
            && read::<u32>(event) == FLIP_COMPLETE
            && read::<u32>(at!(pending, display.pending_pipe)) == crtc
        {
            found = pending;
            break;
        }
    }
    if found != 0
        && let Some(mut output) = Output::open(Program::FlipDone)
    {
        let mut record = DisplayRecord {
            header: output.header(kind::FLIP_DONE, 0, Tid::NONE),
            key: found,
            crtc,
            sequence: sequence.into(),
            ..DisplayRecord::zeroed()
        };
        let minor: u64 = read(at!(file, display.file_minor));
        let drm: u64 = read(at!(minor, display.minor_drm));
        let device: u64 = read(at!(drm, display.drm_device));
        read_text(read(at!(device, display.device_name)), &mut record.device);
        output.send(Class::Jobs, &record);
    }
    0
}

#[raw_tracepoint]
fn on_vblank(ctx: RawTracePointContext) -> u32 {
    if let Some(mut output) = Output::open(Program::Vblank) {
        // SAFETY: the helper has no preconditions.
        let suspended = output.time.wrapping_sub(unsafe { bpf_ktime_get_ns() });
        let record = DisplayRecord {
            header: output.header(kind::VBLANK, 0, Tid::NONE),
            key: ctx.arg::<u64>(2).wrapping_add(suspended),
            crtc: ctx.arg::<u64>(0) as u32,
            sequence: ctx.arg::<u64>(1) & u64::from(u32::MAX),
            ..DisplayRecord::zeroed()
        };
        output.send(Class::Jobs, &record);
    }
    0
}
