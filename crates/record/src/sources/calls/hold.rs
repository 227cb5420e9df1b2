//! Stops a thread that has new code until the probes are in it.
//!
//! A ptrace stop is reported to no parent and stops no other thread, and the kernel ends it when
//! the tracing thread ends, however that happens. Each hold therefore has a thread of its own,
//! which also keeps the target free for a debugger at all other times.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use gputrace_ebpf::call::{HOLD_PATIENCE, NewCode};
use gputrace_trace::Nanos;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::ptrace;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::kernel::clock;

/// Until then a thread is taken to be still waiting in the eBPF hook, or for a CPU.
const FRESH: Nanos = Nanos::millis(1);
const TICK: Duration = Duration::from_millis(2);
/// The most ticks for which a stop of the tracer waits until every thread is released.
const MAX_TICKS: usize = 500;
const JOB_CONTROL: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

static HELD_THREADS: AtomicUsize = AtomicUsize::new(0);
/// Job control is about to stop the tracer, which must not leave a target stopped meanwhile.
static IS_SUSPENDING: AtomicBool = AtomicBool::new(false);

/// New code in a process. Dropping it lets the thread go on.
pub struct Hold {
    pub code: NewCode,
    /// Whether the thread was stopped before it ran any further.
    was_in_time: bool,
    release: mpsc::Sender<()>,
}

impl Hold {
    /// Returns whether the thread has stood still since it got the code.
    pub fn release(self) -> bool {
        self.release.send(()).is_ok() && self.was_in_time
    }
}

/// Threads are held until this is dropped.
pub struct Holding {
    _stop: PipeWriter,
}

struct Listener {
    ring: RingBuf<MapData>,
    stop: PipeReader,
    deliver: Arc<dyn Fn(Hold) + Send + Sync>,
}

impl Holding {
    /// `deliver` gets every record of the ring, whether or not its thread could be stopped.
    pub fn start(
        ring: RingBuf<MapData>,
        deliver: impl Fn(Hold) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        for signal in JOB_CONTROL {
            // A signal that was ignored or handled stays so.
            let previous = set_handler(signal, SigHandler::Handler(suspend))?;
            if !matches!(previous.handler(), SigHandler::SigDfl) {
                // SAFETY: this action was in force before.
                unsafe { sigaction(signal, &previous) }?;
            }
        }
        let (stop, _stop) = io::pipe()?;
        let (deliver, (ready, is_ready)) = (Arc::new(deliver), mpsc::channel::<()>());
        spawn(move || {
            // A target spins until one of these threads runs. Each passes both settings on.
            let priority = libc::sched_param { sched_priority: 1 };
            // SAFETY: the pointer is valid. On Linux the call affects this thread alone.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) };
            let _ = SigSet::from_iter(JOB_CONTROL).thread_block();
            let listener = Listener {
                ring,
                stop,
                deliver,
            };
            drop(ready);
            listener.hold_one();
        })?;
        let _ = is_ready.recv();
        Ok(Self { _stop })
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().name("hold".into());
    thread.spawn(work).map(drop)
}

impl Listener {
    /// Waits for new code, leaves the listening to a new thread, and sees the hold through.
    fn hold_one(mut self) {
        let Some((code, seized)) = self.next() else {
            return;
        };
        let deliver = self.deliver.clone();
        if let Err(error) = spawn(|| self.hold_one()) {
            log::warn!("no further process is held for its probes: {error}");
        }
        let (release, released) = mpsc::channel();
        let was_in_time = seized.as_ref().is_some_and(|seized| seized.is_at(&code));
        deliver(Hold {
            code,
            was_in_time,
            release,
        });
        while seized.is_some()
            && !IS_SUSPENDING.load(SeqCst)
            && released.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout)
        {}
        // The receiver goes first, so that `Hold::release` cannot take a running thread for held.
        drop(released);
    }

    fn next(&mut self) -> Option<(NewCode, Option<Seized>)> {
        loop {
            // The hook spins until the record is dropped.
            if let Some(record) = self.ring.next() {
                let code = bytemuck::pod_read_unaligned(&record);
                return Some((code, Seized::new(&code)));
            }
            let fds = [self.ring.as_fd(), self.stop.as_fd()];
            let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut fds, PollTimeout::NONE);
            if fds[1].any() == Some(true) {
                return None;
            }
        }
    }
}

/// A thread that the current one has attached to and asked to stop.
struct Seized(Pid);

impl Seized {
    fn new(code: &NewCode) -> Option<Self> {
        // A thread that has gone on into a system call would get EINTR or a short write.
        let is_running = || {
            let thread = procfs::process::Process::new(code.tid.0 as i32);
            (thread.and_then(|thread| thread.stat())).is_ok_and(|stat| stat.state == 'R')
        };
        let age = clock::now() - code.time;
        if code.waits == 0 || age > HOLD_PATIENCE || (age > FRESH && !is_running()) {
            return None;
        }
        let tid = Pid::from_raw(code.tid.0 as i32);
        HELD_THREADS.fetch_add(1, SeqCst);
        if IS_SUSPENDING.load(SeqCst) || ptrace::seize(tid, ptrace::Options::empty()).is_err() {
            HELD_THREADS.fetch_sub(1, SeqCst);
            return None;
        }
        let _ = ptrace::interrupt(tid);
        Some(Self(tid))
    }

    /// Waits until it has stopped, and says whether that was before its next instruction.
    fn is_at(&self, code: &NewCode) -> bool {
        // If it is killed instead, its status stays for its parent, which may be this process.
        let changes = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::__WALL;
        let wait = || waitid(Id::Pid(self.0), changes | WaitPidFlag::WNOWAIT);
        while wait() == Err(Errno::EINTR) {}
        ptrace::getregs(self.0).is_ok_and(|at| (at.rip, at.rax) == (code.instruction, code.result))
    }
}

impl Drop for Seized {
    /// A thread that stopped to take a signal is left to this thread's exit, at which the kernel
    /// detaches it and delivers the signal (`exit_ptrace`).
    fn drop(&mut self) {
        let is_our_stop = |stop: libc::siginfo_t| stop.si_code >> 8 == libc::PTRACE_EVENT_STOP;
        if ptrace::getsiginfo(self.0).is_ok_and(is_our_stop) {
            let _ = ptrace::detach(self.0, None);
        }
        HELD_THREADS.fetch_sub(1, SeqCst);
    }
}

fn set_handler(signal: Signal, handler: SigHandler) -> nix::Result<SigAction> {
    let flags = SaFlags::SA_RESTART | SaFlags::SA_NODEFER;
    // SAFETY: the only handler is `suspend`, which uses nothing but atomics and system calls.
    unsafe { sigaction(signal, &SigAction::new(handler, flags, SigSet::empty())) }
}

/// Releases every thread, and then stops the tracer as the signal would have.
extern "C" fn suspend(number: libc::c_int) {
    let (Ok(signal), errno) = (Signal::try_from(number), Errno::last_raw()) else {
        return;
    };
    IS_SUSPENDING.store(true, SeqCst);
    for _ in (0..MAX_TICKS).take_while(|_| HELD_THREADS.load(SeqCst) > 0) {
        std::thread::sleep(TICK);
    }
    let _ = set_handler(signal, SigHandler::SigDfl);
    let _ = raise(signal);
    let _ = set_handler(signal, SigHandler::Handler(suspend));
    IS_SUSPENDING.store(false, SeqCst);
    Errno::set_raw(errno);
}
