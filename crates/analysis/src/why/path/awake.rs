//! A thread that is not asleep: it runs, spins, or waits for a CPU.

use gputrace_trace::{Nanos, Stack, Switch, ThreadId, Tid, Time, Waker};

use super::sleeps::is_asleep;
use super::{Hop, Manner, Root, Walk, Way, place};
use crate::why::history::{Run, Thread};
use crate::why::series::{Interval, length, split};

/// A running thread that goes unsampled for this many periods, and this long, was not running its code.
const SILENT_PERIODS: u64 = 20;
const SILENT: Nanos = Nanos::millis(50);

/// A thread that gives up its CPU this soon, so many times running, yields it to wait for another.
const YIELD: Nanos = Nanos::micros(100);
const YIELDS: usize = 2;
/// The other then has a whole turn, unlike one that only wakes often.
const TURN: Nanos = Nanos::micros(500);

/// Going to another thread and back takes no longer than this, if neither waits for anything else.
const ROUND_TRIP: Nanos = Nanos::micros(200);

/// So many samples on each side of a wait for a CPU tell whether interrupts had most of it.
const STORM_SAMPLES: usize = 8;

impl<'a> Walk<'a> {
    pub(super) fn awake(&mut self, tid: Tid, window: Interval, way: &Way) {
        if window.is_empty() {
            return;
        }
        for (piece, spin) in split(window.clone(), self.spins(tid, &window, way)) {
            if let Some((awaited, stack)) = spin {
                let hop = Hop::Thread {
                    tid,
                    how: Manner::Spin,
                    stack: Some(stack.clone()),
                };
                self.await_finisher(tid, &awaited, piece, &way.with(hop));
                continue;
            }
            let end = piece.end;
            let runs =
                (self.history.runs_after(tid, piece.start)).take_while(|(run, _)| run.start < end);
            for (piece, run) in split(piece, runs) {
                match run {
                    Some(_) => self.running(tid, piece, way),
                    None => self.runnable(tid, piece, way),
                }
            }
        }
    }

    /// Each sample stands for the time since the one before. A run that is too short to have one
    /// takes the nearest, or work that is cut into short runs would count for less than it took.
    fn running(&mut self, tid: Tid, window: Interval, way: &Way) {
        let log = self
            .history
            .threads
            .get(&tid)
            .filter(|log| !log.samples.0.is_empty());
        let Some((log, period)) = log.zip(self.history.sample_period) else {
            return self.add(Root::Running, tid, &window, None, way);
        };
        let limit = SILENT.max(SILENT_PERIODS * period);
        let samples = log
            .samples
            .ending_in(&window)
            .map(|(at, stack)| (at.end, Some(stack)));
        let nearest = self.nearest_sample(log, &window, period);
        if log.samples.ending_in(&window).next().is_none()
            && let Some(stack) =
                among_short_blocks(log, &window, nearest.map_or(limit, |own| own.0))
        {
            return self.add(Root::Running, tid, &window, Some(stack), way);
        }
        let (mut since, mut last) = (window.start, nearest.map(|(_, stack)| stack));
        for (time, stack) in samples.chain([(window.end, None)]) {
            let piece = std::mem::replace(&mut since, time)..time;
            last = stack.or(last);
            if length(&piece) > limit {
                self.unknown("the thread had a CPU but gave no samples", tid, &piece, way);
            } else {
                self.add(
                    last.map_or(Root::Running, place::on_cpu),
                    tid,
                    &piece,
                    last,
                    way,
                );
            }
        }
    }

    /// The sample outside `window` that best shows where the thread was in it, and how far away it is.
    fn nearest_sample(
        &self,
        log: &'a Thread,
        window: &Interval,
        period: Nanos,
    ) -> Option<(Nanos, &'a Stack)> {
        // Brief runs in quick succession are seldom the same code as a long one beside them.
        let is_brief = |time: Time| {
            let run = log.runs.after(time).next();
            run.is_some_and(|(run, _)| length(run) <= ROUND_TRIP || time < run.start)
        };
        let middle = window.start.midpoint(window.end);
        let neighbours = [
            log.samples.before(window.start).next(),
            log.samples.after(window.end).next(),
        ];
        let near = (neighbours.into_iter().flatten()).filter_map(|(at, stack)| {
            let (is_alike, distance) = (
                is_brief(at.end) == is_brief(middle),
                at.end.abs_diff(middle),
            );
            let reach = match is_alike || !is_brief(middle) {
                true => SILENT.max(SILENT_PERIODS * period),
                false => period,
            };
            (self.window.contains(&at.end) && distance <= reach)
                .then_some((!is_alike, distance, stack))
        });
        let (_, distance, stack) =
            near.min_by_key(|&(is_unlike, distance, _)| (is_unlike, distance))?;
        Some((distance, stack))
    }

    fn runnable(&mut self, tid: Tid, window: Interval, way: &Way) {
        let log = self.history.threads.get(&tid);
        let last_run = log.and_then(|log| log.runs.before(window.start).next());
        let preempted = last_run
            .filter(|(_, run)| !is_asleep(run.left_as))
            .map(|(_, run)| run.cpu);
        let next = || Some(self.history.runs_after(tid, window.start).next()?.1.cpu);
        let Some(cpu) = preempted.or_else(next) else {
            return self.unknown(
                "the trace does not show what the thread did",
                tid,
                &window,
                way,
            );
        };
        let throttles = log
            .into_iter()
            .flat_map(|log| log.throttles.meeting(&window).cloned());
        for (piece, throttled) in split(window.clone(), throttles) {
            match throttled {
                Some(()) => self.add(Root::Quota, tid, &piece, None, way),
                None => self.displaced(tid, cpu, piece, way),
            }
        }
    }

