//! Timeline items: what correlators produce, a trace stores and summaries consume.
//!
//! Times are CLOCK_BOOTTIME nanoseconds. Items come roughly in the order in which they end, but a
//! consumer may rely only on this: [`Session`] is first and [`End`] last, each CPU's switches
//! are in order, and nothing comes after a [`Complete`] that it rules out.

mod frame;
mod gpu;
mod join;
mod names;
mod preemptions;
mod runs;
mod span;
mod stack;
mod tasks;
mod unfinished;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use crate::{Nanos, Pid, Tid, Time};

pub use frame::{Fate, GpuWork, Presented};
pub use gpu::{
    Cut, Device, Engine, Fence, Imported, Job, JobId, JobRef, Submission, Timing, Wait, Waiter,
    WorkKind, bus_id,
};
pub use join::Join;
pub use names::*;
pub use preemptions::Preemptions;
pub use runs::{Run, Runs};
pub use span::{Span, Value};
pub use stack::{Frame, Module, Stack, Symbol, UnnamedFiles, Unresolved};
pub use tasks::{KnownProcess, ProcessKey, Tasks};
pub use unfinished::{Identity, Unfinished};

/// Shared, immutable text.
pub type Text = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Session(Box<Session>),
    Device(Arc<Device>),
    /// A new process, or a new name for one.
    Process(Box<Process>),
    /// A new thread, or a new name for one.
    Thread(Thread),
    Exit(Exit),
    Switch(Switch),
    Wakeup(Wakeup),
    Sample(Sample),
    Block(Box<Block>),
    ShortBlocks(Box<ShortBlocks>),
    Submission(Box<Submission>),
    /// A job that has been running for long. Its `end` is its start; a [`Item::Job`] with the same
    /// id follows unless the recording is killed.
    JobBegun(Box<Job>),
    Job(Box<Job>),
    Wait(Box<Wait>),
    Span(Box<Span>),
    Counter(Counter),
    Loss(Box<Loss>),
    Complete(Complete),
    End(Box<End>),
}

/// The places in an item where a stack may be, by `as_ref` or `as_mut`.
macro_rules! stacks_of {
    ($item:expr, $borrow:ident) => {
        match $item {
            Item::Sample(Sample { stack, .. }) => [Some(stack), None],
            Item::Block(block) => [block.stack.$borrow(), None],
            Item::ShortBlocks(sum) => [sum.stack.$borrow(), None],
            Item::Wait(wait) => [wait.stack.$borrow(), None],
            Item::Span(span) => [span.stack.$borrow(), None],
            Item::Submission(submission) => {
                [submission.stack.$borrow(), submission.origin.$borrow()]
            }
            Item::Session(_) | Item::Device(_) | Item::Complete(_) | Item::End(_) => [None, None],
            Item::Process(_) | Item::Thread(_) | Item::Exit(_) => [None, None],
            Item::Switch(_) | Item::Wakeup(_) | Item::Counter(_) | Item::Loss(_) => [None, None],
            Item::JobBegun(_) | Item::Job(_) => [None, None],
        }
    };
}

