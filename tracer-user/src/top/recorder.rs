//! The record key: `gputrace record` as a child process, kept away from the terminal.

use std::process::Stdio;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, bail};
use gputrace_record::sources::calls;
use gputrace_trace::Pid;
use nix::sys::signal::{Signal, kill};
use nix::unistd;
use tokio::task::JoinHandle;

use crate::signals::Dispositions;

/// A recording that is forgotten, or whose screen is killed, must not fill the disk.
const LIMIT_SECONDS: u64 = 30;

pub struct Recorder {
    pub pid: Pid,
    pub began: Instant,
    file: String,
    child: unistd::Pid,
    output: JoinHandle<std::io::Result<std::process::Output>>,
}

impl Recorder {
    /// With `narrow`, other processes' switches are left out, as they are from the screen.
    pub fn start(pid: Pid, narrow: bool, probes: &calls::Options) -> Result<Self> {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let file = format!("gputrace-{pid}-{}.pftrace", time.replace(['-', ':'], ""));
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        // It must hear the signal that stops it, even one that we were told to ignore.
        Dispositions::default().give_to(command.as_std_mut());
        let child = command
            .args(["record", "-p", &pid.to_string(), "-o", &file])
            .args(["-d", &LIMIT_SECONDS.to_string()])
            .args(["--sched", if narrow { "target" } else { "all" }])
            .args(probes.arguments())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .context("cannot start the recording")?;
        Ok(Self {
            pid,
            began: Instant::now(),
            file,
            child: unistd::Pid::from_raw(child.id().context("the recording has gone")? as i32),
            output: tokio::spawn(child.wait_with_output()),
        })
    }

    pub fn stop(&self) {
        // Until the task has reaped the child, its id is no one else's.
        if !self.output.is_finished() {
            let _ = kill(self.child, Signal::SIGINT);
        }
    }

    /// The file, once it is whole. Await it no further after that.
    pub async fn finished(&mut self) -> Result<String> {
        let output = (&mut self.output).await??;
        if !output.status.success() {
            let messages = String::from_utf8_lossy(&output.stderr);
            let last = messages.lines().last().unwrap_or("it was stopped too soon");
            bail!("no trace: {}", last.trim_start_matches("gputrace: "));
        }
        Ok(self.file.clone())
    }
}
