//! The events that an import understands, from the text that their `TP_printk` gives them.

use anyhow::{Context, Result, bail};
use gputrace_ebpf::record::Fence;
use gputrace_trace::{LossClass, Switch, Tid};

use super::fields::{Fields, number};
use super::line::{Body, id};
use crate::drivers::{DRIVERS, Driver};

/// A driver's parser. It is given an event's name, and returns `None` for one that is not its own.
pub type Parser = for<'a> fn(&str, Fields<'a>) -> Result<Option<DriverEvent<'a>>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Task<'a> {
    pub tid: Tid,
    pub name: &'a str,
}

pub enum Event<'a> {
    Switch {
        previous: Task<'a>,
        state: u16,
        next: Task<'a>,
        priority: i16,
    },
    Wake {
        stage: Wake,
        task: Task<'a>,
        priority: i16,
        cpu: u16,
    },
    Fork {
        child: Task<'a>,
        /// Only `task_newtask` tells.
        is_thread: Option<bool>,
    },
    /// The current task's new name.
    Exec(&'a str),
    Rename {
        tid: Option<Tid>,
        name: &'a str,
    },
    Exit {
        is_last: Option<bool>,
    },
    Marker(&'a str),
    Vblank {
        crtc: u32,
        sequence: u64,
    },
    Signal(Signal<'a>),
    /// Somebody wants to hear of the fence's signal.
    Listen(Fence),
    WaitBegin(Fence),
    WaitEnd,
    Scheduler(SchedulerEvent<'a>),
    Driver(&'static Driver, DriverEvent<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wake {
    /// In the waker's context.
    Waking,
    /// Perhaps on the woken thread's CPU, in an interrupt.
    Woken,
    New,
}

#[derive(Clone, Copy)]
pub struct Signal<'a> {
    pub fence: Fence,
    pub timeline: &'a str,
    /// It is a job's `scheduled` or `finished` fence.
    pub is_schedulers: bool,
}

/// How the DRM scheduler's events name a job.
#[derive(Clone, Copy)]
pub enum JobName {
    /// Its finished fence, from Linux 6.17 on.
    Fence(Fence),
    /// That fence's address, which is reused, or a hash of it.
    Address(u64),
}

#[derive(Clone, Copy)]
pub struct ScheduledJob<'a> {
    pub name: JobName,
    pub ring: &'a str,
    /// From Linux 6.17 on.
    pub device: Option<&'a str>,
    /// Its number on the ring, before Linux 6.17.
    pub id: Option<u64>,
}

#[derive(Clone, Copy)]
pub enum SchedulerEvent<'a> {
    Queue(ScheduledJob<'a>),
    Run(ScheduledJob<'a>),
    Done(JobName),
    Dependency {
        job: Fence,
        awaited: Fence,
    },
    DependencyById {
        ring: &'a str,
        id: u64,
        awaited: Fence,
    },
}

pub enum DriverEvent<'a> {
    /// A program's own job is about to be queued on the DRM scheduler, by this thread.
    Submit {
        ring: &'a str,
        fence: Fence,
    },
    /// The DRM scheduler's thread writes a job to the ring.
    Run {
        ring: &'a str,
        fence: Fence,
        id: Option<u64>,
    },
    /// From a driver that schedules for itself.
    Request(Request),
    WaitBegin(Fence),
    WaitEnd,
}

pub struct Request {
    pub stage: Stage,
    pub fence: Fence,
    pub device: String,
    pub engine: String,
}

/// In the order of a request's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// A program asks for it. The driver's own requests lack this stage.
    Asked,
    Queued,
    /// Its dependencies have ended.
    Ready,
    Handed,
    /// The engine has it, along with the earlier ones of its context.
    Loaded,
    /// The engine has let go of it unfinished.
    Preempted,
    /// The engine has finished it, and the earlier ones of its context.
    Finished,
    /// The driver has freed it, some time after it finished.
    Retired,
}

/// What an import asks of a capture as a whole: does it have events of this kind?
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Switch,
    Wake(Wake),
    NewTask,
    Task,
    Marker,
    Vblank,
    Signal,
    Listen,
    Wait,
    SchedulerQueue,
    SchedulerRun,
    SchedulerDone,
    Dependency,
    DriverSubmit,
    DriverRun,
    Request(Stage),
}

impl Kind {
    pub fn class(self) -> LossClass {
        match self {
            Self::Switch | Self::Wake(_) => LossClass::Sched,
            Self::NewTask | Self::Task => LossClass::Processes,
            Self::Marker => LossClass::Markers,
            _ => LossClass::Jobs,
        }
    }
}

