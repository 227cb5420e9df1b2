//! Unwinding by DWARF's call frame information, with every register and with expressions: the dynamic
//! linker, signal frames and functions that realign their stack need them.

use std::fs::File;
use std::io::Read;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Encoding, EndianSlice,
    EvaluationResult, FrameDescriptionEntry, LittleEndian, Location, Register, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, Value, X86_64,
};
use gputrace_ebpf::record::ReturnSlot;
use object::{Object, ObjectSection};

use super::sections::{self, Loaded};
use super::state::{BP, Cut, IP, Registers, SP, StackCopy, Step};
use super::trail::Trail;
use crate::untrusted::{self, MAX_PARSED_BYTES, Parsed};

/// These bound the time that one frame takes.
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_OPERATIONS: u32 = 64;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// An `.eh_frame` or a `.debug_frame`.
pub struct CallFrames {
    section: Vec<u8>,
    is_debug: bool,
    bases: BaseAddresses,
    address_size: u8,
    /// What a PE file's tables add to each address.
    image_base: u64,
    /// Each function's first address and its entry's offset, in order.
    index: Vec<(u64, usize)>,
}

/// Evaluates `$body` with `$section` as whichever of gimli's two types fits.
macro_rules! with_section {
    ($frames:expr, |$section:ident| $body:expr) => {
        if $frames.is_debug {
            let mut $section = DebugFrame::new(&$frames.section, LittleEndian);
            $section.set_address_size($frames.address_size);
            $body
        } else {
            let mut $section = EhFrame::new(&$frames.section, LittleEndian);
            $section.set_address_size($frames.address_size);
            $body
        }
    };
}

/// How to find the caller's registers from one instruction.
pub struct Rule {
    frame_address: CfaRule<usize>,
    registers: Vec<(usize, RegisterRule<usize>)>,
    encoding: Encoding,
    is_entry: bool,
    pub is_signal: bool,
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

    pub fn return_slot(&self) -> Option<ReturnSlot> {
        let CfaRule::RegisterAndOffset { register, offset } = self.frame_address else {
            return None;
        };
        let bytes = u32::try_from(offset.checked_sub(8)?).ok()?;
        matches!(register, X86_64::RSP | X86_64::RBP)
            .then(|| ReturnSlot::new(register == X86_64::RBP, bytes))
    }
}

impl CallFrames {
    pub fn parse(parsed: &Parsed) -> Option<Self> {
        let (section, header) = sections::find(parsed)?;
        let mut frames = Self::new(parsed, section.bytes.to_vec(), false);
        frames.bases = BaseAddresses::default().set_eh_frame(section.address);
        let stored = header.and_then(|header| frames.stored_index(header));
        Some(frames.indexed(stored))
    }

    pub fn of_debug(file: &File) -> Option<Self> {
        untrusted::parse(file, |parsed| {
            let range = parsed
                .section_by_name(".debug_frame")?
                .compressed_file_range();
            let mut content = untrusted::unpacked(file, range.ok()?)?.take(MAX_PARSED_BYTES);
            let mut section = Vec::new();
            content
                .read_to_end(&mut section)
                .ok()
                .filter(|&count| count > 0)?;
            Some(Self::new(parsed, section, true).indexed(None))
        })
    }

    fn new(parsed: &Parsed, section: Vec<u8>, is_debug: bool) -> Self {
        Self {
            section,
            is_debug,
            bases: BaseAddresses::default(),
            address_size: if parsed.is_64() { 8 } else { 4 },
            image_base: parsed.relative_address_base(),
            index: Vec::new(),
        }
    }

    fn indexed(mut self, stored: Option<Vec<(u64, usize)>>) -> Self {
        self.index = stored.unwrap_or_else(|| with_section!(self, |section| self.scan(&section)));
        self.index.sort_unstable();
        self
    }

    fn stored_index(&self, section: Loaded) -> Option<Vec<(u64, usize)>> {
        let bases = self.bases.clone().set_eh_frame_hdr(section.address);
        let header = EhFrameHdr::new(section.bytes, LittleEndian);
        let header = header.parse(&bases, self.address_size).ok()?;
        let (table, first) = (header.table()?, bases.eh_frame.section?);
        let (mut rows, mut index) = (table.iter(&bases), Vec::new());
        while let Some((function, entry)) = rows.next().ok()? {
            let offset = entry.direct().ok()?.checked_sub(first)?;
            index.push((function.direct().ok()?, offset as usize));
        }
        Some(index)
    }

