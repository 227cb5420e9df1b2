//! Keeps the threads whose work can wait out of the target's way. They run only on a CPU that would
//! be idle, and not on the target's where there are others. Work that is overdue competes more and
//! more, so that a full machine costs no events.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use caps::Capability::CAP_SYS_NICE;
use gputrace_trace::{Nanos, Time, breaks};
use nix::sched::CpuSet;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::{Pid, gettid};

use super::Worker;
use super::placement::Placement;
use crate::kernel::{clock, privileges, run_queue};

const TICK: Duration = Duration::from_millis(200);
/// Once they have had to compete, they go on doing so for this long.
const HURRY: Nanos = Nanos::secs(1);
/// A thread that is this much overdue may be waiting for a lock that another holds, so all compete,
/// and take no breaks.
const STUCK: Nanos = Nanos::millis(400);
/// Work that is this much overdue gets the target's CPUs too.
const URGENT: Nanos = Nanos::secs(2);
const DUTIES: usize = 4;
const CPU_WORDS: usize = CpuSet::count() / 64;

#[derive(Clone, Copy)]
pub enum Duty {
    Pipeline,
    Symbols,
    Dumps,
    Machine,
}

#[derive(Default)]
pub struct Background {
    /// By [`Duty`].
    members: [Member; DUTIES],
    /// A bit for each CPU on which the target was sampled since the last tick.
    target_cpus: [AtomicU64; CPU_WORDS],
    eventfd: std::sync::OnceLock<EventFd>,
}

#[derive(Default)]
struct Member {
    /// Zero if there is none.
    thread: AtomicI32,
    /// When its work is due, or zero.
    due: AtomicU64,
    is_pressed: AtomicBool,
    /// Whether it takes [`breaks`] for other tasks.
    gives_way: AtomicBool,
}

/// The thread is in the background until this is dropped.
pub struct Membership(Arc<Background>, Duty);

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.member(self.1).thread.store(0, Relaxed);
        self.0.set_due(self.1, None);
        breaks::set(None);
    }
}

impl Background {
    fn member(&self, duty: Duty) -> &Member {
        &self.members[duty as usize]
    }

    pub fn join(self: &Arc<Self>, duty: Duty) -> Membership {
        self.member(duty).thread.store(gettid().as_raw(), Relaxed);
        self.wake();
        let shared = self.clone();
        breaks::set(Some(Box::new(move || {
            if shared.member(duty).gives_way.load(Relaxed) {
                run_queue::give_way(Time::MAX, None);
            }
        })));
        Membership(self.clone(), duty)
    }

    /// By when the thread should have done what it has to do now.
    pub fn set_due(&self, duty: Duty, time: Option<Time>) {
        (self.member(duty).due).store(time.unwrap_or_default().0, Relaxed);
    }

    pub(super) fn saw_target_on(&self, cpu: u16) {
        if let Some(word) = self.target_cpus.get(usize::from(cpu / 64)) {
            word.fetch_or(1 << (cpu % 64), Relaxed);
        }
    }

    /// So much is waiting for that thread that a further delay could lose some of it.
    pub(super) fn press(&self, duty: Duty) {
        if !self.member(duty).is_pressed.swap(true, Relaxed) {
            self.wake();
        }
    }

    fn wake(&self) {
        let _ = self.eventfd.get().map(|eventfd| eventfd.write(1));
    }