impl Item {
    #[inline]
    pub fn stacks(&self) -> impl Iterator<Item = &Stack> {
        stacks_of!(self, as_ref).into_iter().flatten()
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut Stack> {
        stacks_of!(self, as_mut).into_iter().flatten()
    }

    /// From its start to its end. One that describes no moment counts as the earliest.
    #[inline]
    pub fn extent(&self) -> Range<Time> {
        let time = match self {
            Self::Switch(switch) => switch.time,
            Self::Wakeup(wakeup) => wakeup.time,
            Self::Sample(sample) => sample.time,
            Self::Process(process) => process.time,
            Self::Thread(thread) => thread.time,
            Self::Exit(exit) => exit.time,
            Self::Counter(counter) => counter.time,
            Self::JobBegun(job) => job.start,
            Self::Job(job) => return job.start..job.end,
            Self::Submission(submission) => return submission.start..submission.end,
            Self::Block(block) => return block.start..block.end,
            Self::ShortBlocks(sum) => return sum.start..sum.end,
            Self::Wait(wait) => return wait.start..wait.end,
            Self::Span(span) => return span.start..span.end,
            Self::Loss(loss) => return loss.start..loss.end,
            Self::Session(_) | Self::Device(_) | Self::Complete(_) | Self::End(_) => Time::ZERO,
        };
        time..time
    }
}

/// Says up to when the stream is complete, so that no consumer has to guess at a delay.
///
/// Three things can still come later: a GPU scope that its program was slow to report, a thread's
/// last sum of short blocks, and an item whose stack took more than 15 s to name. A trace need not
/// have any of these marks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Complete {
    /// Every item that ends before this time has come.
    pub time: Time,
    /// The same for items without stacks, which do not wait for symbol files. A job that started
    /// before it has come too, at least as [`Item::JobBegun`]. A trace stores only `time`.
    pub without_stacks: Time,
}

impl Complete {
    pub fn until(time: Time) -> Self {
        Self {
            time,
            without_stacks: time,
        }
    }
}

/// Where a pipeline's items go.
pub trait Sink: Send {
    fn item(&mut self, item: Item) -> anyhow::Result<()>;

    /// Called several times a second. `time` is how far the recording has got.
    fn progress(&mut self, time: Time) -> anyhow::Result<()>;

    /// Asked after each progress. If so, [`Self::unfinished`] soon follows, for a later time.
    fn wants_unfinished(&mut self) -> bool {
        false
    }

