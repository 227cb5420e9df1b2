//! One step back along a thread: the time since it last woke, and then what it was waiting for.

use gputrace_trace::{Switch, Tid, Time, Waker};

use super::sleeps::{SHORT, Sleep};
use super::spin::SLACK;
use super::{Gap, Hop, Manner, Next, Outside, Root, Stop, Walk, Way, place};
use crate::why::calls;
use crate::why::history::Awaited;
use crate::why::series::{Interval, common, length};

/// How many of a thread's blocks are searched for who usually wakes it.
const HABIT_BLOCKS: usize = 32;

impl<'a> Walk<'a> {
    pub(super) fn step(&mut self, tid: Tid, window: Interval, way: &Way) -> Next {
        if self.is_spent(tid, &window, way) {
            return Next::Earlier(window.start);
        }
        let Some(sleep) = self.history.last_sleep(tid, &window) else {
            self.awake(tid, window.clone(), way);
            return Next::Earlier(window.start);
        };
        let mut wait = common(&(sleep.since..sleep.woken), &window);
        self.awake(tid, wait.end..window.end, way);
        if wait.is_empty() {
            return Next::Earlier(wait.start);
        }
        let how = match sleep.stack {
            _ if way.server.is_some() => Manner::Block,
            Some(stack) if place::call(stack) == Outside::Lock => Manner::Lock,
            Some(stack) => place::at_server(stack)
                .map_or(Manner::Block, |for_input| Manner::Server { for_input }),
            None => Manner::Block,
        };
        let hop = |how| Hop::Thread {
            tid,
            how,
            stack: sleep.stack.cloned(),
        };
        let is_for_display = || self.ends_with_display(&sleep);
        if let Some(root) = held(&sleep) {
            self.add(root, tid, &wait, sleep.stack, way);
        } else if let Some(Awaited::Gpu(job)) = sleep.pause.map(|pause| pause.on) {
            match job.and_then(|id| self.history.jobs.get(&id)) {
                Some(job) => self.wait_for_job(tid, job, wait.clone(), &way.with(hop(Manner::Gpu))),
                None if is_for_display() => self.refresh(tid, wait.clone(), sleep.stack, way),
                None => {
                    let reason = "the thread waited for a fence that is no recorded job's";
                    self.add(
                        Root::Unknown(Gap::Other(reason)),
                        tid,
                        &wait,
                        sleep.stack,
                        way,
                    );
                }
            }
        } else if let Some(waker) = self.waker(tid, &sleep, how, way) {
            if sleep.woken == Time::MAX && (waker == tid || way.chain.leading_to(waker).is_some()) {
                self.add(
                    Root::Deadlock,
                    waker,
                    &wait,
                    sleep.stack,
                    &way.with(hop(how)),
                );
            } else {
                // A wait that times out and is tried again is one wait.
                let tries = self
                    .tries(tid, sleep, window.start)
                    .take_while(|own| own.stack.is_some());
                wait.start = tries
                    .last()
                    .map_or(wait.start, |first| first.since.max(window.start));
                return Next::Follow {
                    waker,
                    wait,
                    hop: hop(how),
                };
            }
        } else if way.server.is_some() && !sleep.is_work() {
            self.idle_server(tid, &sleep, wait.clone(), way);
        } else if is_for_display() {
            self.refresh(tid, wait.clone(), sleep.stack, way);
        } else if let Manner::Server { for_input } = how {
            self.unseen_server(tid, &sleep, wait.clone(), for_input, way);
        } else if sleep.is_timed_out() {
            match self.tries(tid, sleep, window.start).last() {
                Some(first) => {
                    wait.start = first.since.max(window.start);
                    self.poll(tid, &sleep, wait.clone(), way, hop(Manner::Poll));
                }
                None => self.add(Root::Sleeping, tid, &wait, sleep.stack, way),
            }
        } else {
            self.add(self.outside(tid, &sleep), tid, &wait, sleep.stack, way);
        }
        Next::Earlier(wait.start)
    }

