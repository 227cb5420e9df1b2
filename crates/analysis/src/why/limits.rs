//! What limits the rate of frames that are not late, from the same walk as a late one's cause.

use gputrace_trace::{FrameApi, Item, Nanos, Presented, Time};

use super::Cause;
use super::history::History;
use super::path::{self, Part, Root};
use super::series::{Series, common, length};

/// Engines that have the program's jobs for this share of a frame set its pace.
const SATURATED: f64 = 0.85;
/// A frame that waits for this share of its time to be let go on is not short of time.
const SLACK: f64 = 0.1;
/// What is kept before the frames that are still to come, and how often the rest is forgotten.
const KEEP: Nanos = Nanos::secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Bound {
    Cpu,
    Gpu,
    Display,
    /// The program sleeps to a rate of its own.
    Limiter,
}

impl Bound {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Gpu, Self::Display, Self::Limiter];

    pub fn label(self) -> &'static str {
        match self {
            Self::Cpu => "CPU-bound",
            Self::Gpu => "GPU-bound",
            Self::Display => "display-limited",
            Self::Limiter => "self-limited",
        }
    }

    /// `None` where most of the frame went to something else, such as a disk.
    pub(super) fn of(history: &History, frame: &Presented, parts: &[Part]) -> Option<Self> {
        let window = frame.start..frame.end;
        let share = |ns: Nanos| ns.as_f64() / length(&window).as_f64();
        let sum = |wanted: &dyn Fn(&Part) -> bool| {
            parts
                .iter()
                .filter(|part| wanted(part))
                .map(|part| part.ns)
                .sum::<Nanos>()
        };
        // A frame's jobs may run while the next frames are made, and are complete only later.
        let ran = history.jobs_ending_in(frame.thread.pid, &window).rev();
        let (mut busy_ns, mut until) = (Nanos::ZERO, window.end);
        for job in ran {
            busy_ns += length(&common(&(job.start..job.end), &(Time::ZERO..until)));
            until = until.min(job.start);
        }
        if share(frame.gpu.map_or(busy_ns, |gpu| gpu.busy_ns)) >= SATURATED {
            return Some(Self::Gpu);
        }
        let slack = [
            (sum(&|part| part.root == Root::Refresh), Self::Display),
            (
                sum(&|part| {
                    matches!(part.root, Root::Sleeping | Root::Polling) && part.server.is_none()
                }),
                Self::Limiter,
            ),
        ];
        if let Some((_, bound)) = slack
            .into_iter()
            .max()
            .filter(|(ns, _)| share(*ns) >= SLACK)
        {
            return Some(bound);
        }
        let side = |part: &Part| match (part.cause(), &part.root) {
            (Cause::Compositor | Cause::Display, _) => Some(Self::Display),
            // With no kernel, there is no other side.
            (Cause::CpuSide, _) => (busy_ns > Nanos::ZERO).then_some(Self::Cpu),
            (cause, _) if cause.is_graphics() => Some(Self::Gpu),
            (
                _,
                Root::Running
                | Root::Displaced(_)
                | Root::Memory(_)
                | Root::Interrupts
                | Root::Quota,
            ) => Some(Self::Cpu),
            _ => None,
        };
        let sides = [None, Some(Self::Cpu), Some(Self::Gpu), Some(Self::Display)];
        sides
            .into_iter()
            .rev()
            .max_by_key(|&own| sum(&|part| side(part) == own))?
    }
}

/// Finds the bound of every frame, for the summary.
pub struct Limits {
    history: History,
    frames: Series<Presented>,
    /// What has come out and is yet to be taken.
    pub judged: Vec<(Presented, Option<Bound>)>,
}

impl Default for Limits {
    fn default() -> Self {
        let mut history = History::default();
        history.ignores_samples = true;
        Self {
            history,
            frames: Series::default(),
            judged: Vec::new(),
        }
    }
}

impl Limits {
    #[inline]
    pub fn add(&mut self, item: &Item) {
        self.history.add(item);
        if let Item::Span(span) = item
            && let Some(frame) = Presented::of(span)
        {
            self.history.wanted = true;
            self.history.count(frame.end);
            if !frame.cut && frame.api != FrameApi::Timer {
                self.frames.insert(frame.start..frame.end, frame);
            }
        } else if let Item::Complete(complete) = item {
            self.judge_until(complete.without_stacks);
            let time = complete.without_stacks - KEEP;
            if !self.history.has_steps && time > self.history.forgotten_until + KEEP {
                self.history.forget_until(time);
            }
        }
        if self.history.is_full() {
            while let Some((judged, forgotten)) = self.history.next_to_forget() {
                self.judge_until(judged);
                self.history.forget_until(forgotten);
            }
        }
    }

    pub fn judge_until(&mut self, time: Time) {
        while let Some((window, frame)) =
            self.frames.0.pop_front_if(|(window, _)| window.end <= time)
        {
            let parts = path::of_thread(&self.history, frame.thread, window);
            let bound = Bound::of(&self.history, &frame, &parts);
            self.judged.push((frame, bound));
        }
    }
}
