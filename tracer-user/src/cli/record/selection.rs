//! Which processes to record, and when they have ended.

use gputrace_record::process::own_pid;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::future::pending;
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gputrace_record::sources::process::snapshot;
use gputrace_record::tracer::Target;
use gputrace_trace::Pid;
use tokio::io::unix::AsyncFd;

use super::command::{Command, sudo_above};
use super::{elevate, output::Output};
use crate::cli::say;
use crate::top::process_of;

const NAME_POLL: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Record these processes, and their descendants
    #[arg(
        short,
        long,
        value_name = "PID",
        value_delimiter = ',',
        group = "target"
    )]
    pid: Vec<Pid>,
    /// Wait for a process whose name matches, and record it
    #[arg(long, value_name = "GLOB", group = "target")]
    name: Option<glob::Pattern>,
    /// Record the processes in this cgroup and those below it
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,
    /// Record every process
    #[arg(short, long, group = "target")]
    all: bool,
    /// Record the next child of this unprivileged gputrace, until standard input closes
    #[arg(long, hide = true, value_name = "PID", group = "target")]
    pub launcher: Option<Pid>,
    /// How many of the launcher's last arguments are the command
    #[arg(long, hide = true, default_value_t = 0)]
    command_words: usize,
    /// Run this, and record it from its first instruction. With another target, record until this ends
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

pub enum Selection {
    Processes(Vec<Watched>),
    Name(glob::Pattern, Vec<Watched>),
    Cgroup(PathBuf),
    All,
    Command(Command),
    Launcher(elevate::Launcher),
}

/// A process, held by a descriptor so that a reused id is not mistaken for it.
pub struct Watched {
    pid: Pid,
    exit: AsyncFd<OwnedFd>,
}

impl Watched {
    fn new(id: Pid) -> Result<Self> {
        let pid = process_of(Path::new("/proc"), id)?;
        // SAFETY: the call takes no pointer.
        let fd =
            nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.0, 0) })
                .with_context(|| format!("cannot watch process {pid}"))?;
        // SAFETY: the descriptor is new, and from here on `AsyncFd` alone owns it.
        let exit = unsafe { AsyncFd::register(OwnedFd::from_raw_fd(fd as i32)) }?;
        Ok(Self { pid, exit })
    }
}

impl Args {
    pub fn is_empty(&self) -> bool {
        !self.has_target() && self.command.is_empty()
    }

    fn has_target(&self) -> bool {
        let named = self.name.is_some() || self.cgroup.is_some() || self.launcher.is_some();
        named || self.all || !self.pid.is_empty()
    }

    /// The command that only times the recording of another target, as in `-p PID -- sleep 5`.
    pub fn timer(&self) -> Result<Option<Command>> {
        let is_timer = self.has_target() && !self.command.is_empty();
        is_timer.then(|| Command::new(&self.command)).transpose()
    }
}

impl Selection {
    /// Refuses a target that does not exist, before anything is changed.
    pub fn resolve(args: &Args) -> Result<Self> {
        Ok(if let Some(pattern) = &args.name {
            Self::Name(pattern.clone(), Vec::new())
        } else if let Some(path) = &args.cgroup {
            let below_root =
                Path::new("/sys/fs/cgroup").join(path.strip_prefix("/").unwrap_or(path));
            let Some(folder) = [path.clone(), below_root]
                .into_iter()
                .find(|path| path.join("cgroup.procs").exists())
            else {
                bail!(
                    "{} is not a cgroup; /proc/PID/cgroup shows a process's",
                    path.display()
                );
            };
            Self::Cgroup(folder)
        } else if let Some(pid) = args.launcher {
            Self::Launcher(elevate::Launcher::new(pid, args.command_words))
        } else if args.all {
            Self::All
        } else if args.pid.is_empty() {
            Self::Command(Command::new(&args.command)?)
        } else {
            ensure!(
                !args.pid.contains(&own_pid()),
                "gputrace cannot record itself"
            );
            Self::Processes(
                args.pid
                    .iter()
                    .map(|&pid| Watched::new(pid))
                    .collect::<Result<_>>()?,
            )
        })
    }

    /// Waits until there is something to record.
    pub async fn find(&mut self) -> Result<Target> {
        if let Self::Name(pattern, found) = self {
            *found = matching(pattern);
            if found.is_empty() {
                say(format!("waiting for a process named {pattern}"));
            }
            while found.is_empty() {
                tokio::time::sleep(NAME_POLL).await;
                *found = matching(pattern);
            }
        }
        Ok(match self {
            Self::Processes(found) | Self::Name(_, found) => {
                Target::Processes(found.iter().map(|process| process.pid).collect())
            }
            Self::Cgroup(folder) => Target::Processes(members(folder)),
            Self::All => Target::All,
            Self::Command(_) => Target::NextChildOf(own_pid()),
            Self::Launcher(launcher) => Target::NextChildOf(launcher.pid),
        })
    }