    /// The thread that the path goes on to, if any.
    fn waker(&self, tid: Tid, sleep: &Sleep, how: Manner, way: &Way) -> Option<Tid> {
        let waker = match (sleep.waker, sleep.pause.map(|pause| pause.on)) {
            (Some(Waker::Thread(waker)), _) => waker,
            (None, Some(Awaited::Thread(holder))) if sleep.woken == Time::MAX => {
                holder.or_else(|| self.usual_waker(tid, sleep))?
            }
            _ => return None,
        };
        let is_disk = sleep.state == Some(Switch::UNINTERRUPTIBLE) && how != Manner::Lock;
        // Anything may wake a server that has nothing to do, such as another client.
        let pid = self.history.process_of(waker);
        let is_server_side =
            pid == self.history.process_of(tid) || self.history.flippers.contains(&pid);
        let is_unrelated = way.server.is_some() && (!is_server_side || pid == self.pid);
        // A thread can hold its own mutex, but not wake itself.
        let is_itself = waker == tid && sleep.woken != Time::MAX;
        (waker != Tid::NONE
            && !is_disk
            && !is_unrelated
            && !is_itself
            && !self.history.is_kernel_thread(waker))
        .then_some(waker)
    }

    /// For a block that has not ended: who last woke the thread from the same place.
    fn usual_waker(&self, tid: Tid, sleep: &Sleep) -> Option<Tid> {
        let place = calls::path(sleep.stack?);
        let earlier = self
            .history
            .threads
            .get(&tid)?
            .pauses
            .before(sleep.since)
            .take(HABIT_BLOCKS);
        let mut alike = earlier.filter(|(_, pause)| {
            pause
                .stack
                .as_ref()
                .is_some_and(|stack| calls::path(stack) == place)
        });
        match alike.next()?.1.on {
            Awaited::Thread(waker) => waker,
            Awaited::Gpu(_) => None,
        }
    }

    /// The sleeps before this one that timed out only to be tried again, the latest first.
    fn tries(
        &self,
        tid: Tid,
        sleep: Sleep<'a>,
        from: Time,
    ) -> impl Iterator<Item = Sleep<'a>> + use<'a> {
        let history = self.history;
        let earlier = move |next: &Sleep<'a>| {
            let window = Some(from..next.since).filter(|window| !window.is_empty())?;
            (history.last_sleep(tid, &window)).filter(|own| history.is_retry(tid, own, next))
        };
        std::iter::successors(Some(sleep), earlier).skip(1)
    }

    /// A thread that sleeps again and again is waiting for whatever ended during its last sleep.
    fn poll(&mut self, tid: Tid, last: &Sleep, window: Interval, way: &Way, hop: Hop) {
        let lately = (last.since - length(&(last.since..last.woken)) / 4).max(window.start)
            ..last.woken.max(window.end) + SLACK;
        let awaited = self
            .finishers(tid, window.start, &lately)
            .into_iter()
            .next_back();
        let end = awaited
            .as_ref()
            .map_or(window.start, |awaited| awaited.end.min(window.end));
        self.add(Root::Polling, tid, &(end..window.end), last.stack, way);
        if let Some(awaited) = awaited {
            self.await_finisher(tid, &awaited, window.start..end, &way.with(hop));
        }
    }

    fn outside(&self, tid: Tid, sleep: &Sleep) -> Root {
        let unknown = |reason| Root::Unknown(Gap::Other(reason));
        let is_long = sleep.woken - sleep.since >= SHORT;
        match sleep.stack.map(place::call) {
            Some(Outside::Lock) => Root::Waiting(Outside::Lock),
            _ if sleep.state == Some(Switch::UNINTERRUPTIBLE) => Root::Waiting(Outside::Disk),
            // It has not ended, or a signal cut it short.
            Some(_) if sleep.stack.is_some_and(place::is_nap) => Root::Sleeping,
            Some(call) => Root::Waiting(call),
            None if sleep.state.is_none() && sleep.pause.is_none() => {
                unknown("the trace does not show what the thread did")
            }
            None if is_long && self.history.process_of(tid) == self.pid => {
                unknown("the thread was blocked, with no record of where")
            }
            None => Root::Waiting(Outside::Other),
        }
    }
}

/// What held the thread, if it makes no difference who let it go on.
fn held(sleep: &Sleep) -> Option<Root> {
    match sleep.state {
        Some(Switch::STOPPED) => Some(Root::Stopped(Stop::Signal)),
        Some(Switch::TRACED) => Some(Root::Stopped(Stop::Debugger)),
        _ => place::held(sleep.stack?),
    }
}
