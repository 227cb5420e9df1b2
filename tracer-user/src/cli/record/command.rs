//! Runs the command of `record -- COMMAND` as the user who asked, in that user's environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use gputrace_record::process::{Interrupts, groups, invoking_user, original_file_limit};
use gputrace_record::sources::{process::snapshot, sdk};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, Pid};
use tokio::process::Child;

/// Ctrl-C reaches the command too, which has this long to end in its own way.
const GRACE: Duration = Duration::from_millis(300);
/// sudo sets these for root. The user's own are wanted.
const REPLACED_BY_SUDO: [&str; 6] = ["HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "USER"];

pub struct Command {
    program: PathBuf,
    words: Vec<OsString>,
    environment: BTreeMap<OsString, OsString>,
    child: Option<Child>,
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
        })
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
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe {
            command.pre_exec(move || {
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

    /// The command's status. One that outlives the recording is asked to end, which is no failure.
    pub async fn conclude(&mut self, interrupts: &mut Interrupts) -> Result<ExitCode> {
        if let Ok(status) = tokio::time::timeout(GRACE, self.wait()).await {
            return Ok(exit_code(status?));
        }
        if let Some(pid) = self.child.as_ref().and_then(Child::id) {
            kill(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
        }
        tokio::select! {
            status = self.wait() => {
                let status = status?;
                Ok(if status.signal() == Some(libc::SIGTERM) { ExitCode::SUCCESS } else { exit_code(status) })
            }
            () = interrupts.next() => Ok(ExitCode::FAILURE),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.words.join(OsStr::new(" ")).display())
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

/// Ours, with what sudo took out put back: a Mesa developer's LD_LIBRARY_PATH decides which driver
/// is traced. The sudo process above us still has the environment that it was given.
fn environment() -> BTreeMap<OsString, OsString> {
    let mut environment: BTreeMap<_, _> = std::env::vars_os().collect();
    let ancestors = std::iter::successors(snapshot::parent(std::process::id()), |&pid| {
        snapshot::parent(pid)
    });
    let sudo = ancestors
        .take_while(|&pid| snapshot::name(pid, pid).is_some_and(|name| name == b"sudo"))
        .last();
    let original = invoking_user()
        .and(sudo)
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
