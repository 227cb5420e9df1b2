//! Scopes, probed functions and API calls, per frame. A call waits until its thread's switches and
//! jobs have come, is measured against them, and is then counted in its frame.

mod activity;
mod covered;
mod figures;
mod frames;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use gputrace_trace::{
    Category, Exit, Identity, Item, Key, Nanos, Owner, Presented, ProcessKey, Span, Tasks, Text,
    Tid, Time, Value,
};
use rustc_hash::FxHashMap;

use self::figures::{Label, Sums, Times};
pub use self::figures::{PerFrame, Scope};
use self::{activity::Activity, covered::Covered, frames::Call, frames::Framed};
use super::series::owner_pid;
use super::{Known, OTHERS, Options, Snapshot, name_or_unknown};

/// How long a call waits for its frame, and for the GPU scopes that its program reports when it likes.
const LAG: Nanos = Nanos::secs(15);
/// A scope around a frame mark ends within this time of it.
const GRACE: Nanos = Nanos::millis(200);
/// Past this many waiting calls or switches, the older ones are measured with what is known.
const MAX_WAITING: usize = 1 << 20;
const CHECK_EVERY: usize = 1 << 16;
/// Further names count as one.
const MAX_NAMES: usize = 1 << 14;
const MAX_PROCESSES: usize = 1 << 12;
/// Past this many remembered calls, time inside them is counted again in their parents.
const MAX_COVERED: usize = 1 << 21;

struct Name {
    key: Arc<Label>,
    group: Option<Arc<Label>>,
    category: Option<Text>,
    color: Option<Text>,
    is_excluded: bool,
}

/// Where calls nest: a process, a thread or a GPU queue in it, and a kind.
type StackId = (ProcessKey, Result<Tid, Text>, Option<Category>);

struct Waiting {
    span: Range<Time>,
    process: ProcessKey,
    /// A thread, or else a GPU queue's row.
    place: Result<Tid, Text>,
    name: Arc<Name>,
    cut: bool,
    /// It is an interval's part of a call that goes on.
    goes_on: bool,
    counts: Box<[(Text, i64)]>,
}

#[derive(Default)]
struct Stack {
    all: Covered<16384>,
    excluded: Covered<4096>,
    groups: FxHashMap<Arc<Label>, Covered<16384>>,
    names: FxHashMap<Arc<Label>, Covered<256>>,
}

#[derive(Default)]
pub struct Scopes {
    pub activity: Activity,
    /// A file's window, or `None` for intervals.
    window: Option<Range<Time>>,
    last_frames: Option<usize>,
    names: FxHashMap<Label, Arc<Name>>,
    waiting: Vec<Waiting>,
    stacks: FxHashMap<StackId, Stack>,
    processes: FxHashMap<ProcessKey, (Option<Text>, Framed)>,
    exits: Vec<Exit>,
    /// Up to when intervals have counted each call that outlasted them.
    counted: FxHashMap<Identity, Time>,
    unchecked: usize,
    settled: Time,
}

impl Scopes {
    pub fn new(options: &Options, window: Option<Range<Time>>) -> Self {
        Self {
            window,
            last_frames: options.frames,
            ..Self::default()
        }
    }

    /// Takes every item, besides [`Self::span`]. `latest` is the latest time in any so far.
    #[inline]
    pub fn add(&mut self, item: &Item, latest: Time) {
        match item {
            Item::Wakeup(wakeup) => self.activity.wakeup(wakeup),
            Item::Submission(submission) => self.activity.submission(submission),
            Item::Job(job) => self.activity.job(job),
            Item::Exit(exit) => self
                .exits
                .extend((!self.processes.is_empty()).then_some(*exit)),
            Item::Session(_) | Item::Device(_) | Item::Complete(_) | Item::End(_) => {}
            Item::Process(_) | Item::Thread(_) | Item::Switch(_) | Item::Sample(_) => {}
            Item::Block(_) | Item::ShortBlocks(_) | Item::Wait(_) | Item::JobBegun(_) => {}
            Item::Span(_) | Item::Counter(_) | Item::Loss(_) => {}
        }
        self.unchecked += 1;
        if self.unchecked == CHECK_EVERY {
            self.unchecked = 0;
            self.catch_up(latest);
        }
    }

    pub fn span(&mut self, span: &Span, tasks: &Tasks) {
        let Some(pid) = owner_pid(&span.owner) else {
            return;
        };
        let process = tasks.key(pid, span.start);
        if span.category.nests() {
            if self.process(process, tasks).is_some() {
                self.call(process, span);
            }
        } else if let Some(frame) = Presented::of(span).filter(|frame| !frame.cut)
            && (self.window.as_ref()).is_none_or(|w| w.start <= frame.start && frame.end < w.end)
            && let Some(framed) = self.process(process, tasks)
        {
            framed.add_frame(frame.start..frame.end);
        }
    }

