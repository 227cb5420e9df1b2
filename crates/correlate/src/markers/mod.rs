//! Markers from `trace_marker`, as spans and counter values.
//!
//! A thread's track is a stack. A pair that the thread writes in stack order fits there, since the
//! thread is neither blocked nor submitting as it writes. Anything else goes on a row of its own.

mod parse;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use gputrace_ebpf::record::MarkerRecord;
use gputrace_trace::{
    Category, Counter, CounterTrack, Item, Key, Nanos, Owner, Pid, Span, Text, ThreadId, Tid, Time,
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::parse::{Meaning, Pairing, parse};
use crate::thread_of;

const ROW: &str = "markers";
/// Past these, a thread's oldest open marker, or every one, is closed as cut.
const MAX_DEPTH: usize = 128;
const MAX_OPEN: usize = 1 << 13;
/// Past these, a marker is an instant.
const MAX_LANES: usize = 256;
const MAX_COUNTERS: usize = 4096;
/// Past this many rows, how full they are is forgotten.
const MAX_ROWS: usize = 4096;
/// How far ahead of its write a marker may reach, so that it cannot stretch the trace.
const MAX_AHEAD: Nanos = Nanos::secs(10);

#[derive(Clone)]
struct Open {
    name: Text,
    thread: ThreadId,
    start: Time,
}

#[derive(Clone, Default)]
pub struct Markers {
    start: Time,
    lost_until: Time,
    stacks: FxHashMap<ThreadId, Vec<(Pairing, Open)>>,
    stacked: usize,
    /// By pid, name and cookie.
    asynchronous: FxHashMap<(Pid, Text, i64), Open>,
    /// When the last span in each of a row's lanes ends, as the writer will lay them out.
    lanes: FxHashMap<Owner, Vec<Time>>,
    counters: FxHashSet<Arc<CounterTrack>>,
}

impl Markers {
    pub fn new(start: Time) -> Self {
        Self {
            start,
            ..Self::default()
        }
    }

    pub fn record(&mut self, record: &MarkerRecord, text: &[u8], items: &mut Vec<Item>) {
        let time = record.header.time;
        let thread = thread_of(record.pid, record.header);
        if self.stacked + self.asynchronous.len() >= MAX_OPEN {
            self.finish(time, items);
        }
        let (name, meaning) = parse(&String::from_utf8_lossy(text));
        let marker = Open {
            name: name.into(),
            thread,
            start: time,
        };
        match meaning {
            Meaning::Instant => instant(marker, record.written as usize > text.len(), items),
            Meaning::Begin(key) => self.begin(key, marker, items),
            Meaning::End(key) => self.end(key, marker, items),
            Meaning::AsyncBegin(cookie) => {
                let key = (thread.pid, marker.name.clone(), cookie);
                if let Some(earlier) = self.asynchronous.insert(key, marker) {
                    self.aside(Owner::Process(thread.pid), earlier, time, true, items);
                }
            }
            Meaning::AsyncEnd(cookie) => {
                match (self.asynchronous).remove(&(thread.pid, marker.name.clone(), cookie)) {
                    Some(open) => {
                        let cut = open.start <= self.lost_until;
                        self.aside(Owner::Process(thread.pid), open, time, cut, items);
                    }
                    None => instant(marker, true, items),
                }
            }
            Meaning::Counter(value) => self.count(marker, value, items),
            Meaning::Timed { start, end, tid } => self.timed(marker, [start, end], tid, items),
        }
    }

    /// A marker that is open during a loss may meet the wrong end.
    pub fn lost(&mut self, until: Time) {
        self.lost_until = until;
    }

    pub fn exit(&mut self, thread: ThreadId, last: bool, time: Time, items: &mut Vec<Item>) {
        self.abandon(thread, time, items);
        self.lanes.remove(&Owner::Thread(thread));
        if last {
            self.abandon_asynchronous(|pid| pid == thread.pid, time, items);
            let process = Owner::Process(thread.pid);
            self.lanes.remove(&process);
            self.counters.retain(|track| track.owner != process);
        }
    }

    /// Closes whatever is open, as cut.
    pub fn finish(&mut self, time: Time, items: &mut Vec<Item>) {
        for thread in self.stacks.keys().copied().collect::<Vec<_>>() {
            self.abandon(thread, time, items);
        }
        self.abandon_asynchronous(|_| true, time, items);
    }

    fn begin(&mut self, key: Pairing, marker: Open, items: &mut Vec<Item>) {
        let (thread, time) = (marker.thread, marker.start);
        let stack = self.stacks.entry(thread).or_default();
        stack.push((key, marker));
        if stack.len() > MAX_DEPTH {
            let (_, oldest) = stack.remove(0);
            self.aside(Owner::Thread(thread), oldest, time, true, items);
        } else {
            self.stacked += 1;
        }
    }

    fn end(&mut self, key: Pairing, end: Open, items: &mut Vec<Item>) {
        let Some((mut open, nests)) = self.take_beginning(key, end.thread) else {
            // It began before the recording.
            if !end.name.is_empty() {
                instant(end, true, items);
            }
            return;
        };
        if open.name.is_empty() {
            open.name = end.name;
        }
        let (owner, cut) = (Owner::Thread(open.thread), open.start <= self.lost_until);
        if nests {
            items.push(Item::Span(span(owner, open, end.start, cut)));
        } else {
            self.aside(owner, open, end.start, cut, items);
        }
    }

    /// Also says whether it was the top of this thread's stack. A context may be another thread's.
    fn take_beginning(&mut self, key: Pairing, thread: ThreadId) -> Option<(Open, bool)> {
        let find = |thread: &ThreadId| {
            let stack = self.stacks.get(thread)?;
            Some((*thread, stack.iter().rposition(|open| open.0 == key)?))
        };
        let (beginner, index) = find(&thread).or_else(|| match key {
            Pairing::Latest => None,
            Pairing::Context(_) => (self.stacks.keys())
                .filter(|other| other.pid == thread.pid)
                .find_map(find),
        })?;
        let stack = self.stacks.get_mut(&beginner)?;
        let (_, open) = stack.remove(index);
        let nests = beginner == thread && index == stack.len();
        if stack.is_empty() {
            self.stacks.remove(&beginner);
        }
        self.stacked -= 1;
        Some((open, nests))
    }

    fn timed(&mut self, marker: Open, offsets: [i64; 2], tid: Option<Tid>, items: &mut Vec<Item>) {
        let (time, mut thread) = (marker.start, marker.thread);
        let claimed = offsets.map(|offset| time.shifted(offset));
        let [start, end] = claimed.map(|claim| claim.min(time + MAX_AHEAD).max(self.start));
        // The id is the program's claim, so it gets no say over another thread's rows.
        let owner = match tid {
            Some(tid) if tid != thread.tid => {
                thread.tid = tid;
                Owner::Process(thread.pid)
            }
            _ => Owner::Thread(thread),
        };
        if !self.claim_lane(&owner, start, end) {
            return instant(marker, true, items);
        }
        let open = Open {
            thread,
            start,
            ..marker
        };
        items.push(on_row(span(owner, open, end, claimed != [start, end])));
    }

    fn count(&mut self, marker: Open, value: f64, items: &mut Vec<Item>) {
        let track = CounterTrack {
            owner: Owner::Process(marker.thread.pid),
            name: marker.name.clone(),
            unit: "".into(),
        };
        let track = match self.counters.get(&track) {
            Some(known) => known.clone(),
            None if self.counters.len() >= MAX_COUNTERS => return instant(marker, true, items),
            None => {
                let track = Arc::new(track);
                self.counters.insert(track.clone());
                track
            }
        };
        let time = marker.start;
        items.push(Item::Counter(Counter { time, track, value }));
    }

    fn abandon(&mut self, thread: ThreadId, time: Time, items: &mut Vec<Item>) {
        for (_, open) in self.stacks.remove(&thread).unwrap_or_default() {
            self.stacked -= 1;
            self.aside(Owner::Thread(thread), open, time, true, items);
        }
    }

    fn abandon_asynchronous(
        &mut self,
        of: impl Fn(Pid) -> bool,
        time: Time,
        items: &mut Vec<Item>,
    ) {
        let left: Vec<_> = self.asynchronous.extract_if(|key, _| of(key.0)).collect();
        for ((pid, ..), open) in left {
            self.aside(Owner::Process(pid), open, time, true, items);
        }
    }

    fn aside(&mut self, owner: Owner, open: Open, end: Time, cut: bool, items: &mut Vec<Item>) {
        if self.claim_lane(&owner, open.start, end) {
            items.push(on_row(span(owner, open, end, cut)));
        } else {
            instant(open, true, items);
        }
    }

    fn claim_lane(&mut self, owner: &Owner, start: Time, end: Time) -> bool {
        if self.lanes.len() >= MAX_ROWS {
            self.lanes.clear();
        }
        let lanes = self.lanes.entry(owner.clone()).or_default();
        match lanes.iter().position(|&free_from| free_from <= start) {
            Some(lane) => lanes[lane] = end,
            None if lanes.len() < MAX_LANES => lanes.push(end),
            None => return false,
        }
        true
    }
}

fn instant(marker: Open, cut: bool, items: &mut Vec<Item>) {
    let (owner, time) = (Owner::Thread(marker.thread), marker.start);
    items.push(Item::Span(span(owner, marker, time, cut)));
}

fn span(owner: Owner, open: Open, end: Time, cut: bool) -> Box<Span> {
    let name = Some(open.name)
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "marker".into());
    let mut span = Span::new(owner, Category::Marker, name, open.start..end);
    if let Owner::Process(_) = span.owner {
        span.set_integer(Key::Tid, open.thread.tid);
    }
    span.set_cut(cut);
    Box::new(span)
}

fn on_row(mut span: Box<Span>) -> Item {
    span.set_text(Key::Row, ROW);
    Item::Span(span)
}
