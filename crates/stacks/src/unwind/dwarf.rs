//! Unwinding by an ELF file's `.eh_frame`, with every register and with expressions: the dynamic
//! linker, signal frames and functions that realign their stack need them.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, Encoding, EndianSlice,
    EvaluationResult, FrameDescriptionEntry, LittleEndian, Location, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, Value, X86_64,
};
use object::{Object, ObjectSection};

use super::state::{Cut, IP, Registers, SP, StackCopy, Step};
use crate::untrusted::Parsed;

/// These bound the time that one frame takes.
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_OPERATIONS: u32 = 64;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct CallFrames {
    section: Vec<u8>,
    bases: BaseAddresses,
    address_size: u8,
    /// Each function's first address and its entry's offset, in order.
    index: Vec<(u64, usize)>,
}

/// How to find the caller's registers from one instruction.
pub struct Rule {
    frame_address: CfaRule<usize>,
    registers: Vec<(Register, RegisterRule<usize>)>,
    encoding: Encoding,
    is_entry: bool,
    is_signal: bool,
}

impl Rule {
    /// Whether the return address is on top of the stack, unless only an expression would tell.
    pub fn is_frameless(&self) -> Option<bool> {
        match self.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => {
                Some(register == X86_64::RSP && offset == 8)
            }
            CfaRule::Expression(_) => None,
        }
    }
}

impl CallFrames {
    pub fn parse(parsed: &Parsed) -> Option<Self> {
        let section = parsed.section_by_name(".eh_frame")?;
        let mut frames = Self {
            section: section.data().ok()?.to_vec(),
            bases: BaseAddresses::default().set_eh_frame(section.address()),
            address_size: if parsed.is_64() { 8 } else { 4 },
            index: Vec::new(),
        };
        frames.index = frames.stored_index(parsed).unwrap_or_else(|| frames.scan());
        frames.index.sort_unstable();
        Some(frames)
    }

    fn stored_index(&self, parsed: &Parsed) -> Option<Vec<(u64, usize)>> {
        let section = parsed.section_by_name(".eh_frame_hdr")?;
        let bases = self.bases.clone().set_eh_frame_hdr(section.address());
        let header = EhFrameHdr::new(section.data().ok()?, LittleEndian);
        let header = header.parse(&bases, self.address_size).ok()?;
        let (table, first) = (header.table()?, bases.eh_frame.section?);
        let (mut rows, mut index) = (table.iter(&bases), Vec::new());
        while let Some((function, entry)) = rows.next().ok()? {
            let offset = entry.direct().ok()?.checked_sub(first)?;
            index.push((function.direct().ok()?, offset as usize));
        }
        Some(index)
    }

    /// Statically linked programs have no stored index.
    fn scan(&self) -> Vec<(u64, usize)> {
        let section = self.section();
        let (mut entries, mut index) = (section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index
    }

    fn section(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.section, LittleEndian);
        section.set_address_size(self.address_size);
        section
    }

    fn entry(&self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'_>>> {
        let after = self.index.partition_point(|&(start, _)| start <= address);
        let offset = EhFrameOffset(self.index[..after].last()?.1);
        let entry = self
            .section()
            .fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset);
        entry.ok().filter(|entry| {
            entry.contains(address)
                && entry.entry_len() + entry.cie().entry_len() <= MAX_ENTRY_BYTES
        })
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.entry(address)?.initial_address())
    }

    pub fn function(&self, address: u64) -> Option<std::ops::Range<u64>> {
        let entry = self.entry(address)?;
        Some(entry.initial_address()..entry.end_address())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let (entry, mut context) = (self.entry(address)?, UnwindContext::new());
        let row = entry
            .unwind_info_for_address(&self.section(), &self.bases, &mut context, address)
            .ok()?;
        let is_general = |(register, _): &&(Register, _)| usize::from(register.0) <= IP;
        Some(Rule {
            frame_address: row.cfa().clone(),
            registers: row.registers().filter(is_general).cloned().collect(),
            encoding: entry.cie().encoding(),
            is_entry: matches!(
                row.register(X86_64::RA),
                None | Some(RegisterRule::Undefined)
            ),
            is_signal: entry.is_signal_trampoline(),
        })
    }

    pub fn step(&self, rule: &Rule, registers: &Registers, stack: &StackCopy) -> Result<Step, Cut> {
        if rule.is_entry {
            return Ok(Step::Entry);
        }
        let evaluate =
            |expression, pushed| self.evaluate(expression, rule.encoding, pushed, registers, stack);
        let frame = match &rule.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => {
                value_of(registers, *register)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = *registers;
        caller.0[SP] = frame;
        for (register, saved) in &rule.registers {
            let value = match saved {
                RegisterRule::Offset(offset) => stack.read(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Ok(frame.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => value_of(registers, *other),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(frame)).and_then(|address| stack.read(address))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(frame)),
                _ => continue,
            };
            match value {
                Ok(value) => caller.0[usize::from(register.0)] = value,
                Err(cut) if *register == X86_64::RA => return Err(cut),
                // An epilogue's rules still point to registers that it has popped.
                Err(_) => {}
            }
        }
        Ok(if rule.is_signal {
            Step::Interrupted(caller)
        } else {
            Step::Called(caller)
        })
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        encoding: Encoding,
        pushed: Option<u64>,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Result<u64, Cut> {
        let expression = expression.get(&self.section());
        let mut evaluation = expression
            .map_err(|_| Cut::NoUnwindInformation)?
            .evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(value) = pushed {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                }) => evaluation.resume_with_memory(Value::Generic(stack.read(address)?)),
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    evaluation.resume_with_register(Value::Generic(value_of(registers, register)?))
                }
                Ok(EvaluationResult::Complete) => break,
                _ => return Err(Cut::NoUnwindInformation),
            };
        }
        match evaluation.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(Cut::NoUnwindInformation),
        }
    }
}

fn value_of(registers: &Registers, register: Register) -> Result<u64, Cut> {
    let value = registers.0.get(usize::from(register.0));
    value.copied().ok_or(Cut::NoUnwindInformation)
}
