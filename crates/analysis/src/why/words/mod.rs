//! The sentence: puts a verdict into the words of someone who has to fix it. No other step writes prose.

mod details;
mod profiled;

use gputrace_trace::text::shorten;
use gputrace_trace::{Pid, Stack, ThreadId, Time, units};

use super::calls::{self, Call};
use super::explanation::Verdict;
use super::history::History;
use super::path::{Gap, Manner, Outside, Part, Root, Shortage, Stop, Submitter};
use super::reasons::Reason;
use super::verdict::Culprit;

/// What a sentence leaves for its story, after the frame's own figures.
const STORY_CHARS: usize = 125;
/// The width of a name and the number of calls, from the fullest story to the shortest.
const BREVITY: [(usize, usize); 4] = [(64, 3), (48, 2), (40, 1), (26, 1)];

pub struct Teller<'a> {
    pub history: &'a History,
    /// The thread whose time is explained.
    pub thread: ThreadId,
    pub time: Time,
    /// When the frame began. What ended sooner belongs to the frame before.
    pub start: Time,
}

/// How much a story may say.
#[derive(Clone, Copy)]
struct Room {
    width: usize,
    calls: usize,
}

impl Room {
    fn name(self, call: &Call) -> String {
        shorten(&call.name, self.width).into()
    }

    fn function(self, stack: Option<&Stack>) -> Option<String> {
        calls::function(&calls::path(stack?)).map(|call| self.name(call))
    }
}

fn within(function: Option<String>) -> String {
    function.map_or(String::new(), |function| format!(" in {function}"))
}

