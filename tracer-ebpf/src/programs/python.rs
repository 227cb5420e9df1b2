//! The Python frames of a thread.
//!
//! Names and line tables go with the stack, since a code object may be freed, or its process gone,
//! before the tracer could read them. Each buffer remembers what it has described lately.

use core::{ffi::c_void, ptr};

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::{bpf_loop, bpf_probe_read_kernel},
    macros::map,
    maps::HashMap,
};
use gputrace_ebpf::python::{DESCRIBE_EVERY, Entry, Interpreter, MAX_OBJECT_BYTES, calls, entry};
use gputrace_primitives::Pid;

use crate::{
    kernel::{at_most, read},
    memory::UserMemory,
    stack::{MAX_DATA, Scratch},
    task::{Task, TypedTask},
};

const MAX_THREADS: u32 = 1024;
const MAX_FRAMES: u64 = 512;
/// Past `MAX_FRAMES`, the walk goes on only to find the native call that runs the last of them.
const MAX_STEPS: u32 = 4096;
const MAX_TEXT_BYTES: u64 = 1024;
const MAX_TABLE_BYTES: u64 = 16 << 10;
const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;
/// Code is described only while this leaves room for it and for every frame.
const LAST_DESCRIPTION: u64 =
    MAX_DATA - (2 * MAX_FRAMES + 8) * ENTRY_BYTES - 2 * MAX_TEXT_BYTES - MAX_TABLE_BYTES;
const REMEMBERED: usize = 4096;
/// From this value of `owner` on, a frame is the interpreter's own (`enum _frameowner`).
const OWNED_BY_INTERPRETER: u8 = 3;
const STOP: i64 = 1;

#[map]
static INTERPRETERS: HashMap<Pid, Interpreter> =
    HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);

/// It lives in the buffer and not on the stack, so that the verifier sees each step as the same.
#[repr(C)]
pub struct Walk {
    python: Interpreter,
    thread_id: u64,
    interpreter: u64,
    thread: u64,
    frame: u64,
    cframe: u64,
    frames: u64,
    /// Where in the buffer's data the next entry goes.
    end: u64,
    /// Raising it has all code described again.
    pub generation: u64,
    object: Object,
    described: [u32; REMEMBERED],
}

/// The start of a frame or of a code object, which one call copies.
#[repr(C)]
struct Object([u8; MAX_OBJECT_BYTES as usize + 8]);

impl Object {
    #[inline(always)]
    fn load(&mut self, memory: UserMemory, address: u64, bytes: u32) -> bool {
        let length = at_most::<{ MAX_OBJECT_BYTES as u64 }>(bytes.into());
        // SAFETY: the array is longer than that.
        unsafe { memory.copy(self.0.as_mut_ptr(), length, address) }
    }

    #[inline(always)]
    fn field<T>(&self, offset: u32) -> T {
        let offset = (offset % MAX_OBJECT_BYTES) as usize;
        // SAFETY: `T` is an integer, for which the array has room. The offset is that of an aligned
        // field, and the array follows a `u64`.
        unsafe { ptr::read_volatile(self.0.as_ptr().add(offset).cast()) }
    }
}

/// A forked child runs its parent's interpreter. An entry that outlives an `exec` finds no thread.
#[inline(always)]
pub fn inherit(parent: Pid, child: Pid) {
    // SAFETY: the value is copied at once, and any bytes are valid.
    match unsafe { INTERPRETERS.get(parent) } {
        Some(python) => _ = INTERPRETERS.insert(child, python, 0),
        None => forget(child),
    }
}

#[inline(always)]
pub fn forget(pid: Pid) {
    if INTERPRETERS.get_ptr(pid).is_some() {
        let _ = INTERPRETERS.remove(pid);
    }
}

struct Context<'a> {
    scratch: &'a mut Scratch,
    /// The blocked thread, if it is not the current one.
    task: u64,
}