    /// The stack of each part is that of the thread which had the CPU.
    fn displaced(&mut self, tid: Tid, cpu: u16, window: Interval, way: &Way) {
        let history = self.history;
        let ended = history.cpus.get(&cpu).into_iter();
        let open = history.running.open_on(cpu, Time::MAX);
        let runs = (ended.flat_map(|runs| runs.meeting(&window).cloned()))
            .chain(open.map(|run| (run.time, run.tid)));
        let own = history.threads.get(&tid).into_iter();
        let lately = own
            .flat_map(|log| log.runs.before(window.start))
            .take(YIELDS);
        let is_yield =
            |(run, how): &&(Interval, Run)| how.left_as == Switch::RUNNABLE && length(run) <= YIELD;
        let yields = lately.filter(is_yield).count() == YIELDS;
        for (piece, other) in split(window.clone(), runs) {
            let other = other.map(|other| history.tasks.thread_id(other));
            if let Some(sibling) = other.filter(|other| {
                yields
                    && length(&piece) >= TURN
                    && other.pid == history.process_of(tid)
                    && way.chain.leading_to(other.tid).is_none()
            }) {
                let (how, stack) = (Manner::Poll, None);
                self.running(
                    sibling.tid,
                    piece,
                    &way.with(Hop::Thread { tid, how, stack }),
                );
                continue;
            }
            if self.hand_over(tid, other, &piece, way) {
                continue;
            }
            let stack = other.and_then(|other| self.sample_in(other.tid, &piece));
            if let Some(storm) = self.storm_around(tid, &piece).filter(|_| stack.is_none()) {
                self.add(Root::Interrupts, tid, &piece, Some(storm), way);
                continue;
            }
            let by = other.map(|ThreadId { pid, tid }| ThreadId {
                pid,
                tid: if pid == self.pid {
                    tid
                } else {
                    pid.main_thread()
                },
            });
            self.add(Root::Displaced(by), tid, &piece, stack, way);
        }
    }

    /// A thread that talks to another is off its CPU briefly each time: while the one that it woke
    /// answers there, or while an idle CPU comes to. Many such moments are the cost of talking so
    /// much, and no one else's fault. Returns whether `window` was one, and has been accounted for.
    fn hand_over(
        &mut self,
        tid: Tid,
        other: Option<ThreadId>,
        window: &Interval,
        way: &Way,
    ) -> bool {
        let history = self.history;
        let lately = window.start - ROUND_TRIP..window.end;
        let waker = |tid| {
            Some(
                history
                    .threads
                    .get(&tid)?
                    .wakeups
                    .ending_in(&lately)
                    .next_back()?
                    .1,
            )
        };
        if length(window) > ROUND_TRIP {
            return false;
        }
        match other {
            None if matches!(waker(tid), Some(Waker::Thread(_))) => {
                self.running(tid, window.clone(), way)
            }
            Some(other)
                if waker(other.tid) == Some(Waker::Thread(tid))
                    || waker(tid) == Some(Waker::Thread(other.tid)) =>
            {
                let stack = history.threads.get(&tid).and_then(|log| {
                    let nearest = (history.sample_period)
                        .and_then(|period| self.nearest_sample(log, window, period));
                    let among =
                        among_short_blocks(log, window, nearest.map_or(Nanos::MAX, |own| own.0));
                    among.or(nearest.map(|own| own.1)).cloned()
                });
                let how = Manner::Block;
                self.running(
                    other.tid,
                    window.clone(),
                    &way.with(Hop::Thread { tid, how, stack }),
                );
            }
            _ => return false,
        }
        true
    }

    /// A sample of the interrupts that had most of the thread's CPU before and after `window`. They
    /// then also held up whichever task had it between, though that one may have needed it only briefly.
    fn storm_around(&self, tid: Tid, window: &Interval) -> Option<&'a Stack> {
        let samples = &self.history.threads.get(&tid)?.samples;
        let before = samples.before(window.start).take(STORM_SAMPLES);
        let around = before.chain(samples.after(window.end).take(STORM_SAMPLES));
        let storm = around.filter(|(at, stack)| {
            self.window.contains(&at.end) && place::on_cpu(stack) == Root::Interrupts
        });
        storm.map(|(_, stack)| stack).nth(STORM_SAMPLES)
    }

    fn sample_in(&self, tid: Tid, window: &Interval) -> Option<&'a Stack> {
        let samples = &self.history.threads.get(&tid)?.samples;
        let later = window.start.midpoint(window.end)..window.end;
        Some(&samples.ending_in(&later).next()?.1)
    }
}

/// Short blocks in quick succession show the place better than a sample that is `distance` away.
fn among_short_blocks<'a>(
    log: &'a Thread,
    window: &Interval,
    distance: Nanos,
) -> Option<&'a Stack> {
    let (among, stack) = log.short_blocks.meeting(window).next()?;
    (length(among) < distance).then_some(stack)
}
