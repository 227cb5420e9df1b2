//! The path: one walk backwards over the graph of waits, whose nodes are the threads, jobs and flips
//! of any process. Each step accounts for exactly the window that it is given.

mod awake;
mod display;
mod habit;
mod jobs;
mod part;
mod place;
mod profiled;
mod sleeps;
mod spin;
mod waits;

use gputrace_trace::{Nanos, Pid, Presented, Stack, ThreadId, Tid, Time, breaks};

pub use self::habit::Habits;
pub use self::part::{Chain, Gap, Hop, Manner, Outside, Part, Root, Shortage, Stop, Submitter};
pub use self::profiled::Profiled;
use self::sleeps::SHORT;
pub use self::spin::is_small_loop;
use super::history::History;
use super::series::{Interval, length, split};

/// Bounds the waits that are walked inside one another, and the work for one frame.
const MAX_HOPS: usize = 64;
const MAX_STEPS: u32 = 200_000;
/// A thread that is busy for less of a stretch was mostly waiting.
const BUSY: f64 = 0.5;

struct Walk<'a> {
    history: &'a History,
    /// The process whose frame it is.
    pid: Pid,
    /// All that is walked.
    window: Interval,
    /// The walk may pass through a later time, which is accounted for already.
    counted_until: Time,
    steps: u32,
    parts: Vec<Part>,
}

/// How the walk got to where it is.
#[derive(Clone, Default)]
struct Way {
    chain: Chain,
    server: Option<Pid>,
}

/// What a step leaves to do.
enum Next {
    /// All is accounted for from this time on.
    Earlier(Time),
    /// The thread waited in that time, until `waker` woke it.
    Follow {
        waker: Tid,
        wait: Interval,
        hop: Hop,
    },
}

/// A thread whose waker is being followed.
struct Waiting {
    tid: Tid,
    wait: Interval,
    /// It was in the middle of something, as in a wait for a lock in the kernel.
    is_work: bool,
    way: Way,
}

/// What a thread's time in `window` went to.
pub fn of_thread(history: &History, thread: ThreadId, window: Interval) -> Vec<Part> {
    behind(history, thread, window, &Chain::default())
}

/// The same for a thread that `chain` waits for.
pub fn behind(history: &History, thread: ThreadId, window: Interval, chain: &Chain) -> Vec<Part> {
    let way = Way {
        chain: chain.clone(),
        server: None,
    };
    Walk::run(history, thread, window.clone(), |walk, piece| {
        if history.is_profiled {
            return walk.profiled(thread, piece, &window, &way);
        }
        walk.thread(thread.tid, piece, &way);
    })
}

/// What the time from a frame's present to the flip at `displayed` went to.
pub fn to_screen(history: &History, frame: &Presented, displayed: Time) -> Vec<Part> {
    Walk::run(
        history,
        frame.thread,
        frame.end..displayed,
        |walk, piece| {
            walk.flip(frame, displayed, piece);
        },
    )
}

impl Way {
    fn with(&self, hop: Hop) -> Self {
        Self {
            chain: self.chain.with(hop),
            server: self.server,
        }
    }
}

impl<'a> Walk<'a> {
    fn run(
        history: &'a History,
        thread: ThreadId,
        window: Interval,
        mut walk: impl FnMut(&mut Self, Interval),
    ) -> Vec<Part> {
        let mut this = Self {
            history,
            pid: thread.pid,
            window: window.clone(),
            counted_until: window.end,
            steps: 0,
            parts: Vec::new(),
        };
        let mut losses = Vec::from_iter(history.losses.after(window.start).cloned());
        losses.sort_by_key(|(interval, _)| interval.start);
        for (piece, lost) in split(window, losses) {
            match lost {
                Some(class) => this.add(
                    Root::Unknown(Gap::Lost(class)),
                    thread.tid,
                    &piece,
                    None,
                    &Way::default(),
                ),
                None => walk(&mut this, piece),
            }
        }
        this.parts
    }

    fn add(&mut self, root: Root, tid: Tid, time: &Interval, stack: Option<&Stack>, way: &Way) {
        let end = time.end.min(self.counted_until);
        let ns = end - time.start;
        if ns > Nanos::ZERO {
            self.parts.push(Part {
                ns,
                end,
                root,
                thread: self.history.tasks.thread_id(tid),
                stack: stack.cloned(),
                chain: way.chain.clone(),
                server: way.server,
            });
        }
    }

    fn unknown(&mut self, reason: &'static str, tid: Tid, time: &Interval, way: &Way) {
        self.add(Root::Unknown(Gap::Other(reason)), tid, time, None, way);
    }

    /// Returns whether it had to give the window up.
    fn is_spent(&mut self, tid: Tid, window: &Interval, way: &Way) -> bool {
        breaks::step();
        self.steps += 1;
        let is_spent = self.steps > MAX_STEPS || way.chain.len() > MAX_HOPS;
        if is_spent {
            self.unknown("the chain of waits is too long to follow", tid, window, way);
        }
        is_spent
    }

