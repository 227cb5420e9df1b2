//! A thread's sleeps, pieced together from its switches, its wake-ups and its blocks. A process
//! that is no target has only the first two.

use gputrace_trace::{Nanos, Stack, Switch, Tid, Time, Waker};

use super::place;
use crate::why::history::{Awaited, History, Pause};
use crate::why::series::{Interval, common, length};

/// A thread that runs for no more than this between two sleeps, or a quarter of the later one, has
/// only looked whether to go on waiting.
const GLANCE: Nanos = Nanos::micros(300);
/// It may have to wait this long for a CPU to look on.
const TURN: Nanos = Nanos::millis(8);
/// A longer block has an item of its own.
pub const SHORT: Nanos = Nanos::millis(1);
/// How many of a thread's runs are looked at to tell whether it has been busy.
const RECENT_RUNS: usize = 64;

#[derive(Clone, Copy)]
pub struct Sleep<'a> {
    pub since: Time,
    /// `Time::MAX` if it has not ended.
    pub woken: Time,
    pub waker: Option<Waker>,
    /// As [`Switch::previous_state`].
    pub state: Option<u16>,
    pub pause: Option<&'a Pause>,
    /// Its own, or a sample of those of the short blocks around it.
    pub stack: Option<&'a Stack>,
}

pub fn is_asleep(state: u16) -> bool {
    !matches!(state, Switch::RUNNABLE | Switch::PREEMPTED)
}

impl Sleep<'_> {
    pub fn is_timed_out(&self) -> bool {
        match self.waker {
            Some(Waker::Timer) => true,
            Some(Waker::Thread(_)) => false,
            Some(Waker::Interrupt) | None => {
                self.woken != Time::MAX && self.stack.is_some_and(place::has_only_timers)
            }
        }
    }

    /// Whether the thread is in the middle of something, as opposed to waiting for something to do.
    pub fn is_work(&self) -> bool {
        matches!(
            self.state,
            Some(Switch::UNINTERRUPTIBLE | Switch::STOPPED | Switch::TRACED)
        ) || self
            .pause
            .is_some_and(|pause| matches!(pause.on, Awaited::Gpu(_)))
    }
}

impl History {
    /// Whether the thread woke from a sleep only to begin the `next`.
    pub fn is_retry(&self, tid: Tid, sleep: &Sleep, next: &Sleep) -> bool {
        let glance = GLANCE.max((sleep.woken - sleep.since) / 4);
        let has_moved = (sleep.stack.zip(next.stack)).is_some_and(|(own, other)| own != other);
        let awake = sleep.woken..next.since;
        let runs = (self.runs_after(tid, awake.start)).take_while(|(run, _)| run.start < awake.end);
        // The kernel may skip the hook of a wake-up. The same stack again then shows a retry.
        let is_unexplained = sleep.waker.is_none() && sleep.stack.and(next.stack).is_some();
        (sleep.is_timed_out() || is_unexplained)
            && !has_moved
            && length(&awake) <= glance + TURN
            && runs
                .map(|(run, _)| length(&common(&run, &awake)))
                .sum::<Nanos>()
                <= glance
    }

    /// The thread's last sleep that began before the window's end, if it reaches into the window.
    pub fn last_sleep(&self, tid: Tid, window: &Interval) -> Option<Sleep<'_>> {
        let (log, last) = (self.threads.get(&tid)?, Time(window.end.0.checked_sub(1)?));
        let mut left = None;
        let mut is_known = false;
        for (run, how) in log.runs.before(last) {
            is_known = run.end <= window.start;
            if is_asleep(how.left_as) {
                left = Some((run.end, how.left_as));
            }
            if is_known || left.is_some() {
                break;
            }
        }
        let current = log
            .pauses
            .after(last)
            .next()
            .filter(|(pause, _)| pause.start <= last);
        let pause = current.or_else(|| log.pauses.before(last).next());
        let (since, state, pause) = match (left, pause) {
            (Some((since, state)), Some((time, _))) if time.start <= since => {
                (since, Some(state), pause.filter(|_| since < time.end))
            }
            (_, Some((time, _))) => (time.start, None, pause),
            (Some((since, state)), None) => (since, Some(state), None),
            // It is new, or has slept since before the history begins.
            (None, None) if !is_known => (Time::ZERO, None, None),
            (None, None) => return None,
        };
        let resumed = match pause {
            Some((_, pause)) if pause.is_unfinished => Time::MAX,
            Some((time, _)) => time.end,
            None => (self.runs_after(tid, since).next())
                .map_or(Time::MAX, |(run, _)| run.start.max(since)),
        };
        let wakeup = log
            .wakeups
            .after(since)
            .next()
            .filter(|(at, _)| at.end <= resumed);
        let recorded = pause.and_then(|(_, pause)| match pause.on {
            Awaited::Thread(waker) if !pause.is_unfinished => waker.map(Waker::Thread),
            _ => None,
        });
        let sampled = || {
            log.short_blocks
                .meeting(&(since..resumed))
                .next()
                .map(|(_, stack)| stack)
        };
        let sleep = Sleep {
            since,
            woken: wakeup.map_or(resumed, |(at, _)| at.end),
            waker: wakeup.map(|(_, waker)| *waker).or(recorded),
            state,
            pause: pause.map(|(_, pause)| pause),
            stack: match pause {
                Some((_, pause)) => pause.stack.as_ref(),
                None => sampled().filter(|_| resumed - since < SHORT),
            },
        };
        (sleep.woken > window.start).then_some(sleep)
    }

    /// The share of the window, or of its last part, in which the thread was not waiting for an
    /// event: it ran or could have, or it was stopped or waiting for a disk.
    pub fn busy_share(&self, tid: Tid, window: &Interval) -> f64 {
        let mut window = window.clone();
        let (end, mut idle) = (window.end, Nanos::ZERO);
        for _ in 0..RECENT_RUNS {
            let Some(sleep) = self.last_sleep(tid, &window).filter(|_| !window.is_empty()) else {
                window.end = window.start;
                break;
            };
            if !sleep.is_work() {
                idle += length(&common(&(sleep.since..sleep.woken), &window));
            }
            window.end = sleep.since.max(window.start);
        }
        1.0 - idle.as_f64() / (end - window.end).max(Nanos(1)).as_f64()
    }
}
