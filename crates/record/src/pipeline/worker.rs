//! A thread that waits on descriptors and a timer, until it is told to stop.

use std::cell::Cell;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::kernel::clock;

const STOP: u64 = 1;

pub struct Waiter {
    epoll: Epoll,
    stop: PipeReader,
    /// Whether a descriptor, and not the timer, ended the last wait.
    pub was_woken: Cell<bool>,
}

impl Waiter {
    /// Ends a wait when the kernel announces data, not whenever there is some.
    pub fn watch(&self, fd: BorrowedFd) -> io::Result<()> {
        Ok(self.epoll.add(
            fd,
            EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0),
        )?)
    }

    /// It is readable while a wait would end at once.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    /// As [`Self::wait`], until the clock's next multiple of `period`. Threads that wake together
    /// share the cost of rousing a CPU, and their events reach the pipeline together.
    pub fn tick(&self, period: Duration) -> bool {
        let period = (period.as_millis() as u64).max(1);
        self.wait(Duration::from_millis(
            period - clock::now().0 / 1_000_000 % period,
        ))
    }

    /// Returns false once the worker is to stop.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut events = [EpollEvent::empty(); 64];
        let (start, mut left) = (Instant::now(), timeout);
        let count = loop {
            let limit = EpollTimeout::try_from(left).unwrap_or(EpollTimeout::MAX);
            match self.epoll.wait(&mut events, limit) {
                // Rounded as epoll's time-out is, or the wait would end just before a tick.
                Err(Errno::EINTR) => {
                    let waited = Duration::from_millis(start.elapsed().as_millis() as u64);
                    left = timeout.saturating_sub(waited);
                }
                result => break result.unwrap_or(0),
            }
        };
        self.was_woken.set(count > 0);
        events[..count].iter().all(|event| event.data() != STOP)
    }
}

/// Dropping it stops the thread and waits for it.
pub struct Worker<T> {
    stop: Option<PipeWriter>,
    thread: Option<JoinHandle<Result<T>>>,
}

impl<T: Send + 'static> Worker<T> {
    pub fn spawn(
        name: &str,
        work: impl FnOnce(&Waiter) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        let waiter = Waiter {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            stop: reader,
            was_woken: Cell::default(),
        };
        waiter.epoll.add(
            waiter.stop.as_fd(),
            EpollEvent::new(EpollFlags::EPOLLIN, STOP),
        )?;
        let thread = thread::Builder::new()
            .name(name.into())
            .spawn(move || work(&waiter))?;
        Ok(Self {
            stop: Some(writer),
            thread: Some(thread),
        })
    }
}

impl<T> Worker<T> {
    /// Stops the thread, and returns its result.
    pub fn finish(&mut self) -> Result<T> {
        self.stop = None;
        let thread = self
            .thread
            .take()
            .context("the thread was finished before")?;
        thread.join().map_err(|_| anyhow!("a thread panicked"))?
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        if self.thread.is_some()
            && let Err(error) = self.finish()
        {
            log::warn!("{error:#}");
        }
    }
}
