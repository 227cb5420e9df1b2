//! Runs the command of `record -- COMMAND` as the user who asked, in that user's environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gputrace_record::process::own_pid;
use gputrace_record::process::{groups, invoking_user, original_file_limit, say};
use gputrace_record::sources::{process::snapshot, sdk};
use gputrace_trace::Pid;
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd;
use tokio::process::Child;
use tokio::time::{Instant, sleep, timeout};

use super::{until, witness::Witness};
use crate::signals::{Dispositions, Interrupts, Set, Signal};

/// A service manager signals its processes one by one, and has this long to reach the command.
const GRACE: Duration = Duration::from_millis(300);
/// After this long, the user is told what we wait for.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// sudo sets these for root. The user's own are wanted.
const REPLACED_BY_SUDO: [&str; 6] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "USER"];

pub struct Command {
    program: PathBuf,
    words: Vec<OsString>,
    environment: BTreeMap<OsString, OsString>,
    child: Option<Child>,
    witness: Option<Arc<Witness>>,
}

impl Command {
    /// Fails if there is no such program.
    pub fn new(words: &[OsString]) -> Result<Self> {
        let environment = environment();
        let path = environment.get(OsStr::new("PATH"));
        let program = which::which_in(&words[0], path, std::env::current_dir()?)
            .ok()
            .with_context(|| {
                format!(
                    "cannot run {}: there is no such executable; check its name and PATH",
                    words[0].display()
                )
            })?;
        Ok(Self {
            program,
            words: words.to_vec(),
            environment,
            child: None,
            witness: None,
        })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn words(&self) -> &[OsString] {
        &self.words
    }

    /// Call it before the recording starts, which takes our next child for the command.
    pub fn watch_group(&mut self) {
        self.witness = Witness::start().ok().map(Arc::new);
    }

    /// Programs built with the SDK then wait for the tracer as they start.
    pub fn announce_tracer(&mut self) {
        let pid = std::process::id().to_string();
        (self.environment).insert(sdk::TRACER_VARIABLE.into(), pid.into());
    }

    /// With `divert`, its output goes to standard error, as standard output carries the trace.
    pub fn spawn(&mut self, divert: bool) -> Result<()> {
        let user = invoking_user().map(|(uid, gid)| (uid, gid, groups(uid, gid)));
        let file_limit = original_file_limit();
        let mut command = tokio::process::Command::new(&self.program);
        command
            .arg0(&self.words[0])
            .args(&self.words[1..])
            .env_clear()
            .envs(&self.environment);
        if divert {
            command.stdout(std::io::stderr());
        }
        let (witness, ending) = (self.witness.clone(), Set::ending());
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
                // A Ctrl-C from just before the fork has missed this process.
                let seen = witness.as_deref().and_then(Witness::seen);
                if seen.is_some_and(|seen| seen.overlaps(ending)) {
                    return Err(Errno::ECANCELED.into());
                }
                Dispositions::inherited().apply();
                if let Some((soft, hard)) = file_limit {
                    setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
                }
                if let Some((uid, gid, groups)) = &user {
                    unistd::setgroups(groups)?;
                    unistd::setgid(*gid)?;
                    unistd::setuid(*uid)?;
                }
                Ok(())
            });
        }
        self.child = Some(
            command
                .spawn()
                .with_context(|| format!("cannot run {}", self.program.display()))?,
        );
        Ok(())
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self
            .child
            .as_mut()
            .context("the command has not started")?
            .wait()
            .await?)
    }

    /// For a recording that has failed, which is no reason to end the user's program. Waits for the
    /// command's own end, for `deadline`, or for a signal, which it returns.
    pub async fn run_on(
        &mut self,
        deadline: Option<Instant>,
        interrupts: &mut Interrupts,
    ) -> Option<Signal> {
        tokio::select! {
            _ = self.wait() => None,
            () = until(deadline) => None,
            signal = next_request(interrupts) => Some(signal),
        }
    }

    /// The command's status, after a recording that `signal` or something else has ended.
    ///
    /// A command that got the signal too takes as long as it needs. Any other is sent SIGTERM, and
    /// ending by that is no failure. It is left behind if we alone are signalled after that.
    pub async fn conclude(
        &mut self,
        mut signal: Option<Signal>,
        interrupts: &mut Interrupts,
    ) -> Result<ExitCode> {
        let (mut is_terminated, mut has_explained) = (false, false);
        let status = 'waiting: loop {
            if let Ok(status) = timeout(GRACE, self.wait()).await {
                break status?;
            }
            let request = signal.or_else(|| interrupts.take());
            match request.filter(|signal| self.went_to_group(signal.number)) {
                Some(signal) => self.pass_on(signal.number),
                None if is_terminated => return Ok(ExitCode::FAILURE),
                None => {
                    self.signal(libc::SIGTERM);
                    is_terminated = true;
                }
            }
            // A stopped process acts on no signal until it is continued.
            if is_terminated || self.is_stopped() {
                self.signal(libc::SIGCONT);
            }
            signal = loop {
                tokio::select! {
                    status = self.wait() => break 'waiting status?,
                    signal = next_request(interrupts) => break Some(signal),
                    () = sleep(QUIET_WAIT), if !has_explained => {
                        say(format!("the recording is over; waiting for {self} to end"));
                        has_explained = true;
                    }
                }
            };
        };
        Ok(match status.signal() {
            Some(libc::SIGTERM) if is_terminated => ExitCode::SUCCESS,
            _ => exit_code(status),
        })
    }

    /// Without a witness, the keyboard's signals are taken to have come from the keyboard.
    fn went_to_group(&self, signal: i32) -> bool {
        let seen = self.witness.as_deref().and_then(Witness::seen);
        (seen.unwrap_or(Set::of(&[libc::SIGINT, libc::SIGQUIT]))).contains(signal)
    }

    /// A command that has made a process group of its own, as `timeout` does, would without us have
    /// led the group that was signalled.
    fn pass_on(&self, signal: i32) {
        if let Some(pid) = self
            .pid()
            .filter(|&pid| unistd::getpgid(Some(pid)) == Ok(pid))
        {
            // SAFETY: the call takes no pointer. The id is our child's until we have waited for it.
            unsafe { libc::killpg(pid.as_raw(), signal) };
        }
    }

    fn signal(&self, signal: i32) {
        if let Some(pid) = self.pid() {
            // SAFETY: the call takes no pointer. The id is our child's until we have waited for it.
            unsafe { libc::kill(pid.as_raw(), signal) };
        }
    }

    fn is_stopped(&self) -> bool {
        let stat = |pid: unistd::Pid| {
            procfs::process::Process::new(pid.as_raw())
                .ok()?
                .stat()
                .ok()
        };
        (self.pid().and_then(stat)).is_some_and(|stat| stat.state == 'T')
    }

    /// `None` unless it is running.
    pub fn pid(&self) -> Option<unistd::Pid> {
        Some(unistd::Pid::from_raw(self.child.as_ref()?.id()? as i32))
    }
}

