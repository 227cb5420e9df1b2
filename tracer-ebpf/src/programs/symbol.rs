//! Names a kernel address. The loader runs this itself; it is attached to nothing.

use aya_ebpf::{
    helpers::generated::bpf_snprintf,
    macros::{map, raw_tracepoint},
    maps::Array,
    programs::RawTracePointContext,
};
use gputrace_ebpf::config::SymbolText;

#[map]
static SYMBOL_TEXT: Array<SymbolText> = Array::with_max_entries(1, 0);

static FORMAT: [u8; 4] = *b"%pS\0";

#[raw_tracepoint]
fn name_address(ctx: RawTracePointContext) -> u32 {
    let mut address: u64 = ctx.arg(0);
    if let Some(text) = SYMBOL_TEXT.get_ptr_mut(0) {
        let (size, format) = (size_of::<SymbolText>() as u32, FORMAT.as_ptr().cast());
        // SAFETY: the helper writes at most `size` bytes, and reads the one argument.
        unsafe { bpf_snprintf(text.cast(), size, format, &raw mut address, 8) };
    }
    0
}
