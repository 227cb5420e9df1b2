//! Unwinding code that has no tables, such as a shader that llvmpipe compiled. A value counts as
//! its return address only if a call that could lead here stands just before it.

use std::mem::offset_of;

use super::state::{BP, Cut, IP, Registers, SP, StackCopy, Step};
use crate::image::Tables;
use crate::spaces::{Code, Space};

/// A direct call leads here if its target is at most this far back.
const MAX_FUNCTION_BYTES: u64 = 4096;

#[derive(PartialEq)]
enum Call {
    Direct {
        target: u64,
    },
    Indirect,
    /// In code that cannot be read.
    Unknown,
}

fn call_before(space: &Space, return_address: u64) -> Option<Call> {
    let Code::File(binary, _, last) = space.find(return_address.checked_sub(1)?)? else {
        return Some(Call::Unknown);
    };
    let code = binary.read::<7>(last.checked_sub(6)?)?;
    if (2..=code.len()).any(|length| is_indirect_call(&code[code.len() - length..])) {
        return Some(Call::Indirect);
    }
    let [.., 0xe8, a, b, c, d] = code else {
        return None;
    };
    let distance = i32::from_le_bytes([a, b, c, d]).into();
    Some(Call::Direct {
        target: return_address.wrapping_add_signed(distance),
    })
}

/// Whether the bytes are exactly one `ff /2` instruction, less any prefix.
fn is_indirect_call(code: &[u8]) -> bool {
    let [0xff, modrm, rest @ ..] = code else {
        return false;
    };
    let (mode, base) = (modrm >> 6, modrm & 7);
    let has_index = mode != 3 && base == 4;
    let base = if has_index {
        rest.first().map_or(0, |sib| sib & 7)
    } else {
        base
    };
    let displacement = match (mode, base) {
        (1, _) => 1,
        (2, _) | (0, 5) => 4,
        _ => 0,
    };
    modrm >> 3 & 7 == 2 && rest.len() == usize::from(has_index) + displacement
}

/// `interrupted` is false where the frame has made a call, and so has pushed something.
pub fn step(
    space: &Space,
    code: Code,
    registers: &Registers,
    stack: &StackCopy,
    interrupted: bool,
) -> Result<Step, Cut> {
    let (ip, sp, bp) = (registers.0[IP], registers.0[SP], registers.0[BP]);
    if is_signal_return(space, ip) {
        return signal_context(stack, sp).map(Step::Interrupted);
    }
    // The dynamic linker's entry has no table.
    if sp == stack.top {
        return Ok(Step::Entry);
    }
    let call = |caller: &Registers| call_before(space, caller.0[IP]);
    let is_near = |caller: &Registers| matches!(call(caller), Some(Call::Direct { target }) if ip.wrapping_sub(target) < MAX_FUNCTION_BYTES);
    // A file's code can reach generated code only through a pointer.
    let could_lead_here = |caller: &Registers| match call(caller) {
        Some(Call::Direct { .. }) => !matches!(code, Code::Generated(..)),
        call => call.is_some(),
    };
    let is_sure =
        |caller: &Registers| could_lead_here(caller) && call(caller) != Some(Call::Unknown);

    let leaf = registers.returned(stack, sp).ok();
    let frameless = leaf.filter(|_| interrupted);
    // Just after `push %rbp`.
    let pushed = registers
        .returned(stack, sp.wrapping_add(8))
        .ok()
        .filter(|_| stack.read(sp) == Ok(bp));
    let framed = || {
        let mut caller = registers
            .returned(stack, bp.checked_add(8).filter(|_| bp >= sp)?)
            .ok()?;
        caller.0[BP] = stack.read(bp).ok()?;
        Some(caller)
    };
    let caller = match code {
        // By the Windows ABI, a function without an entry has no frame. Wine's call stubs are such.
        Code::File(_, image, _) if matches!(image.tables, Tables::Windows(_)) => {
            leaf.filter(is_sure)
        }
        _ => (frameless.filter(is_near))
            .or_else(|| pushed.filter(is_sure))
            .or_else(|| framed().filter(could_lead_here))
            .or_else(|| frameless.filter(is_sure)),
    };
    match caller {
        Some(caller) => Ok(Step::Called(caller)),
        None if stack.read(sp) == Err(Cut::CopyEnded) => Err(Cut::CopyEnded),
        None => Err(Cut::NoUnwindInformation),
    }
}

/// For C libraries that, unlike glibc, have no table for the code that a handler returns to.
fn is_signal_return(space: &Space, ip: u64) -> bool {
    /// `mov $15, %rax; syscall`, which is `rt_sigreturn`.
    const RESTORER: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
    matches!(space.find(ip), Some(Code::File(binary, _, address)) if binary.read(address) == Some(RESTORER))
}

fn signal_context(stack: &StackCopy, sp: u64) -> Result<Registers, Cut> {
    use libc::{
        REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP,
        REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
    };
    let slots = [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    ];
    let first = sp.wrapping_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64);
    let mut registers = Registers::default();
    for (register, slot) in registers.0.iter_mut().zip(slots) {
        *register = stack.read(first.wrapping_add(8 * slot as u64))?;
    }
    Ok(registers)
}