impl Teller<'_> {
    pub fn verdict(&self, culprit: &Culprit) -> Verdict {
        let mut stories = BREVITY
            .iter()
            .map(|&(width, calls)| self.story(culprit, Room { width, calls }));
        let story = stories
            .clone()
            .find(|story| story.chars().count() <= STORY_CHARS);
        let path = culprit.growth.iter().flat_map(|growth| &growth.path);
        let unnamed = path
            .rev()
            .find(|call| call.is_own)
            .filter(|call| !call.is_named);
        Verdict {
            cause: culprit.cause,
            culprit: self.culprit(culprit),
            story: story.or_else(|| stories.next_back()).unwrap_or_default(),
            excess_ns: culprit.excess_ns,
            stack: (culprit.part.stack.clone()).or_else(|| {
                culprit
                    .part
                    .chain
                    .waiters()
                    .find_map(|waiter| waiter.2.cloned())
            }),
            activity: culprit.activity.clone(),
            chain: self.chain(culprit),
            stripped_file: unnamed.and_then(|call| Some(call.name.rsplit_once('+')?.0.into())),
        }
    }

    fn process(&self, pid: Pid) -> String {
        self.history.describe_process(pid, self.time)
    }

    /// As seen from the frame's process.
    fn task(&self, ThreadId { pid, tid }: ThreadId) -> String {
        let name = self.history.tasks.thread_name(tid);
        match name
            .filter(|name| Some(name) != self.history.tasks.thread_name(pid.main_thread()).as_ref())
        {
            _ if pid != self.thread.pid => self.process(pid),
            _ if tid == pid.main_thread() => "the main thread".into(),
            Some(name) => format!("the thread {name}"),
            None => format!("thread {tid}"),
        }
    }

    fn submitter(&self, submitter: Submitter) -> String {
        match submitter.pid {
            Some(pid) if submitter.is_driver => format!("the driver, for {}", self.process(pid)),
            Some(pid) => self.process(pid),
            None => "a process that was not seen".into(),
        }
    }

    fn displacer(&self, by: Option<ThreadId>) -> String {
        by.map_or("a task that was not recorded".into(), |by| self.task(by))
    }

    fn displacers(&self, by: Option<ThreadId>, culprit: &Culprit) -> String {
        self.displacer(by) + if culprit.is_shared { " and others" } else { "" }
    }

    fn server(&self, part: &Part) -> String {
        (part.server).map_or("the display server".into(), |pid| self.process(pid))
    }

    /// Completes "23.0 ms ...".
    fn story(&self, culprit: &Culprit, room: Room) -> String {
        let part = culprit.part;
        // The program's own function: at the root if it has one, or else in the nearest wait.
        let own = |stack: Option<&Stack>| calls::path(stack?).into_iter().rfind(|call| call.is_own);
        let waiter = part
            .chain
            .waiters()
            .find_map(|(_, how, stack)| Some((how, room.name(&own(stack)?))));
        let is_elsewhere = part.thread != self.thread && !is_on_gpu(&part.root);
        let story = if let Some(reason) = &culprit.reason {
            self.reason(reason)
        } else if part.root == Root::Deadlock {
            self.circle(part, room)
        } else if part.server.is_some()
            && !matches!(
                part.root,
                Root::OwnJob(_)
                    | Root::Behind(..)
                    | Root::MovingMemory
                    | Root::Refresh
                    | Root::Waiting(Outside::Input)
            )
        {
            let place = within(
                waiter
                    .map(|waiter| waiter.1)
                    .or_else(|| room.function(part.stack.as_ref().filter(|_| !is_elsewhere))),
            );
            let who = if part.thread.pid == self.thread.pid || is_on_gpu(&part.root) {
                self.server(part)
            } else {
                self.process(part.thread.pid)
            };
            format!("waiting{place} for {who}{}", self.state(culprit))
        } else if is_elsewhere
            && part.root != Root::Refresh
            && (part.stack.is_none() || matches!(part.root, Root::Displaced(_)))
        {
            let place = within(waiter.map(|waiter| waiter.1));
            format!(
                "waiting{place} for {}{}",
                self.task(part.thread),
                self.state(culprit)
            )
        } else if is_elsewhere && part.root != Root::Refresh {
            let (how, waiter) = waiter.unwrap_or((Manner::Block, "the frame".into()));
            let (on, task) = (
                if part.thread.pid == self.thread.pid {
                    "on"
                } else {
                    "in"
                },
                self.task(part.thread),
            );
            format!(
                "{}, {on} {task}, which {waiter} {}",
                self.doing(culprit, room),
                waited(how)
            )
        } else {
            self.doing(culprit, room)
        };
        let tick = (culprit.missed.as_ref().filter(|_| room.calls >= 2)).map(|wait| {
            if *wait == Root::Refresh {
                "refresh"
            } else {
                "tick"
            }
        });
        match (tick, part.end <= self.start) {
            (Some(tick), true) => format!("{story}, so the frame before missed a {tick}"),
            (Some(tick), false) => format!("{story}, so it missed a {tick}"),
            (None, true) => story + ", a frame earlier",
            (None, false) => story,
        }
    }

    /// What went on at the root.
    fn doing(&self, culprit: &Culprit, room: Room) -> String {
        let part = culprit.part;
        let function = culprit
            .growth
            .as_ref()
            // A new call that lies deeper than the growth is followed by its own innermost.
            .filter(|growth| {
                (culprit.new_call.as_ref()).is_none_or(|new| growth.path.contains(new))
            })
            .and_then(|growth| calls::function(&growth.path))
            .map(|call| room.name(call));
        let function = function.or_else(|| room.function(part.stack.as_ref()));
        // The innermost is often a wrapper that every frame calls.
        let function = match (
            function,
            culprit.new_call.as_ref().map(|call| room.name(call)),
        ) {
            (Some(inner), Some(new)) if inner != new && room.calls > 1 => {
                Some(format!("{new} > {inner}"))
            }
            (function, _) => function,
        };
        let (place, from) = (
            within(function.clone()),
            function.map_or(String::new(), |own| format!(" from {own}")),
        );
        let activity = culprit.activity.as_ref().map(|activity| &*activity.doing);
        let verb = match &part.root {
            Root::Running => {
                return activity
                    .map_or_else(|| running(culprit, room), |doing| format!("{doing}{place}"));
            }
            Root::Memory(Shortage::Faults) => "in page faults",
            Root::Memory(Shortage::Swap) => "swapping memory back in",
            Root::Memory(Shortage::Reclaim) => "waiting for the kernel to free memory",
            Root::Memory(Shortage::Limit) => "held at its cgroup's memory limit",
            Root::Interrupts => return format!("lost to {}", interrupts(part)),
            Root::Displaced(by) => {
                let own = by
                    .filter(|by| by.pid == self.thread.pid)
                    .map_or(String::new(), |_| place);
                return format!(
                    "waiting for a CPU, which {} had{own}",
                    self.displacers(*by, culprit)
                );
            }
            Root::Quota => return "throttled, as its cgroup had used up its CPU quota".into(),
            Root::Stopped(stop) => return format!("stopped by {}", stopper(*stop)),
            Root::Sleeping => "asleep",
            Root::Polling => "polling",
            Root::Waiting(Outside::Pages) => "reading a mapped file, fault by fault,",
            Root::Waiting(Outside::Disk) => "waiting for the disk",
            Root::Waiting(Outside::Read) => "waiting to read",
            Root::Waiting(Outside::Write) => "waiting to write",
            Root::Waiting(Outside::Poll) => "waiting for an event",
            Root::Waiting(Outside::Input) => "waiting for input",
            Root::Waiting(Outside::Lock) | Root::Deadlock => "waiting for a lock or a signal",
            Root::Waiting(Outside::Other) => "blocked",
            Root::OwnJob(engine) => return format!("on the GPU, in its {} job{from}", engine.name),
            Root::Behind(engine, by) => {
                return format!(
                    "queued behind {} on the GPU's {}",
                    self.submitter(*by),
                    engine.name
                );
            }
            Root::Dependency(engine, by) => {
                return format!(
                    "waiting for a {} job of {}{from}",
                    engine.name,
                    self.submitter(*by)
                );
            }
            Root::Fence(engine) => {
                return format!(
                    "with a {} job waiting for a fence that is no recorded job's",
                    engine.name
                );
            }
            Root::MovingMemory => return "waiting for moves of GPU memory".into(),
            Root::Refresh => "waiting for the display",
            Root::Server => return format!("waiting{place} for {}", self.server(part)),
            Root::Profiled(root) => return profiled::story(root, culprit, room.width),
            Root::Unknown(gap) => return format!("unexplained, as {}", explain(gap)),
        };
        match activity {
            Some(doing) => format!("{verb} while {doing}{place}"),
            None => format!("{verb}{place}").trim_end_matches(',').into(),
        }
    }

    /// A clause on a task whose stacks are not known, or not its fault.
    fn state(&self, culprit: &Culprit) -> String {
        let part = culprit.part;
        let state = match &part.root {
            Root::Running => "was busy".into(),
            Root::Displaced(by) => format!("{} kept off its CPU", self.displacers(*by, culprit)),
            Root::Stopped(stop) => format!("was stopped by {}", stopper(*stop)),
            Root::Quota => "had used up its CPU quota".into(),
            Root::Memory(_) => "was short of memory".into(),
            Root::Interrupts => "lost its CPU to interrupts".into(),
            Root::Sleeping | Root::Polling => "was asleep".into(),
            Root::Waiting(Outside::Disk | Outside::Pages) => "was waiting for the disk".into(),
            Root::Waiting(_) | Root::Deadlock => "was blocked".into(),
            Root::Dependency(engine, _) | Root::Fence(engine) => {
                format!("was composing on the GPU's {}", engine.name)
            }
            Root::Server if part.thread.pid != self.thread.pid => "was asleep".into(),
            _ => return String::new(),
        };
        format!(", which {state}")
    }

    fn reason(&self, reason: &Reason) -> String {
        let name = self.name_reason(reason);
        match reason {
            Reason::ClockDrop { .. } => format!("on the GPU, whose clock fell from {name}"),
            Reason::Alongside(_) => {
                format!("on the GPU, by estimate slowed by {name} running alongside")
            }
            Reason::Moved { .. } => format!("waiting for the driver to move {name} of GPU memory"),
            Reason::MissedVblank { .. } => {
                format!("waiting for the display: it was ready, and yet missed {name}")
            }
        }
    }

    fn name_reason(&self, reason: &Reason) -> String {
        match reason {
            Reason::ClockDrop { from, to, limits } if limits.is_empty() => {
                format!("{from} to {to} MHz (no reason reported)")
            }
            Reason::ClockDrop { from, to, limits } => {
                format!("{from} to {to} MHz ({} limit)", limits.join(" and "))
            }
            Reason::Alongside(pid) => self.process(*pid),
            Reason::Moved { bytes } => units::bytes(*bytes),
            Reason::MissedVblank { crtc, sequence } => format!("vblank {sequence} of CRTC {crtc}"),
        }
    }

    /// The root's thread is the one that the chain leads back to.
    fn circle(&self, part: &Part, room: Room) -> String {
        let inner = part
            .chain
            .waiters()
            .position(|(tid, ..)| tid == part.thread.tid)
            .map_or(0, |own| own + 1);
        let place = |(tid, _, stack)| {
            room.function(stack)
                .unwrap_or_else(|| self.task(self.history.tasks.thread_id(tid)))
        };
        let mut places = Vec::from_iter(part.chain.waiters().take(inner).map(place));
        places.reverse();
        match &places[..] {
            [only] => format!("in a deadlock: {only} waits for a lock that its own thread holds"),
            _ => format!(
                "in a deadlock: {}, which waits for the first",
                places.join(" waits for ")
            ),
        }
    }
}

