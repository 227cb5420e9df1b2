//! Calls for queues and memory, as slices on their thread. The offsets are those of the structs in
//! `include/uapi/linux/kfd_ioctl.h`, which only ever grow.

use gputrace_correlate::IoctlDecoder;
use gputrace_ebpf::record::IoctlRecord;
use gputrace_trace::{Category, Item, Key, Owner, Pid, Span, Stack, ThreadId, Value};
use rustc_hash::FxHashMap;

use super::{Nodes, named, place};

const CREATE_QUEUE: u8 = 0x02;
const DESTROY_QUEUE: u8 = 0x03;
const ALLOC_MEMORY_OF_GPU: u8 = 0x16;
const FREE_MEMORY_OF_GPU: u8 = 0x17;
/// Past this many live allocations, further ones are freed without their size.
const MAX_ALLOCATIONS: usize = 1 << 18;

pub struct Calls {
    nodes: Nodes,
    /// By process and handle.
    sizes: FxHashMap<Pid, FxHashMap<u64, u64>>,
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
    fn exit(&mut self, pid: Pid) {
        self.allocations -= self.sizes.remove(&pid).map_or(0, |sizes| sizes.len());
    }

    fn item(&mut self, record: &IoctlRecord, stack: Option<Stack>) -> Option<Item> {
        let long = |offset: usize| record.arguments[offset / 8];
        let word = |offset: usize| (long(offset) >> (offset % 8 * 8)) as u32;
        let integer = |value: u64| Value::Integer(value as i64);
        let succeeded = record.result == 0;
        let (name, arguments) = match record.command as u8 {
            CREATE_QUEUE => {
                let kinds = ["compute", "copy", "compute", "copy", "copy"];
                let mut arguments = vec![
                    ("gpu", place(&self.nodes, word(36))),
                    ("type", named(&kinds, word(40).into())),
                ];
                arguments.extend(succeeded.then(|| ("queue", integer(word(52).into()))));
                ("kfd_create_queue", arguments)
            }
            DESTROY_QUEUE => (
                "kfd_destroy_queue",
                vec![("queue", integer(word(0).into()))],
            ),
            ALLOC_MEMORY_OF_GPU => {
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
            FREE_MEMORY_OF_GPU => {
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
        let (pid, tid) = (record.pid, record.header.tid);
        let owner = Owner::Thread(ThreadId { pid, tid });
        let mut span = Span::new(owner, Category::Api, name, record.since..record.header.time);
        arguments
            .into_iter()
            .for_each(|(key, value)| span.set(key, value));
        span.set_text(Key::Group, "kfd");
        span.set_integer(Key::Result, record.result);
        Some(Span { stack, ..span }.into())
    }
}
