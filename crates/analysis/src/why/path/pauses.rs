//! A thread that is blocked: on the GPU, on the display, on another thread, or on anything else.

use gputrace_trace::Stack;

use super::Walk;
use crate::why::breakdown::{Blame, Breakdown};
use crate::why::history::Pause;
use crate::why::series::{Interval, length, split};
use crate::why::{Cause, calls};

/// How long before a wake-up a flip or a vblank may be, and still be its reason.
const DISPLAY_LATENCY_NS: u64 = 3_000_000;
const PRESENTING: [&str; 7] = [
    "SwapBuffers",
    "QueuePresent",
    "AcquireNextImage",
    "libxcb",
    "libwayland-client",
    "vblank",
    "flip_done",
];
const LOCKING: [&str; 5] = ["futex", "mutex_lock", "rwsem_down", "flock", "semtimedop"];
/// By a kernel function on the stack. A fault goes on to read, so it comes first.
const ACTIVITIES: [(&[&str], &str); 5] = [
    (
        &["page_fault", "handle_mm_fault"],
        "it waited for a page in ",
    ),
    (&["nanosleep", "futex"], "it slept in "),
    (&["_read", "recv"], "it waited to read in "),
    (&["_write", "sync", "send"], "it waited to write in "),
    (&["poll", "select"], "it polled in "),
];

impl Walk<'_> {
    pub(super) fn pause(
        self,
        tid: u32,
        (whole, (pause, stack)): &(Interval, (Pause, Option<Stack>)),
        window: Interval,
        out: &mut Breakdown,
    ) {
        let wakeup = self
            .log(tid)
            .and_then(|log| log.wakeups.ending_in(whole).next());
        let woken = wakeup.map_or(whole.end, |(at, _)| at.end);
        let asleep = window.start..woken.clamp(window.start, window.end);
        self.scheduled(tid, asleep.end..window.end, out);
        if asleep.is_empty() {
            return;
        }
        let stack = stack.as_ref();
        let locking =
            stack.is_some_and(|stack| calls::mentions(calls::kernel_frames(stack), &LOCKING));
        let for_display = || self.ends_with_display(whole.start..woken, stack);
        match *pause {
            Pause::Wait { job } => match job.and_then(|id| self.history.jobs.get(&id)) {
                Some(job) => self.wait(tid, job, asleep, out),
                None if for_display() => self.display(asleep, stack, out),
                None => {
                    let reason = "the thread waited for a fence that is no recorded job's";
                    out.add(Blame::unknown(reason), length(&asleep), stack);
                }
            },
            Pause::Block { waker: Some(waker) } if locking => {
                self.held_up(waker, Cause::Lock, asleep, stack, out);
            }
            Pause::Block { .. } if for_display() => self.display(asleep, stack, out),
            Pause::Block { .. } if stack.is_none() => {
                let reason = "the thread was blocked, with no record of where";
                out.add(Blame::unknown(reason), length(&asleep), None);
            }
            Pause::Block { waker: Some(waker) }
                if self.history.process_of(waker) == Some(self.pid) =>
            {
                self.held_up(waker, Cause::Io, asleep, stack, out);
            }
            Pause::Block { waker } => {
                let until =
                    waker.map(|waker| self.history.describe_thread(waker, self.pid, asleep.end));
                let until = until.map_or(String::new(), |waker| format!(", until {waker} woke it"));
                let blame =
                    Blame::new(Cause::Io, (activity(stack), &until), calls::describe(stack));
                out.add(blame, length(&asleep), stack);
            }
        }
    }

    /// Where the waker was itself waiting for the GPU or the display, that is the cause.
    fn held_up(
        self,
        waker: u32,
        cause: Cause,
        window: Interval,
        stack: Option<&Stack>,
        out: &mut Breakdown,
    ) {
        let mut theirs = Breakdown::default();
        if let Some(walk) = self.deeper() {
            walk.thread(waker, window.clone(), &mut theirs);
        }
        let own: Vec<_> = (theirs
            .parts
            .extract_if(.., |blame, _| !blame.cause.is_graphics()))
        .collect();
        let passed_on: u64 = theirs.parts.values().map(|part| part.ns).sum();
        let hottest = theirs.code.iter().max_by_key(|(_, part)| part.ns);
        let doing = match (own.iter().max_by_key(|(_, part)| part.ns), hottest) {
            (Some((blame, _)), Some((path, _))) if blame.cause == Cause::Cpu => {
                format!(": it ran {}", calls::join(path))
            }
            (Some((blame, _)), _) if blame.cause != Cause::Unknown => format!(": {}", blame.story),
            _ => String::new(),
        };
        let culprit = format!(
            "{}, for {}{doing}",
            calls::describe(stack),
            self.history.describe_thread(waker, self.pid, window.end)
        );
        let blame = Blame::new(cause, ("it waited in ", ""), culprit);
        out.add(blame, length(&window) - passed_on, stack);
        out.merge(theirs);
    }

    /// Timing alone would blame the display for one in five wake-ups at 60 Hz, so it takes the
    /// process's own flip, or a stack that presents.
    fn ends_with_display(self, asleep: Interval, stack: Option<&Stack>) -> bool {
        // A vblank's timestamp can lie a little after its interrupt.
        let lately = asleep
            .start
            .max(asleep.end.saturating_sub(DISPLAY_LATENCY_NS))
            ..asleep.end.saturating_add(DISPLAY_LATENCY_NS / 3);
        let flips = || self.history.flips.ending_in(&lately);
        let refreshed =
            flips().next().is_some() || self.history.vblanks.ending_in(&lately).next().is_some();
        let mentions = |words: &[&str]| {
            stack.is_some_and(|stack| {
                calls::mentions(stack.frames().iter().map(|frame| &**frame), words)
            })
        };
        (refreshed && mentions(&PRESENTING))
            || (flips().any(|flip| flip.1 == Some(self.pid)) && !mentions(&["nanosleep"]))
    }

    /// A picture cannot be shown before the jobs that draw it have finished.
    fn display(self, window: Interval, stack: Option<&Stack>, out: &mut Breakdown) {
        let own = self.history.jobs_of.get(&self.pid).into_iter();
        let mut jobs = own
            .flat_map(|jobs| jobs.ending_in(&window).rev())
            .filter_map(|(_, id)| self.history.jobs.get(id));
        let drawing = jobs.find(|job| job.submitted.is_some_and(|(_, at)| at <= window.start));
        for (piece, job) in split(
            window.clone(),
            drawing.map(|job| (window.start..job.end, job)),
        ) {
            match job {
                Some(job) => self.job(job, piece, false, out),
                None => {
                    let story = ("it waited for the display in ", "");
                    let blame = Blame::new(Cause::Display, story, calls::describe(stack));
                    out.add(blame, length(&piece), stack);
                }
            }
        }
    }
}

fn activity(stack: Option<&Stack>) -> &'static str {
    let matches =
        |words| stack.is_some_and(|stack| calls::mentions(calls::kernel_frames(stack), words));
    let known = ACTIVITIES.iter().find(|(words, _)| matches(words));
    known.map_or("it was blocked in ", |(_, story)| story)
}
