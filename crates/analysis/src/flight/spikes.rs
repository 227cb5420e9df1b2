//! Finds frames that took too long: from present to present, or on one of the GPU's engines.

use std::collections::VecDeque;
use std::sync::Arc;

use gputrace_trace::units::milliseconds;
use gputrace_trace::{Engine, FrameApi, Item, Job, Nanos, Pid, Presented, Time};
use rustc_hash::FxHashMap;

use super::{Kind, Trigger};

/// A program that presents nothing for this long has frozen, and may never end the frame.
const FREEZE: Nanos = Nanos::secs(1);
const MAX_EARLY_JOBS: usize = 1 << 14;
/// A job is reported 250 ms after its end. This covers that at 4,000 frames a second.
const MAX_FRAMES: usize = 1024;
const MAX_PROCESSES: usize = 1024;

pub struct Spikes {
    limit_ns: Nanos,
    processes: FxHashMap<Pid, Process>,
}

#[derive(Default)]
struct Process {
    frames: VecDeque<Frame>,
    /// The jobs whose frames are still to come.
    early_jobs: Vec<Job>,
    exited: Option<Time>,
    has_frozen: bool,
}

struct Frame {
    presented: Presented,
    gpu: GpuTime,
    reported: bool,
}

/// The run time of the jobs that a frame submitted, by engine.
#[derive(Default)]
struct GpuTime {
    engines: Vec<(Arc<Engine>, Nanos)>,
    last_end: Time,
}

impl GpuTime {
    fn add(&mut self, job: &Job) {
        self.last_end = self.last_end.max(job.end);
        match self.engines.iter_mut().find(|(own, _)| *own == job.engine) {
            Some((_, ns)) => *ns += job.run_ns(),
            None => self.engines.push((job.engine.clone(), job.run_ns())),
        }
    }
}

impl Spikes {
    pub fn new(limit_ns: Nanos) -> Self {
        Self {
            limit_ns,
            processes: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, item: &Item) -> Option<Trigger> {
        let limit_ns = self.limit_ns;
        if let Item::Span(span) = item {
            return self.presented(Presented::of(span)?)?.judge(limit_ns);
        } else if let Item::Job(job) = item {
            return self.ran(job)?.judge(limit_ns);
        } else if let Item::Exit(exit) = item
            && exit.last_thread
        {
            // Its last frames may be still to come.
            self.processes.entry(exit.thread.pid).or_default().exited = Some(exit.time);
        } else if let Item::Complete(complete) = item {
            return self.frozen(complete.without_stacks);
        }
        None
    }

    /// Every frame that ended before `time` has come.
    fn frozen(&mut self, time: Time) -> Option<Trigger> {
        let ns = self.limit_ns.max(FREEZE);
        (self.processes).retain(|_, process| process.exited.is_none_or(|exit| exit >= time));
        self.processes.values_mut().find_map(|process| {
            let last = &process.frames.back()?.presented;
            let is_frozen = last.end + ns < time
                && !last.cut
                && last.api != FrameApi::Timer
                && process.exited.is_none();
            (is_frozen && !std::mem::replace(&mut process.has_frozen, true)).then(|| Trigger {
                kind: Kind::Spike,
                time: last.end + ns,
                reason: format!(
                    "frame {} of pid {} has not come in {} ms",
                    last.index + 1,
                    last.thread.pid,
                    milliseconds(ns)
                ),
            })
        })
    }

    fn presented(&mut self, presented: Presented) -> Option<&mut Frame> {
        // Only exits that were lost can fill the table.
        if self.processes.len() > MAX_PROCESSES {
            self.processes.clear();
        }
        let process = self.processes.entry(presented.thread.pid).or_default();
        if process.frames.len() == MAX_FRAMES {
            process.frames.pop_front();
        }
        let mut gpu = GpuTime::default();
        let is_its = |job: &mut Job| job.submitted.is_some_and(|(_, time)| time <= presented.end);
        (process.early_jobs.extract_if(.., is_its)).for_each(|job| gpu.add(&job));
        // The id may have a new owner.
        process.exited = process.exited.filter(|&exit| presented.end <= exit);
        process.has_frozen = false;
        process.frames.push_back(Frame {
            presented,
            gpu,
            reported: false,
        });
        process.frames.back_mut()
    }

    fn ran(&mut self, job: &Job) -> Option<&mut Frame> {
        let (thread, time) = job.submitted?;
        let process = self.processes.get_mut(&thread.pid)?;
        let position = (process.frames).partition_point(|frame| frame.presented.end < time);
        let Some(frame) = process.frames.get_mut(position) else {
            if process.early_jobs.len() < MAX_EARLY_JOBS {
                process.early_jobs.push(job.clone());
            }
            return None;
        };
        (frame.presented.start <= time).then(|| {
            frame.gpu.add(job);
            frame
        })
    }
}

impl Frame {
    fn judge(&mut self, limit_ns: Nanos) -> Option<Trigger> {
        let frame = &self.presented;
        if frame.cut || self.reported {
            return None;
        }
        // A timer's frames all have the same length.
        let (time, what) = if frame.duration() > limit_ns && frame.api != FrameApi::Timer {
            (frame.end, format!("{} ms", milliseconds(frame.duration())))
        } else {
            let (engine, ns) = self.gpu.engines.iter().find(|(_, ns)| *ns > limit_ns)?;
            let what = format!("{} ms on the GPU's {}", milliseconds(*ns), engine.name);
            (frame.end.max(self.gpu.last_end), what)
        };
        self.reported = true;
        let (index, pid) = (frame.index, frame.thread.pid);
        Some(Trigger {
            kind: Kind::Spike,
            time,
            reason: format!("frame {index} of pid {pid} took {what}"),
        })
    }
}
