//! Finds the present function that `vkGetDeviceProcAddr` hands out, which is in a stripped driver or
//! layer. It is an entry of the device's dispatch table, and the loader's own `vkQueuePresentKHR`
//! shows which: all that it does is jump through that entry.

use std::ops::Range;

use rustc_hash::FxHashSet;

/// The second word of the loader's instances, and the first of its devices and their tables.
const INSTANCE_MAGIC: u64 = 0x10ad_ed01_0110_aded;
const DEVICE_MAGIC: u64 = 0x10ad_ed04_0410_aded;
/// How much of an object is searched for pointers.
const OBJECT_WORDS: usize = 64;
/// An instance points to its drivers, and a driver to the next and to its newest device.
const MAX_DEPTH: usize = 8;
const MAX_READS: usize = 4096;
const MAX_VARIABLE_BYTES: u64 = 64 << 10;

pub trait Memory {
    /// Up to `count` words; fewer where the memory ends.
    fn words(&self, address: u64, count: usize) -> Vec<u64>;

    fn word(&self, address: u64) -> Option<u64> {
        self.words(address, 1).pop()
    }
}

impl Memory for std::fs::File {
    fn words(&self, address: u64, count: usize) -> Vec<u64> {
        let mut words = vec![0u64; count];
        let bytes = bytemuck::cast_slice_mut(&mut words);
        let read = std::os::unix::fs::FileExt::read_at(self, bytes, address).unwrap_or(0);
        words.truncate(read / 8);
        words
    }
}

/// The displacement of the first `jmp`, `call` or `mov` through a table in x86-64 code.
pub fn slot_in(code: &[u8]) -> Option<u64> {
    // Vulkan 1.0's 121 device functions come before any extension's.
    const SLOTS: Range<u32> = 121 * 8..0x4000;
    code.array_windows()
        .find_map(|&[opcode, operand, a, b, c, d]| {
            let through_register = operand >> 6 == 2 && operand & 7 != 4;
            let known = opcode == 0x8b || (opcode == 0xff && matches!(operand >> 3 & 7, 2 | 4));
            let slot = u32::from_le_bytes([a, b, c, d]);
            (through_register && known && slot % 8 == 0 && SLOTS.contains(&slot))
                .then_some(slot.into())
        })
}

pub fn present_of(memory: &impl Memory, device: u64, slot: u64) -> Option<u64> {
    memory.word(memory.word(device)?.checked_add(slot)?)
}

/// For a program that has its devices already. Follows pointers from the loader's variables, and
/// knows objects by their magic numbers, since their layout changes with each release.
pub fn existing_presents(memory: &impl Memory, variables: Range<u64>, slot: u64) -> Vec<u64> {
    let is_pointer = |word: &u64| word.is_multiple_of(8) && (1 << 16..1 << 47).contains(word);
    let start = (variables.start).max(variables.end.saturating_sub(MAX_VARIABLE_BYTES)) & !7;
    let mut objects = memory.words(start, (variables.end.saturating_sub(start) / 8) as usize);
    objects.retain(|word| is_pointer(word) && memory.word(word + 8) == Some(INSTANCE_MAGIC));
    let (mut seen, mut presents) = (FxHashSet::default(), Vec::new());
    for _ in 0..MAX_DEPTH {
        for object in std::mem::take(&mut objects) {
            if seen.len() == MAX_READS || !seen.insert(object) {
                continue;
            }
            let words = memory.words(object, OBJECT_WORDS);
            if words.first() == Some(&DEVICE_MAGIC) {
                presents.extend(memory.word(object + slot));
            } else {
                objects.extend(words.into_iter().filter(is_pointer));
            }
        }
    }
    presents
}

#[cfg(test)]
mod tests {
    use gputrace_testing::seeded;
    use proptest::prelude::*;

    use super::*;

    const BASE: u64 = 1 << 20;

    impl Memory for Vec<u64> {
        fn words(&self, address: u64, count: usize) -> Vec<u64> {
            let skipped = address.wrapping_sub(BASE) as usize / 8;
            self.iter().skip(skipped).take(count).copied().collect()
        }
    }

    #[test]
    fn the_slot_is_read_from_a_jump_or_from_a_load() {
        // Debian 12's loader: two checks, the magic number, then `jmp *0x5f8(%rax)`.
        let debian =
            b"\x48\x85\xff\x74\x23\x48\x8b\x07\x48\x85\xc0\x74\x1b\x48\xba\xed\xad\x10\x04\
                       \x04\xed\xad\x10\x48\x39\x10\x75\x0c\xff\xa0\xf8\x05\x00\x00";
        assert_eq!(slot_in(debian), Some(0x5f8));
        // `mov 0x690(%rax),%rcx; jmp *%rcx`
        assert_eq!(
            slot_in(b"\x48\x8b\x88\x90\x06\x00\x00\xff\xe1"),
            Some(0x690)
        );
        assert_eq!(slot_in(&debian[..30]), None);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_device_is_found_among_stray_and_circular_pointers(
            mut memory in prop::collection::vec((0..1024u64).prop_map(|word| BASE + word * 8), 1024),
            (drivers, devices) in (2..OBJECT_WORDS, 0..OBJECT_WORDS),
        ) {
            let address = |word: u64| BASE + word * 8;
            memory[3] = address(100);
            (memory[101], memory[100 + drivers]) = (INSTANCE_MAGIC, address(300));
            memory[300 + devices] = address(500);
            (memory[500], memory[700]) = (DEVICE_MAGIC, 0xabc0);
            prop_assert_eq!(existing_presents(&memory, BASE..address(8), 200 * 8), [0xabc0]);
        }
    }
}
