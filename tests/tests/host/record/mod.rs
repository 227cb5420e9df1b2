//! `gputrace record` on processes that the tests start.

mod accuracy;
mod background;
mod bad_input;
mod blocks;
mod command;
mod endings;
mod flight;
mod habits;
mod pages;
mod privacy;
mod resources;
mod root;
mod strain;
mod targets;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use gputrace_tests::gputrace;
use gputrace_trace::Item;
use gputrace_trace::perfetto::Reader;
use tempfile::TempDir;

/// A folder with a trace in it.
struct Place {
    folder: TempDir,
    trace: PathBuf,
}

impl Place {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            trace: folder.path().join("gputrace.pftrace"),
            folder,
        }
    }

    fn at(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn record(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(gputrace());
        command
            .args(["record", "--sched", "target"])
            .args(arguments)
            .current_dir(&self.folder);
        command
    }

    /// Returns once the tracer is recording.
    fn start(&self, arguments: &[&str]) -> Guarded {
        let tracer = Guarded::spawn(self.record(arguments).stderr(Stdio::piped()));
        wait_until(|| has_bytes(&self.trace));
        tracer
    }
}

fn has_bytes(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > 0)
}

fn is_whole(trace: &Path) -> bool {
    let last = Reader::open(trace).into_iter().flatten().last();
    matches!(last, Some(Ok(Item::End(_))))
}

#[track_caller]
fn wait_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A process that does not outlive a failed test.
struct Guarded(Option<Child>);

impl Guarded {
    fn spawn(command: &mut Command) -> Self {
        // A script's background job ignores these, and the tracer would go on ignoring them.
        let heed = || {
            for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                // SAFETY: no handler is installed.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls.
        Self(Some(unsafe { command.pre_exec(heed) }.spawn().unwrap()))
    }

    fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    fn pid(&mut self) -> String {
        self.child().id().to_string()
    }

    fn signal(&mut self, signal: i32) {
        // SAFETY: the call takes no pointer, and the process is our child and not yet reaped.
        assert_eq!(unsafe { libc::kill(self.child().id() as i32, signal) }, 0);
    }

    /// For a process that leads a group.
    fn signal_group(&mut self, signal: i32) {
        // SAFETY: the call takes no pointer, and the process is our child and not yet reaped.
        assert_eq!(unsafe { libc::killpg(self.child().id() as i32, signal) }, 0);
    }

    #[track_caller]
    fn finish(mut self) -> Output {
        wait_until(|| self.child().try_wait().unwrap().is_some());
        self.0.take().unwrap().wait_with_output().unwrap()
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[track_caller]
fn succeeded(output: Output) -> Output {
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        text(&output.stderr)
    );
    output
}

/// Runs until it is killed.
fn spinner() -> Guarded {
    Guarded::spawn(Command::new("sh").args(["-c", "while :; do :; done"]))
}
