//! `record -- COMMAND` without privileges. Only the tracer runs under sudo. This process keeps the
//! output file and the command, which so keeps its user and its whole environment.
//!
//! The tracer raises SIGURG here once it is recording, and finishes when its standard input closes.
//! A byte on that input stands for a SIGUSR1, which this process may not send to root's.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gputrace_record::process::own_pid;
use gputrace_record::sources::process::snapshot;
use gputrace_trace::Pid;
use nix::sys::signal::{Signal, kill};
use nix::unistd;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::command::{Command, exit_code};
use super::{INTERRUPTED, flight::Requests, output::Output};
use crate::signals::{Dispositions, Interrupts, Set};

/// No signal that ends a process will do, as a user may send any of those.
const READY: Signal = Signal::SIGURG;

pub async fn record(
    command: &mut Command,
    path: &Path,
    inputs: &[PathBuf],
    duration: Option<Duration>,
    interrupts: &mut Interrupts,
    mut requests: Requests,
) -> Result<ExitCode> {
    let (mut output, file) = Output::create(path, inputs)?;
    let mut ready = Interrupts::listen(Set::of(&[READY as i32]))?;
    // The last -o wins.
    let mut options = Vec::from_iter(std::env::args_os().skip(1));
    options.truncate(options.len() - command.words().len());
    options.pop_if(|word| word == "--");
    let ours = [
        "-o".into(),
        "-".into(),
        "--launcher".into(),
        OsString::from(std::process::id().to_string()),
        format!("--command-words={}", command.words().len()).into(),
    ];
    let mut beside = OsString::from("--dumps-beside=");
    beside.push(path);
    let mut sudo = tokio::process::Command::new("sudo");
    Dispositions::inherited().give_to(sudo.as_std_mut());
    let mut tracer = sudo
        .args([crate::cli::sudo::PROMPT, "--"])
        .arg(std::env::current_exe()?)
        .args(options)
        .args(ours)
        .arg(beside)
        .stdin(Stdio::piped())
        .stdout(file)
        .spawn()
        .context("tracing needs root, and sudo cannot be started; run gputrace as root")?;
    // It holds the output open, and the reader of a pipe waits until every writer has closed it.
    drop(sudo);
    let mut leash = tracer.stdin.take().expect("it is piped");
    let has_started = tokio::select! {
        biased;
        _ = interrupts.next() => None,
        _ = ready.next() => Some(true),
        _ = tracer.wait() => Some(false),
    };
    if has_started.is_none() || interrupts.take().is_some() {
        // This ends a password prompt. Later sudo may be root's, and the closed leash does it.
        let _ = tracer
            .id()
            .map(|pid| kill(unistd::Pid::from_raw(pid as i32), Signal::SIGTERM));
        drop(leash);
        tracer.wait().await?;
        bail!(INTERRUPTED);
    }
    ensure!(
        has_started == Some(true),
        "tracing needs root, and the tracer did not start under sudo"
    );
    command.spawn(output.is_standard_output())?;
    let deadline = duration.and_then(|duration| Instant::now().checked_add(duration));
    let (committed, mut signal) = (output.commit(), None);
    while committed.is_ok() && signal.is_none() {
        tokio::select! {
            _ = command.wait() => break,
            _ = tracer.wait() => break,
            received = interrupts.next() => signal = Some(received),
            () = requests.next(None) => drop(leash.write_u8(0).await),
        }
    }
    drop(leash);
    let status = tracer.wait().await?;
    if status.success() && committed.is_ok() {
        return command.conclude(signal, interrupts).await;
    }
    if signal.is_none() {
        signal = command.run_on(deadline, interrupts).await;
    }
    command.conclude(signal, interrupts).await?;
    committed.map(|()| exit_code(status))
}

/// The unprivileged process, as the tracer sees it.
pub struct Launcher {
    pub pid: Pid,
    pub requests: Arc<Notify>,
    command_words: usize,
    input_open: watch::Receiver<()>,
}

impl Launcher {
    pub fn new(pid: Pid, command_words: usize) -> Self {
        let (open, input_open) = watch::channel(());
        let requests = Arc::new(Notify::new());
        let asked = requests.clone();
        std::thread::spawn(move || {
            let _open = open;
            while std::io::stdin().read_exact(&mut [0]).is_ok() {
                asked.notify_one();
            }
        });
        Self {
            pid,
            requests,
            command_words,
            input_open,
        }
    }

    /// Signals only a process that we descend from, whatever id the command line gave.
    pub fn release(&self) -> Result<()> {
        let mut ancestors = std::iter::successors(Some(own_pid()), |&pid| snapshot::parent(pid));
        ancestors
            .find(|&pid| pid == self.pid && pid > Pid(1))
            .context("the launcher has gone")?;
        Ok(kill(unistd::Pid::from_raw(self.pid.0 as i32), READY)?)
    }

    pub async fn ended(&mut self) {
        let _ = self.input_open.changed().await;
    }

    pub fn has_ended(&self) -> bool {
        self.input_open.has_changed().is_err()
    }

    /// The command, which ends the launcher's arguments.
    pub fn words(&self) -> Vec<OsString> {
        let arguments = snapshot::arguments(self.pid);
        let words = (arguments.strip_suffix(b"\0").unwrap_or_default()).split(|&byte| byte == 0);
        let command = words
            .clone()
            .skip(words.count().saturating_sub(self.command_words));
        command.map(|word| OsStr::from_bytes(word).into()).collect()
    }
}
