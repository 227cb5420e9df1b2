//! Where a static probe's arguments are, from the assembler syntax in its note.

use gputrace_correlate::Format;
use gputrace_ebpf::call::Operand;

/// The start of the kernel's `pt_regs`, in its order and without the letters that give a width.
const REGISTERS: &str = "15 14 13 12 bp b 11 10 9 8 a c d si di";

/// `distance` gives how far a symbol is from the probe.
pub fn parse(argument: &str, distance: impl Fn(&str) -> Option<i64>) -> (Format, Operand) {
    let parsed = argument.split_once('@').and_then(|(size, place)| {
        let bytes = size.trim_matches(['-', 'f']).parse().ok();
        let bytes: u8 = bytes.filter(|bytes| [1, 2, 4, 8].contains(bytes))?;
        let format = match size {
            _ if size.ends_with('f') => (bytes >= 4).then_some(Format::Float(bytes))?,
            _ if size.starts_with('-') => Format::Signed(bytes),
            _ => Format::Unsigned(bytes),
        };
        Some((format, operand(place, bytes, distance)?))
    });
    parsed.unwrap_or((Format::Unknown, Operand::default()))
}

fn operand(text: &str, bytes: u8, distance: impl Fn(&str) -> Option<i64>) -> Option<Operand> {
    let mut operand = Operand::default();
    if let Some(constant) = text.strip_prefix('$') {
        operand.displacement = number(constant)?;
    } else if let Some((displacement, inside)) =
        text.strip_suffix(')').and_then(|t| t.split_once('('))
    {
        operand.memory_bytes = bytes.into();
        let mut parts = inside.split(',');
        let base = parts.next()?;
        if !base.is_empty() {
            (operand.base, operand.base_scale) = (register(base)?, 1);
        }
        if let Some(index) = parts.next() {
            operand.index = register(index)?;
            operand.index_scale = parts.next().map_or(Some(1), |scale| scale.parse().ok())?;
        }
        let symbol = |term| distance(term).filter(|_| base == "%rip");
        for term in displacement.split('+').filter(|term| !term.is_empty()) {
            let term = number(term).or_else(|| symbol(term))?;
            operand.displacement = operand.displacement.wrapping_add(term);
        }
    } else {
        (operand.base, operand.base_scale) = (register(text)?, 1);
    }
    Some(operand)
}

fn number(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => digits.parse(),
    };
    Some((magnitude.ok()? as i64).wrapping_mul(sign))
}

/// Its offset in `pt_regs`. A narrow register is the low part of the whole.
fn register(text: &str) -> Option<u8> {
    let name = text.strip_prefix('%')?.trim_start_matches(['r', 'e']);
    let name = match name.starts_with(|first: char| first.is_ascii_digit()) {
        true => name.trim_end_matches(['d', 'w', 'b']),
        false => name.trim_end_matches(['x', 'l']),
    };
    let position = match name {
        "ip" => 16,
        "sp" => 19,
        _ => REGISTERS.split(' ').position(|known| known == name)?,
    };
    Some(8 * position as u8)
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use gputrace_testing::seeded;
    use libc::user_regs_struct as Registers;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn registers_are_where_ptrace_has_them() {
        let expected = [
            ("%rax %eax %ax %al", offset_of!(Registers, rax)),
            ("%rbx %bl", offset_of!(Registers, rbx)),
            ("%edx %dl", offset_of!(Registers, rdx)),
            ("%rbp %bpl", offset_of!(Registers, rbp)),
            ("%edi %dil", offset_of!(Registers, rdi)),
            ("%rsi %sil", offset_of!(Registers, rsi)),
            ("%r8 %r8d %r8b", offset_of!(Registers, r8)),
            ("%r11 %r11w", offset_of!(Registers, r11)),
            ("%r15d", offset_of!(Registers, r15)),
            ("%rsp", offset_of!(Registers, rsp)),
            ("%rip", offset_of!(Registers, rip)),
        ];
        for (names, offset) in expected {
            for name in names.split(' ') {
                assert_eq!(register(name), Some(offset as u8), "{name}");
            }
        }
        for unknown in [
            "1@%ah",
            "8@%-",
            "8@%",
            "8f@%xmm0",
            "8@%fs:16",
            "3@%eax",
            "4@name(%rax)",
        ] {
            assert_eq!(parse(unknown, |_| Some(1)).0, Format::Unknown, "{unknown}");
        }
    }

    const WIDE: [(&str, usize); 6] = [
        ("%rax", offset_of!(Registers, rax)),
        ("%rbp", offset_of!(Registers, rbp)),
        ("%rdi", offset_of!(Registers, rdi)),
        ("%rsp", offset_of!(Registers, rsp)),
        ("%r8", offset_of!(Registers, r8)),
        ("%r15", offset_of!(Registers, r15)),
    ];

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_memory_operand_reads_back_as_it_was_written(
            base in prop::sample::select(&WIDE[..]),
            index in prop::sample::select(&WIDE[..]),
            scale in prop::sample::select(&[1u8, 2, 4, 8][..]),
            displacement in any::<i32>(),
        ) {
            let text = format!("-4@{displacement}({},{},{scale})", base.0, index.0);
            let (format, operand) = parse(&text, |_| None);
            prop_assert_eq!(format, Format::Signed(4));
            prop_assert_eq!((usize::from(operand.base), usize::from(operand.index)), (base.1, index.1));
            prop_assert_eq!((operand.index_scale, operand.displacement), (scale, displacement.into()));
        }

        #[test]
        fn a_name_without_a_letter_or_digit_is_no_register(name in "[-+$%,_ ]{0,3}") {
            prop_assert_eq!(parse(&format!("8@%{name}"), |_| None).0, Format::Unknown);
        }
    }
}
