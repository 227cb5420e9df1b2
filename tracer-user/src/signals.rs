//! The signals of this process: how it was given them, and those that ask it to end.
//!
//! A signal that we wait for is blocked in every thread and read from a descriptor, so that it
//! interrupts no system call. The calls are the kernel's own, as `nix` has no real-time signals and
//! the C library hides two.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::ptr;
use std::sync::OnceLock;

use libc::{SIG_DFL, SIG_IGN, c_int, sighandler_t};
use nix::errno::Errno;
use tokio::io::{Interest, unix::AsyncFd};

/// Signal `n` is bit `n - 1`, as in the kernel and in `/proc/PID/status`.
#[derive(Clone, Copy, Default)]
pub struct Set(pub u64);

impl Set {
    pub fn of(signals: &[c_int]) -> Self {
        signals.iter().copied().collect()
    }

    pub fn contains(self, signal: c_int) -> bool {
        self.0 & 1 << (signal - 1) != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The signals that would end this process and can be caught. One that it was started with
    /// ignored, as under `nohup`, or blocked, stays so.
    pub fn ending() -> Self {
        use libc::*;
        let harmless = [SIGCHLD, SIGCONT, SIGURG, SIGWINCH];
        let pausing = [SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU];
        let given = Dispositions::inherited();
        Self::from_iter((1..=SIGSYS).chain(SIGRTMIN()..=SIGRTMAX()))
            .without(Self::of(&harmless))
            .without(Self::of(&pausing))
            .without(Self::of(&[SIGKILL, SIGPIPE, SIGXFSZ]))
            .without(given.ignored)
            .without(given.blocked)
    }

    /// The signals that end a recording. A script's `&` has SIGINT ignored only to keep Ctrl-C
    /// away, so its own `kill -INT` still counts; see [`read`].
    pub fn stopping() -> Self {
        let interrupt = Self::of(&[libc::SIGINT]).without(Dispositions::inherited().blocked);
        Self(Self::ending().0 | interrupt.0)
    }
}

impl FromIterator<c_int> for Set {
    fn from_iter<I: IntoIterator<Item = c_int>>(signals: I) -> Self {
        Self((signals.into_iter()).fold(0, |bits, signal| bits | 1 << (signal - 1)))
    }
}

/// What a program inherits of its parent's signals.
#[derive(Clone, Copy, Default)]
pub struct Dispositions {
    pub ignored: Set,
    pub blocked: Set,
}

static INHERITED: OnceLock<Dispositions> = OnceLock::new();

/// Runs before Rust's runtime, which ignores SIGPIPE and keeps no record of how it found it.
// SAFETY: the section holds pointers to such functions, and this one makes only system calls.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        Dispositions::inherited();
    }
    note
};

impl Dispositions {
    /// As they were when this program started.
    pub fn inherited() -> Self {
        *INHERITED.get_or_init(|| Self {
            ignored: (1..=64)
                .filter(|&signal| handle(signal, None) == SIG_IGN)
                .collect(),
            blocked: mask(libc::SIG_BLOCK, Set::default()),
        })
    }

    /// For a child, between `fork` and `exec`. Makes only system calls.
    pub fn apply(self) {
        for signal in 1..=64 {
            let is_ignored = self.ignored.contains(signal);
            handle(signal, Some(if is_ignored { SIG_IGN } else { SIG_DFL }));
        }
        mask(libc::SIG_SETMASK, self.blocked);
    }

    /// Makes `command` start with these.
    pub fn give_to(self, command: &mut std::process::Command) {
        let apply = move || {
            self.apply();
            Ok(())
        };
        // SAFETY: `apply` makes only system calls.
        unsafe { std::os::unix::process::CommandExt::pre_exec(command, apply) };
    }
}

