//! Unwinding code that has no tables, such as a shader that llvmpipe compiled. A value counts as
//! its return address only if a call that could lead here stands just before it.

use std::mem::offset_of;

use super::rules::function_start;
use super::state::{BP, Cut, IP, Registers, SP, StackCopy, Step};
use crate::image::Tables;
use crate::spaces::{Code, Space};

/// A direct call leads here if its target is at most this far back.
const MAX_FUNCTION_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Direct {
        target: u64,
    },
    Indirect,
    /// In code that cannot be read.
    Unknown,
}

pub fn call_before(space: &Space, return_address: u64) -> Option<Call> {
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
    if let Some(signal) = SignalReturn::at(space, ip) {
        return signal.context(stack, sp).map(Step::Interrupted);
    }
    // The dynamic linker's entry has no table. In 32-bit code it pushes its callee's arguments.
    if stack.top.wrapping_sub(sp) <= if stack.word == 4 { 64 } else { 0 } {
        return Ok(Step::Entry);
    }
    let call = |caller: &Registers| call_before(space, caller.0[IP]);
    let is_near = |caller: &Registers| matches!(call(caller), Some(Call::Direct { target }) if ip.wrapping_sub(target) < MAX_FUNCTION_BYTES);
    // Compiled code can reach generated code only through a pointer. A runtime's own stubs, which
    // have no tables either, may call one another and then jump there.
    let has_table = |caller: &Registers| matches!(space.find(caller.0[IP] - 1), Some(Code::File(binary, _, at)) if function_start(binary, at).is_some());
    let could_lead_here = |caller: &Registers| match call(caller) {
        Some(Call::Direct { .. }) => !(matches!(code, Code::Generated(..)) && has_table(caller)),
        call => call.is_some(),
    };
    let is_sure =
        |caller: &Registers| could_lead_here(caller) && call(caller) != Some(Call::Unknown);
    let is_generated = |caller: &Registers| {
        matches!(
            space.find(caller.0[IP].wrapping_sub(1)),
            Some(Code::Generated(..))
        )
    };
    let is_first = |caller: Registers| caller.0[IP] == 0 && stack.is_near_top(caller.0[SP]);

    let leaf = registers.returned(stack, sp).ok();
    let frameless = leaf.filter(|_| interrupted);
    // Just after `push %rbp`.
    let padded = registers.returned(stack, sp.wrapping_add(stack.word)).ok();
    let pushed = padded.filter(|_| stack.read(sp) == Ok(bp));
    let framed = || {
        let mut caller = registers
            .returned(stack, bp.checked_add(stack.word).filter(|_| bp >= sp)?)
            .ok()?;
        caller.0[BP] = stack.read(bp).ok()?;
        Some(caller)
    };
    let caller = match code {
        // By the Windows ABI, a function without an entry has no frame. Wine's call stubs are such.
        Code::File(_, image, _) if matches!(image.tables, Tables::Windows(_)) => {
            leaf.filter(is_sure)
        }
        // A trampoline, such as Python's, only aligns the stack and leaves the frame pointer its caller's.
        Code::Generated(..) if !interrupted && bp != sp => (framed().filter(is_generated))
            .or_else(|| padded.filter(is_sure))
            .or_else(|| framed().filter(could_lead_here)),
        // So a 32-bit Windows thread marks its first frame.
        Code::File(_, image, _) if image.is_windows && framed().is_some_and(is_first) => framed(),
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

/// The code that a signal handler returns to. Only glibc's for x86-64 is sure to have a table.
#[derive(Clone, Copy)]
pub enum SignalReturn {
    /// `rt_sigreturn`.
    Wide,
    /// The same in 32-bit code.
    Narrow,
    /// `sigreturn`, for a 32-bit handler without `SA_SIGINFO`.
    Legacy,
}

impl SignalReturn {
    pub fn at(space: &Space, ip: u64) -> Option<Self> {
        let Code::File(binary, _, address) = space.find(ip)? else {
            return None;
        };
        // Each loads the system call's number, and makes the call.
        match binary.read(address)? {
            [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05] => Some(Self::Wide),
            [0xb8, 173, 0, 0, 0, 0xcd, 0x80, ..] => Some(Self::Narrow),
            [0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80, _] => Some(Self::Legacy),
            _ => None,
        }
    }

    /// The interrupted registers, from the `sigcontext` on the stack.
    fn context(self, stack: &StackCopy, sp: u64) -> Result<Registers, Cut> {
        use libc::{
            REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP,
            REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
        };
        const WIDE: [i32; 17] = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        /// By `struct sigcontext_32`. Registers that it lacks get its first word.
        const NARROW: [i32; 17] = [11, 9, 10, 8, 5, 4, 6, 7, 0, 0, 0, 0, 0, 0, 0, 0, 14];
        let (first, slots) = match self {
            Self::Wide => (
                sp.wrapping_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64),
                WIDE,
            ),
            // The handler's third argument points to a `ucontext_ia32`, which has five words before it.
            Self::Narrow => (stack.read(sp.wrapping_add(8))?.wrapping_add(20), NARROW),
            Self::Legacy => (sp.wrapping_add(4), NARROW),
        };
        let mut registers = Registers::default();
        for (register, slot) in registers.0.iter_mut().zip(slots) {
            *register = stack.read(first.wrapping_add(stack.word * slot as u64))?;
        }
        Ok(registers)
    }
}
