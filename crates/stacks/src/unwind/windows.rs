//! Unwinding by an x86-64 PE file's exception table.

use object::pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION;
use object::read::pe::PeFile64;
use pe_unwind_info::x86_64::{
    FunctionEpilogInstruction, FunctionTableEntries, Register, RuntimeFunction, UnwindInfo,
    UnwindInfoTrailer, UnwindOperation,
};

use super::state::{Cut, IP, Registers, SP, StackCopy, Step};
use crate::binary::Binary;
use crate::untrusted::Source;

/// A function in several pieces has a chain of entries, which a bad file can make a ring.
const MAX_CHAIN: usize = 32;
/// The header, 256 codes and a chained entry.
const MAX_INFO_BYTES: usize = 4 + 2 * 256 + 12;
const MAX_EPILOGUE_BYTES: usize = 48;

pub struct FunctionTable(Vec<u8>);

/// What undoes a prologue, with registers by their DWARF numbers.
enum Action {
    /// Sets the stack pointer to a register plus an offset.
    Move(usize, i64),
    Pop(usize),
    /// Restores a register from the stack, at another plus an offset.
    Load(usize, usize, i64),
    /// An exception's frame, at an offset from the stack pointer.
    MachineFrame(u64),
}

pub struct Rule(Vec<Action>);

fn number(register: Register) -> usize {
    [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15][register as usize]
}

fn info_bytes(binary: &Binary, function: &RuntimeFunction) -> Option<[u8; MAX_INFO_BYTES]> {
    binary.read(function.unwind_info_address.get().into())
}

/// The entry that this one continues.
fn parent(bytes: &[u8; MAX_INFO_BYTES]) -> Option<RuntimeFunction> {
    const CODE_COUNT: usize = 2;
    // The codes are padded to an even number, which the parser does not allow for.
    let mut padded = *bytes;
    padded[CODE_COUNT] = padded[CODE_COUNT].checked_next_multiple_of(2)?;
    match UnwindInfo::parse(&padded)?.trailer()? {
        UnwindInfoTrailer::ChainedUnwindInfo { chained } => Some(*chained),
        _ => None,
    }
}

impl FunctionTable {
    pub fn parse<'a>(pe: &PeFile64<'a, Source<'a>>) -> Option<Self> {
        let directory = pe.data_directory(IMAGE_DIRECTORY_ENTRY_EXCEPTION)?;
        Some(Self(
            directory
                .data(pe.data(), &pe.section_table())
                .ok()?
                .to_vec(),
        ))
    }

    fn entry(&self, address: u64) -> Option<RuntimeFunction> {
        FunctionTableEntries::parse(&self.0)
            .lookup(address.try_into().ok()?)
            .copied()
    }

    /// The entries for an address, from its own piece to the function's first.
    fn chain(&self, binary: &Binary, address: u64) -> impl Iterator<Item = RuntimeFunction> {
        std::iter::successors(self.entry(address), |entry| {
            parent(&info_bytes(binary, entry)?)
        })
        .take(MAX_CHAIN)
    }

    pub fn function_start(&self, binary: &Binary, address: u64) -> Option<u64> {
        Some(
            self.chain(binary, address)
                .last()?
                .begin_address
                .get()
                .into(),
        )
    }

    /// `interrupted` is false for a return address, which cannot be in an epilogue. `None` for code
    /// that has no entry: a leaf function, or one written without regard to unwinding.
    pub fn rule(&self, binary: &Binary, address: u64, interrupted: bool) -> Option<Rule> {
        let done =
            address + u64::from(!interrupted) - u64::from(self.entry(address)?.begin_address.get());
        let mut actions = Vec::new();
        for (index, entry) in self.chain(binary, address).enumerate() {
            let bytes = info_bytes(binary, &entry)?;
            let info = UnwindInfo::parse(&bytes)?;
            if interrupted
                && index == 0
                && let Some(rule) = self.epilogue(binary, address, info.frame_register())
            {
                return Some(rule);
            }
            let (base, bias) = match info.frame_register() {
                Some(register) => (number(register), -i64::from(info.frame_register_offset())),
                None => (SP, 0),
            };
            let has_run = |&(end, _): &(u8, _)| index > 0 || u64::from(end) <= done;
            actions.extend(info.unwind_operations().filter(has_run).filter_map(
                |(_, operation)| {
                    Some(match operation {
                        UnwindOperation::PopNonVolatile(register) => Action::Pop(number(register)),
                        UnwindOperation::UnStackAlloc(bytes) => Action::Move(SP, bytes.into()),
                        UnwindOperation::RestoreSPFromFP => Action::Move(base, bias),
                        UnwindOperation::ReadNonVolatile(register, offset) => {
                            let offset =
                                info.resolve_offset(|_| 1 << 32, offset) as i64 - (1 << 32);
                            Action::Load(number(register), base, offset)
                        }
                        UnwindOperation::PopMachineFrame { error_code } => {
                            Action::MachineFrame(8 * u64::from(error_code))
                        }
                        _ => return None,
                    })
                },
            ));
        }
        Some(Rule(actions))
    }

    /// The tables do not describe epilogues, so the rest of one is read from the code.
    fn epilogue(&self, binary: &Binary, address: u64, frame: Option<Register>) -> Option<Rule> {
        let code = binary.read::<MAX_EPILOGUE_BYTES>(address)?;
        let jump = match code {
            [0xeb, distance, ..] => Some(2 + i64::from(distance as i8)),
            [0xe9, a, b, c, d, ..] => Some(5 + i64::from(i32::from_le_bytes([a, b, c, d]))),
            _ => None,
        };
        // Only a jump to the start of a function is a tail call.
        if let Some(target) = jump.map(|distance| address.wrapping_add_signed(distance))
            && self
                .function_start(binary, target)
                .is_some_and(|start| start != target)
        {
            return None;
        }
        let actions = FunctionEpilogInstruction::parse_sequence(&code, frame)
            .ok()?
            .into_iter()
            .map(|instruction| {
                Some(match instruction {
                    FunctionEpilogInstruction::AddSP(bytes) => Action::Move(SP, bytes.into()),
                    FunctionEpilogInstruction::AddSPFromFP(bytes) => {
                        Action::Move(number(frame?), bytes.into())
                    }
                    FunctionEpilogInstruction::Pop(register) => Action::Pop(number(register)),
                })
            });
        actions.collect::<Option<_>>().map(Rule)
    }
}

impl Rule {
    pub fn step(&self, mut registers: Registers, stack: &StackCopy) -> Result<Step, Cut> {
        for action in &self.0 {
            let values = &mut registers.0;
            match *action {
                Action::Move(from, offset) => values[SP] = values[from].wrapping_add_signed(offset),
                Action::Pop(register) => {
                    values[register] = stack.read(values[SP])?;
                    values[SP] = values[SP].wrapping_add(8);
                }
                Action::Load(register, base, offset) => {
                    let saved = stack.read(values[base].wrapping_add_signed(offset));
                    values[register] = saved.unwrap_or(values[register]);
                }
                Action::MachineFrame(offset) => {
                    let frame = values[SP].wrapping_add(offset);
                    values[IP] = stack.read(frame)?;
                    values[SP] = stack.read(frame.wrapping_add(24))?;
                    return Ok(Step::Interrupted(registers));
                }
            }
        }
        registers.returned(stack, registers.0[SP]).map(Step::Called)
    }
}
