//! Walks a frame's critical path. Each step accounts for exactly the window that it is given.

mod jobs;
mod pauses;
mod spin;

use gputrace_trace::{Presented, Switch};

use super::breakdown::{Blame, Breakdown};
use super::history::{History, Thread};
use super::series::{Interval, length, split};
use super::{Cause, calls};

/// How many wakers and dependencies are followed, one behind another.
const MAX_DEPTH: u32 = 8;
/// A running thread that goes unsampled for this many periods, and this long, was not running its code.
const SILENT_PERIODS: u64 = 20;
const SILENT_NS: u64 = 50_000_000;

#[derive(Clone, Copy)]
struct Walk<'a> {
    history: &'a History,
    /// The process whose frame it is.
    pid: u32,
    depth: u32,
}

pub fn of_frame(history: &History, frame: &Presented) -> Breakdown {
    let walk = Walk {
        history,
        pid: frame.thread.pid,
        depth: 0,
    };
    let mut losses: Vec<_> = history.losses.after(frame.start).cloned().collect();
    losses.sort_by_key(|(interval, _)| interval.start);
    let mut out = Breakdown::default();
    for (piece, lost) in split(frame.start..frame.end, losses) {
        match lost {
            Some(class) => {
                let reason = format!("the recording lost events of the class {}", class.name());
                out.add(Blame::unknown(&reason), length(&piece), None);
            }
            None => walk.thread(frame.thread.tid, piece, &mut out),
        }
    }
    out
}

impl<'a> Walk<'a> {
    fn deeper(self) -> Option<Self> {
        let depth = self.depth + 1;
        (depth <= MAX_DEPTH).then_some(Self { depth, ..self })
    }

    fn log(self, tid: u32) -> Option<&'a Thread> {
        self.history.threads.get(&tid)
    }

    fn thread(self, tid: u32, window: Interval, out: &mut Breakdown) {
        for (piece, spin) in split(window.clone(), self.spins(tid, &window)) {
            if let Some(job) = spin {
                self.wait(tid, job, piece, out);
                continue;
            }
            let pauses = (self.log(tid).into_iter()).flat_map(|log| log.pauses.meeting(&piece));
            let pauses = pauses.map(|pause| (pause.0.clone(), pause));
            for (piece, pause) in split(piece.clone(), pauses) {
                match pause {
                    Some(pause) => self.pause(tid, pause, piece, out),
                    None => self.scheduled(tid, piece, out),
                }
            }
        }
    }

    /// Time in which the thread is not known to have been blocked.
    fn scheduled(self, tid: u32, window: Interval, out: &mut Breakdown) {
        let runs = self.history.runs_after(tid, window.start);
        let end = window.end;
        for (piece, run) in split(window, runs.take_while(|(run, _)| run.start < end)) {
            match run {
                Some(_) => self.running(tid, piece, out),
                None => self.off_cpu(tid, piece, out),
            }
        }
    }

    fn running(self, tid: u32, window: Interval, out: &mut Breakdown) {
        let Some(period) = self.history.sample_period else {
            return out.add(Blame::cpu(), length(&window), None);
        };
        let samples = (self.log(tid).into_iter()).flat_map(|log| log.samples.ending_in(&window));
        let limit = SILENT_NS.max(SILENT_PERIODS * period);
        let mut since = window.start;
        for (time, stack) in
            (samples.map(|(at, stack)| (at.end, Some(stack)))).chain([(window.end, None)])
        {
            let ns = time - std::mem::replace(&mut since, time);
            if ns > limit {
                let reason = "the thread had a CPU but gave no samples";
                out.add(Blame::unknown(reason), ns, None);
                continue;
            }
            out.add(Blame::cpu(), ns, None);
            if let Some(stack) = stack {
                let part = out.code.entry(calls::path(stack)).or_default();
                part.add(ns, Some(stack));
            }
        }
    }

    fn off_cpu(self, tid: u32, window: Interval, out: &mut Breakdown) {
        let log = self.log(tid);
        let last_run = log.and_then(|log| log.runs.before(window.start).next());
        if let Some((_, run)) = last_run
            && matches!(run.left_as, Switch::RUNNABLE | Switch::PREEMPTED)
        {
            let unrecorded = Blame::new(
                Cause::Preempted,
                ("", " had its CPU"),
                "a task that was not recorded".into(),
            );
            return self.displaced(run.cpu, window, &unrecorded, out);
        }
        let left = last_run.map_or(window.start.saturating_sub(1), |(run, _)| run.end);
        let woken = log.and_then(|log| log.wakeups.after(left).next());
        let woken = woken.map_or(window.end, |(at, _)| at.end.clamp(window.start, window.end));
        let reason = match last_run {
            Some(_) => "the thread was blocked, with no record of where",
            None => "the trace does not show what the thread did",
        };
        out.add(Blame::unknown(reason), woken - window.start, None);
        let next_run = self.history.runs_after(tid, woken).next();
        let idle = Blame::unknown("the thread was awake and yet to run");
        match next_run {
            Some((_, run)) => self.displaced(run.cpu, woken..window.end, &idle, out),
            None => out.add(idle, window.end - woken, None),
        }
    }

    /// A runnable thread waits for `cpu`. `nobody` is for time in which no thread is shown there.
    fn displaced(self, cpu: u16, window: Interval, nobody: &Blame, out: &mut Breakdown) {
        let ended = self.history.cpus.get(&cpu).into_iter();
        let open = self.history.running.open_on(cpu, u64::MAX);
        let runs = (ended.flat_map(|runs| runs.meeting(&window).cloned()))
            .chain(open.map(|run| (run.time, run.tid)));
        for (piece, tid) in split(window.clone(), runs) {
            let blame = tid.map_or(nobody.clone(), |tid| {
                let culprit = self.history.describe_thread(tid, self.pid, piece.start);
                Blame::new(Cause::Preempted, ("", " had its CPU"), culprit)
            });
            out.add(blame, length(&piece), None);
        }
    }
}
