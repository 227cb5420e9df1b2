//! Calls for queues and memory, as slices on their thread. The offsets are those of the structs in
//! `include/uapi/linux/kfd_ioctl.h`, which only ever grow.

use gputrace_ebpf::record::IoctlRecord;
use gputrace_trace::{Item, Owner, Span, Stack, ThreadId, Value};
use rustc_hash::FxHashMap;

use super::{Nodes, named, place};
use gputrace_correlate::IoctlDecoder;

/// Past this many live allocations, further ones are freed without their size.
const MAX_ALLOCATIONS: usize = 1 << 18;

pub struct Calls {
    nodes: Nodes,
    /// By process and handle.
    sizes: FxHashMap<u32, FxHashMap<u64, u64>>,
    allocations: usize,
}

impl Calls {
    pub fn new(nodes: Nodes) -> Self {
        Self {
            nodes,
            sizes: FxHashMap::default(),
            allocations: 0,
        }
    }
}

impl IoctlDecoder for Calls {
    fn exit(&mut self, pid: u32) {
        self.allocations -= self.sizes.remove(&pid).map_or(0, |sizes| sizes.len());
    }

    fn item(&mut self, record: &IoctlRecord, stack: Option<Stack>) -> Option<Item> {
        let long = |offset: usize| record.arguments[offset / 8];
        let word = |offset: usize| (long(offset) >> (offset % 8 * 8)) as u32;
        let integer = |value: u64| Value::Integer(value as i64);
        let succeeded = record.result == 0;
        let (name, mut arguments) = match record.command as u8 {
            0x02 => {
                let kinds = ["compute", "copy", "compute", "copy", "copy"];
                let mut arguments = vec![
                    ("gpu", place(&self.nodes, word(36))),
                    ("type", named(&kinds, word(40).into())),
                ];
                arguments.extend(succeeded.then(|| ("queue", integer(word(52).into()))));
                ("kfd_create_queue", arguments)
            }
            0x03 => (
                "kfd_destroy_queue",
                vec![("queue", integer(word(0).into()))],
            ),
            0x16 => {
                if succeeded && self.allocations < MAX_ALLOCATIONS {
                    let sizes = self.sizes.entry(record.pid).or_default();
                    self.allocations += usize::from(sizes.insert(long(16), long(8)).is_none());
                }
                let domains = ["vram", "gtt", "userptr", "doorbell", "mmio"];
                let arguments = vec![
                    ("gpu", place(&self.nodes, word(32))),
                    ("domain", named(&domains, word(36).trailing_zeros().into())),
                    ("address", Value::Address(long(0))),
                    (
                        if succeeded { "bytes" } else { "wanted_bytes" },
                        integer(long(8)),
                    ),
                ];
                ("kfd_allocate", arguments)
            }
            0x17 => {
                let sizes = self.sizes.get_mut(&record.pid).filter(|_| succeeded);
                let size = sizes.and_then(|sizes| sizes.remove(&long(0)));
                self.allocations -= usize::from(size.is_some());
                (
                    "kfd_free",
                    Vec::from_iter(size.map(|size| ("bytes", integer(size)))),
                )
            }
            _ => return None,
        };
        arguments.extend([
            ("group", Value::Text("kfd".into())),
            ("result", Value::Integer(record.result.into())),
        ]);
        Some(Item::Span(Box::new(Span {
            owner: Owner::Thread(ThreadId {
                pid: record.pid,
                tid: record.header.tid,
            }),
            category: "api".into(),
            name: name.into(),
            start: record.since,
            end: record.header.time,
            arguments: (arguments
                .into_iter()
                .map(|(name, value)| (name.into(), value)))
            .collect(),
            stack,
        })))
    }
}
