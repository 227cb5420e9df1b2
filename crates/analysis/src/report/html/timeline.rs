//! The slices under the frames. Where there are too many for a page, those around late frames stay.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gputrace_trace::{Category, Item, Nanos, Owner, Pid, Runs, Span, Tasks, Tid, Time};
use serde::Serialize;

use super::calls::Calls;
use super::{microseconds, plain};

/// In the page, and while the trace is read.
const MAX_DRAWN: usize = 120_000;
const MAX_HELD: usize = 1_000_000;

/// Slices are kept or dropped by stretches of this length.
const STRETCH: Nanos = Nanos::millis(25);
/// Of a longer frame, the end is kept.
const MAX_STRETCHES: usize = 400;

/// The numbers are those of `page/model.js`.
#[derive(Clone, Copy)]
enum Kind {
    /// `lane` is a CPU, and `owner` a thread.
    Run = 0,
    /// `lane` is a call, and `owner` a thread.
    Block = 1,
    Wait = 2,
    /// `lane` is a text, and `owner` a process or 0.
    Job = 3,
    Span = 4,
    /// `lane` is a text, and `owner` a thread.
    ThreadSpan = 5,
    /// As a block. It lasts for the time that one sample stands for.
    Sample = 6,
}

struct Slice {
    kind: Kind,
    lane: u32,
    owner: u32,
    label: u32,
    time: Range<Time>,
}

#[derive(Default)]
pub struct Timeline {
    slices: Vec<Slice>,
    calls: Calls,
    sample_ns: Nanos,
    /// Slices from any part of the trace may be drawn, so few names are forgotten.
    tasks: Tasks<{ 1 << 18 }>,
    runs: Runs,
    /// Before this stretch, only those in `whole` have all their slices.
    thinned_until: u64,
    whole: BTreeSet<u64>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[cfg_attr(test, ts(rename = "Timeline"))]
pub struct Drawn {
    /// Kind, lane, owner, label, start and length.
    slices: Vec<[u64; 6]>,
    texts: Vec<String>,
    /// Each one's caller and text. The first is the root.
    calls: Vec<(u32, u32)>,
    /// The process and the name of each.
    #[cfg_attr(test, ts(as = "BTreeMap<u32, (u32, String)>"))]
    threads: BTreeMap<Tid, (Pid, String)>,
    /// The times for which slices are left out.
    gaps: Vec<[u64; 2]>,
}

impl Timeline {
    #[inline]
    pub fn add(&mut self, item: &Item, chosen: &Range<Time>) {
        let slice = self.slice(item);
        self.slices
            .extend(slice.filter(|s| s.time.end >= chosen.start && s.time.start <= chosen.end));
    }

    fn slice(&mut self, item: &Item) -> Option<Slice> {
        let mut time = item.extent();
        let (kind, lane, owner, label) = match item {
            Item::Thread(_) => {
                self.tasks.add(item);
                return None;
            }
            Item::Switch(switch) => {
                let run = self.runs.switch(switch)?;
                time = run.time;
                (Kind::Run, run.cpu.into(), run.tid.0, 0)
            }
            Item::Session(session) => {
                self.sample_ns = Nanos::period(session.sample_hz).unwrap_or_default();
                return None;
            }
            Item::Sample(sample) => {
                time.start = time.end - self.sample_ns;
                let call = self.calls.leaf(Some(&sample.stack));
                (Kind::Sample, call, sample.thread.tid.0, 0)
            }
            Item::Block(block) => {
                let stack = block.stack.as_ref();
                let label = self.calls.label("blocked", stack);
                (
                    Kind::Block,
                    self.calls.leaf(stack),
                    block.thread.tid.0,
                    label,
                )
            }
            Item::Wait(wait) => {
                let stack = wait.stack.as_ref();
                let label = self.calls.label("waits for the GPU", stack);
                (Kind::Wait, self.calls.leaf(stack), wait.thread.tid.0, label)
            }
            Item::Job(job) => {
                let engine = &job.engine;
                let lane = self
                    .calls
                    .text(&format!("{} {}", engine.name, engine.device.bus_id));
                let (pid, label) = (job.pid().unwrap_or(Pid::NONE), self.calls.text(&job.name));
                (Kind::Job, lane, pid.0, label)
            }
            Item::Loss(loss) => {
                let (lane, label) = (
                    self.calls.text("lost events"),
                    self.calls.text(loss.class.name()),
                );
                (Kind::Span, lane, 0, label)
            }
            Item::Span(span) if span.category == Category::OverdueSample => return None,
            Item::Span(span) if span.category != Category::Frame => self.span(span),
            Item::Device(_) | Item::Complete(_) | Item::End(_) => return None,
            Item::Process(_) | Item::Exit(_) | Item::Wakeup(_) => return None,
            Item::ShortBlocks(_) | Item::Submission(_) | Item::JobBegun(_) => return None,
            Item::Span(_) | Item::Counter(_) => return None,
        };
        Some(Slice {
            kind,
            lane,
            owner,
            label,
            time: time.start..time.end.max(time.start),
        })
    }

