//! KFD's stream of events, as slices on their GPU. The lines are those of `kfd_smi_events.c`.

use std::collections::VecDeque;

use gputrace_ebpf::config::OUTSIDE_NAMESPACE;
use gputrace_trace::{Category, Item, Key, Loss, LossClass, Owner, Span, Time, Value};

use super::{Nodes, named, place};

/// `enum kfd_smi_event` in `include/uapi/linux/kfd_ioctl.h`.
const VM_FAULT: u64 = 1;
const THERMAL_THROTTLE: u64 = 2;
const PRE_RESET: u64 = 3;
const POST_RESET: u64 = 4;
const MIGRATE_START: u64 = 5;
const MIGRATE_END: u64 = 6;
const PAGE_FAULT_START: u64 = 7;
const PAGE_FAULT_END: u64 = 8;
const QUEUE_EVICTION: u64 = 9;
const QUEUE_RESTORE: u64 = 10;
const UNMAP_FROM_GPU: u64 = 11;

const PAGE_BYTES: u64 = 4096;
/// KFD_SMI_EVENT_MSG_SIZE.
const MAX_LINE_BYTES: usize = 96;
/// Past this many starts without an end, the oldest is cut.
const MAX_OPEN: usize = 1024;

const MIGRATION_CAUSES: [&str; 4] = ["prefetch", "GPU fault", "CPU fault", "eviction"];
const EVICTION_CAUSES: [&str; 6] = [
    "migration",
    "userptr",
    "memory pressure",
    "suspend",
    "checkpoint",
    "restore",
];
const UNMAP_CAUSES: [&str; 3] = ["CPU moved it", "migration", "freed"];

/// What an end has in common with its start: the node, the start's event, the pid and an address.
type Pairing = (u32, u64, u64, u64);

pub struct Events {
    nodes: Nodes,
    /// KFD gives the ids of another namespace than the tracer's.
    in_namespace: bool,
    open: VecDeque<(Pairing, Span)>,
    previous_read: Time,
    fifo_bytes: usize,
}

/// A line's words after its event's id.
struct Words<'a>(Vec<&'a str>);

impl Words<'_> {
    fn hex(&self, index: usize) -> Option<u64> {
        u64::from_str_radix(self.0.get(index)?, 16).ok()
    }

    fn decimal(&self, index: usize) -> Option<u64> {
        self.0.get(index)?.parse().ok()
    }
}

impl Events {
    /// As on Linux 7.3. 6.12 has the smaller size, and nothing tells which but a longer read.
    pub const FIFO_BYTES: usize = 8192;
    const SMALL_FIFO_BYTES: usize = 1024;

    pub fn new(nodes: Nodes, in_namespace: bool) -> Self {
        Self {
            nodes,
            in_namespace,
            open: VecDeque::new(),
            previous_read: Time::ZERO,
            fifo_bytes: Self::SMALL_FIFO_BYTES,
        }
    }

    pub fn begin(&mut self, time: Time) {
        self.previous_read = time;
    }

