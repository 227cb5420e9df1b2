//! The stretches in which a thread could have run, but its cgroup had used up its CPU quota.

use gputrace_ebpf::record::{SchedRecord, flag, kind};
use gputrace_trace::{Category, Item, Key, Owner, Span, Switch, Tid, Time};
use rustc_hash::FxHashMap;

use super::tasks::Tasks;

/// Only lost switches can fill the table.
const MAX_THREADS: usize = 1 << 16;
const NAME: &str = "over CPU quota";

/// Since when each throttled thread has been so.
#[derive(Default)]
pub struct Quotas(FxHashMap<Tid, Time>);

impl Quotas {
    #[inline]
    pub fn record(&mut self, record: &SchedRecord, tasks: &Tasks, items: &mut Vec<Item>) {
        if record.header.flags & flag::THROTTLED != 0 || !self.0.is_empty() {
            self.change(record, tasks, items);
        }
    }

    fn change(&mut self, record: &SchedRecord, tasks: &Tasks, items: &mut Vec<Item>) {
        let (header, is_switch) = (record.header, record.header.kind == kind::SWITCH);
        if is_switch
            && let Some(start) = self.0.remove(&record.subject)
            && let Some(thread) = tasks.thread(record.subject)
        {
            let mut span = Span::new(
                Owner::Thread(thread),
                Category::CpuThrottle,
                NAME,
                start..header.time,
            );
            span.set_text(Key::Row, NAME);
            items.push(span.into());
        }
        let throttled = match record.detail {
            _ if !is_switch => record.subject,
            Switch::RUNNABLE | Switch::PREEMPTED => header.tid,
            // It may have been woken before it slept.
            _ => {
                self.0.remove(&header.tid);
                return;
            }
        };
        if header.flags & flag::THROTTLED != 0
            && throttled != Tid::NONE
            && self.0.len() < MAX_THREADS
        {
            self.0.insert(throttled, header.time);
        } else {
            self.0.remove(&throttled);
        }
    }
}
