//! The SDK's records, as spans, counter values and thread names.

mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_trace::{
    Category, Counter, Item, Key, Nanos, Owner, Pid, Span, Text, Thread, ThreadId, Tid, Time,
    Timing,
};
use rustc_hash::FxHashMap;

pub use self::record::{Batch, GpuScope, SdkEvent, Site};
use super::{frames::Frames, tasks::Tasks};

/// Past this many threads, all that is open is closed as cut.
const MAX_THREADS: usize = 1 << 14;
/// Past this many open spans in a process, the oldest is. Each takes a lane in the trace.
const MAX_SPANS: usize = 1024;
/// Further counts of one scope are left out.
const MAX_COUNTS: usize = 16;
const SPAN_ROW: &str = "spans";

#[derive(Clone)]
struct Open {
    site: Arc<Site>,
    depth: u8,
    start: Time,
    counts: Vec<(Text, i64)>,
}

#[derive(Clone, Default)]
struct Stack {
    open: Vec<Open>,
    /// Each record is later than the one before, so that equal times cannot upset the nesting.
    latest: Time,
}

#[derive(Clone, Default)]
struct Process {
    /// By region and id, with the thread that began each.
    spans: BTreeMap<(u64, u64), (Tid, Open)>,
    /// The region and the number of the last frame mark.
    last_frame: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub struct Scopes {
    /// By thread and region.
    stacks: BTreeMap<(ThreadId, u64), Stack>,
    processes: FxHashMap<Pid, Process>,
}

impl Scopes {
    pub(super) fn batch(
        &mut self,
        batch: Batch,
        tasks: &Tasks,
        frames: &mut Frames,
        items: &mut Vec<Item>,
    ) {
        if self.stacks.len() + self.processes.len() >= MAX_THREADS {
            self.finish(batch.time(), tasks, items);
        }
        let Batch { region, thread, .. } = batch;
        if let [(time, SdkEvent::Gap)] = batch.records[..] {
            return self.gap(thread.pid, region, time, tasks, items);
        }
        // A claim to be another process's thread gets no say over that thread's tracks.
        let is_own = tasks.has_thread(thread);
        let pid = thread.pid;
        let stack = self.stacks.entry((thread, region)).or_default();
        let process = self.processes.entry(pid).or_default();
        let close = |open: Open, end, cut| open.close(thread, is_own, end, cut);
        for (time, event) in batch.records {
            match event {
                SdkEvent::Enter { site, depth } => {
                    while let Some(open) = stack.open.pop_if(|open| open.depth >= depth) {
                        items.push(close(open, stack.tick(time), true));
                    }
                    let start = stack.tick(time);
                    stack.open.push(Open::new(site, depth, start));
                }
                SdkEvent::Leave { depth } => {
                    while let Some(open) = stack.open.pop_if(|open| open.depth >= depth) {
                        let cut = open.depth > depth;
                        items.push(close(open, stack.tick(time), cut));
                    }
                }
                SdkEvent::Count {
                    site,
                    depth,
                    amount,
                } => {
                    if let Some(open) = stack.open.last_mut().filter(|open| open.depth == depth) {
                        open.count(&site.name, amount);
                    }
                }
                SdkEvent::Value { track, value } => {
                    items.push(Item::Counter(Counter { time, track, value }));
                }
                SdkEvent::SpanBegin { site, id } => {
                    let begun = (thread.tid, Open::new(site, 0, time));
                    let spans = &mut process.spans;
                    let displaced = spans.insert((region, id), begun).or_else(|| {
                        let is_full = spans.len() > MAX_SPANS;
                        Some(is_full.then(|| spans.pop_first())??.1)
                    });
                    items.extend(displaced.map(|begun| end_span(pid, begun, time, true)));
                }
                SdkEvent::SpanEnd { id } => {
                    let begun = process.spans.remove(&(region, id));
                    items.extend(begun.map(|begun| end_span(pid, begun, time, false)));
                }
                SdkEvent::Frame { number } => {
                    let last = process.last_frame.replace((region, number));
                    let follows = last == Some((region, number.wrapping_sub(1)));
                    let tid = if is_own {
                        thread.tid
                    } else {
                        pid.main_thread()
                    };
                    frames.mark(ThreadId { pid, tid }, time, follows, items);
                }
                SdkEvent::Trigger(reason) => {
                    let owner = match is_own {
                        true => Owner::Thread(thread),
                        false => Owner::Process(pid),
                    };
                    items.push(Span::new(owner, Category::Trigger, reason, time..time).into());
                }
                SdkEvent::ThreadName(name) => {
                    let id = thread;
                    items.extend(is_own.then_some(Item::Thread(Thread { time, id, name })));
                }
                SdkEvent::Gpu(gpu) => items.push(gpu_span(pid, *gpu)),
                SdkEvent::Gap => {}
            }
        }
    }

