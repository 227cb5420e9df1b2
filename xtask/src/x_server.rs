//! An X server without a screen.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::command::{Process, tied_to_us};

pub struct XServer {
    process: Process,
    /// The value for `DISPLAY`.
    pub display: String,
}

impl XServer {
    /// `screen` is `WIDTHxHEIGHTxDEPTH`.
    pub fn start(screen: &str) -> Result<Self> {
        let mut command = tied_to_us("Xvfb");
        command.args("-displayfd 1 -nolisten tcp -noreset -screen 0".split(' '));
        command
            .arg(screen)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = Process::spawn(&mut command)?;
        let mut number = String::new();
        BufReader::new(process.0.stdout.as_mut().context("no pipe from Xvfb")?)
            .read_line(&mut number)?;
        ensure!(
            !number.is_empty(),
            "Xvfb did not start; `cargo xtask setup` installs it"
        );
        let display = format!(":{}", number.trim());
        Ok(Self { process, display })
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }
}
