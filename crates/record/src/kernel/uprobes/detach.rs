//! Taking probes out. Closing a link waits for the kernel's grace periods, some tens of
//! milliseconds, so it is done by other threads. Links of many probes wait side by side; perf
//! events wait one after another, whoever closes them.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Condvar, Mutex, MutexGuard};

use gputrace_trace::{Time, lock};

use crate::kernel::run_queue;

const MAX_THREADS: usize = 256;
const THREAD_STACK_BYTES: usize = 64 << 10;

struct Queue {
    fds: Vec<OwnedFd>,
    threads: usize,
    /// A thread has been started and has not yet looked at the queue.
    is_starting: bool,
}

/// One for perf events, and one for links that close side by side.
static QUEUES: [Mutex<Queue>; 2] = [const {
    Mutex::new(Queue {
        fds: Vec::new(),
        threads: 0,
        is_starting: false,
    })
}; 2];
/// Goes with the second.
static EMPTIED: Condvar = Condvar::new();

fn queue(side_by_side: bool) -> MutexGuard<'static, Queue> {
    lock(&QUEUES[usize::from(side_by_side)])
}

/// Keeps probes in. Dropping it does not wait for them to be out.
pub struct UserLink {
    fds: Vec<OwnedFd>,
    side_by_side: bool,
}

impl UserLink {
    pub(super) fn new(side_by_side: bool) -> Self {
        Self {
            fds: Vec::new(),
            side_by_side,
        }
    }

    pub(super) fn push(&mut self, fd: OwnedFd) {
        self.fds.push(fd);
    }
}

impl Drop for UserLink {
    fn drop(&mut self) {
        let mut queue = queue(self.side_by_side);
        queue.fds.append(&mut self.fds);
        queue.add_thread(self.side_by_side);
    }
}

impl Queue {
    /// Each thread starts the next, since whoever drops a link may be preempting the target.
    fn add_thread(&mut self, side_by_side: bool) {
        let most = if side_by_side { MAX_THREADS } else { 1 };
        if !self.is_starting && !self.fds.is_empty() && self.threads < most {
            let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
            let spawned = thread
                .name("detach".into())
                .spawn(move || close(side_by_side));
            self.is_starting = spawned.is_ok();
            self.threads += usize::from(spawned.is_ok());
        }
    }
}

fn close(side_by_side: bool) {
    crate::process::reset_niceness();
    // Only the first, or the threads would be slow to start one another.
    if queue(side_by_side).threads == 1 {
        run_queue::give_way(Time::MAX, None);
    }
    let mut locked = queue(side_by_side);
    locked.is_starting = false;
    while let Some(fd) = locked.fds.pop() {
        locked.add_thread(side_by_side);
        drop(locked);
        drop(fd);
        locked = queue(side_by_side);
    }
    locked.threads -= 1;
    EMPTIED.notify_all();
}

/// Leaves none of the dropped links for this process's exit, which would close them one by one.
pub fn finish_detaching() {
    let is_busy = |queue: &mut Queue| !queue.fds.is_empty() && queue.threads > 0;
    drop(EMPTIED.wait_while(queue(true), is_busy));
    let fds = std::mem::take(&mut queue(false).fds);
    if !fds.is_empty()
        && let Err(error) = bequeath(fds)
    {
        log::debug!("cannot leave probes to another process: {error}");
    }
}

/// Starts a process that holds nothing but these, and exits once they are no longer ours.
fn bequeath(fds: Vec<OwnedFd>) -> std::io::Result<()> {
    let (reader, writer) = std::io::pipe()?;
    let mut kept: Vec<u32> = fds.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.extend([reader.as_raw_fd() as u32, u32::MAX]);
    kept.sort_unstable();
    // SAFETY: the child makes only system calls, on memory that it owns, and never returns.
    unsafe {
        if nix::unistd::fork()?.is_child() {
            let mut first = 0;
            for &fd in &kept {
                if fd > first {
                    libc::syscall(libc::SYS_close_range, first, fd - 1, 0);
                }
                first = fd.wrapping_add(1);
            }
            libc::read(reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
    drop(fds);
    drop(writer);
    Ok(())
}