    /// Counts a call's time up to the end of an interval. The call itself counts where it ends.
    pub fn unfinished_span(&mut self, span: &Span, end: Time, tasks: &Tasks) {
        let before = self.waiting.len();
        self.span(span, tasks);
        if let Some(call) = self.waiting.get_mut(before) {
            call.span.end = call.span.end.min(end).max(call.span.start);
            (call.goes_on, call.counts) = (true, Box::default());
            self.counted.insert(Identity::of_span(span), call.span.end);
        }
    }

    fn process(&mut self, key: ProcessKey, tasks: &Tasks) -> Option<&mut Framed> {
        let fits = self.processes.len() < MAX_PROCESSES || self.processes.contains_key(&key);
        let new = || (tasks.name_of(key), Framed::new(self.last_frames));
        fits.then(|| &mut self.processes.entry(key).or_insert_with(new).1)
    }

    fn call(&mut self, process: ProcessKey, span: &Span) {
        let place = match (&span.owner, span.row()) {
            (Owner::Thread(thread), None) => Ok(thread.tid),
            (_, row) => Err(row.cloned().unwrap_or_default()),
        };
        let kind =
            Some(span.category.clone()).filter(|kind| place.is_ok() || *kind == Category::GpuScope);
        if let Ok(tid) = place {
            self.activity.follow(tid);
        }
        let counts = span.arguments.iter().filter_map(|argument| match argument {
            (name, Value::Integer(amount)) => Some((
                name.name().strip_prefix(Span::COUNT_PREFIX)?.into(),
                *amount,
            )),
            _ => None,
        });
        let name = self.name(kind, span);
        let counted = (!self.counted.is_empty()).then(|| Identity::of_span(span));
        let start = (counted.and_then(|call| self.counted.remove(&call))).unwrap_or(span.start);
        self.waiting.push(Waiting {
            goes_on: false,
            span: start..span.end.max(start),
            process,
            place,
            name,
            cut: span.is_cut(),
            counts: counts.collect(),
        });
    }

    fn name(&mut self, kind: Option<Category>, span: &Span) -> Arc<Name> {
        let mut key = Label {
            kind,
            group: span.text(Key::Group).cloned(),
            name: Some(span.name.clone()),
        };
        if self.names.len() >= MAX_NAMES && !self.names.contains_key(&key) {
            key.name = Some(OTHERS.into());
            key.group.take_if(|_| self.names.len() >= 2 * MAX_NAMES);
        }
        let name = self.names.entry(key).or_insert_with_key(|key| {
            let whole = Label {
                name: None,
                ..key.clone()
            };
            Arc::new(Name {
                key: Arc::new(key.clone()),
                group: key.group.is_some().then(|| Arc::new(whole)),
                category: span.text(Key::GroupCategory).cloned(),
                color: span.text(Key::Color).cloned(),
                is_excluded: span.argument(Key::Excluded).is_some(),
            })
        });
        name.clone()
    }

    /// Keeps the memory bounded.
    fn catch_up(&mut self, latest: Time) {
        let mut time = latest - LAG;
        if self.waiting.len() + self.activity.waiting() >= MAX_WAITING {
            let middle = self.waiting.get(self.waiting.len() / 2);
            let is_calls = self.waiting.len() >= MAX_WAITING / 2;
            time = match middle.filter(|_| is_calls) {
                Some(call) => call.span.end,
                None => self.settled.midpoint(latest),
            };
        } else if time < self.settled + LAG / 4 {
            return;
        }
        self.measure_until(time);
        if self.window.is_some() {
            for (_, framed) in self.processes.values_mut() {
                framed.close_frames(time - GRACE);
                framed.give_up(time - LAG);
            }
        }
    }

    fn measure_until(&mut self, time: Time) {
        self.settled = self.settled.max(time);
        self.activity.settle(time);
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|call| call.span.end);
        let due = waiting.partition_point(|call| call.span.end <= time);
        waiting.drain(..due).for_each(|call| self.measure(call));
        self.waiting = waiting;
        self.activity.thin();

