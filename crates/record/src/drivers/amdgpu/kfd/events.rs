//! KFD's stream of events, as slices on their GPU. The lines are those of `kfd_smi_events.c`.

use std::collections::VecDeque;

use gputrace_ebpf::config::OUTSIDE_NAMESPACE;
use gputrace_trace::{Item, Loss, Owner, Span, Value};

use super::{Nodes, named, place};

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
type Key = (u32, u64, u64, u64);

pub struct Events {
    nodes: Nodes,
    /// KFD gives the ids of another namespace than the tracer's.
    in_namespace: bool,
    open: VecDeque<(Key, Span)>,
    previous_read: u64,
    fifo_bytes: usize,
}

enum Phase {
    Instant,
    Start(u64),
    /// With the start's event.
    End(u64, u64),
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
    pub const LOSS_CLASS: &str = "KFD events";

    pub fn new(nodes: Nodes, in_namespace: bool) -> Self {
        Self {
            nodes,
            in_namespace,
            open: VecDeque::new(),
            previous_read: 0,
            fifo_bytes: Self::SMALL_FIFO_BYTES,
        }
    }

    pub fn begin(&mut self, time: u64) {
        self.previous_read = time;
    }

    /// Takes all that was in a node's FIFO at `now`.
    pub fn read(&mut self, node: u32, bytes: &[u8], now: u64, items: &mut Vec<Item>) {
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
            self.open
                .drain(..)
                .for_each(|(_, span)| items.push(cut(span, 0)));
            items.push(Item::Loss(Box::new(Loss {
                class: Self::LOSS_CLASS.into(),
                count: lost,
                start: self.previous_read.min(now),
                end: now,
            })));
        }
        self.previous_read = now;
    }

    pub fn finish(&mut self, time: u64, items: &mut Vec<Item>) {
        items.extend(self.open.drain(..).map(|(_, span)| cut(span, time)));
    }

    /// `None` for a line that is not understood.
    fn line(&mut self, node: u32, line: &str, now: u64, items: &mut Vec<Item>) -> Option<()> {
        let (event, body) = line.split_once(' ')?;
        let event = u64::from_str_radix(event, 16).ok()?;
        let words = body
            .split([' ', '-', '@', '(', ')', '>', ':'])
            .filter(|word| !word.is_empty());
        let words = Words(words.collect());
        let text = |text: &str| Value::Text(text.into());
        let address = || {
            Some((
                "address",
                Value::Address(words.hex(2)?.checked_mul(PAGE_BYTES)?),
            ))
        };
        let bytes = || {
            Some((
                "bytes",
                Value::Integer(words.hex(3)?.checked_mul(PAGE_BYTES)? as i64),
            ))
        };
        let at = |index| Some(place(&self.nodes, words.hex(index)? as u32));
        let cause = |names, index| Some(("cause", named(names, words.decimal(index)?)));
        let (category, name, phase, mut arguments) = match event {
            1 => {
                let tid = ("tid", self.id(words.hex(0)?));
                let thread = ("thread", text(body.split_once(':')?.1));
                (
                    "gpu.fault",
                    "compute fault",
                    Phase::Instant,
                    vec![tid, thread],
                )
            }
            2 => (
                "gpu.throttle",
                "thermal throttle",
                Phase::Instant,
                vec![("reasons", Value::Address(words.hex(0)?))],
            ),
            3 | 4 => {
                let cause = body
                    .split_once(' ')
                    .map(|parts| parts.1.trim())
                    .filter(|cause| !cause.is_empty());
                let phase = if event == 3 {
                    Phase::Start(words.hex(0)?)
                } else {
                    Phase::End(3, words.hex(0)?)
                };
                (
                    "gpu.reset",
                    "compute reset",
                    phase,
                    Vec::from_iter(cause.map(|cause| ("cause", text(cause)))),
                )
            }
            5 | 6 => {
                let mut arguments = vec![address()?, bytes()?, ("from", at(4)?), ("to", at(5)?)];
                arguments.push(cause(&MIGRATION_CAUSES, if event == 5 { 8 } else { 6 })?);
                // Linux 7 adds an errno, whose sign is not among the words.
                let error = words.decimal(7).filter(|&error| event == 6 && error != 0);
                arguments.extend(
                    error.map(|error| ("error", Value::Integer((error as i64).wrapping_neg()))),
                );
                let phase = if event == 5 {
                    Phase::Start(words.hex(2)?)
                } else {
                    Phase::End(5, words.hex(2)?)
                };
                ("gpu.memory", "migrate", phase, arguments)
            }
            7 => {
                let write = ("write", Value::Flag(*words.0.get(4)? == "W"));
                (
                    "gpu.memory",
                    "fault in",
                    Phase::Start(words.hex(2)?),
                    vec![address()?, write],
                )
            }
            8 => {
                let migrated = ("migrated", Value::Flag(*words.0.get(4)? == "M"));
                (
                    "gpu.memory",
                    "fault in",
                    Phase::End(7, words.hex(2)?),
                    vec![address()?, migrated],
                )
            }
            9 => (
                "gpu.queue",
                "queues evicted",
                Phase::Start(0),
                vec![cause(&EVICTION_CAUSES, 3)?],
            ),
            // The restore failed, and will be tried again.
            10 if words.0.get(3) == Some(&"R") => return Some(()),
            10 => ("gpu.queue", "queues evicted", Phase::End(9, 0), Vec::new()),
            11 => (
                "gpu.memory",
                "unmap",
                Phase::Instant,
                vec![address()?, bytes()?, cause(&UNMAP_CAUSES, 5)?],
            ),
            _ => return None,
        };
        // The first four have no time of their own.
        let (time, pid) = match event {
            ..=4 => (now, 0),
            _ => (words.decimal(0)?.min(now), words.decimal(1)?),
        };
        arguments.extend((pid != 0).then(|| ("pid", self.id(pid))));
        let span = Span {
            owner: Owner::Device(self.nodes.get(&node)?.clone()),
            category: category.into(),
            name: name.into(),
            start: time,
            end: time,
            arguments: (arguments
                .into_iter()
                .map(|(name, value)| (name.into(), value)))
            .collect(),
            stack: None,
        };
        match phase {
            Phase::Instant => items.push(Item::Span(Box::new(span))),
            Phase::Start(address) => self.start((node, event, pid, address), span, items),
            Phase::End(event, address) => items.push(self.end((node, event, pid, address), span)),
        }
        Some(())
    }

    fn id(&self, id: u64) -> Value {
        Value::Integer(
            i64::from(id as u32) + i64::from(self.in_namespace) * i64::from(OUTSIDE_NAMESPACE),
        )
    }

    fn start(&mut self, key: Key, span: Span, items: &mut Vec<Item>) {
        if self.open.len() >= MAX_OPEN {
            items.extend(self.open.pop_front().map(|(_, oldest)| cut(oldest, 0)));
        }
        self.open.push_back((key, span));
    }

    /// Evictions nest, so the latest start is the one that ends.
    fn end(&mut self, key: Key, end: Span) -> Item {
        let position = self.open.iter().rposition(|open| open.0 == key);
        let Some((_, mut span)) = position.and_then(|position| self.open.remove(position)) else {
            return cut(end, 0);
        };
        span.end = end.end.max(span.start);
        for argument in end.arguments {
            if span.argument(&argument.0).is_none() {
                span.arguments.push(argument);
            }
        }
        Item::Span(Box::new(span))
    }
}

/// For a span of which one end was not seen.
fn cut(mut span: Span, end: u64) -> Item {
    span.end = end.max(span.start);
    span.arguments.push(("cut".into(), Value::Flag(true)));
    Item::Span(Box::new(span))
}
