//! Running a command that traces again, under sudo.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use gputrace_record::kernel;

use crate::signals::Dispositions;

pub const PROMPT: &str = "--prompt=[sudo] password for %p, to run the tracer as root: ";

/// Whether we may not trace, and root might.
pub fn would_help() -> bool {
    kernel::check_privileges().is_err() && !nix::unistd::geteuid().is_root()
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Becomes this same command under sudo. It returns if sudo is missing or refuses.
pub fn run_again() {
    let Ok(program) = std::env::current_exe() else {
        return;
    };
    let sudo = |option: &str| {
        let mut sudo = Command::new("sudo");
        Dispositions::inherited().give_to(&mut sudo);
        sudo.args([option, "--"]).arg(&program);
        sudo
    };
    // A trial comes first, since after `exec` a refusal could not be told from our own failure.
    let mut trial = sudo(if can_ask() {
        PROMPT
    } else {
        "--non-interactive"
    });
    trial.arg("--version").stdout(Stdio::null());
    if !can_ask() {
        trial.stdin(Stdio::null()).stderr(Stdio::null());
    }
    if trial.status().is_ok_and(|status| status.success()) {
        let error = sudo(PROMPT).args(std::env::args_os().skip(1)).exec();
        super::say(format!("cannot run sudo: {error}"));
    }
}
