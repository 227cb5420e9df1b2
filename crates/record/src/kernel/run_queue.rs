//! Lets other tasks have the CPU that one of our threads is on.
//!
//! Priorities and `sched_yield` count only among the tasks of one cgroup or autogroup, and a game is
//! seldom in ours. So a thread looks at its CPU's run queue, and sleeps if another task is on it.
//! That also makes the scheduler look for an idle CPU as the thread wakes.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use gputrace_ebpf::config::RunQueueLayout;
use gputrace_ebpf::program::Program;
use gputrace_trace::{Nanos, Time};
use nix::poll::{PollFd, PollFlags, poll};

use super::object::{Object, Verified};
use super::{Types, Unavailable, clock, syscall};

const NR_RUNNING: &str = "rq.nr_running";
/// How long a thread runs between its looks.
const LOOK_EVERY: Nanos = Nanos(100_000);
/// Waking costs the other task a switch, so they are few.
const NAPS_MS: [u8; 2] = [1, 8];
/// If the CPU is still wanted after those, the thread takes this much of it: about a twentieth.
const TURN: Nanos = Nanos(500_000);
/// After a nap, a thread may have to sit out a time slice or two.
const LONGEST_BREAK: Nanos = Nanos::millis(20);

static PROGRAM: OnceLock<Arc<Verified>> = OnceLock::new();

pub fn layout(types: Types) -> Result<RunQueueLayout, Unavailable> {
    Ok(RunQueueLayout {
        task_cfs_rq: types.field::<u64>("task_struct.se.cfs_rq")?,
        cfs_rq_rq: types.field::<u64>("cfs_rq.rq")?,
        nr_running: types.field::<u32>(NR_RUNNING).unwrap_or(0),
        throttle_count: types.field::<u32>("cfs_rq.throttle_count").unwrap_or(0),
        ..RunQueueLayout::default()
    })
}

/// Until this is called, no thread gives way. A kernel without the way to its run queues has no
/// groups either, so there priorities are enough.
pub(super) fn watch(object: &Object, types: Types) -> Result<()> {
    if layout(types).is_ok() && types.field::<u32>(NR_RUNNING).is_ok() {
        let _ = PROGRAM.set(object.verified(Program::CountRunnable)?);
    }
    Ok(())
}

fn is_cpu_wanted() -> bool {
    let count = |program: &Arc<Verified>| syscall::run(&program.fd, &mut 0u64).ok();
    PROGRAM.get().and_then(count) > Some(1)
}

/// Lets any task that wants this CPU go first, unless the thread could then miss `deadline` or
/// `alarm` is readable. Call it every few dozen microseconds.
#[inline]
pub fn give_way(deadline: Time, alarm: Option<BorrowedFd>) {
    thread_local!(static NEXT_LOOK: Cell<Time> = const { Cell::new(Time::ZERO) });
    if deadline == Time::ZERO || clock::now() < NEXT_LOOK.get() {
        return;
    }
    let mut alarm = alarm.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let mut naps = NAPS_MS.into_iter();
    let stretch = loop {
        if clock::now() + LONGEST_BREAK >= deadline || !is_cpu_wanted() {
            break LOOK_EVERY;
        }
        if naps.next().map(|ms| poll(alarm.as_mut_slice(), ms)) != Some(Ok(0)) {
            break TURN;
        }
    };
    NEXT_LOOK.set(clock::now() + stretch);
}