    /// Takes all that was in a node's FIFO at `now`.
    pub fn read(&mut self, node: u32, bytes: &[u8], now: Time, items: &mut Vec<Item>) {
        if bytes.len() > Self::SMALL_FIFO_BYTES {
            self.fifo_bytes = Self::FIFO_BYTES;
        }
        // KFD drops what does not fit, and keeps no count.
        let mut lost = u64::from(bytes.len() + MAX_LINE_BYTES > self.fifo_bytes);
        for line in String::from_utf8_lossy(bytes).lines() {
            lost += u64::from(self.line(node, line, now, items).is_none());
        }
        if lost > 0 {
            // The end of any of them may be what was dropped.
            self.finish(Time::ZERO, items);
            let loss = Loss::new(LossClass::KfdEvents, lost, self.previous_read..now);
            items.push(Item::Loss(loss));
        }
        self.previous_read = now;
    }

    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        for (_, span) in self.open.drain(..) {
            items.push(span.cut_at(time).into());
        }
    }

    /// `None` for a line that is not understood.
    fn line(&mut self, node: u32, line: &str, now: Time, items: &mut Vec<Item>) -> Option<()> {
        let (event, body) = line.split_once(' ')?;
        let event = u64::from_str_radix(event, 16).ok()?;
        let words = body.split([' ', '-', '@', '(', ')', '>', ':']);
        let words = Words(words.filter(|word| !word.is_empty()).collect());
        // Lines of later kinds begin with a time and a pid.
        let (time, pid) = match event {
            ..=POST_RESET => (now, 0),
            _ => (Time(words.decimal(0)?).min(now), words.decimal(1)?),
        };
        let (category, name) = match event {
            VM_FAULT => (Category::GpuFault, "compute fault"),
            THERMAL_THROTTLE => (Category::GpuThrottle, "thermal throttle"),
            PRE_RESET | POST_RESET => (Category::GpuReset, "compute reset"),
            MIGRATE_START | MIGRATE_END => (Category::GpuMemory, "migrate"),
            PAGE_FAULT_START | PAGE_FAULT_END => (Category::GpuMemory, "fault in"),
            // The restore failed, and will be tried again.
            QUEUE_RESTORE if words.0.get(3) == Some(&"R") => return Some(()),
            QUEUE_EVICTION | QUEUE_RESTORE => (Category::GpuQueue, "queues evicted"),
            UNMAP_FROM_GPU => (Category::GpuMemory, "unmap"),
            _ => return None,
        };
        let owner = Owner::Device(self.nodes.get(&node)?.clone());
        let mut span = Span::new(owner, category, name, time..time);
        self.describe(event, body, &words, &mut span)?;
        if pid != 0 {
            span.set(Key::Pid, self.id(pid));
        }

        // Each event that ends something has the number after the one that starts it.
        let subject = match event {
            PRE_RESET | POST_RESET => words.hex(0)?,
            MIGRATE_START..=PAGE_FAULT_END => words.hex(2)?,
            _ => 0,
        };
        match event {
            PRE_RESET | MIGRATE_START | PAGE_FAULT_START | QUEUE_EVICTION => {
                self.start((node, event, pid, subject), span, items)
            }
            POST_RESET | MIGRATE_END | PAGE_FAULT_END | QUEUE_RESTORE => {
                items.push(self.end((node, event - 1, pid, subject), span))
            }
            _ => items.push(span.into()),
        }
        Some(())
    }

    /// Adds the arguments that are particular to the event.
    fn describe(&self, event: u64, body: &str, words: &Words, span: &mut Span) -> Option<()> {
        let pages = |index| words.hex(index)?.checked_mul(PAGE_BYTES);
        let cause = |names, index| Some(named(names, words.decimal(index)?));
        if let MIGRATE_START..=PAGE_FAULT_END | UNMAP_FROM_GPU = event {
            span.set("address", Value::Address(pages(2)?));
        }
        if let MIGRATE_START | MIGRATE_END | UNMAP_FROM_GPU = event {
            span.set_integer(Key::Bytes, pages(3)? as i64);
        }
        match event {
            VM_FAULT => {
                span.set(Key::Tid, self.id(words.hex(0)?));
                span.set_text("thread", body.split_once(':')?.1);
            }
            THERMAL_THROTTLE => span.set("reasons", Value::Address(words.hex(0)?)),
            PRE_RESET | POST_RESET => {
                let cause = body.split_once(' ').map_or("", |parts| parts.1.trim());
                if !cause.is_empty() {
                    span.set_text(Key::Cause, cause);
                }
            }
            MIGRATE_START | MIGRATE_END => {
                span.set("from", place(&self.nodes, words.hex(4)? as u32));
                span.set("to", place(&self.nodes, words.hex(5)? as u32));
                let index = if event == MIGRATE_START { 8 } else { 6 };
                span.set(Key::Cause, cause(&MIGRATION_CAUSES, index)?);
                // Linux 7 adds an errno, whose sign is not among the words.
                if let (MIGRATE_END, Some(error @ 1..)) = (event, words.decimal(7)) {
                    span.set_integer("error", (error as i64).wrapping_neg());
                }
            }
            PAGE_FAULT_START => span.set("write", Value::Flag(*words.0.get(4)? == "W")),
            PAGE_FAULT_END => span.set("migrated", Value::Flag(*words.0.get(4)? == "M")),
            QUEUE_EVICTION => span.set(Key::Cause, cause(&EVICTION_CAUSES, 3)?),
            UNMAP_FROM_GPU => span.set(Key::Cause, cause(&UNMAP_CAUSES, 5)?),
            _ => {}
        }
        Some(())
    }

    fn id(&self, id: u64) -> Value {
        Value::Integer(
            i64::from(id as u32) + i64::from(self.in_namespace) * i64::from(OUTSIDE_NAMESPACE),
        )
    }

    fn start(&mut self, key: Pairing, span: Span, items: &mut Vec<Item>) {
        if self.open.len() >= MAX_OPEN {
            let oldest = self.open.pop_front();
            items.extend(oldest.map(|(_, span)| span.cut_at(Time::ZERO).into()));
        }
        self.open.push_back((key, span));
    }

    /// Evictions nest, so the latest start is the one that ends.
    fn end(&mut self, key: Pairing, end: Span) -> Item {
        let position = self.open.iter().rposition(|open| open.0 == key);
        let Some((_, mut span)) = position.and_then(|position| self.open.remove(position)) else {
            return end.cut_at(Time::ZERO).into();
        };
        span.end = end.end.max(span.start);
        for argument in end.arguments {
            if span.argument(argument.0.clone()).is_none() {
                span.arguments.push(argument);
            }
        }
        Item::Span(Box::new(span))
    }
}