    /// Closes what a region has open, as cut, and keeps its next frame from following its last.
    fn gap(&mut self, pid: Pid, region: u64, time: Time, tasks: &Tasks, items: &mut Vec<Item>) {
        let key = |tid, region| (ThreadId { pid, tid }, region);
        let stacks = self
            .stacks
            .range_mut(key(Tid(0), 0)..=key(Tid(u32::MAX), u64::MAX));
        for (&(thread, _), stack) in stacks.filter(|(key, _)| key.1 == region) {
            while let Some(open) = stack.open.pop() {
                items.push(open.close(thread, tasks.has_thread(thread), stack.tick(time), true));
            }
        }
        if let Some(process) = self.processes.get_mut(&pid) {
            process.last_frame = None;
            let spans = process
                .spans
                .extract_if((region, 0)..=(region, u64::MAX), |_, _| true);
            // A full ring may have dropped a span's end long before the gap.
            let cut =
                |(_, (tid, open)): (_, (Tid, Open))| end_span(pid, (tid, open), Time::ZERO, true);
            items.extend(spans.map(cut));
        }
    }

    /// Closes what the thread leaves open, as cut. `last` is for the end of its program too.
    pub fn exit(&mut self, thread: ThreadId, last: bool, time: Time, items: &mut Vec<Item>) {
        let key = |tid, region| (ThreadId { tid, ..thread }, region);
        let tids = if last {
            [0, u32::MAX].map(Tid)
        } else {
            [thread.tid; 2]
        };
        let keys = key(tids[0], 0)..=key(tids[1], u64::MAX);
        for ((owner, _), mut stack) in self.stacks.extract_if(keys, |_, _| true) {
            while let Some(open) = stack.open.pop() {
                items.push(open.close(owner, owner == thread, stack.tick(time), true));
            }
        }
        if last && let Some(process) = self.processes.remove(&thread.pid) {
            let spans = process.spans.into_values();
            items.extend(spans.map(|begun| end_span(thread.pid, begun, time, true)));
        }
    }

    /// Closes whatever is open, as cut.
    pub(super) fn finish(&mut self, time: Time, tasks: &Tasks, items: &mut Vec<Item>) {
        let threads = self.stacks.keys().map(|key| key.0);
        for thread in Vec::from_iter(threads.filter(|&thread| tasks.has_thread(thread))) {
            self.exit(thread, false, time, items);
        }
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.exit(ThreadId::main(pid), true, time, items);
        }
    }
}

impl Stack {
    fn tick(&mut self, time: Time) -> Time {
        self.latest = time.max(self.latest + Nanos(1));
        self.latest
    }
}

impl Open {
    fn new(site: Arc<Site>, depth: u8, start: Time) -> Self {
        Self {
            site,
            depth,
            start,
            counts: Vec::new(),
        }
    }

    fn count(&mut self, name: &Text, amount: i64) {
        match self.counts.iter().position(|count| count.0 == *name) {
            Some(index) => self.counts[index].1 = self.counts[index].1.saturating_add(amount),
            None if self.counts.len() < MAX_COUNTS => self.counts.push((name.clone(), amount)),
            None => {}
        }
    }

    /// Unless it is to go `on_thread`, its span goes on a row of the process.
    fn close(self, thread: ThreadId, on_thread: bool, end: Time, cut: bool) -> Item {
        let mut span = self
            .site
            .span(Owner::Thread(thread), Category::Scope, self.start..end);
        for (name, amount) in self.counts {
            span.set_integer(format!("{}{name}", Span::COUNT_PREFIX), amount);
        }
        span.set_cut(cut);
        if !on_thread {
            span.owner = Owner::Process(thread.pid);
            span.set_integer(Key::Tid, thread.tid);
            span.set_text(Key::Row, SPAN_ROW);
        }
        span.into()
    }
}

fn end_span(pid: Pid, (tid, open): (Tid, Open), end: Time, cut: bool) -> Item {
    open.close(ThreadId { pid, tid }, false, end, cut)
}

/// Nested scopes often share a timestamp. A nanosecond for each level keeps them in order.
fn gpu_span(pid: Pid, gpu: GpuScope) -> Item {
    let time = gpu.start + Nanos(gpu.depth.into())..gpu.end;
    let mut span = gpu.site.span(Owner::Process(pid), Category::GpuScope, time);
    span.set_text(Key::Row, format!("GPU queue {}", gpu.queue));
    span.set_text("timing", Timing::name(gpu.measured));
    span.into()
}
