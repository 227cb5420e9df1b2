//! Takes out of a recording what older ones hold unasked: arguments and kernel addresses.

use anyhow::Result;
use gputrace_proto::{InternedData, ProcessTree};
use memchr::memmem;
use prost::Message;

use crate::perfetto::framing::decode;

pub fn without_arguments(tree: &[u8]) -> Result<Vec<u8>> {
    let mut tree: ProcessTree = decode(tree)?;
    for process in &mut tree.processes {
        process.cmdline.truncate(1);
    }
    Ok(tree.encode_to_vec())
}

/// A frame without a name has its address as a number, in its name, and in each stack's text.
pub fn without_kernel_addresses(interned: &[u8]) -> Result<Vec<u8>> {
    const PREFIX: &[u8] = b"+0x";
    const DIGITS: usize = 16;
    let mut data: InternedData = decode(interned)?;
    for frame in &mut data.frames {
        frame.rel_pc = Some(frame.rel_pc().cast_signed().max(0) as u64);
    }
    let names = data.function_names.iter_mut();
    let texts = names.chain(&mut data.debug_annotation_string_values);
    for text in texts.filter_map(|string| string.text.as_mut()) {
        let (mut kept, mut rest) = (Vec::new(), &text[..]);
        while let Some(at) = memmem::find(rest, PREFIX) {
            let (before, after) = rest.split_at(at + PREFIX.len());
            kept.extend(before);
            rest = match after.split_at_checked(DIGITS) {
                Some((digits @ [b'f', b'f', ..], after))
                    if digits.iter().all(u8::is_ascii_hexdigit) =>
                {
                    kept.push(b'0');
                    after
                }
                _ => after,
            };
        }
        kept.extend(rest);
        *text = kept;
    }
    Ok(data.encode_to_vec())
}