fn is_on_gpu(root: &Root) -> bool {
    matches!(
        root,
        Root::OwnJob(_)
            | Root::Behind(..)
            | Root::Dependency(..)
            | Root::Fence(_)
            | Root::MovingMemory
    )
}

/// The program's calls from the first that is new, and the library function that they spent the time in.
fn running(culprit: &Culprit, room: Room) -> String {
    let Some(growth) = &culprit.growth else {
        return "running code that was not sampled".into();
    };
    let (path, last) = (&growth.path, calls::function(&growth.path));
    let is_telling = |call: &&Call| call.is_own && call.is_named && call.name != "main";
    let mut shown = Vec::from_iter(path[growth.new_from..].iter().filter(is_telling));
    if shown.is_empty() || last.is_some_and(|last| !last.is_named) {
        shown.extend(last);
    }
    // On a thread that the usual frame does not wait for, every call is new.
    if growth.new_from == 0 {
        shown.drain(..shown.len().saturating_sub(room.calls.max(2)));
    }
    let mut names = Vec::from_iter(shown.iter().map(|call| room.name(call)));
    if names.len() > room.calls {
        let skipped = 1..names.len() + 1 - room.calls;
        names.splice(skipped, (room.calls > 1).then(|| "…".into()));
    }
    let after_own = path
        .iter()
        .rposition(|call| call.is_own)
        .map_or(path.len(), |own| own + 1);
    let library = path[after_own..].iter().find(|call| call.is_named);
    let sharing = Vec::from_iter(
        growth
            .sharing
            .iter()
            .filter(|call| call.is_named || (call.is_own && names.is_empty()))
            .map(|call| room.name(call)),
    );
    if let Some(library) = library.filter(|_| room.calls > 1) {
        names.push(room.name(library));
    } else if sharing.len() == 1 && culprit.new_call.is_some() {
        // No call has most of the growth, but the one that has more than any other is new.
        names = Vec::from_iter(room.function(culprit.part.stack.as_ref()));
    } else if !sharing.is_empty() && (room.calls > 1 || names.is_empty()) {
        names.push(sharing.join(" and "));
    }
    match &names[..] {
        [] => format!(
            "running {}",
            room.function(culprit.part.stack.as_ref())
                .unwrap_or_default()
        ),
        names => format!("running {}", names.join(" > ")),
    }
}

/// Names the handler that the soft interrupt ran, such as `net_rx_action`.
fn interrupts(part: &Part) -> String {
    let frames = part
        .stack
        .iter()
        .flat_map(calls::kernel_frames)
        .map(calls::label);
    let mut inside = frames.skip_while(|name| !["handle_softirqs", "__do_softirq"].contains(name));
    inside.nth(1).map_or("interrupts".into(), |handler| {
        format!("soft interrupts ({handler})")
    })
}

fn stopper(stop: Stop) -> &'static str {
    match stop {
        Stop::Signal => "a signal",
        Stop::Debugger => "a debugger",
        Stop::Freezer => "the cgroup freezer",
    }
}

fn explain(gap: &Gap) -> String {
    match gap {
        Gap::Lost(class) => format!("the recording lost events of the class {}", class.name()),
        Gap::Other(reason) => (*reason).into(),
    }
}

fn waited(how: Manner) -> &'static str {
    match how {
        Manner::Poll => "polled for",
        Manner::Spin => "spun on",
        _ => "waited for",
    }
}
