//! Calls that their thread has left without a return or an exception, as in a switch of fibers.
//!
//! If such a call does return later, it ran beside others and cannot nest with them, so it becomes
//! a span on a row of its process. Otherwise it is cut where it was last known to run.

use std::collections::BTreeMap;

use gputrace_ebpf::call::CallRecord;
use gputrace_trace::{Item, Key, Owner, Pid, ThreadId};

use super::Open;

/// Past this many places on stacks, all of the calls are cut.
const MAX_PLACES: usize = 1 << 14;
const ROW: &str = "fibers";

/// By process and stack pointer, since a fiber may go on in another thread. Tail calls share one.
#[derive(Clone, Default)]
pub struct Suspended(BTreeMap<(Pid, u64), Vec<(ThreadId, Open)>>);

impl Suspended {
    pub fn add(&mut self, thread: ThreadId, call: Open, items: &mut Vec<Item>) {
        if self.0.len() >= MAX_PLACES {
            self.cut(|_| true, items);
        }
        let place = self.0.entry((thread.pid, call.sp)).or_default();
        place.push((thread, call));
    }

    /// Another call has this place on the stack now, so those that had it will never return.
    pub fn overwritten(&mut self, entry: &CallRecord, items: &mut Vec<Item>) {
        for (_, call) in self.0.remove(&(entry.pid, entry.sp)).unwrap_or_default() {
            call.cut(None, items);
        }
    }

    pub fn returned(&mut self, record: &CallRecord, items: &mut Vec<Item>) {
        let place = (record.pid, record.sp);
        let is_returning = |(_, call): &(_, Open)| u32::from(call.function.id) == record.function;
        if !(self.0.get(&place)).is_some_and(|calls| calls.iter().any(is_returning)) {
            return;
        }
        for (thread, Open { mut span, .. }) in self.0.remove(&place).unwrap_or_default() {
            (span.owner, span.end) = (Owner::Process(thread.pid), record.header.time);
            span.set_integer(Key::Tid, thread.tid);
            span.set_text(Key::Row, ROW);
            items.push(Item::Span(span));
        }
    }

    /// Gives up on the calls of some threads.
    pub fn cut(&mut self, is_chosen: impl Fn(ThreadId) -> bool, items: &mut Vec<Item>) {
        self.0.retain(|_, calls| {
            for (_, call) in calls.extract_if(.., |(thread, _)| is_chosen(*thread)) {
                call.cut(None, items);
            }
            !calls.is_empty()
        });
    }
}
