//! A `CompactSched` message, encoded as it grows. Its buffers are reused, and prost would measure
//! every number once for each message around it.

use crate::perfetto::wire::{Value::Bytes, put};

/// The message's packed fields, by their numbers.
#[derive(Clone, Copy)]
pub enum Column {
    SwitchTime = 1,
    SwitchPreviousState = 2,
    SwitchNext = 3,
    SwitchPriority = 4,
    SwitchName = 6,
    WakingTime = 7,
    WakingThread = 8,
    WakingTargetCpu = 9,
    WakingPriority = 10,
    WakingName = 11,
    WakingFlags = 12,
}

const NAMES_FIELD: u32 = 5;

#[derive(Default)]
pub struct Columns {
    packed: [Vec<u8>; Column::WakingFlags as usize + 1],
    names: Vec<u8>,
    name_count: u32,
}

impl Columns {
    #[inline]
    pub fn push(&mut self, column: Column, value: impl Into<i64>) {
        let (bytes, mut value) = (&mut self.packed[column as usize], value.into() as u64);
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }

    /// Returns the name's index.
    pub fn add_name(&mut self, name: &str) -> u32 {
        put(NAMES_FIELD, Bytes(name.as_bytes()), &mut self.names);
        self.name_count += 1;
        self.name_count - 1
    }

    pub fn is_empty(&self) -> bool {
        self.name_count == 0
    }

    pub fn drain_into(&mut self, message: &mut Vec<u8>) {
        for (field, column) in (0..).zip(&mut self.packed) {
            if !column.is_empty() {
                put(field, Bytes(column), message);
                column.clear();
            }
        }
        message.append(&mut self.names);
        self.name_count = 0;
    }
}
