//! IBS samples, of which the hardware takes every process's.

use gputrace_counters::ibs::{self, Sample};
use gputrace_ebpf::record::{TaskRecord, flag, kind};
use gputrace_trace::{Category, Item, Owner, Pid, Span, Stack, ThreadId};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Instructions {
    targets: FxHashSet<Pid>,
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
    pub fn item(&self, sample: &Sample, locate: impl FnOnce(Pid, u64) -> Stack) -> Option<Item> {
        let (pid, tid, time) = (sample.pid, sample.tid, sample.time_ns);
        let registers = sample.registers;
        let address = (registers.address()).filter(|_| self.targets.contains(&pid))?;
        let owner = Owner::Thread(ThreadId { pid, tid });
        let mut span = Span::new(owner, Category::Ibs, registers.unit.name(), time..time);
        for (name, amount) in registers.events() {
            // Perfetto would read a dot in an argument's name as nesting.
            span.set_integer(ibs::short_name(name).replace('.', "_"), amount as i64);
        }
        span.stack = Some(locate(pid, address));
        Some(span.into())
    }
}
