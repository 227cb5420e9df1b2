//! Files on FUSE mounts, such as an AppImage's. The kernel keeps root out of a user's mount, its
//! server may hang, and it often ends with its program. So a child process that is the target's user
//! reads the file, and the tracer reads only a copy in memory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use gputrace_trace::{Pid, lock};

use crate::access::Rights;
use crate::threads::process_folder;

/// For all copies together.
const MAX_BYTES: u64 = 2 << 30;
/// A larger file is read in place if root may, as a whole installation can be on such a mount.
const LARGE_BYTES: u64 = 64 << 20;
/// How long after a file was mapped unwinding still waits for its copy.
const PATIENCE: Duration = Duration::from_secs(1);

static COPIED_BYTES: AtomicU64 = AtomicU64::new(0);

/// Whether the first of these processes that is still there has the device mounted through FUSE.
/// Unlike `statfs`, this asks no server.
pub fn is_mounted((major, minor): (u32, u32), pids: impl IntoIterator<Item = Pid>) -> bool {
    let read = |pid| fs::read(process_folder(pid).join("mountinfo")).ok();
    // `fuseblk`, which has a real device, is for local disks and is mounted by root.
    let Some(mounts) = (major == 0)
        .then(|| pids.into_iter().find_map(read))
        .flatten()
    else {
        return false;
    };
    let device = format!("0:{minor}");
    String::from_utf8_lossy(&mounts).lines().any(|line| {
        let kind = line
            .split_once(" - ")
            .and_then(|(_, rest)| rest.split([' ', '.']).next());
        line.split(' ').nth(2) == Some(&device) && kind == Some("fuse")
    })
}

/// False also where root is kept out.
pub fn is_large(handle: &File) -> bool {
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    // SAFETY: the struct holds only integers, and it and the path outlive the call.
    unsafe {
        let mut found: libc::statx = std::mem::zeroed();
        libc::statx(
            handle.as_raw_fd(),
            c"".as_ptr(),
            flags,
            libc::STATX_SIZE,
            &mut found,
        ) == 0
            && found.stx_size > LARGE_BYTES
    }
}

type Waiter = Box<dyn FnOnce() + Send>;

enum State {
    Copying(Vec<Waiter>),
    Whole,
    Failed,
}

/// The making of one file's copy.
pub struct Copying {
    /// It keeps the mount's device number from being used again.
    pub original: File,
    state: Mutex<State>,
    ended: Condvar,
    deadline: Instant,
    bytes: AtomicU64,
}

impl Copying {
    /// `original` is a handle, and `copy` is empty.
    pub fn start(original: File, mut copy: File, rights: &Rights) -> io::Result<Arc<Self>> {
        let mut reader = reader(original.try_clone()?, rights);
        let copying = Arc::new(Self {
            original,
            state: Mutex::new(State::Copying(Vec::new())),
            ended: Condvar::new(),
            deadline: Instant::now() + PATIENCE,
            bytes: AtomicU64::new(0),
        });
        let shared = copying.clone();
        std::thread::Builder::new()
            .name("fuse".into())
            .spawn(move || {
                let result = shared.copy(&mut reader, &mut copy);
                shared.end(
                    result
                        .inspect_err(|error| log::debug!("no copy: {error}"))
                        .is_ok(),
                );
            })?;
        Ok(copying)
    }

    fn copy(&self, reader: &mut Command, copy: &mut File) -> io::Result<()> {
        let mut child = reader.spawn()?;
        let (mut content, mut buffer) =
            (child.stdout.take().expect("it is piped"), vec![0; 1 << 16]);
        let mut pass_on = || loop {
            let count = match content.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                count => count?,
            };
            self.bytes.fetch_add(count as u64, Relaxed);
            if COPIED_BYTES.fetch_add(count as u64, Relaxed) > MAX_BYTES {
                return Err(io::Error::from(io::ErrorKind::FileTooLarge));
            }
            copy.write_all(&buffer[..count])?;
        };
        let result = pass_on();
        drop(content);
        match child.wait()? {
            status if result.is_ok() && !status.success() => {
                Err(io::Error::other(status.to_string()))
            }
            _ => result,
        }
        .inspect_err(|_| {
            let _ = copy.set_len(0);
            COPIED_BYTES.fetch_sub(self.bytes.swap(0, Relaxed), Relaxed);
        })
    }

    fn end(&self, is_whole: bool) {
        let ending = if is_whole {
            State::Whole
        } else {
            State::Failed
        };
        let before = std::mem::replace(&mut *self.state(), ending);
        self.ended.notify_all();
        if let (State::Copying(waiters), true) = (before, is_whole) {
            waiters.into_iter().for_each(|waiter| waiter());
        }
    }

    /// Whether the copy is whole, after a wait that ends for all callers at the same time.
    pub fn await_whole(&self) -> bool {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let is_copying = |state: &mut State| matches!(state, State::Copying(_));
        let waited = self
            .ended
            .wait_timeout_while(self.state(), left, is_copying);
        waited.is_ok_and(|(state, _)| matches!(*state, State::Whole))
    }

    /// Runs `waiter` now, later on another thread, or never if the copy fails.
    pub fn when_whole(&self, waiter: impl FnOnce() + Send + 'static) {
        match &mut *self.state() {
            State::Copying(waiters) => return waiters.push(Box::new(waiter)),
            State::Failed => return,
            State::Whole => {}
        }
        waiter();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        COPIED_BYTES.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

/// A thread would not do: while it waits for a server that hangs, its process cannot end.
fn reader(handle: File, rights: &Rights) -> Command {
    let mut cat = Command::new("/bin/cat");
    cat.arg("/proc/self/fd/0").env_clear().current_dir("/");
    cat.stdin(handle)
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    cat.uid(rights.user).gid(rights.group);
    let confine = || {
        // A tracer that is not root has its capabilities as ambient ones, which a child would keep.
        // SAFETY: the call takes no pointer.
        let cleared = unsafe {
            libc::prctl(
                libc::PR_CAP_AMBIENT,
                libc::PR_CAP_AMBIENT_CLEAR_ALL,
                0,
                0,
                0,
            )
        };
        nix::errno::Errno::result(cleared)?;
        Ok(nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?)
    };
    // SAFETY: it makes only system calls.
    unsafe { cat.pre_exec(confine) };
    cat
}