        let is_settled = |exit: &mut Exit| exit.time + GRACE < time;
        let mut ended = Vec::from_iter(
            self.exits
                .extract_if(.., is_settled)
                .map(|exit| exit.thread.tid),
        );
        ended.sort_unstable();
        ended.iter().for_each(|&tid| self.activity.forget(tid));
        self.stacks
            .retain(|id, _| !matches!(id.1, Ok(tid) if ended.binary_search(&tid).is_ok()));
        if self.stacks.values().map(Stack::entries).sum::<usize>() > MAX_COVERED {
            self.stacks.clear();
        }
    }

    fn measure(&mut self, call: Waiting) {
        let Waiting { span, name, .. } = call;
        let wall = Times::wall(span.end - span.start);
        let (mut own, mut of_group, mut exclusive) = (wall, wall, wall);
        let mut length = wall.0[0];
        if name.key.kind.is_some() {
            let times =
                (call.place.as_ref()).map_or(wall, |&tid| self.activity.measure(tid, &span));
            let stack = (self
                .stacks
                .entry((call.process, call.place, name.key.kind.clone())))
            .or_default();
            let times = match name.is_excluded {
                true => stack.excluded.add(span.clone(), times),
                false => times.minus(stack.excluded.since(span.start)),
            };
            length = times.0[0];
            exclusive = stack.all.add(span.clone(), wall);
            own = (stack.names.entry(name.key.clone()).or_default()).add(span.clone(), times);
            if let Some(group) = &name.group {
                of_group =
                    (stack.groups.entry(group.clone()).or_default()).add(span.clone(), times);
            }
        }
        let middle = span.start.midpoint(span.end);
        if self
            .window
            .as_ref()
            .is_none_or(|window| window.contains(&middle))
            && let Some((_, framed)) = self.processes.get_mut(&call.process)
        {
            // A frame that has not ended would hold a hung call back.
            let add = if call.goes_on {
                Framed::add_outside_frames
            } else {
                Framed::add
            };
            add(
                framed,
                Call {
                    middle,
                    key: name.key.clone(),
                    sums: Sums {
                        times: own,
                        exclusive_ns: exclusive.0[0],
                        calls: (!call.goes_on).into(),
                        cut_calls: call.cut.into(),
                        untimed_calls: (call.cut && span.is_empty() && !call.goes_on).into(),
                        counts: call.counts.into(),
                        length: (!(call.goes_on || (call.cut && span.is_empty())))
                            .then_some(length),
                        lengths: None,
                    },
                    group: name.group.clone().map(|group| (group, of_group)),
                },
            );
        }
    }

    /// Gives `snapshot` all that has not been given out, up to the end of an interval or else all.
    pub(super) fn finish(&mut self, end: Option<Time>, known: &Known, snapshot: &mut Snapshot) {
        let (has_jobs, tasks) = (known.recorded().jobs, &known.tasks);
        let last = self.waiting.iter().map(|call| call.span.end).max();
        self.measure_until(end.map_or(last.unwrap_or(Time::ZERO), |end| end + GRACE));
        (self.counted).retain(|_, until| end < Some(*until + LAG));
        let mut labels = FxHashMap::default();
        for name in self.names.values() {
            labels.insert(&name.key, (&name.category, &name.color));
            labels.extend(
                name.group
                    .iter()
                    .map(|group| (group, (&name.category, &None))),
            );
        }
        self.processes.retain(|&id, (process, framed)| {
            let time = end.unwrap_or(Time::MAX);
            framed.close_frames(time);
            let presenting = framed.presented().filter(|&last| last > time - LAG);
            framed.give_up(end.and(presenting).map_or(time, |last| last.min(time)));
            *process = tasks.name_of(id).or(process.take());
            for (key, row) in framed.take().finish(has_jobs) {
                let (category, color) = labels.get(&key).copied().unwrap_or((&None, &None));
                let row = Scope {
                    pid: id.pid,
                    process: name_or_unknown(process.clone()),
                    category: category.as_deref().map(Into::into),
                    color: color.as_deref().map(Into::into),
                    ..row
                };
                match key.name {
                    Some(_) => snapshot.scopes.push(row),
                    None => snapshot.groups.push(row),
                }
            }
            presenting.is_some()
                || !framed.is_idle()
                || self.waiting.iter().any(|call| call.process == id)
        });
        for rows in [&mut snapshot.scopes, &mut snapshot.groups] {
            rows.sort_by_cached_key(|row| {
                let size = std::cmp::Reverse((row.total_ns, row.calls));
                (
                    row.pid,
                    row.kind.clone(),
                    size,
                    row.group.clone(),
                    row.name.clone(),
                )
            });
        }
        // Names made at run time would otherwise fill the table of a `top` that runs for days.
        if self.names.len() >= MAX_NAMES / 2 {
            self.names.clear();
        }
    }
}

/// The calls of one name on one thread, for a sum in which recursion counts once.
#[derive(Default)]
pub struct Recursion(Covered<64>);

impl Recursion {
    /// Gives the part of a call's `ns` that the calls inside it have not had.
    pub fn add(&mut self, span: &Span, ns: Nanos) -> Nanos {
        self.0
            .add(span.start..span.end.max(span.start), Times::wall(ns))
            .0[0]
    }
}

impl Stack {
    fn entries(&self) -> usize {
        let groups = self.groups.values().map(Covered::entries);
        let names = self.names.values().map(Covered::entries);
        self.all.entries() + self.excluded.entries() + groups.chain(names).sum::<usize>()
    }
}
