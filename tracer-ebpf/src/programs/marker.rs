//! What a target writes to ftrace's `trace_marker`.
//!
//! The kernel allows no kprobe inside ftrace, and drops the text while tracing is off. So the hook
//! is on every write, and picks out this file by its handler.

use core::ptr;

use aya_ebpf::{
    helpers::generated::bpf_probe_read_user,
    macros::{kprobe, map},
    maps::PerCpuArray,
    programs::ProbeContext,
};
use gputrace_ebpf::{
    program::Program,
    record::{MAX_MARKER_BYTES, MarkerRecord, kind},
    tally::Class,
};

use crate::{
    kernel::{at_most, read},
    output::Output,
    task::{Task, is_target},
};

#[repr(C)]
struct Marker {
    record: MarkerRecord,
    text: [u8; MAX_MARKER_BYTES],
}

#[map]
static MARKER_SCRATCH: PerCpuArray<Marker> = PerCpuArray::with_max_entries(1, 0);

#[kprobe]
fn on_marker_write(ctx: ProbeContext) -> u32 {
    let argument = |index| ctx.arg::<u64>(index).unwrap_or(0);
    let operations: u64 = read(at!(argument(0), marker.file_operations));
    if read::<u64>(at!(operations, marker.operations_write)) != address!(marker.write) {
        return 0;
    }
    let (task, written) = (Task::current(), argument(2));
    let pid = task.pid();
    if written == 0 || !is_target(pid) {
        return 0;
    }
    let (Some(mut output), Some(marker)) = (
        Output::open(Program::MarkerWrite),
        MARKER_SCRATCH.get_ptr_mut(0),
    ) else {
        return 0;
    };
    // SAFETY: the buffer is this CPU's, and the kernel runs one kprobe program there at a time.
    let marker = unsafe { &mut *marker };
    marker.record = MarkerRecord {
        header: output.header(kind::MARKER, 0, task.tid()),
        pid,
        written: written.min(u32::MAX.into()) as u32,
    };
    let length = at_most::<{ MAX_MARKER_BYTES as u64 }>(written) as usize;
    let text = marker.text.as_mut_ptr().cast();
    // SAFETY: the helper checks the address, and `length` fits the buffer.
    if unsafe { bpf_probe_read_user(text, length as u32, argument(1) as _) } != 0 {
        output.lose(Class::Markers);
        return 0;
    }
    // SAFETY: `text` follows `record` with no padding, and holds at least `length` bytes.
    let bytes = unsafe {
        core::slice::from_raw_parts(
            ptr::from_ref(marker).cast(),
            size_of::<MarkerRecord>() + length,
        )
    };
    output.send_bytes(Class::Markers, bytes);
    0
}