/// Adds the thread's Python stack after the bytes that the record has so far.
#[inline(always)]
pub fn append(scratch: &mut Scratch, task: Task, memory: UserMemory) {
    // SAFETY: the value is copied at once, and any bytes are valid.
    let Some(python) = (unsafe { INTERPRETERS.get(scratch.record.pid) }) else {
        return;
    };
    let (start, walk) = (scratch.used(), &mut scratch.python);
    // An assignment would pass through the stack, of which a program has 512 bytes.
    // SAFETY: the helper writes exactly the field.
    unsafe {
        let (to, from) = ((&raw mut walk.python).cast(), ptr::from_ref(python).cast());
        bpf_probe_read_kernel(to, size_of::<Interpreter>() as u32, from);
    }
    // A Python thread's id is `pthread_self()`, which glibc and musl keep in the FS base.
    walk.thread_id = read(at!(task.0, task.fs_base));
    walk.interpreter = memory.word(python.runtime + u64::from(python.layout.runtime_interpreters));
    (walk.thread, walk.frame, walk.frames, walk.end) = (0, 0, 0, start);
    let (task, find, step) = match memory {
        UserMemory::Current => (0, find_current as *mut c_void, step_current as *mut c_void),
        UserMemory::Of(task) => (task.0, find_blocked as *mut c_void, step_blocked as _),
    };
    let mut context = Context { scratch, task };
    // SAFETY: the callbacks' arguments are an index and `context`.
    unsafe {
        bpf_loop(MAX_THREADS, find, (&raw mut context).cast(), 0);
        bpf_loop(MAX_STEPS, step, (&raw mut context).cast(), 0);
    }
    let scratch = context.scratch;
    scratch.record.python_bytes = scratch.python.end.wrapping_sub(scratch.used());
}

extern "C" fn find_current(_: u32, context: &mut Context) -> i64 {
    try_next_thread(&mut context.scratch.python, UserMemory::Current)
}

extern "C" fn find_blocked(_: u32, context: &mut Context) -> i64 {
    let memory = UserMemory::Of(TypedTask(context.task));
    try_next_thread(&mut context.scratch.python, memory)
}

extern "C" fn step_current(_: u32, context: &mut Context) -> i64 {
    step(context.scratch, UserMemory::Current)
}

extern "C" fn step_blocked(_: u32, context: &mut Context) -> i64 {
    step(context.scratch, UserMemory::Of(TypedTask(context.task)))
}

/// Stops at the first state of this thread that has a frame. It may have one in each interpreter,
/// and that of a thread which has not started yet can bear its creator's id.
#[inline(always)]
fn try_next_thread(walk: &mut Walk, memory: UserMemory) -> i64 {
    let layout = &walk.python.layout;
    let word = |address: u64, offset: u32| memory.word(address + u64::from(offset));
    if walk.thread != 0 {
        walk.thread = word(walk.thread, layout.thread_next);
    } else if walk.interpreter != 0 {
        walk.thread = word(walk.interpreter, layout.interpreter_threads);
        walk.interpreter = word(walk.interpreter, layout.interpreter_next);
    } else {
        return STOP;
    }
    if walk.thread == 0 || word(walk.thread, layout.thread_id) != walk.thread_id {
        return 0;
    }
    walk.cframe = word(walk.thread, layout.thread_cframe);
    walk.frame = match layout.thread_frame {
        0 => word(walk.cframe, layout.cframe_frame),
        offset => word(walk.thread, offset),
    };
    (walk.frame != 0).into()
}

#[inline(always)]
fn step(scratch: &mut Scratch, memory: UserMemory) -> i64 {
    let walk = &mut scratch.python;
    let (frame, layout) = (walk.frame, &walk.python.layout);
    if frame == 0 || !walk.object.load(memory, frame, layout.frame_bytes) {
        return STOP;
    }
    walk.frame = walk.object.field(layout.frame_previous);
    let mark: u8 = walk.object.field(layout.frame_mark);
    let mut call = 0;
    if layout.calls == calls::SHIM_FRAME {
        if mark >= OWNED_BY_INTERPRETER {
            put(scratch, entry::CALL, 0, frame);
            return (scratch.python.frames > MAX_FRAMES).into();
        }
    } else if layout.calls == calls::EACH_FRAME || mark != 0 {
        call = walk.cframe;
        walk.cframe = memory.word(call + u64::from(layout.cframe_previous));
    }
    walk.frames += 1;
    if walk.frames <= MAX_FRAMES {
        put_frame(scratch, memory);
    } else if walk.frames == MAX_FRAMES + 1 {
        put(scratch, entry::TOO_DEEP, 0, 0);
    }
    if call == 0 {
        return 0;
    }
    put(scratch, entry::CALL, 0, call);
    (scratch.python.frames > MAX_FRAMES).into()
}