/// Returns a signal's handler, and sets it to `SIG_IGN` or `SIG_DFL` if one is given.
fn handle(signal: c_int, handler: Option<sighandler_t>) -> sighandler_t {
    let (new, mut old) = (handler.map(|handler| [handler, 0, 0, 0]), [SIG_DFL; 4]);
    let new = new.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the kernel's `sigaction` is four words, handler first, and no function is installed.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, 8usize) };
    old[0]
}

/// Changes this thread's mask, and returns the one before.
fn mask(how: c_int, Set(new): Set) -> Set {
    let mut old = 0u64;
    // SAFETY: both sets are valid for the 8 bytes that the call is told of.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &new, &raw mut old, 8usize) };
    Set(old)
}

/// Sets what this program relies on, whatever it inherited. Call it before any thread starts.
pub fn prepare() {
    // Where SIGCHLD is ignored, the kernel discards each child's status.
    handle(libc::SIGCHLD, Some(SIG_DFL));
    // A write past the file size limit then fails with an error that can be reported.
    handle(libc::SIGXFSZ, Some(SIG_IGN));
    let used = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH];
    mask(libc::SIG_UNBLOCK, Set::of(&used));
}

/// Lets `clean_up` run before a signal ends the process, and keeps what it returns until then. Call
/// it before any thread starts.
pub fn before_ending<T: 'static>(clean_up: fn() -> T) -> io::Result<()> {
    let ending = Set::ending();
    mask(libc::SIG_BLOCK, ending);
    let wait = move || {
        let none = ptr::null::<u8>();
        let signal = loop {
            // SAFETY: the set is valid for 8 bytes, and the other pointers may be null.
            let signal =
                unsafe { libc::syscall(libc::SYS_rt_sigtimedwait, &ending.0, none, none, 8usize) };
            if signal > 0 {
                break signal as c_int;
            }
        };
        let _kept = clean_up();
        handle(signal, Some(SIG_DFL));
        mask(libc::SIG_UNBLOCK, ending);
        // SAFETY: the call takes no pointer.
        unsafe { libc::raise(signal) };
    };
    let thread = std::thread::Builder::new().name("signals".into());
    thread.spawn(wait).map(drop)
}

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    is_from_kernel: bool,
}

impl Signal {
    /// Whether it says that this process has used up its own CPU time, and so is nobody's request.
    pub fn is_cpu_limit(self) -> bool {
        self.number == libc::SIGXCPU && self.is_from_kernel
    }
}

/// Signals that wait until they are asked for.
pub struct Interrupts(AsyncFd<File>);

impl Interrupts {
    /// Takes over the signals in `set`. Call it before any thread starts, as each has its own mask.
    pub fn listen(set: Set) -> io::Result<Self> {
        mask(libc::SIG_BLOCK, set);
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is valid for 8 bytes.
        let fd = unsafe { libc::syscall(libc::SYS_signalfd4, -1, &set.0, 8usize, flags) };
        let fd = Errno::result(fd)? as c_int;
        // SAFETY: the descriptor is new, and from here on `AsyncFd` alone owns it.
        Ok(Self(unsafe { AsyncFd::register(File::from_raw_fd(fd)) }?))
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.async_io(Interest::READABLE, read).await {
            Ok(signal) => signal,
            // Only a runtime that is shutting down gives an error.
            Err(_) => std::future::pending().await,
        }
    }

    /// Takes a signal that has come already.
    pub fn take(&mut self) -> Option<Signal> {
        read(self.0.get_ref()).ok()
    }
}

/// Passes over a terminal's signal that this process was started with ignored.
fn read(mut descriptor: &File) -> io::Result<Signal> {
    loop {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        descriptor.read_exact(&mut info)?;
        let [number, _errno, code]: [c_int; 3] = bytemuck::pod_read_unaligned(&info[..12]);
        let is_from_kernel = code == libc::SI_KERNEL;
        if !(is_from_kernel && Dispositions::inherited().ignored.contains(number)) {
            return Ok(Signal {
                number,
                is_from_kernel,
            });
        }
    }
}
