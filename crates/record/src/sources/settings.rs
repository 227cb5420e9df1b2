//! What to record, as the command line gives it.

use std::str::FromStr;
use std::time::Duration;

use gputrace_ebpf::config::{MAX_STACK_COPY, call_graph, sched};
use gputrace_trace::Nanos;

use super::{Role, Source, calls};

const DEFAULT_RING: &str = "4MiB";

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// CPU samples a second, or max for the kernel's limit [default: 999, or 199 with --keep]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = frequency)]
    pub frequency: Option<u64>,
    /// Whose context switches and wake-ups to record
    #[arg(long, default_value = "all", value_name = "WHOSE")]
    pub sched: Sched,
    /// How to take user stacks: dwarf[,SIZE] copies and unwinds them, fp follows frame pointers
    #[arg(long, default_value = "dwarf", value_name = "dwarf[,SIZE]|fp|none")]
    pub call_graph: CallGraph,
    /// Give frames of this length, such as 100ms, to a program that presents none
    #[arg(long, value_name = "TIME", value_parser = frame_period)]
    pub frame_every: Option<Nanos>,
    /// Record only these groups or categories of SDK scopes; -NAME leaves one out
    #[arg(long, value_name = "[-]GLOB,...", allow_hyphen_values = true)]
    pub groups: Option<super::sdk::Switches>,
    /// Ask for a source or configure it; NAME:off leaves it out. `gputrace doctor` lists them
    #[arg(short = 'e', long = "event", value_name = "SOURCE[:ARG...]")]
    pub requests: Vec<Request>,
    /// Keep the command-line arguments of the target's processes, which can hold secrets
    #[arg(long)]
    pub arguments: bool,
    /// The size of each kernel ring, rounded up to a power of two
    #[arg(long, default_value = DEFAULT_RING, value_name = "SIZE", value_parser = ring_size)]
    pub ring_size: u32,
    #[command(flatten, next_help_heading = "Counters")]
    pub counters: crate::sensors::Options,
    #[command(flatten, next_help_heading = "Probes")]
    pub calls: calls::Options,
    #[arg(skip)]
    pub system_wide: bool,
    /// The target is a command that is started for the recording.
    #[arg(skip)]
    pub launches: bool,
    /// A flight recorder, which runs for hours and keeps little of what it records.
    #[arg(skip)]
    pub is_flight: bool,
    /// As a rule, no thread of the target is left when the recording ends.
    #[arg(skip)]
    pub ends_with_target: bool,
    #[arg(skip)]
    pub blocks: Blocks,
}

/// How much of the target's blocking is recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Blocks {
    /// Only waits for the GPU, which are few of a machine's blocks.
    GpuWaits,
    /// Blocks that end have no stack, so a live view need not wait for their symbols.
    Times,
    #[default]
    WithStacks,
}

impl Default for Settings {
    fn default() -> Self {
        use clap::{Args, FromArgMatches};
        let defaults = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&defaults).expect("every setting has a default")
    }
}

impl Settings {
    /// A flight recorder's rate still puts four samples into a hitch of 20 ms. Neither default keeps
    /// step with a usual frame rate.
    pub fn sample_hz(&self) -> u64 {
        (self.frequency).unwrap_or(if self.is_flight { 199 } else { 999 })
    }

    /// Whether stacks are taken sparingly while frames are on time.
    pub fn is_sparse(&self) -> bool {
        self.is_flight && self.frequency.is_none()
    }

    /// Short blocks are then sampled about as thinly as running time.
    pub fn block_halvings(&self) -> u32 {
        if self.is_sparse() { 2 } else { 0 }
    }

    /// How often the kernel's rings are emptied. Waking costs a calm recording more than its events.
    pub fn tick(&self) -> Duration {
        Duration::from_millis(if self.is_flight { 400 } else { 100 })
    }

    /// Whether the command line names the source, or something that only it records.
    pub fn asks_for(&self, source: &Source) -> bool {
        self.request(source).is_some()
            || (source.name == calls::SOURCE.name && !self.calls.is_empty())
    }

    /// The last `-e` that names the source.
    pub fn request(&self, source: &Source) -> Option<&Request> {
        self.requests
            .iter()
            .rfind(|request| request.name == source.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[repr(u32)]
pub enum Sched {
    All = sched::ALL,
    Target = sched::TARGET,
    None = sched::NONE,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallGraph {
    /// One of [`call_graph`].
    pub mode: u32,
    pub copy_bytes: u32,
}

impl CallGraph {
    pub const FRAME_POINTERS: Self = Self {
        mode: call_graph::FRAME_POINTERS,
        copy_bytes: 0,
    };
}

impl FromStr for CallGraph {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mode, copy_bytes) = match text.split_once(',') {
            Some(("dwarf", size)) => (call_graph::COPY, bytes(size, 256, MAX_STACK_COPY)?),
            None if text == "dwarf" => (call_graph::COPY, MAX_STACK_COPY),
            None if text == "fp" => return Ok(Self::FRAME_POINTERS),
            None if text == "none" => (call_graph::NONE, 0),
            _ => return Err("use dwarf, dwarf,SIZE, fp or none".into()),
        };
        Ok(Self { mode, copy_bytes })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub name: &'static str,
    pub arguments: Vec<String>,
}

impl Request {
    pub fn is_off(&self) -> bool {
        self.arguments == ["off"]
    }
}

impl FromStr for Request {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(':');
        let name = words.next().unwrap_or_default();
        let Some(source) = super::all().find(|source| source.name.eq_ignore_ascii_case(name))
        else {
            let known: Vec<_> = super::all().map(|source| source.name).collect();
            return Err(format!(
                "there is no such source; the sources are {}",
                known.join(", ")
            ));
        };
        let request = Self {
            name: source.name,
            arguments: words.map(str::to_owned).collect(),
        };
        match request.is_off() {
            true if source.role == Role::Required => Err(format!("every recording needs {name}")),
            false if request.arguments.len() > source.max_arguments => {
                Err(format!("too many arguments for {name}: {}", source.summary))
            }
            _ => Ok(request),
        }
    }
}

fn bytes(text: &str, least: u32, most: u32) -> Result<u32, String> {
    let size = gputrace_trace::text::size(text)
        .and_then(|size| u32::try_from(size).ok())
        .filter(|size| (least..=most).contains(size));
    size.ok_or_else(|| format!("give a size from {least} to {most} bytes, such as 16K"))
}
pub fn frame_period(text: &str) -> Result<Nanos, String> {
    let period = gputrace_trace::text::duration(text)?;
    let usable = (period.as_millis() >= 1).then_some(period.into());
    usable.ok_or_else(|| "give a time of 1ms or more".into())
}

fn frequency(text: &str) -> Result<u64, &'static str> {
    match text {
        "max" => {
            super::cpu::rate_limit().ok_or("this kernel does not tell its limit; give a number")
        }
        _ => (text.parse().ok().filter(|&hz| hz > 0)).ok_or("give a number above zero, or max"),
    }
}

fn ring_size(text: &str) -> Result<u32, String> {
    bytes(text, 4096, 1 << 30).map(u32::next_power_of_two)
}