    /// Called once the recording runs.
    pub fn launch(&mut self, output: &Output) -> Result<()> {
        match self {
            Self::Command(command) => command.spawn(output.is_standard_output()),
            Self::Launcher(launcher) => launcher.release(),
            _ => Ok(()),
        }
    }

    /// Processes that may have joined the target other than by a fork.
    pub fn newcomers(&self) -> Vec<Pid> {
        if let Self::Cgroup(folder) = self {
            members(folder)
        } else {
            Vec::new()
        }
    }

    pub fn launcher(&self) -> Option<&elevate::Launcher> {
        match self {
            Self::Launcher(launcher) => Some(launcher),
            _ => None,
        }
    }

    pub async fn ended(&mut self) {
        match self {
            Self::Processes(found) | Self::Name(_, found) => {
                for process in found {
                    let _ = process.exit.readable().await;
                }
            }
            Self::Command(command) => drop(command.wait().await),
            Self::Launcher(launcher) => launcher.ended().await,
            Self::Cgroup(_) | Self::All => pending().await,
        }
    }

    /// What the trace says was recorded.
    pub fn title(&self, with_arguments: bool) -> String {
        match self {
            Self::Command(command) => title(command.words(), with_arguments),
            Self::Launcher(launcher) => title(&launcher.words(), with_arguments),
            _ => self.to_string(),
        }
    }

    /// Whether the target may be writing to the terminal that we are on.
    pub fn shares_terminal(&self) -> bool {
        let terminal = |pid: Pid| {
            let stat = procfs::process::Process::new(pid.0 as i32)
                .ok()?
                .stat()
                .ok()?;
            Some(stat.tty_nr).filter(|&device| device != 0)
        };
        match self {
            Self::Command(_) | Self::Launcher(_) => true,
            Self::Cgroup(_) | Self::All => false,
            Self::Processes(found) | Self::Name(_, found) => {
                // sudo may give us a terminal of its own, which it copies to the user's.
                let pids = [own_pid()].into_iter().chain(sudo_above());
                let ours: Vec<_> = pids.filter_map(terminal).collect();
                (found.iter().filter_map(|process| terminal(process.pid)))
                    .any(|theirs| ours.contains(&theirs))
            }
        }
    }
}

pub fn title(command: &[OsString], with_arguments: bool) -> String {
    let count = if with_arguments { command.len() } else { 1 };
    let words = command.get(..count).unwrap_or_default();
    words.join(OsStr::new(" ")).display().to_string()
}

impl fmt::Display for Selection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let pids = |found: &[Watched]| {
            found
                .iter()
                .map(|process| process.pid.to_string())
                .collect::<Vec<_>>()
                .join(",")
        };
        match self {
            Self::Processes(found) => write!(formatter, "pid {}", pids(found)),
            Self::Name(pattern, found) => write!(formatter, "{pattern} (pid {})", pids(found)),
            Self::Cgroup(folder) => write!(formatter, "cgroup {}", folder.display()),
            Self::All => write!(formatter, "every process"),
            Self::Command(_) | Self::Launcher(_) => write!(formatter, "{}", self.title(false)),
        }
    }
}

/// By the kernel's name, which stops at 15 bytes, or by the file in the first argument.
fn matching(pattern: &glob::Pattern) -> Vec<Watched> {
    let options = glob::MatchOptions {
        case_sensitive: false,
        ..glob::MatchOptions::new()
    };
    let matches = |name: &[u8]| {
        !name.is_empty() && pattern.matches_with(&String::from_utf8_lossy(name), options)
    };
    let is_match = |&pid: &Pid| {
        let arguments = snapshot::arguments(pid);
        let program = arguments
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        let file = program
            .rsplit(|byte| b"/\\".contains(byte))
            .next()
            .unwrap_or_default();
        // Kernel threads and zombies have no arguments.
        !arguments.is_empty()
            && (matches(file)
                || snapshot::name(pid, pid.main_thread()).is_some_and(|name| matches(&name)))
    };
    snapshot::pids()
        .filter(|&pid| pid != own_pid())
        .filter(is_match)
        .filter_map(|pid| Watched::new(pid).ok())
        .collect()
}

fn members(cgroup: &Path) -> Vec<Pid> {
    let own = std::fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let below = cgroup
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    // A process outside our PID namespace is listed as 0.
    let own = own
        .lines()
        .filter_map(|pid| pid.parse().ok())
        .filter(|&pid| pid != Pid::NONE);
    own.chain(below.flat_map(|entry| members(&entry.path())))
        .collect()
}