    fn unfinished(&mut self, _: Unfinished) {}
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Session {
    pub start: Time,
    /// CLOCK_REALTIME and CLOCK_MONOTONIC at `start`.
    pub realtime: Time,
    pub monotonic: Time,
    pub host: String,
    pub kernel: String,
    pub cpus: u32,
    /// What was recorded, in words.
    pub target: String,
    /// Whether the user asked to keep command-line arguments.
    pub arguments: bool,
    pub sources: Vec<SourceName>,
    /// Zero without CPU samples. On cycles, it is the rate at the processor's highest clock.
    pub sample_hz: u64,
    /// The cycles between samples, unless they are even in time. Such samples stand for no time.
    pub sample_cycles: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct End {
    pub time: Time,
    /// The recording's own counts, such as `sched.sent`.
    pub stats: BTreeMap<String, u64>,
    /// What the sources could not record, in their own words.
    pub notes: Vec<String>,
}

impl End {
    /// What the recording lacks or only estimates, other than lost events. `record` and every
    /// report print these same lines.
    pub fn gaps(&self) -> Vec<String> {
        const COUNTED: [(&str, &str); 5] = [
            (
                "summed_blocks",
                "blocks under 1 ms count in full, but only as sums with sampled stacks",
            ),
            // Only older traces have this count.
            ("thinned_blocks", "blocks under 1 ms were left out"),
            (
                "unseen_switches",
                "running slices are cut short, as a switch was not seen",
            ),
            ("late_events", "events came too late to be put in order"),
            (
                "evicted_jobs",
                "jobs were closed as cut, as too many were in flight",
            ),
        ];
        let counted = COUNTED.iter().filter_map(|(name, what)| {
            let count = self.stats.get(*name).filter(|&&count| count > 0)?;
            Some(format!("{count} {what}"))
        });
        counted.chain(self.notes.iter().cloned()).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId {
    pub pid: Pid,
    pub tid: Tid,
}

impl ThreadId {
    pub fn main(pid: Pid) -> Self {
        let tid = pid.main_thread();
        Self { pid, tid }
    }

    /// Every thread that the process can have, in the order in which these sort.
    pub fn all_of(pid: Pid) -> RangeInclusive<Self> {
        let [first, last] = [0, u32::MAX].map(|tid| Self { pid, tid: Tid(tid) });
        first..=last
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub time: Time,
    pub pid: Pid,
    pub parent: Pid,
    pub name: Text,
    /// Known only for a target, and with [`Session::arguments`].
    pub arguments: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    pub time: Time,
    pub id: ThreadId,
    pub name: Text,
}

/// The thread's last switch comes a little later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub time: Time,
    pub cpu: u16,
    pub thread: ThreadId,
    pub last_thread: bool,
}

/// `next` runs on the CPU until its next switch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Switch {
    pub time: Time,
    pub cpu: u16,
    /// The state that the previous thread is left in, as ftrace reports it.
    pub previous_state: u16,
    /// A thread id, or 0 for idle or not recorded.
    pub next: Tid,
    pub priority: i16,
}

impl Switch {
    pub const RUNNABLE: u16 = 0;
    pub const UNINTERRUPTIBLE: u16 = 0x2;
    /// By a signal, and by a debugger.
    pub const STOPPED: u16 = 0x4;
    pub const TRACED: u16 = 0x8;
    pub const PREEMPTED: u16 = 0x100;
    /// Perfetto has no unknown state; "idle" claims the least.
    pub const UNKNOWN: u16 = 0x80;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wakeup {
    pub time: Time,
    pub cpu: u16,
    pub tid: Tid,
    pub target_cpu: u16,
    pub priority: i16,
    pub waker: Waker,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waker {
    /// A thread id, or 0 for one that is not recorded.
    Thread(Tid),
    /// The interrupt of a high-resolution timer: a sleep has ended, or a wait has timed out.
    Timer,
    /// Any other interrupt, or one that the trace says no more of.
    Interrupt,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub time: Time,
    pub cpu: u16,
    pub thread: ThreadId,
    pub stack: Stack,
}

/// A target's thread off the CPU for anything but the GPU, until it ran again.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub thread: ThreadId,
    pub start: Time,
    pub end: Time,
    /// The thread that woke it, unless that was an interrupt or is not recorded.
    pub waker: Option<Tid>,
    /// For a block that has not ended: the thread that owns the mutex, or that is being joined.
    pub holder: Option<Tid>,
    pub cut: Cut,
    pub stack: Option<Stack>,
}

/// The blocks of a thread between two times that came too fast to have an item each.
#[derive(Clone, Debug, PartialEq)]
pub struct ShortBlocks {
    pub thread: ThreadId,
    pub start: Time,
    pub end: Time,
    /// Their exact sum.
    pub blocked_ns: Nanos,
    /// A sample of their stacks, drawn in proportion to time.
    pub stack: Option<Stack>,
}

impl ShortBlocks {
    /// The part of the sum that falls within `time`, if the blocks were evenly spread.
    pub fn ns_within(&self, time: &Range<Time>) -> Nanos {
        let before = |time: Time| {
            let passed = time.min(self.end) - self.start;
            self.blocked_ns.share(passed, self.end - self.start)
        };
        before(time.end) - before(time.start)
    }
}

/// Who a span or a counter belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    System,
    Device(Arc<Device>),
    Process(Pid),
    Thread(ThreadId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CounterTrack {
    pub owner: Owner,
    pub name: Text,
    pub unit: Text,
}

impl CounterTrack {
    /// Ends the name of the track that holds another's limit.
    pub const LIMIT_SUFFIX: &str = " [limit]";
}

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub time: Time,
    pub track: Arc<CounterTrack>,
    pub value: f64,
}

/// Events of one class that were lost somewhere between two times.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    pub class: LossClass,
    pub count: u64,
    pub start: Time,
    pub end: Time,
}

impl Loss {
    pub fn new(class: LossClass, count: u64, time: Range<Time>) -> Box<Self> {
        Box::new(Self {
            class,
            count,
            start: time.start.min(time.end),
            end: time.end,
        })
    }
}

/// Keeps the items in memory.
impl Sink for Vec<Item> {
    fn item(&mut self, item: Item) -> anyhow::Result<()> {
        self.push(item);
        Ok(())
    }

    fn progress(&mut self, _: Time) -> anyhow::Result<()> {
        Ok(())
    }
}