async fn next_request(interrupts: &mut Interrupts) -> Signal {
    loop {
        let signal = interrupts.next().await;
        if !signal.is_cpu_limit() {
            return signal;
        }
    }
}

/// The program as the user named it. Its arguments can hold secrets.
impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.words[0].display())
    }
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap_or(1) as u8,
    )
}

/// The sudo processes that started this one, the nearest first.
pub fn sudo_above() -> impl Iterator<Item = Pid> {
    std::iter::successors(snapshot::parent(own_pid()), |&pid| snapshot::parent(pid)).take_while(
        |&pid| snapshot::name(pid, pid.main_thread()).is_some_and(|name| name == b"sudo"),
    )
}

/// Ours, with what sudo took out put back: a Mesa developer's LD_LIBRARY_PATH decides which driver
/// is traced. The sudo process above us still has the environment that it was given.
fn environment() -> BTreeMap<OsString, OsString> {
    let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
    let original = invoking_user()
        .and(sudo_above().last())
        .and_then(|pid| std::fs::read(format!("/proc/{pid}/environ")).ok());
    for entry in original.unwrap_or_default().split(|&byte| byte == 0) {
        let Some(equals) = entry.iter().position(|&byte| byte == b'=') else {
            continue;
        };
        let (name, value) = (
            OsStr::from_bytes(&entry[..equals]),
            OsStr::from_bytes(&entry[equals + 1..]),
        );
        if REPLACED_BY_SUDO.iter().any(|replaced| name == *replaced)
            || !environment.contains_key(name)
        {
            environment.insert(name.into(), value.into());
        }
    }
    environment
}