impl Event<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Switch { .. } => Kind::Switch,
            Self::Wake { stage, .. } => Kind::Wake(*stage),
            Self::Fork { is_thread, .. } if is_thread.is_some() => Kind::NewTask,
            Self::Fork { .. } | Self::Exec(_) | Self::Rename { .. } | Self::Exit { .. } => {
                Kind::Task
            }
            Self::Marker(_) => Kind::Marker,
            Self::Vblank { .. } => Kind::Vblank,
            Self::Signal(_) => Kind::Signal,
            Self::Listen(_) => Kind::Listen,
            Self::WaitBegin(_) | Self::WaitEnd => Kind::Wait,
            Self::Scheduler(SchedulerEvent::Queue(_)) => Kind::SchedulerQueue,
            Self::Scheduler(SchedulerEvent::Run(_)) => Kind::SchedulerRun,
            Self::Scheduler(SchedulerEvent::Done(_)) => Kind::SchedulerDone,
            Self::Scheduler(_) => Kind::Dependency,
            Self::Driver(_, DriverEvent::Submit { .. }) => Kind::DriverSubmit,
            Self::Driver(_, DriverEvent::Run { .. }) => Kind::DriverRun,
            Self::Driver(_, DriverEvent::Request(request)) => Kind::Request(request.stage),
            Self::Driver(_, DriverEvent::WaitBegin(_) | DriverEvent::WaitEnd) => Kind::Wait,
        }
    }
}

/// `None` for an event that is not known, and an error for a known one whose fields are wrong.
pub fn parse(Body { event, fields }: Body<'_>) -> Result<Option<Event<'_>>> {
    let (text, fields) = (fields, Fields(fields));
    let fence = || fields.fence_from("context", "seqno");
    Ok(Some(match event {
        "sched_switch" => switch(text)?,
        "sched_waking" => wake(Wake::Waking, text)?,
        "sched_wakeup" => wake(Wake::Woken, text)?,
        "sched_wakeup_new" => wake(Wake::New, text)?,
        "sched_process_fork" => {
            let (rest, tid) = take(text, "child_pid")?;
            Event::Fork {
                child: task(take(rest, "child_comm")?.1, tid)?,
                is_thread: None,
            }
        }
        "task_newtask" => new_task(text)?,
        "sched_process_exec" => {
            let path = take(take(text, "pid")?.0, "filename")?.1;
            Event::Exec(path.rsplit('/').next().unwrap_or(path))
        }
        "task_rename" => Event::Rename {
            // Linux 6.14 left the id out.
            tid: (text.strip_prefix("pid=")).and_then(|rest| id(rest.split(' ').next()?).map(Tid)),
            name: take(take(text, "oom_score_adj")?.0, "newcomm")?.1,
        },
        "sched_process_exit" => Event::Exit {
            is_last: (Fields(take(text, "prio")?.1).find("group_dead")).map(|dead| dead == "true"),
        },
        "tracing_mark_write" => Event::Marker(text),
        // trace-cmd prints the event's true name, and then the function that wrote it.
        "print" => Event::Marker(text.split_once(": ").map_or("", |(_, marker)| marker)),
        "drm_vblank_event" => Event::Vblank {
            crtc: fields.number("crtc")?,
            sequence: fields.number::<u32>("seq")?.into(),
        },
        // Before Linux 4.10 a `dma_fence` was a `fence`.
        "dma_fence_signaled" | "fence_signaled" => Event::Signal(Signal {
            fence: fence()?,
            timeline: fields.find("timeline").unwrap_or_default(),
            // The scheduler was amdgpu's own until Linux 4.16.
            is_schedulers: matches!(fields.find("driver"), Some("drm_sched" | "amd_sched")),
        }),
        "dma_fence_enable_signal" | "fence_enable_signal" => Event::Listen(fence()?),
        "dma_fence_wait_start" | "fence_wait_start" => Event::WaitBegin(fence()?),
        "dma_fence_wait_end" | "fence_wait_end" => Event::WaitEnd,
        _ => return gpu_event(event, fields),
    }))
}

fn gpu_event<'a>(event: &str, fields: Fields<'a>) -> Result<Option<Event<'a>>> {
    if let Some(event) = scheduler_event(event, fields)? {
        return Ok(Some(Event::Scheduler(event)));
    }
    for driver in DRIVERS {
        if let Some(event) = (driver.ftrace)(event, fields)? {
            return Ok(Some(Event::Driver(driver, event)));
        }
    }
    Ok(None)
}

/// From `gpu_scheduler_trace.h`. Linux 6.17 gave the events new names and new fields.
fn scheduler_event<'a>(event: &str, fields: Fields<'a>) -> Result<Option<SchedulerEvent<'a>>> {
    let name = || match fields.text("fence")?.contains(':') {
        true => fields.fence().map(JobName::Fence),
        false => fields.address("fence").map(JobName::Address),
    };
    let job = || -> Result<_> {
        Ok(ScheduledJob {
            name: name()?,
            ring: fields.text("ring")?,
            device: fields.find("dev"),
            id: fields.number("id").ok(),
        })
    };
    Ok(Some(match event {
        "drm_sched_job_queue" | "drm_sched_job" | "amd_sched_job" => SchedulerEvent::Queue(job()?),
        "drm_sched_job_run" | "drm_run_job" => SchedulerEvent::Run(job()?),
        "drm_sched_job_done" | "drm_sched_process_job" | "amd_sched_process_job" => {
            SchedulerEvent::Done(name()?)
        }
        "drm_sched_job_add_dep" | "drm_sched_job_unschedulable" => {
            let (_, awaited) = fields.0.split_once(" depends on ").unwrap_or_default();
            SchedulerEvent::Dependency {
                job: fields.fence()?,
                awaited: Fields(awaited).fence()?,
            }
        }
        "drm_sched_job_wait_dep" => SchedulerEvent::DependencyById {
            ring: fields.text("ring")?,
            id: fields.number("id")?,
            awaited: fields.fence_from("context", "seq")?,
        },
        _ => return Ok(None),
    }))
}