    /// Its thread takes no lock, as a starved thread could be holding it. Stopping it puts every
    /// thread back.
    pub fn govern(self: &Arc<Self>) -> Result<Worker<()>> {
        let (shared, flags) = (self.clone(), EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let eventfd = EventFd::from_flags(flags)?;
        Worker::spawn("background", move |waiter| {
            waiter.watch(shared.eventfd.get_or_init(|| eventfd).as_fd())?;
            let mut governor = Governor {
                // Without it the kernel lets no thread come back.
                may_idle: privileges::has(CAP_SYS_NICE),
                ..Governor::default()
            };
            let mut given = [None; DUTIES];
            let mut give = |ranks: [Rank; DUTIES]| {
                for ((member, given), rank) in shared.members.iter().zip(&mut given).zip(ranks) {
                    member.gives_way.store(rank.gives_way, Relaxed);
                    let wanted = (member.thread.load(Relaxed), rank.placement);
                    if given.replace(wanted) != Some(wanted) && wanted.0 != 0 {
                        rank.placement.give_to(Pid::from_raw(wanted.0));
                    }
                }
            };
            loop {
                give(governor.rank(&shared, Placement::usual(), clock::now()));
                if !waiter.tick(TICK) {
                    give([Rank::equal(Placement::usual()); DUTIES]);
                    return Ok(());
                }
            }
        })
    }
}

/// How a thread stands towards other tasks.
#[derive(Clone, Copy)]
struct Rank {
    placement: Placement,
    gives_way: bool,
}

impl Rank {
    fn equal(usual: Placement) -> Self {
        Self {
            placement: usual,
            gives_way: false,
        }
    }
}

#[derive(Default)]
struct Governor {
    may_idle: bool,
    hurry_until: [Time; DUTIES],
    compete_until: Time,
    urgent_until: [Time; DUTIES],
    /// [`Background::target_cpus`] as of the last tick, since a light thread is not sampled in each.
    earlier_cpus: [u64; CPU_WORDS],
}

impl Governor {
    fn rank(&mut self, background: &Background, usual: Placement, now: Time) -> [Rank; DUTIES] {
        let members = background.members.each_ref();
        let overdue = members.map(|member| match member.due.load(Relaxed) {
            0 => Nanos::ZERO,
            due => now - Time(due),
        });
        let pressed = members.map(|member| member.is_pressed.swap(false, Relaxed));
        let worst = overdue.into_iter().fold(Nanos::ZERO, Nanos::max);
        if worst > STUCK {
            self.compete_until = now + HURRY;
        }
        let cpus = self.spare_cpus(background, usual.cpus);
        std::array::from_fn(|duty| {
            if pressed[duty] || worst > URGENT {
                self.urgent_until[duty] = now + HURRY;
            }
            // At idle priority it could keep a lock from one that is pressed.
            if overdue[duty] > Nanos::ZERO || worst > STUCK || pressed.contains(&true) {
                self.hurry_until[duty] = now + HURRY;
            }
            if now < self.urgent_until[duty] || usual.policy != libc::SCHED_OTHER {
                return Rank::equal(usual);
            }
            // Neither takes the CPU from another thread as it wakes.
            let policy = match self.may_idle && now >= self.hurry_until[duty] {
                true => libc::SCHED_IDLE,
                false => libc::SCHED_BATCH,
            };
            Rank {
                placement: Placement { policy, cpus },
                gives_way: now >= self.compete_until,
            }
        })
    }

    /// Those on which the target has not lately been, or else all.
    fn spare_cpus(&mut self, background: &Background, all: CpuSet) -> CpuSet {
        let mut cpus = all;
        for (word, earlier) in self.earlier_cpus.iter_mut().enumerate() {
            let lately = background.target_cpus[word].swap(0, Relaxed);
            let mut bits = lately | std::mem::replace(earlier, lately);
            while bits != 0 {
                let _ = cpus.unset(64 * word + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
        if cpus == CpuSet::new() { all } else { cpus }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn cpus(list: &[usize]) -> CpuSet {
        let mut set = CpuSet::new();
        list.iter().for_each(|&cpu| set.set(cpu).unwrap());
        set
    }

    #[test]
    fn work_gives_way_until_it_is_overdue_or_much_of_it_waits() {
        let background = Background::default();
        let usual = Placement {
            policy: libc::SCHED_OTHER,
            cpus: cpus(&[0, 70]),
        };
        let mut governor = Governor {
            may_idle: true,
            ..Governor::default()
        };
        let mut at = |seconds, target: &[u16]| {
            target.iter().for_each(|&cpu| background.saw_target_on(cpu));
            let ranks = governor.rank(&background, usual, Time(seconds * SECOND + 1));
            let rank = ranks[Duty::Symbols as usize];
            (rank.placement.policy, rank.placement.cpus, rank.gives_way)
        };
        background.set_due(Duty::Pipeline, Some(Time(SECOND)));
        assert_eq!(at(1, &[]), (libc::SCHED_IDLE, usual.cpus, true));
        assert_eq!(at(2, &[]), (libc::SCHED_BATCH, usual.cpus, false));
        background.set_due(Duty::Pipeline, None);
        background.set_due(Duty::Symbols, Some(Time(10 * SECOND)));
        assert_eq!(at(5, &[70]), (libc::SCHED_IDLE, cpus(&[0]), true));
        assert_eq!(at(10, &[]), (libc::SCHED_BATCH, cpus(&[0]), true));
        assert_eq!(at(13, &[]), (libc::SCHED_OTHER, usual.cpus, false));
        background.set_due(Duty::Symbols, None);
        assert_eq!(at(15, &[0, 70]), (libc::SCHED_IDLE, usual.cpus, true));
        background.press(Duty::Pipeline);
        assert_eq!(at(16, &[0]), (libc::SCHED_BATCH, usual.cpus, true));
        background.press(Duty::Symbols);
        assert_eq!(at(17, &[0]), (libc::SCHED_OTHER, usual.cpus, false));
    }
}
