//! Devices, and the items of a GPU job's life.

use std::sync::Arc;

use super::{Stack, Text, ThreadId, Value};
use crate::{Nanos, Pid, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device {
    /// The kernel's name for it, such as `0000:03:00.0`. Unique on a machine.
    pub bus_id: String,
    pub name: String,
    pub driver: String,
}

/// A PCI slot's name. `location` holds the bus, the device and the function, as ROCm gives them.
pub fn bus_id(domain: u32, location: u32) -> String {
    let (bus, device, function) = (location >> 8 & 0xff, location >> 3 & 0x1f, location & 7);
    format!("{domain:04x}:{bus:02x}:{device:02x}.{function}")
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Engine {
    pub device: Arc<Device>,
    pub name: Text,
}

impl Engine {
    /// Its name without the ring's number: `comp` for `comp_1.0.0`, and `vcs` for `vcs1`.
    pub fn class(&self) -> &str {
        self.name
            .trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '_'))
    }
}

/// A `dma_fence`, which the kernel knows by these two numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fence {
    pub context: u64,
    pub seqno: u64,
}

/// Counts from 1 in each recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobRef {
    pub id: JobId,
    pub pid: Option<Pid>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    Measured,
    /// The start is the later of the hand-over and the previous finish on the engine.
    Estimated,
    /// As `Estimated`, and one interrupt ended it with others, so its share of their time is a guess.
    SharedEnd,
    /// As `Estimated`, and the job may have finished well before `end`.
    UpperBound,
}

impl Timing {
    /// How a trace says whether a time was measured.
    pub fn name(is_measured: bool) -> &'static str {
        if is_measured { "measured" } else { "estimated" }
    }
}

/// The ends of a job or a block that the recording did not see, because of its limits or of lost events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cut {
    pub start: bool,
    pub end: bool,
}

impl Cut {
    pub fn any(self) -> bool {
        self.start || self.end
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub engine: Arc<Engine>,
    /// The slice's label: the submitting process's name, where it is known.
    pub name: Text,
    /// The fence that signals its finish.
    pub fence: Fence,
    /// The thread that submitted it, and when. A [`Submission`] exists exactly when this does.
    pub submitted: Option<(ThreadId, Time)>,
    pub handed: Option<Time>,
    /// When its last dependency ended, if one held it back.
    pub ready: Option<Time>,
    pub start: Time,
    pub end: Time,
    pub timing: Timing,
    pub cut: Cut,
    /// Queued by the driver on the thread's behalf, such as a page-table update.
    pub internal: bool,
    /// A negative errno from the driver, or 0.
    pub error: i32,
    /// The job whose end made it ready.
    pub depends_on: Option<JobRef>,
    /// The job that had the engine for longest between ready and start.
    pub behind: Option<JobRef>,
    /// The number of [`Wait`]s that it ended.
    pub waiters: u8,
    /// The index of the frame of its process that it was submitted for.
    pub frame: Option<u64>,
    pub imported: Option<Box<Imported>>,
}

/// What rocprofv3 tells of a job, whose name is then its kernel's.
#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub kind: WorkKind,
    /// Known also where its launch is not. `tid` is 0 if only the process is.
    pub thread: Option<ThreadId>,
    /// Its sizes as integers, and its counters as numbers.
    pub arguments: Vec<(Text, Value)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkKind {
    Kernel,
    Copy,
}

impl WorkKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
        }
    }
}

impl Job {
    /// A job of which nothing more is known yet.
    pub fn new(id: JobId, engine: Arc<Engine>, name: Text, fence: Fence) -> Self {
        Self {
            id,
            engine,
            name,
            fence,
            submitted: None,
            handed: None,
            ready: None,
            start: Time::ZERO,
            end: Time::ZERO,
            timing: Timing::Estimated,
            cut: Cut::default(),
            internal: false,
            error: 0,
            depends_on: None,
            behind: None,
            waiters: 0,
            frame: None,
            imported: None,
        }
    }

    pub fn thread(&self) -> Option<ThreadId> {
        let submitter = self.submitted.map(|(thread, _)| thread);
        submitter.or_else(|| self.imported.as_ref()?.thread)
    }

    pub fn pid(&self) -> Option<Pid> {
        self.thread().map(|thread| thread.pid)
    }

    pub fn reference(&self) -> JobRef {
        JobRef {
            id: self.id,
            pid: self.pid(),
        }
    }

    pub fn run_ns(&self) -> Nanos {
        self.end - self.start
    }

    /// From submission to start.
    pub fn queue_ns(&self) -> Option<Nanos> {
        self.submitted.map(|(_, time)| self.start - time)
    }

    /// The part of [`Self::queue_ns`] spent waiting for a dependency; the rest was for the engine.
    pub fn dependency_ns(&self) -> Option<Nanos> {
        self.submitted
            .map(|(_, time)| self.ready.map_or(Nanos::ZERO, |ready| ready - time))
    }
}

/// From the entry of the driver's ioctl, where that is hooked, until the job is queued.
#[derive(Clone, Debug, PartialEq)]
pub struct Submission {
    pub job: JobId,
    pub thread: ThreadId,
    pub start: Time,
    pub end: Time,
    pub stack: Option<Stack>,
    /// When a helper thread submits: the stack of the thread that woke it to do so.
    pub origin: Option<Stack>,
}

/// A target's thread off the CPU, waiting for the GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub thread: ThreadId,
    pub start: Time,
    pub end: Time,
    /// The job that it waited for.
    pub job: Option<JobId>,
    /// Set if that job's finish ended the wait.
    pub waiter: Option<Waiter>,
    pub cut: Cut,
    pub stack: Option<Stack>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waiter {
    /// Among the job's waiters, from 1.
    pub number: u8,
    pub job_start: Time,
}
