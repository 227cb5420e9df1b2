//! `record -- COMMAND` without privileges. Only the tracer runs under sudo. This process keeps the
//! output file and the command, which so keeps its user and its whole environment.
//!
//! The tracer raises SIGUSR2 here once it is recording, and finishes when its standard input closes.
//! A byte on that input stands for a SIGUSR1, which this process may not send to root's.

use std::ffi::OsString;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gputrace_record::sources::process::snapshot;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, watch};

use super::command::{Command, exit_code};
use super::{Interrupts, flight::Requests, output::Output};

pub async fn record(
    command: &mut Command,
    path: &Path,
    interrupts: &mut Interrupts,
    mut requests: Requests,
) -> Result<ExitCode> {
    let (mut output, file) = Output::create(path)?;
    let mut ready = signal(SignalKind::user_defined2())?;
    // The last -o wins.
    let options = std::env::args_os().skip(1).take_while(|word| word != "--");
    let ours = [
        "-o".into(),
        "-".into(),
        "--launcher".into(),
        OsString::from(std::process::id().to_string()),
    ];
    let mut beside = OsString::from("--dumps-beside=");
    beside.push(path);
    let mut tracer = tokio::process::Command::new("sudo")
        .args([
            "--prompt=[sudo] password for %p, to run the tracer as root: ",
            "--",
        ])
        .arg(std::env::current_exe()?)
        .args(options.chain(ours))
        .arg(beside)
        .stdin(Stdio::piped())
        .stdout(file)
        .spawn()
        .context("tracing needs root, and sudo cannot be started; run gputrace as root")?;
    let mut leash = tracer.stdin.take().expect("it is piped");
    tokio::select! {
        _ = ready.recv() => {}
        _ = tracer.wait() => bail!("tracing needs root, and the tracer did not start under sudo"),
    }
    command.spawn(output.is_standard_output())?;
    output.commit()?;
    loop {
        tokio::select! {
            _ = command.wait() => break,
            _ = tracer.wait() => break,
            () = interrupts.next() => break,
            () = requests.next(None) => drop(leash.write_u8(0).await),
        }
    }
    drop(leash);
    let status = tracer.wait().await?;
    if !status.success() {
        return Ok(exit_code(status));
    }
    output.announce();
    command.conclude(interrupts).await
}

/// The unprivileged process, as the tracer sees it.
pub struct Launcher {
    pub pid: u32,
    pub requests: Arc<Notify>,
    input_open: watch::Receiver<()>,
}

impl Launcher {
    pub fn new(pid: u32) -> Self {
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
            input_open,
        }
    }

    /// Signals only a process that we descend from, whatever id the command line gave.
    pub fn release(&self) -> Result<()> {
        let mut ancestors =
            std::iter::successors(Some(std::process::id()), |&pid| snapshot::parent(pid));
        ancestors
            .find(|&pid| pid == self.pid && pid > 1)
            .context("the launcher has gone")?;
        Ok(kill(Pid::from_raw(self.pid as i32), Signal::SIGUSR2)?)
    }

    pub async fn ended(&mut self) {
        let _ = self.input_open.changed().await;
    }
}

/// The command, which follows `--` in the launcher's arguments.
impl fmt::Display for Launcher {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let arguments = snapshot::arguments(self.pid);
        let arguments = String::from_utf8_lossy(&arguments);
        let words: Vec<_> = arguments
            .split_terminator('\0')
            .skip_while(|&word| word != "--")
            .skip(1)
            .collect();
        write!(formatter, "{}", words.join(" "))
    }
}