    /// The thread is on the path for all of the window, so the walk returns to it after each wait.
    fn thread(&mut self, tid: Tid, mut window: Interval, way: &Way) {
        while !window.is_empty() {
            window.end = match self.step(tid, window.clone(), way) {
                Next::Earlier(time) => time,
                Next::Follow { waker, wait, hop } => {
                    self.follow(waker, wait.clone(), self.enter(waker, way, hop));
                    wait.start
                }
            };
        }
    }

    /// `tid` ended a wait that fills the window. The path goes on to whoever woke it in turn, and
    /// stays there: a server such as wineserver was idle, or at other work, before it was asked.
    fn follow(&mut self, mut tid: Tid, mut window: Interval, mut way: Way) {
        let (base, mut waiting) = (way.chain.len(), Vec::<Waiting>::new());
        let mut last_wait = Interval::default();
        while !window.is_empty() {
            if let Some(position) = waiting.iter().position(|own| own.wait.start >= window.end) {
                let earlier = waiting.remove(position);
                if self.is_behind(&earlier, tid, &window) {
                    waiting.truncate(position);
                    (tid, way) = (earlier.tid, earlier.way);
                }
                continue;
            }
            let start = (waiting.iter().map(|own| own.wait.start)).fold(window.start, Time::max);
            let (waker, wait, hop) = match self.step(tid, start..window.end, &way) {
                Next::Earlier(time) => {
                    window.end = time;
                    continue;
                }
                Next::Follow { waker, wait, hop } => (waker, wait, hop),
            };
            let later = std::mem::replace(&mut last_wait, wait.clone());
            if later.end == wait.end && way.chain.leading_to(waker).is_some() {
                // Each of two threads seems to sleep until the other wakes it, as a switch was not
                // seen. Going on would lead round and round.
                window.end = wait.start.max(later.start);
                let unseen = window.end..wait.end;
                self.unknown(
                    "the trace does not show what the thread did",
                    tid,
                    &unseen,
                    &way,
                );
                continue;
            }
            // A server that is on the chain already may also have worked for this thread.
            let is_asked = self.history.process_of(tid) == self.pid
                && self.history.process_of(waker) != self.pid;
            let leading =
                (way.chain.leading_to(waker)).filter(|chain| !is_asked || chain.len() < base);
            if way.server.is_some() {
                // A display server's work is not for this client alone.
                self.follow(waker, wait.clone(), self.enter(waker, &way, hop));
                window.end = wait.start;
            } else if let Some(chain) = leading {
                window.end = wait.end;
                if chain.len() < base {
                    // It was woken by the very thread that polls for it.
                    self.add(Root::Waiting(Outside::Other), tid, &wait, None, &way);
                    window.end = wait.start;
                } else {
                    waiting.retain(|own| own.way.chain.len() < chain.len());
                    (tid, way.chain) = (waker, chain);
                }
            } else {
                let sleep = (self.history).last_sleep(tid, &(window.start..wait.start + Nanos(1)));
                let inner = self.enter(waker, &way, hop);
                window.end = wait.end;
                if inner.server.is_some() {
                    self.follow(waker, wait.clone(), inner);
                    window.end = wait.start;
                    continue;
                }
                let way = std::mem::replace(&mut way, inner);
                let tid = std::mem::replace(&mut tid, waker);
                waiting.push(Waiting {
                    tid,
                    wait: sleep.map_or(wait.start, |sleep| sleep.since)..wait.end,
                    is_work: sleep.is_some_and(|sleep| sleep.is_work()),
                    way,
                });
            }
        }
    }

    /// The walk has reached the start of an `earlier` thread's wait. Returns whether the time before
    /// that is its own, as it is after a brief wait for a lock, or still that of `current`.
    fn is_behind(&self, earlier: &Waiting, current: Tid, window: &Interval) -> bool {
        let [own, other] = [earlier.tid, current].map(|tid| self.history.busy_share(tid, window));
        let is_local = self.history.process_of(earlier.tid) == self.history.process_of(current);
        earlier.is_work
            || own >= BUSY
            || (other < BUSY && is_local && length(&earlier.wait) < SHORT)
    }

    /// The way to `waker`, past a wait that it ended.
    fn enter(&self, waker: Tid, way: &Way, hop: Hop) -> Way {
        let pid = self.history.process_of(waker);
        let is_asked = matches!(
            hop,
            Hop::Thread {
                how: Manner::Server { .. },
                ..
            }
        );
        let is_server = pid != self.pid && (is_asked || self.history.flippers.contains(&pid));
        Way {
            server: if is_server { Some(pid) } else { way.server },
            ..way.with(hop)
        }
    }
}
