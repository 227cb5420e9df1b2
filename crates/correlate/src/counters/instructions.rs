//! IBS samples, of which the hardware takes every process's.

use gputrace_counters::ibs::{self, Sample};
use gputrace_ebpf::record::{TaskRecord, flag, kind};
use gputrace_trace::{Category, Item, Owner, Span, Stack, ThreadId, Value};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Instructions {
    targets: FxHashSet<u32>,
}

impl Instructions {
    pub fn task(&mut self, record: &TaskRecord) {
        let has = |flag| record.header.flags & flag != 0;
        if record.header.kind == kind::EXIT && has(flag::LAST_THREAD) {
            self.targets.remove(&record.pid);
        } else if has(flag::TARGET) && record.header.kind != kind::EXIT {
            self.targets.insert(record.pid);
        }
    }

    /// A target's sample as an instant on its thread, with the events that it meets as arguments.
    pub fn item(&self, sample: &Sample, locate: impl FnOnce(u32, u64) -> Stack) -> Option<Item> {
        let Sample {
            pid,
            tid,
            time_ns,
            registers,
            ..
        } = *sample;
        let address = registers
            .address()
            .filter(|_| self.targets.contains(&pid))?;
        // Perfetto would read a dot in an argument's name as nesting.
        let argument = |(name, amount): (&str, u64)| {
            (
                ibs::short_name(name).replace('.', "_").into(),
                Value::Integer(amount as i64),
            )
        };
        Some(Item::Span(Box::new(Span {
            owner: Owner::Thread(ThreadId { pid, tid }),
            category: Category::Ibs,
            name: registers.unit.name().into(),
            start: time_ns,
            end: time_ns,
            arguments: registers.events().map(argument).collect(),
            stack: Some(locate(pid, address)),
            flows: Vec::new(),
        })))
    }
}
