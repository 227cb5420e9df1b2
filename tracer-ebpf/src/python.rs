//! What the programs need to know of a CPython interpreter, and what they send of its stack.

use bytemuck::{Pod, Zeroable};
use gputrace_primitives::Nanos;

/// Of a frame or a code object, no field past this many bytes is read.
pub const MAX_OBJECT_BYTES: u32 = 256;

/// Values of [`Layout::calls`]: how a version shows which native call runs which Python frames.
pub mod calls {
    /// Each frame has a call of its own, and each call a `CFrame` on the native stack (3.10).
    pub const EACH_FRAME: u32 = 0;
    /// A call's first frame has `is_entry` set, and each call has a `_PyCFrame` (3.11).
    pub const ENTRY_FLAG: u32 = 1;
    /// Each call puts a frame without code on the native stack (3.12 and later).
    pub const SHIM_FRAME: u32 = 2;
}

/// The value of the `INTERPRETERS` map, whose keys are process ids.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Interpreter {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    pub layout: Layout,
}

/// Byte offsets, each named after its struct and field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Layout {
    pub calls: u32,
    pub runtime_interpreters: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    /// Zero where the current frame is in the C frame.
    pub thread_frame: u32,
    /// Zero for a version without C frames.
    pub thread_cframe: u32,
    pub cframe_frame: u32,
    pub cframe_previous: u32,
    /// As much of a frame as holds the next five fields.
    pub frame_bytes: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// `is_entry` or `owner`.
    pub frame_mark: u32,
    /// Which thread's copy of the bytecode it runs. Zero unless the build is free-threaded.
    pub frame_copy: u32,
    /// As much of a code object as holds the next five fields.
    pub code_bytes: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_first_line: u32,
    pub code_lines: u32,
    pub code_copies: u32,
    pub code_instructions: u32,
    pub bytes_size: u32,
    pub bytes_data: u32,
    pub text_length: u32,
    pub text_state: u32,
    /// The bit of the state at which `kind` begins. `compact` and `ascii` follow it.
    pub text_kind_bit: u32,
    pub text_ascii_data: u32,
    pub text_other_data: u32,
}

/// A thread's Python stack is a list of these, leaf first.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    pub kind: u32,
    pub number: u32,
    pub value: u64,
}

/// Values of [`Entry::kind`].
pub mod entry {
    /// `value` identifies the code, and `number` is the instruction's offset in bytes.
    pub const FRAME: u32 = 0;
    /// The frames since the last of these are run by the native frame that holds the address `value`.
    pub const CALL: u32 = 1;
    /// Frames are left out from here on.
    pub const TOO_DEEP: u32 = 2;

    // The rest describe the code of the next frame, and `number` bytes follow each.
    /// `value` is the size of a character.
    pub const NAME: u32 = 3;
    pub const FILE: u32 = 4;
    /// `co_linetable` from 3.11 on. `value` is the first line.
    pub const LOCATIONS: u32 = 5;
    /// The same in 3.10.
    pub const LINES: u32 = 6;
}

/// Code is described again within this time, so a reader may forget what is older.
pub const DESCRIBE_EVERY: Nanos = Nanos(1 << 32);
