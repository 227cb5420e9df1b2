//! The offsets in each version's structs. Those of 3.10 to 3.12 are from their headers; later
//! versions publish theirs.

use gputrace_ebpf::python::{Layout, MAX_OBJECT_BYTES, calls};

/// Begins `_Py_DebugOffsets`, which begins `_PyRuntime`.
pub const COOKIE: &[u8] = b"xdebugpy";
pub const TABLE_BYTES: usize = 1024;
/// What `PyCompactUnicodeObject` adds to `PyASCIIObject`, from 3.12 on.
const COMPACT_BYTES: u32 = 16;

const V3_10: Layout = Layout {
    calls: calls::EACH_FRAME,
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: 24,
    thread_cframe: 48,
    cframe_frame: 0,
    cframe_previous: 8,
    frame_bytes: 104,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_mark: 0,
    frame_copy: 0,
    code_bytes: 128,
    code_name: 112,
    code_file: 104,
    code_first_line: 40,
    code_lines: 120,
    code_copies: 0,
    code_instructions: 0,
    bytes_size: 16,
    bytes_data: 32,
    text_length: 16,
    text_state: 32,
    text_kind_bit: 2,
    text_ascii_data: 48,
    text_other_data: 72,
};
const V3_10_CODE_SIZE: u32 = 176;

const V3_11: Layout = Layout {
    calls: calls::ENTRY_FLAG,
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 0,
    thread_cframe: 56,
    cframe_frame: 8,
    cframe_previous: 16,
    frame_bytes: 72,
    frame_previous: 48,
    frame_instruction: 56,
    frame_mark: 68,
    code_bytes: 144,
    code_name: 128,
    code_file: 112,
    code_first_line: 72,
    code_lines: 136,
    code_instructions: 184,
    ..V3_10
};

const V3_12: Layout = Layout {
    calls: calls::SHIM_FRAME,
    interpreter_threads: 72,
    thread_id: 136,
    cframe_frame: 0,
    cframe_previous: 8,
    frame_previous: 8,
    frame_code: 0,
    frame_mark: 70,
    code_first_line: 68,
    code_instructions: 192,
    text_ascii_data: 40,
    text_other_data: 40 + COMPACT_BYTES,
    ..V3_11
};

/// The major and minor number of a `PY_VERSION_HEX`. A struct may change until the release candidates.
fn release(version: u64) -> Result<(u8, u8), String> {
    const CANDIDATE: u8 = 0xc0;
    let [major, minor, _, level] = (version as u32).to_be_bytes();
    match level {
        CANDIDATE.. => Ok((major, minor)),
        _ => Err(format!("it is an alpha or beta of Python {major}.{minor}")),
    }
}

fn unknown((major, minor): (u8, u8)) -> String {
    format!("this gputrace does not know Python {major}.{minor}; install a newer one")
}

/// `code_size` is the size that the file gives its code objects. It tells a build whose objects have
/// further fields, such as one with `--with-trace-refs`.
pub fn built_in(version: u64, code_size: Option<u64>) -> Result<Layout, String> {
    let (layout, size) = match release(version)? {
        (3, 10) => (V3_10, V3_10_CODE_SIZE),
        (3, 11) => (V3_11, V3_11.code_instructions),
        (3, 12) => (V3_12, V3_12.code_instructions),
        other => return Err(unknown(other)),
    };
    match code_size == Some(size.into()) {
        true => Ok(layout),
        false => Err("its objects are not laid out as those of a usual build".into()),
    }
}

/// From `_Py_DebugOffsets`, whose own layout is fixed within a minor version.
pub fn published(table: &[u8; TABLE_BYTES]) -> Result<Layout, String> {
    let word = |at: usize| u64::from_le_bytes(table.as_chunks().0[at / 8]);
    let offset = |at: usize| word(at).min(u16::MAX.into()) as u32;
    let (release, is_free_threaded) = (release(word(8))?, word(16) != 0);
    // Where the table has `thread_state.next` and `.thread_id`, `interpreter_frame.previous`,
    // `code_object.filename`, `bytes_object.ob_size` and `unicode_object.state`.
    let [thread, thread_id, frame, code, bytes, text] = match release {
        (3, 13) => [168, 192, 232, 280, 520, 544],
        (3, 14) => [192, 216, 256, 320, 600, 624],
        (3, 15) => [192, 240, 320, 384, 696, 720],
        other => return Err(unknown(other)),
    };
    let has_copies = is_free_threaded && release >= (3, 14);
    let mut layout = Layout {
        calls: calls::SHIM_FRAME,
        runtime_interpreters: offset(40),
        interpreter_next: offset(64),
        interpreter_threads: offset(72),
        thread_next: offset(thread),
        thread_frame: offset(thread + 16),
        thread_id: offset(thread_id),
        frame_previous: offset(frame),
        frame_code: offset(frame + 8),
        frame_instruction: offset(frame + 16),
        frame_mark: offset(frame + 32),
        frame_copy: if has_copies { offset(frame + 48) } else { 0 },
        code_file: offset(code),
        code_name: offset(code + 16),
        code_lines: offset(code + 24),
        code_first_line: offset(code + 32),
        code_instructions: offset(code + 64),
        code_copies: if has_copies { offset(code + 72) } else { 0 },
        bytes_size: offset(bytes),
        bytes_data: offset(bytes + 8),
        text_state: offset(text),
        text_length: offset(text + 8),
        // In those builds `interned` has a byte to itself.
        text_kind_bit: if has_copies { 8 } else { 2 },
        text_ascii_data: offset(text + 16),
        text_other_data: offset(text + 16) + COMPACT_BYTES,
        ..Layout::default()
    };
    layout.code_bytes = layout.code_instructions;
    layout.frame_bytes = (layout.frame_mark + 1).next_multiple_of(8);
    let in_frame = [
        layout.frame_previous,
        layout.frame_code,
        layout.frame_instruction,
        layout.frame_copy,
    ];
    let fits = in_frame.iter().all(|&field| field < layout.frame_bytes)
        && layout.frame_bytes.max(layout.code_bytes) <= MAX_OBJECT_BYTES;
    (fits.then_some(layout)).ok_or("the offsets that it publishes are out of range".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_offset_is_guessed_for_an_unknown_version_or_build() {
        let mut table = [0; TABLE_BYTES];
        table[8..12].copy_from_slice(&0x0363_00f0u32.to_le_bytes());
        assert!(published(&table).unwrap_err().contains("Python 3.99"));
        assert!(
            built_in(0x030c_00b1, Some(192))
                .unwrap_err()
                .contains("beta")
        );
        assert!(built_in(0x030c_01f0, Some(208)).is_err());
        assert_eq!(built_in(0x030c_01f0, Some(192)), Ok(V3_12));
    }
}
