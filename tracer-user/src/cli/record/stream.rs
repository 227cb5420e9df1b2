//! Writes to a pipe whose reader may stall. A recording goes on without it, losing events, but its
//! end does not wait for ever.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use crate::cli::say;

const POLL_MS: u8 = 100;
const WARN_AFTER: Duration = Duration::from_secs(2);
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);

pub struct Stream {
    file: File,
    can_stall: bool,
    has_warned: bool,
    is_ending: Arc<AtomicBool>,
}

impl Stream {
    /// Set `is_ending` once the recording is over.
    pub fn new(file: File, is_ending: Arc<AtomicBool>) -> io::Result<Self> {
        Ok(Self {
            can_stall: !file.metadata()?.is_file(),
            file,
            has_warned: false,
            is_ending,
        })
    }

    fn wait_for_room(&mut self) -> io::Result<()> {
        let since = Instant::now();
        loop {
            let watched = PollFd::new(self.file.as_fd(), PollFlags::POLLOUT);
            if !matches!(poll(&mut [watched], POLL_MS), Ok(0) | Err(Errno::EINTR)) {
                return Ok(());
            }
            let waited = since.elapsed();
            if waited > GIVE_UP_AFTER && self.is_ending.load(Relaxed) {
                let cause = format!("its reader has taken nothing for {} s", waited.as_secs());
                return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
            }
            if waited > WARN_AFTER && !std::mem::replace(&mut self.has_warned, true) {
                say("the trace's reader has stalled; events are lost once the queues are full");
            }
        }
    }
}

impl Write for Stream {
    /// The descriptor may be shared, so it stays blocking, and gets only what is sure to fit.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.can_stall {
            return self.file.write(bytes);
        }
        self.wait_for_room()?;
        self.file.write(&bytes[..bytes.len().min(libc::PIPE_BUF)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
