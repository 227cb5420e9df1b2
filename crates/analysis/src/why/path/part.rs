//! What a walk finds: stretches of time, each with what was going on at the far end of the path
//! and the waits that lead there.

use std::sync::Arc;

use gputrace_trace::{Engine, JobId, LossClass, Nanos, Pid, Stack, ThreadId, Tid, Time};

use crate::why::Cause;

/// Where the path ends. Parts with the same root are compared with each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    Running,
    Memory(Shortage),
    Interrupts,
    /// It could have run. Another process's threads all count as its first.
    Displaced(Option<ThreadId>),
    Quota,
    Stopped(Stop),
    /// Until a timer.
    Sleeping,
    /// Again and again, for something that the trace does not show.
    Polling,
    Waiting(Outside),
    /// For a thread that is itself waiting further up the chain.
    Deadlock,
    /// A job of the program's ran.
    OwnJob(Arc<Engine>),
    /// A job waited for its engine, which ran one of this owner's.
    Behind(Arc<Engine>, Submitter),
    /// A job ran that the program's work depended on.
    Dependency(Arc<Engine>, Submitter),
    /// A job waited for a fence that is no recorded job's.
    Fence(Arc<Engine>),
    MovingMemory,
    /// Nothing was left but to wait for the display.
    Refresh,
    /// The display server did not answer, and the trace shows no more of it.
    Server,
    Profiled(super::Profiled),
    Unknown(Gap),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shortage {
    Faults,
    Swap,
    Reclaim,
    Limit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    Signal,
    Debugger,
    Freezer,
}

/// What a thread waits for where no recorded thread ends the wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outside {
    /// A mapped file's.
    Pages,
    Disk,
    Read,
    Write,
    Poll,
    /// The user's, by way of the display server.
    Input,
    Lock,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Submitter {
    pub pid: Option<Pid>,
    /// The driver queued the job for that process.
    pub is_driver: bool,
}

/// Why the path cannot be followed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Lost(LossClass),
    Other(&'static str),
}

/// One wait on the path.
#[derive(Clone, Debug)]
pub enum Hop {
    Thread {
        tid: Tid,
        how: Manner,
        stack: Option<Stack>,
    },
    /// A job that had not started.
    Job(JobId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// On a futex, or a lock in the kernel.
    Lock,
    /// On a pipe, a socket or anything else.
    Block,
    Poll,
    Spin,
    Gpu,
    /// For the display server. `for_input` says that nothing shows it to owe an answer.
    Server {
        for_input: bool,
    },
}

/// The waits between the frame and a point of the path. Parts share their outer hops.
#[derive(Clone, Default)]
pub struct Chain(Option<Arc<Link>>);

struct Link {
    hop: Hop,
    outer: Chain,
    length: usize,
}

impl Chain {
    pub fn with(&self, hop: Hop) -> Self {
        Self(Some(Arc::new(Link {
            hop,
            outer: self.clone(),
            length: self.len() + 1,
        })))
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |link| link.length)
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.0.as_deref(), |link| link.outer.0.as_deref())
    }

    /// The innermost first.
    pub fn hops(&self) -> impl Iterator<Item = &Hop> {
        self.links().map(|link| &link.hop)
    }

    /// The threads that wait, the innermost first.
    pub fn waiters(&self) -> impl Iterator<Item = (Tid, Manner, Option<&Stack>)> {
        self.hops().filter_map(|hop| match hop {
            Hop::Thread { tid, how, stack } => Some((*tid, *how, stack.as_ref())),
            Hop::Job(_) => None,
        })
    }

    /// The hops that lead to a thread, if it waits in this chain.
    pub fn leading_to(&self, thread: Tid) -> Option<Self> {
        let is_its = |link: &&Link| matches!(link.hop, Hop::Thread { tid, .. } if tid == thread);
        Some(self.links().find(is_its)?.outer.clone())
    }
}

#[derive(Clone)]
pub struct Part {
    pub ns: Nanos,
    pub end: Time,
    pub root: Root,
    /// The thread that the root is about, or that submitted its job.
    pub thread: ThreadId,
    pub stack: Option<Stack>,
    pub chain: Chain,
    /// The display server that the path passes through.
    pub server: Option<Pid>,
}

impl Part {
    /// The root's own cause, unless the wait that leads there says more.
    pub fn cause(&self) -> Cause {
        let is_locked = || matches!(self.chain.waiters().last(), Some((_, Manner::Lock, _)));
        match self.root {
            Root::Profiled(ref root) => root.cause(),
            Root::OwnJob(_) => Cause::Gpu,
            Root::Behind(..) => Cause::GpuContention,
            Root::MovingMemory => Cause::GpuMemory,
            Root::Refresh => Cause::Display,
            Root::Waiting(Outside::Input) => Cause::Io,
            Root::Server => Cause::Compositor,
            _ if self.server.is_some() => Cause::Compositor,
            Root::Dependency(..) | Root::Fence(_) => Cause::GpuDependency,
            Root::Memory(_) => Cause::Memory,
            Root::Interrupts => Cause::Interrupts,
            Root::Displaced(_) => Cause::Preempted,
            Root::Quota => Cause::CpuQuota,
            Root::Stopped(_) => Cause::Stopped,
            Root::Deadlock | Root::Waiting(Outside::Lock) => Cause::Lock,
            _ if is_locked() => Cause::Lock,
            Root::Unknown(_) => Cause::Unknown,
            Root::Running => Cause::Cpu,
            Root::Sleeping | Root::Polling | Root::Waiting(_) => Cause::Io,
        }
    }
}