/// Splits the last `key=` and all after it from the text. A name may hold anything, so the fields of
/// an event that has one are taken from the right.
fn take<'a>(text: &'a str, key: &str) -> Result<(&'a str, &'a str)> {
    let mut candidates = text.rmatch_indices(key).filter_map(|(index, _)| {
        let before = text[..index].strip_suffix(' ');
        let value = text[index + key.len()..].strip_prefix('=')?;
        Some((before.or((index == 0).then_some(""))?, value))
    });
    (candidates.next()).with_context(|| format!("it has no `{key}=`"))
}

fn task<'a>(name: &'a str, tid: &str) -> Result<Task<'a>> {
    let tid = id(tid)
        .map(Tid)
        .context("a task's id is not a number in range")?;
    Ok(Task { tid, name })
}

/// `NAME:TID [PRIORITY] REST`, as libtraceevent's `sched_switch` plugin prints a task for trace-cmd
/// and perf.
fn plugin_task(text: &str) -> Result<(Task<'_>, &str, &str)> {
    let parts = || {
        let (named, rest) = text.rsplit_once(" [")?;
        Some((named.rsplit_once(':')?, rest.split_once(']')?))
    };
    let ((name, tid), (priority, rest)) = parts().context("it does not name a task")?;
    Ok((task(name, tid)?, priority, rest.trim()))
}

fn switch(text: &str) -> Result<Event<'_>> {
    let (previous, state, next, priority);
    if let Some(text) = text.strip_prefix("prev_comm=") {
        let (rest, next_priority) = take(text, "next_prio")?;
        let (rest, next_tid) = take(rest, "next_pid")?;
        let (rest, next_name) = take(rest, "==> next_comm")?;
        let (rest, letters) = take(rest, "prev_state")?;
        let (name, tid) = take(take(rest, "prev_prio")?.0, "prev_pid")?;
        (previous, state) = (task(name, tid)?, letters);
        (next, priority) = (task(next_name, next_tid)?, next_priority);
    } else {
        let (from, to) = text.split_once(" ==> ").context("it has no `==>`")?;
        (previous, _, state) = plugin_task(from)?;
        (next, priority, _) = plugin_task(to)?;
    }
    Ok(Event::Switch {
        previous,
        state: state_bits(state)?,
        next,
        priority: number("next_prio", priority)?,
    })
}

/// The bits that `__trace_sched_switch_state` gives from Linux 4.14 on.
fn state_bits(letters: &str) -> Result<u16> {
    Ok(match letters.split('|').next().unwrap_or_default() {
        "R" => Switch::RUNNABLE,
        "R+" => Switch::PREEMPTED,
        // The plugin has older kernels' letters, and prints an idle worker as W.
        "I" | "W" => 0x80,
        "D" if letters.ends_with("|N") => 0x80,
        "S" => 0x1,
        "D" | "K" => 0x2,
        "T" => 0x4,
        "t" => 0x8,
        "X" | "x" => 0x10,
        "Z" => 0x20,
        "P" => 0x40,
        other if other.ends_with('+') => Switch::PREEMPTED,
        _ => bail!("its `prev_state` is not a task's state"),
    })
}

fn wake(stage: Wake, text: &str) -> Result<Event<'_>> {
    let (woken, priority, cpu);
    if let Some(text) = text.strip_prefix("comm=") {
        let (rest, target) = take(text, "target_cpu")?;
        // Older kernels have `success=1` after the priority.
        let (rest, more) = take(rest, "prio")?;
        let (name, tid) = take(rest, "pid")?;
        (woken, cpu) = (task(name, tid)?, target);
        priority = more.split(' ').next().unwrap_or(more);
    } else {
        let rest;
        (woken, priority, rest) = plugin_task(text)?;
        cpu = rest.rsplit_once("CPU:").context("it has no `CPU:`")?.1;
    }
    Ok(Event::Wake {
        stage,
        task: woken,
        priority: number("prio", priority)?,
        cpu: number("target_cpu", cpu)?,
    })
}

fn new_task(text: &str) -> Result<Event<'_>> {
    const CLONE_THREAD: u64 = libc::CLONE_THREAD as u64;
    let rest = take(text, "clone_flags")?.0;
    let (tid, name) = rest.split_once(" comm=").context("it has no `comm=`")?;
    let flags = Fields(&text[rest.len()..]).address("clone_flags")?;
    Ok(Event::Fork {
        child: task(name, take(tid, "pid")?.1)?,
        is_thread: Some(flags & CLONE_THREAD != 0),
    })
}