/// For the frame that is in `object`.
#[inline(always)]
fn put_frame(scratch: &mut Scratch, memory: UserMemory) {
    let walk = &mut scratch.python;
    let layout = &walk.python.layout;
    // From 3.14 on, the low bits say how the reference is counted.
    let code = walk.object.field::<u64>(layout.frame_code) & !7;
    let position: u64 = walk.object.field(layout.frame_instruction);
    let copy: u32 = walk.object.field(layout.frame_copy);
    walk.object.load(memory, code, layout.code_bytes);
    let offset = if layout.calls == calls::EACH_FRAME {
        position.wrapping_mul(2)
    } else if layout.frame_copy != 0 {
        // `_PyCodeArray` is a size, and then the copies.
        let copies: u64 = walk.object.field(layout.code_copies);
        position.wrapping_sub(memory.word(copies + 8 + 8 * u64::from(copy)))
    } else {
        position.wrapping_sub(code + u64::from(layout.code_instructions))
    };

    // Another code object may get the same address, but hardly the same parts too.
    let mut key = mix(scratch.record.pid.0.into(), code);
    key = mix(key, walk.object.field(layout.code_name));
    key = mix(key, walk.object.field(layout.code_file));
    key = mix(key, walk.object.field(layout.code_lines));
    key = mix(key, walk.object.field::<u32>(layout.code_first_line).into());
    let period = scratch.record.header.time.0 / DESCRIBE_EVERY.0;
    let tag = mix(mix(key, period), walk.generation) as u32;
    let slot = key as usize % REMEMBERED;
    if walk.described[slot] != tag && walk.end < LAST_DESCRIPTION {
        walk.described[slot] = tag;
        describe(scratch, memory);
    }
    put(scratch, entry::FRAME, offset as u32, key);
}

#[inline(always)]
fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

/// For the code that is in `object`.
#[inline(always)]
fn describe(scratch: &mut Scratch, memory: UserMemory) {
    put_text(
        scratch,
        memory,
        entry::NAME,
        scratch.python.python.layout.code_name,
    );
    put_text(
        scratch,
        memory,
        entry::FILE,
        scratch.python.python.layout.code_file,
    );
    let (object, layout) = (&scratch.python.object, &scratch.python.python.layout);
    let table: u64 = object.field(layout.code_lines);
    let first_line: u32 = object.field(layout.code_first_line);
    let kind = match layout.calls {
        calls::EACH_FRAME => entry::LINES,
        _ => entry::LOCATIONS,
    };
    let length = memory.word(table + u64::from(layout.bytes_size));
    let data = table + u64::from(layout.bytes_data);
    put_bytes::<MAX_TABLE_BYTES>(scratch, memory, kind, first_line.into(), data, length);
}

/// The strings of a code object are compact: their characters follow their header.
#[inline(always)]
fn put_text(scratch: &mut Scratch, memory: UserMemory, kind: u32, field: u32) {
    const ASCII: u64 = 0x10;
    let layout = &scratch.python.python.layout;
    let text: u64 = scratch.python.object.field(field);
    let state = memory.word(text + u64::from(layout.text_state)) >> (layout.text_kind_bit % 64);
    let size = state & 7;
    let length = memory.word(text + u64::from(layout.text_length));
    let data = match state & ASCII {
        0 => layout.text_other_data,
        _ => layout.text_ascii_data,
    };
    let (data, length) = (text + u64::from(data), length.wrapping_mul(size));
    put_bytes::<MAX_TEXT_BYTES>(scratch, memory, kind, size, data, length);
}

#[inline(always)]
fn put_bytes<const LIMIT: u64>(
    scratch: &mut Scratch,
    memory: UserMemory,
    kind: u32,
    value: u64,
    address: u64,
    length: u64,
) {
    let length = at_most::<LIMIT>(length);
    let offset = at_most::<{ MAX_DATA - MAX_TABLE_BYTES }>(scratch.python.end + ENTRY_BYTES);
    // SAFETY: no limit is above `MAX_TABLE_BYTES`, for which `data` has room at that offset.
    if unsafe {
        memory.copy(
            scratch.data.as_mut_ptr().add(offset as usize),
            length,
            address,
        )
    } {
        put(scratch, kind, length as u32, value);
        scratch.python.end += length;
    }
}

#[inline(always)]
fn put(scratch: &mut Scratch, kind: u32, number: u32, value: u64) {
    let offset = at_most::<{ MAX_DATA - ENTRY_BYTES }>(scratch.python.end);
    // SAFETY: `data` has room at that offset, and on x86-64 BPF's stores need no alignment.
    unsafe {
        let to = scratch.data.as_mut_ptr().add(offset as usize);
        ptr::write_volatile(to.cast(), u64::from(kind) | u64::from(number) << 32);
        ptr::write_volatile(to.add(8).cast(), value);
    }
    scratch.python.end = offset + ENTRY_BYTES;
}