    fn span(&mut self, span: &Span) -> (Kind, u32, u32, u32) {
        let (kind, owner) = match span.owner {
            Owner::Thread(thread) => (Kind::ThreadSpan, thread.tid.0),
            Owner::Process(pid) => (Kind::Span, pid.0),
            _ => (Kind::Span, 0),
        };
        let (lane, label) = (
            self.calls.text(span.category.name()),
            self.calls.text(&span.name),
        );
        (kind, lane, owner, label)
    }

    pub fn is_full(&self) -> bool {
        self.slices.len() >= MAX_HELD
    }

    /// Spares the newer half, whose frames may be yet to be judged.
    pub fn make_room(&mut self, late: Vec<Range<Time>>) {
        let middle = self.slices.len() / 2;
        let (_, median, _) = (self.slices).select_nth_unstable_by_key(middle, |s| s.time.end);
        let until = median.time.end.0 / STRETCH.0 + 1;
        self.thin(late, until);
    }

    /// Leaves at most [`MAX_DRAWN`] slices that end before the stretch `until`.
    fn thin(&mut self, late: Vec<Range<Time>>, until: u64) {
        let mut sizes: BTreeMap<u64, usize> = BTreeMap::new();
        let ends = self.slices.iter().map(|slice| slice.time.end.0 / STRETCH.0);
        (ends.filter(|&end| end < until)).for_each(|end| *sizes.entry(end).or_default() += 1);
        if sizes.values().sum::<usize>() <= MAX_DRAWN {
            return;
        }
        let stretches = |time: &Range<Time>| time.start.0 / STRETCH.0..=time.end.0 / STRETCH.0;
        let around_late = (late.iter()).flat_map(|time| stretches(time).rev().take(MAX_STRETCHES));
        let (mut whole, mut room) = (BTreeSet::new(), MAX_DRAWN);
        for stretch in around_late.chain(sizes.keys().copied()) {
            let is_whole = stretch >= self.thinned_until || self.whole.contains(&stretch);
            if is_whole && stretch < until && !whole.contains(&stretch) {
                let Some(left) = room.checked_sub(sizes.get(&stretch).copied().unwrap_or(0)) else {
                    break;
                };
                room = left;
                whole.insert(stretch);
            }
        }
        self.slices.retain(|slice| {
            slice.time.end.0 / STRETCH.0 >= until
                || whole.range(stretches(&slice.time)).next().is_some()
        });
        // Only a file whose slices overlap as no recording's do can still have too many.
        self.slices.truncate(MAX_HELD * 3 / 4);
        (self.whole, self.thinned_until) = (whole, self.thinned_until.max(until));
    }

    pub fn finish(mut self, late: Vec<Range<Time>>, origin: Time) -> Drawn {
        self.thin(late, u64::MAX / STRETCH.0);
        self.slices
            .sort_by_key(|slice| (slice.time.start, std::cmp::Reverse(slice.time.end)));
        let (texts, calls) = self.calls.finish();
        let owners: BTreeSet<_> = self.slices.iter().map(|slice| slice.owner).collect();
        let named = owners.iter().filter_map(|&tid| self.tasks.thread(Tid(tid)));
        let time = |stretch: u64| microseconds(Time::ZERO + STRETCH * stretch, origin);
        let gap_starts = [0]
            .into_iter()
            .chain(self.whole.iter().map(|stretch| stretch + 1));
        let gaps = gap_starts.zip(self.whole.iter().chain([&self.thinned_until]));
        let draw = |slice: &Slice| {
            let [start, end] = [slice.time.start, slice.time.end].map(|t| microseconds(t, origin));
            let Slice {
                lane, owner, label, ..
            } = *slice;
            [
                slice.kind as u64,
                lane.into(),
                owner.into(),
                label.into(),
                start,
                end - start,
            ]
        };
        Drawn {
            slices: self.slices.iter().map(draw).collect(),
            texts,
            calls,
            threads: named
                .map(|thread| (thread.id.tid, (thread.id.pid, plain(&thread.name))))
                .collect(),
            gaps: gaps
                .map(|(start, &end)| [time(start), time(end)])
                .filter(|[start, end]| start < end)
                .collect(),
        }
    }
}