    /// Only a dynamically linked ELF file is sure to have a stored index.
    fn scan<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S) -> Vec<(u64, usize)> {
        let (mut entries, mut index) = (section.entries(&self.bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(S::cie_from_offset)
                // The linker leaves those of the functions that it has dropped.
                && entry.initial_address() != 0
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index
    }

    /// `address` includes the image's base.
    fn entry(&self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'_>>> {
        let after = self.index.partition_point(|&(start, _)| start <= address);
        let offset = self.index[..after].last()?.1;
        let entry = with_section!(self, |section| {
            section.fde_from_offset(&self.bases, offset.into(), UnwindSection::cie_from_offset)
        });
        entry.ok().filter(|entry| {
            entry.contains(address)
                && entry.entry_len() + entry.cie().entry_len() <= MAX_ENTRY_BYTES
        })
    }

    pub fn function(&self, address: u64) -> Option<std::ops::Range<u64>> {
        let entry = self.entry(address.checked_add(self.image_base)?)?;
        let start = entry.initial_address().checked_sub(self.image_base)?;
        Some(start..start.checked_add(entry.len())?)
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let address = address.checked_add(self.image_base)?;
        let (entry, mut context) = (self.entry(address)?, UnwindContext::new());
        let row = with_section!(self, |section| {
            entry.unwind_info_for_address(&section, &self.bases, &mut context, address)
        });
        let row = row.ok()?;
        let general = |(register, rule): &(Register, RegisterRule<usize>)| {
            Some((self.slot(*register)?, rule.clone()))
        };
        Some(Rule {
            frame_address: row.cfa().clone(),
            registers: row.registers().filter_map(general).collect(),
            encoding: entry.cie().encoding(),
            is_entry: matches!(
                row.register(entry.cie().return_address_register()),
                None | Some(RegisterRule::Undefined)
            ),
            is_signal: entry.is_signal_trampoline(),
        })
    }

    /// A general register's place in [`Registers`]. i386 numbers them in another order.
    fn slot(&self, register: Register) -> Option<usize> {
        let number = usize::from(register.0);
        match self.address_size {
            4 => [0, 2, 1, 3, SP, BP, 4, 5, IP].get(number).copied(),
            _ => (number <= IP).then_some(number),
        }
    }

    fn value_of(&self, registers: &Registers, register: Register) -> Result<u64, Cut> {
        let slot = self.slot(register).ok_or(Cut::NoUnwindInformation)?;
        Ok(registers.0[slot])
    }

    pub fn step(
        &self,
        rule: &Rule,
        registers: &Registers,
        stack: &StackCopy,
        trail: &mut Trail,
    ) -> Result<Step, Cut> {
        if rule.is_entry {
            return Ok(Step::Entry);
        }
        let evaluate =
            |expression, pushed| self.evaluate(expression, rule.encoding, pushed, registers, stack);
        let frame = match &rule.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => {
                let slot = self.slot(*register).ok_or(Cut::NoUnwindInformation)?;
                trail.used(registers, slot);
                registers.0[slot].wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => {
                trail.lose();
                evaluate(expression, None)?
            }
        };
        let mut caller = *registers;
        caller.0[SP] = frame;
        for (register, saved) in &rule.registers {
            let value = match saved {
                RegisterRule::Offset(offset) => stack.read(frame.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Ok(frame.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => self.value_of(registers, *other),
                RegisterRule::Expression(expression) => {
                    evaluate(expression, Some(frame)).and_then(|address| stack.read(address))
                }
                RegisterRule::ValExpression(expression) => evaluate(expression, Some(frame)),
                _ => continue,
            };
            match (saved, value) {
                (RegisterRule::Offset(offset), Ok(_)) if *register != SP => {
                    trail.restored(*register, frame.wrapping_add_signed(*offset));
                }
                _ => trail.lose(),
            }
            match value {
                Ok(value) => caller.0[*register] = value,
                Err(cut) if *register == IP => return Err(cut),
                // An epilogue's rules still point to registers that it has popped.
                Err(_) => {}
            }
        }
        trail.used(&caller, IP);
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
        let expression = with_section!(self, |section| expression.get(&section));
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
                Ok(EvaluationResult::RequiresMemory { address, size, .. })
                    if size == self.address_size =>
                {
                    evaluation.resume_with_memory(Value::Generic(stack.read(address)?))
                }
                Ok(EvaluationResult::RequiresRegister { register, .. }) => evaluation
                    .resume_with_register(Value::Generic(self.value_of(registers, register)?)),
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
